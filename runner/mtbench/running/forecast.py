"""--dry-run: the real pipeline, on stand-ins for the models and a throwaway view of the folder."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from msgspec import Struct, to_builtins

from mtbench.running.models import Judge, Labelled
from mtbench.settings import RunSettings
from mtbench_backends.rehearsal import Rehearsal
from mtbench_backends.store.jsonl import reading

if TYPE_CHECKING:
    from mtbench.running.session import Session

# What a run reads of its folder.
_STORED = ("calls", "results", "revisions", "inputs")
# A judge may show that it is still the same by grading about this many stored items again.
_GRADED_AGAIN = 16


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


class Forecast(Struct, frozen=True):
    models: list[Remaining]
    problems: list[str]
    status: int

    def rows(self) -> list[dict[str, Any]]:
        return [to_builtins(model) for model in self.models]


class GateForecast(Forecast, frozen=True, kw_only=True):
    mode: str
    questions: int
    detectable: float  # As in Decision.


async def forecast(
    settings: RunSettings,
    on_notice: Callable[[str], None],
    evaluate: Callable[["Session"], Awaitable[object]] = lambda session: session.evaluate(),
) -> Forecast:
    from mtbench.running.dry_run import DryRun

    with TemporaryDirectory(prefix="mtbench-dry-run-") as scratch:
        for part in _STORED:
            _link(Path(settings.out, part).absolute(), Path(scratch, part))
        session = DryRun(settings, Path(scratch), on_notice)
        await evaluate(session)
    run = session.run
    fewest = {rounds.judge: rounds.fewest_calls for rounds in session.rounds}
    models = sorted(run.models, key=lambda each: isinstance(each, Judge))
    return Forecast(
        [_remaining(model, fewest.get(model)) for model in models],
        [f"{label}: {error}" for label, error in run.problems.items()],
        min((error.status for error in run.problems.values()), default=0),
    )


def _link(folder: Path, scratch: Path) -> None:
    """Rows only ever go to new files, so nothing is written through these links."""
    with reading(folder):
        if folder.is_symlink() or folder.exists():
            scratch.mkdir()
            for each in folder.iterdir():
                if each.is_dir():
                    _link(each, scratch / each.name)
                elif each.suffix:
                    (scratch / each.name).symlink_to(each)


def _remaining(labelled: Labelled, fewest_calls: int | None) -> Remaining:
    model, label, cached, calls = (
        labelled.model,
        labelled.label,
        labelled.cached,
        labelled.new.calls,
    )
    if not (calls and isinstance(model, Rehearsal)):
        return Remaining(label, cached.calls, 0, 0, 0, 0.0, 0.0, (0, 0), (0.0, 0.0), 0.0, 0.0)
    likely, least, most = map(model.estimate, (labelled.new, model.least, model.most))
    learned_from = sum(lengths.learned_from for lengths in model.lengths.values())
    share = (fewest_calls or calls) / calls
    more = 1 + _GRADED_AGAIN / calls if isinstance(labelled, Judge) and learned_from else 1
    priced = least.dollars is not None and most.dollars is not None
    return Remaining(
        label,
        cached.calls,
        calls,
        likely.input_tokens,
        likely.output_tokens,
        likely.dollars,
        likely.seconds or None,
        output_tokens_range=(round(least.output_tokens * share), most.output_tokens),
        dollars_range=((least.dollars or 0) * share, (most.dollars or 0) * more)
        if priced
        else None,
        full_price_dollars=model.estimate(labelled.new, half_price=False).dollars,
        half_price_dollars=model.estimate(labelled.new, half_price=True).dollars,
        learned_from=learned_from,
        thinks=any(lengths.thinking.likely for lengths in model.lengths.values()),
        fewest_calls=fewest_calls or calls,
    )
