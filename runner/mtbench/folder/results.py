"""Labels, and one label's results as statistics and reports see them."""

import re
from collections.abc import Container, Iterable, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from mtbench.folder.rows import (
    Answer,
    AnswerItem,
    GateRun,
    GpuTime,
    Grading,
    Plan,
    Verdict,
    VerdictItem,
    Winner,
    games_of_sample,
    sample_in_game,
)
from mtbench.questions.types import Benchmark, Criterion
from mtbench_backends.errors import UsageError

_OTHER_SIDE: dict[Winner, Winner] = {"model": "opponent", "opponent": "model", "tie": "tie"}


class Label(Struct, frozen=True):
    """`NAME`, which means the label's latest result, or `NAME~N`, which is N results before it."""

    name: str
    back: int | None = None  # `NAME~0` is the stored result even if a later run has failed.

    @staticmethod
    def parse(text: str, stored: Container[str] = ()) -> "Label":
        """Only a final `~N` counts back, and not if `text` itself is among the `stored` labels."""
        if text not in stored and (match := re.fullmatch(r"(.+)~(\d{1,9})", text)):
            return Label(match[1], int(match[2]))
        return Label(text)

    def __str__(self) -> str:
        return self.name if self.back is None else f"{self.name}~{self.back}"


class Game(Struct, frozen=True, gc=False):
    """One item of a grading, with the answers that the judge is shown for it."""

    item: VerdictItem
    # The model's, and then the opponent's if there is one. None stands for one that has no row.
    answers: tuple[Answer | None, ...]

    @property
    def states(self) -> set[str]:
        return {answer.state if answer else "missing" for answer in self.answers}


class Graded(Struct, frozen=True):
    """A grading with its verdicts."""

    grading: Grading
    # At most one for each item, in a fixed order. There are none while anything is in doubt.
    verdicts: list[Verdict]
    doubt: str = ""
    dropped: bool = False  # --best or the gate stopped judging it.
    benchmark: Benchmark | None = None  # Only for a benchmark with a controlled figure.
    opponent: Plan | None = None
    opponent_answers: Mapping[AnswerItem, Answer] = {}
    # In the pass-fail mode, by question and turn. A turn that has none is not judged.
    criteria: Mapping[tuple[str, int], list[Criterion]] = {}

    @property
    def opponent_player(self) -> str:
        """As `Plan.player`; or the id of the opponent's plan, if that row is not known."""
        return self.opponent.player if self.opponent else self.grading.opponent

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
    gate: str = ""  # As `Standing.outcome` gives it. Only reports fill it in.

    @property
    def gradings(self) -> list[Graded]:
        return [self.single, *self.pairs] if self.single else self.pairs

    @property
    def inputs(self) -> str:
        """A grading's inputs hold the references that the judge really saw."""
        return (self.gradings[0].grading if self.gradings else self.plan).inputs

    @property
    def stopped_answering(self) -> bool:
        """Whether a gate decided before it had answered everything."""
        return len(self.answers) < self.plan.expected and any(g.dropped for g in self.gradings)

    @property
    def is_pinned(self) -> bool:
        """Whether the user chose it as `LABEL~N`, with or without `DIR:` before that."""
        return not f":{self.label}".endswith(f":{self.plan.label}")

    def games(self, graded: Graded, items: Iterable[VerdictItem]) -> Iterator[Game]:
        """These items of one of its gradings."""
        ours, our_samples = {row.item: row for row in self.answers}, self.plan.samples
        theirs = graded.opponent_answers
        their_samples = graded.opponent.samples if graded.opponent else 0
        for item in items:
            question, turn, sample, _ = item
            own = ours.get((question, turn, sample_in_game(sample, our_samples)))
            if graded.opponent:
                other = theirs.get((question, turn, sample_in_game(sample, their_samples)))
                yield Game(item, (own, other))
            else:
                yield Game(item, (own,))

    def attempted_games(self, graded: Graded) -> Iterator[Game]:
        """Every item of one of its gradings that the model has tried to answer."""
        protocol, samples = graded.grading.protocol, self.plan.samples
        items = (
            (row.question, row.turn, sample, judge_sample)
            for row in self.answers
            if not graded.criteria or (row.question, row.turn) in graded.criteria
            for sample in games_of_sample(row.sample, samples, int(protocol["samples"]))
            for judge_sample in range(int(protocol["judge_samples"]))
        )
        return self.games(graded, items)


class PastGate(Struct, frozen=True):
    """What the row does not hold is None or empty, as after an early failure."""

    run: GateRun
    candidate: Plan | None
    baseline: Plan | None
    gradings: list[Grading]
    name: str = ""  # How to name its candidate now, such as "nightly~2".
    # `Standing.to_show` fills in the rest, which is as in `HistoryEntry`.
    outdated: str = ""
    standing: str = ""
    stands_against: list[str] = []

    @property
    def trial(self) -> bool:
        """Release 0.3.0 recorded neither that nor a cause."""
        run, plan = self.run, self.candidate
        return run.trial or bool(not run.cause and plan and plan.trial)


def refuse_failed(result: Result) -> None:
    if result.failed:
        earlier = f". To use its earlier one, write {Label(result.label, 0)}"
        raise UsageError(
            f"the last run of {result.label} gave no result ({result.failed})"
            + (earlier if result.single or result.pairs else "")
        )
