"""The gate's candidate must give answers of the day on which that gate began.

A gate may take days, in batches or with outages, so a mark holds its start until it has decided.
"""

import re
import time
from collections.abc import Iterable

from mtbench.folder.records import add_mark
from mtbench.questions.sources import name_of
from mtbench.questions.types import MT_BENCH
from mtbench.running.context import RunContext
from mtbench.running.models import LabelledModel
from mtbench.settings import GateSettings, ModelArgument
from mtbench_backends.identity.by_name import Freshness
from mtbench_backends.identity.models import is_provider_candidate
from mtbench_backends.store.jsonl import digest

# Several rounds of batches fit into this. After it, the gate is taken to have been abandoned.
_LONGEST = 7 * 86_400


def freshness_of(run: RunContext, argument: ModelArgument) -> Freshness | None:
    settings = run.settings
    if not isinstance(settings, GateSettings) or argument != settings.models[-1]:
        return None
    scope = digest([_name(argument), *_questions(settings)])[:12]
    mark = run.folder.latest_mark(_target(settings))
    if mark and mark.state == "doubt" and time.time() - mark.at < _LONGEST:
        return Freshness(scope, mark.at, resuming=True)
    return Freshness(scope, time.time(), resuming=False)


def record_start(run: RunContext, settings: GateSettings, models: Iterable[LabelledModel]) -> None:
    freshness = freshness_of(run, settings.models[-1])
    provided = any(is_provider_candidate(each.model) for each in models)
    if provided and freshness and not freshness.resuming:
        add_mark(run.folder, _target(settings), "doubt", f"undecided since {freshness.began:.0f}")


def record_end(run: RunContext, settings: GateSettings) -> None:
    add_mark(run.folder, _target(settings), "clear")


def _target(settings: GateSettings) -> str:
    """One gate: its models and questions, whatever it is told about paying or deciding."""
    models = [settings.baseline, settings.models[-1], *settings.judges]
    return f"gate:{digest([*map(_name, models), *_questions(settings), settings.limit])}"


def _name(argument: object) -> str:
    """Without its address or #REV, which a resuming command may change."""
    text = getattr(argument, "label", None) or getattr(argument, "__name__", argument)
    return re.split("[@#]", str(text))[0]


def _questions(settings: GateSettings) -> list[object]:
    benchmarks = sorted(set(settings.benchmark)) or [MT_BENCH]
    return [*benchmarks, name_of(settings.questions), settings.held_out]
