"""What --dry-run reports."""

from typing import Any

from msgspec import Struct, to_builtins

from mtbench.notebook import DrawnInNotebooks


class Remaining(Struct, frozen=True):
    """One model's calls. Tokens, dollars and seconds are estimates; None means unknown."""

    label: str
    cached_calls: int
    calls: int
    input_tokens: int
    output_tokens: int
    dollars: float | None  # At the price that this command would pay.
    seconds: float | None
    # From the least to the most that is likely, given how long its replies may be.
    output_tokens_range: tuple[int, int] = (0, 0)
    dollars_range: tuple[float, float] | None = None
    full_price_dollars: float | None = None
    half_price_dollars: float | None = None  # None also where its provider has no half price.
    # How many of its stored replies the lengths come from. With none, they are typical ones.
    learned_from: int = 0
    thinks: bool = False
    # With --best or the gate, `calls` is the most, and it may stop after this many.
    fewest_calls: int = 0


class Forecast(Struct, DrawnInNotebooks, frozen=True):
    models: list[Remaining]
    problems: list[str]
    status: int

    def rows(self) -> list[dict[str, Any]]:
        return [to_builtins(model) for model in self.models]


class GateForecast(Forecast, frozen=True, kw_only=True):
    mode: str
    questions: int
    detectable: float | None  # As in Decision. With no judge, only the answers can tell.
