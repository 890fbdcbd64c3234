"""--dry-run: the real pipeline, on stand-ins for the models and a throwaway view of the folder."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from msgspec import Struct, to_builtins

from mtbench.running.models import Judge
from mtbench.settings import RunSettings
from mtbench_backends.calls import NOTHING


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


class Forecast(Struct, frozen=True):
    models: list[Remaining]
    problems: list[str]
    status: int

    def rows(self) -> list[dict[str, Any]]:
        return [to_builtins(model) for model in self.models]


async def forecast(settings: RunSettings, on_notice: Callable[[str], None]) -> Forecast:
    from mtbench.running.session import Session

    out = Path(settings.out).absolute()
    with TemporaryDirectory(prefix="mtbench-dry-run-") as scratch:
        # Rows only ever go to new files, so nothing is written through these links.
        for stored in out.glob("*/*.json*"):
            link = Path(scratch, stored.relative_to(out))
            link.parent.mkdir(exist_ok=True)
            link.symlink_to(stored)
        session = Session(settings, Path(scratch), on_notice, rehearse=True)
        report = await session.evaluate()

    models = []
    for model in sorted(session.run.models, key=lambda each: isinstance(each, Judge)):
        new = model.model.estimate(model.new) if model.new.calls else NOTHING
        models.append(
            Remaining(
                model.label,
                model.cached.calls,
                new.calls,
                new.input_tokens,
                new.output_tokens,
                new.dollars,
                None if new.calls and not new.seconds else new.seconds,
            )
        )
    return Forecast(models, report.problems, report.status if report.problems else 0)
