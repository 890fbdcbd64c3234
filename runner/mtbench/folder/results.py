"""One label's results, as statistics and reports see them."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from mtbench.folder.rows import Answer, GpuTime, Grading, Plan, Verdict, Winner
from mtbench.questions.types import Benchmark
from mtbench_backends.errors import UsageError

_OTHER_SIDE: dict[Winner, Winner] = {"model": "opponent", "opponent": "model", "tie": "tie"}


class Graded(Struct, frozen=True):
    grading: Grading
    # At most one for each item, in a fixed order. There are none while anything is in doubt.
    verdicts: list[Verdict]
    doubt: str = ""
    dropped: bool = False  # --best or the gate stopped judging it.
    benchmark: Benchmark | None = None  # Only for a benchmark with a controlled figure.
    opponent: Plan | None = None
    opponent_answers: Mapping[tuple[str, int, int], Answer] = {}

    def from_other_side(self) -> "Graded":
        """The same games as the opponent saw them."""
        was = self.grading
        grading = replace(
            was,
            plan=was.opponent,
            label=was.opponent_label,
            opponent=was.plan,
            opponent_label=was.label,
        )
        verdicts = [
            replace(
                verdict,
                winner=verdict.winner and _OTHER_SIDE[verdict.winner],
                orders=[_OTHER_SIDE[winner] for winner in reversed(verdict.orders)],
                share=None if verdict.share is None else 1 - verdict.share,
                readings=[(1 - share, weight) for share, weight in reversed(verdict.readings)],
                calls=verdict.calls[::-1],
                first_swapped=verdict.first_swapped != (len(verdict.calls) == 1),
            )
            for verdict in self.verdicts
        ]
        return replace(self, grading=grading, verdicts=verdicts)


class Result(Struct, frozen=True):
    label: str  # As the user wrote it, such as "nightly~1".
    plan: Plan
    answers: list[Answer]  # At most one for each item, in a fixed order.
    single: Graded | None
    # One for each opponent, all under one protocol, and seen from this model's side. A game
    # therefore stands in both its players' results, under one `grading.id`.
    pairs: list[Graded]
    gpu_time: list[GpuTime]
    doubt: str = ""  # If set, the answers may not be these weights', and give no number at all.
    # If set, the label's last run ended for this reason, and all this is from an earlier one.
    failed: str = ""

    @property
    def gradings(self) -> list[Graded]:
        return [self.single, *self.pairs] if self.single else self.pairs

    @property
    def inputs(self) -> str:
        """A grading's inputs hold the references that the judge really saw."""
        return (self.gradings[0].grading if self.gradings else self.plan).inputs


def refuse_failed(result: Result) -> None:
    if result.failed:
        earlier = f". To use its earlier one, write {result.label}~0"
        raise UsageError(
            f"the last run of {result.label} gave no result ({result.failed})"
            + (earlier if result.single or result.pairs else "")
        )
