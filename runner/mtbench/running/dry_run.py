"""--dry-run: the real pipeline, on stand-ins for the models and a throwaway view of the folder."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import asdict

from mtbench.running.context import problem_lines
from mtbench.running.dry_run_model import DryRunModel
from mtbench.running.forecast import Forecast, GateForecast, Remaining
from mtbench.running.gate import play
from mtbench.running.loops import Outcome
from mtbench.running.models import Judge, LabelledModel
from mtbench.running.session import Session, open_run, refuse_file
from mtbench.settings import GateSettings, RunSettings
from mtbench.statistics.decision import CHECKS
from mtbench.statistics.sequential import catchable_drop
from mtbench_backends.activity import Activity
from mtbench_backends.store.jsonl import reading

# What a run reads of its folder.
_STORED = ("calls", "results", "revisions", "inputs")
# A judge may show that it is still the same by grading about this many stored items again.
_GRADED_AGAIN = 16


async def forecast_run(settings: RunSettings) -> Forecast:
    async with dry_run_session(settings) as session:
        outcome = await session.evaluate()
    return _forecast(session, outcome)


async def forecast_gate(settings: GateSettings) -> GateForecast:
    async with dry_run_session(settings) as session:
        games = await play(session)
    return GateForecast(
        **asdict(_forecast(session, games.outcome)),
        mode=games.mode.name if games.mode else CHECKS,
        questions=games.questions,
        detectable=catchable_drop(games.questions, games.mode.name, settings.win_rate_tolerance)
        if games.mode
        else None,
    )


@asynccontextmanager
async def dry_run_session(settings: RunSettings) -> AsyncIterator[Session]:
    refuse_file(Path(settings.out))
    with TemporaryDirectory(prefix="mtbench-dry-run-") as scratch:
        for part in _STORED:
            _link(Path(settings.out, part).absolute(), Path(scratch, part))
        session = Session(open_run(settings, Path(scratch), Activity(), dry_run=True))
        async with session.opened():
            yield session


def _forecast(session: Session, outcome: Outcome) -> Forecast:
    fewest: dict[LabelledModel, int | None] = {
        each.judge: each.fewest_calls for each in outcome.judged
    }
    models = sorted(session.all_models, key=lambda each: isinstance(each, Judge))
    return Forecast(
        [_remaining(model, fewest.get(model)) for model in models],
        problem_lines(outcome.problems),
        min((error.status for error in outcome.problems.values()), default=0),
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


def _remaining(labelled: LabelledModel, fewest_calls: int | None) -> Remaining:
    model, label = labelled.model, labelled.label
    cached, calls = labelled.cached, labelled.new.calls
    if not (calls and isinstance(model, DryRunModel)):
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
