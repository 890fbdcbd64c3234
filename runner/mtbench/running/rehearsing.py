"""The stand-ins that --dry-run puts in place of models."""

from collections.abc import Sequence

from mtbench.grading.mode import Mode
from mtbench_backends.journal import Journal
from mtbench_backends.model import Model
from mtbench_backends.rehearsal import Rehearsal

# The mean lengths of published answers and judgments.
_TYPICAL_ANSWER = 330
_TYPICAL_JUDGMENT = 180


def rehearsed_candidate(model: Model, journal: Journal) -> Model:
    return Rehearsal(model, _TYPICAL_ANSWER, "")


def rehearsed_judge(model: Model, journal: Journal, modes: Sequence[Mode]) -> Model:
    return Rehearsal(model, _TYPICAL_JUDGMENT, "Rating: [[5]] [[C]]")
