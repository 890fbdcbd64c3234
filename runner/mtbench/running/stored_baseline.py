"""A baseline that is named by its label in the run folder."""

import dataclasses
from pathlib import Path

from msgspec.structs import replace

from mtbench.folder.comparing import refuse_replaced
from mtbench.folder.evidence import has_misread_answers
from mtbench.folder.records import add_part_of, protocol_of
from mtbench.folder.results import Label, Result, refuse_failed
from mtbench.folder.rows import Plan, share_answers
from mtbench.folder.select import doubt_about, find, history
from mtbench.folder.store import RunFolder
from mtbench.questions.types import Benchmark
from mtbench.settings import GateSettings
from mtbench_backends.errors import UsageError

MISREAD = (
    "an earlier release mistook parts of its answers for thinking. Run the model once more, or "
    "import it again; only the affected calls are paid for"
)
NAME_THE_MODEL = (
    "pass the model itself as the baseline instead of its label, and it answers only what is "
    "missing"
)


def with_gate_baseline(settings: GateSettings, folder: RunFolder) -> GateSettings:
    """With its first model as the baseline. That one may also be a label in the run folder."""
    baseline, candidate = settings.models
    stored = False
    if isinstance(baseline, str) and baseline not in settings.model and not Path(baseline).exists():
        plans = folder.plans.get(Label.parse(baseline, folder.plans).name)
        stored = bool(plans and plans[-1].origin.source != baseline)  # A hub id is its own label.
    models = [candidate] if stored else [baseline, candidate]
    return dataclasses.replace(settings, models=models, baseline=baseline)


def stored_baseline(
    folder: RunFolder, label: str, benchmark: str, held_out: bool, asked: Benchmark | None
) -> Plan:
    """`asked` is what the run's other models answer."""
    _, result = find(folder, label, held_out=held_out, benchmark=benchmark)
    refuse_failed(result)
    refuse_replaced(folder, result)
    if result.doubt or len(result.answers) < result.plan.expected:
        state = "unverified" if result.doubt else "unfinished"
        raise UsageError(f"the stored answers of {label} are {state}; {NAME_THE_MODEL}")
    if has_misread_answers(folder, result.plan.id):
        raise UsageError(f"{label}: {MISREAD}")
    plan = (_on_drawn(folder, result, asked) if asked else None) or result.plan
    return replace(plan, label=result.label)


def _on_drawn(folder: RunFolder, result: Result, asked: Benchmark) -> Plan | None:
    """Its answers to just these questions, from whichever of its draws has them all."""
    latest = result.plan
    same = protocol_of(asked, None, 1)["questions"] == latest.protocol["questions"]
    # A new plan would become the label's latest, which `LABEL~N` is not.
    if same or result.is_pinned or not (asked.trial or latest.trial):
        return None
    for plan in history(folder, latest.label, latest.held_out, latest.benchmark):
        usable = share_answers(plan, latest) and not doubt_about(folder, plan.id)
        usable &= (plan.max_tokens, plan.samples) == (latest.max_tokens, latest.samples)
        if (
            usable
            and plan.id not in folder.in_progress
            and (part := add_part_of(folder, plan, asked))
        ):
            return part
    return None
