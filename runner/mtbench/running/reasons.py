"""What a comparison's worst questions show: what was asked, both answers, and the judge's words."""

from collections.abc import Mapping
from typing import Literal, TypeVar

from msgspec.structs import replace

from mtbench.folder.evidence import Evidence, Judgment, Turn, evidence, read_call
from mtbench.folder.rows import POINTS, sample_in_game
from mtbench.folder.select import Found
from mtbench.statistics.compare import Comparison, Reason, WorseQuestion, games_in_common
from mtbench.statistics.pooling import split_pooled_name
from mtbench.statistics.types import SCORES
from mtbench_backends.errors import UsageError

Compared = TypeVar("Compared", bound=Comparison)
Sides = tuple[Found, Found]


def with_reasons(comparison: Compared, sides: Mapping[str, Sides]) -> Compared:
    """`sides` has A's and B's results by benchmark. It reads only the worst questions' calls."""
    try:
        falls = [_with_reasons(worse, sides) for worse in comparison.falls]
    except UsageError as error:  # A folder that was kept without its calls can still be compared.
        return replace(
            comparison, advice=[*comparison.advice, f"The judge's reasons cannot be shown: {error}"]
        )
    return replace(comparison, falls=falls)


def benchmark_and_id(question: str, benchmarks: Mapping[str, object]) -> tuple[str, str]:
    if len(benchmarks) > 1:
        return split_pooled_name(question)
    return next(iter(benchmarks)), question


def _with_reasons(worse: WorseQuestion, sides: Mapping[str, Sides]) -> WorseQuestion:
    name, id = benchmark_and_id(worse.question, sides)
    (here, a), (there, b) = sides[name]
    # Keep only the gradings behind the test.
    rated = worse.test in SCORES or worse.test.startswith("criterion:")
    a, b = (
        replace(
            result,
            single=result.single if rated else None,
            pairs=pairs if worse.test == "win_rate" else [],
        )
        for result, pairs in zip((a, b), games_in_common(a, b), strict=True)
    )
    was, now = evidence(here, a, id), evidence(there, b, id)
    turns = _turn(was, worse, a.plan.samples), _turn(now, worse, b.plan.samples)
    # A one-token game has no words of its own, so the gate had it explained.
    reasons = [replace(r, text=read_call(there, r.call).text) for r in worse.reasons if r.call]
    before, after = (turn.answer.text if turn.answer else None for turn in turns)
    return replace(
        worse,
        text=now.question.turns[worse.turn - 1],
        answers=None if before is None or after is None else (before, after),
        reasons=reasons or [*_reason("a", turns[0], worse), *_reason("b", turns[1], worse)],
    )


def _turn(side: Evidence, worse: WorseQuestion, samples: int) -> Turn:
    wanted = worse.turn, sample_in_game(worse.sample, samples)
    return next(turn for turn in side.turns if (turn.turn, turn.sample) == wanted)


def _reason(side: Literal["a", "b"], turn: Turn, worse: WorseQuestion) -> list[Reason]:
    """Of several judgments, A's best and B's worst."""
    if judgments := [each for each in turn.judgments if each.state == "scored"]:
        judgment = (max if side == "a" else min)(judgments, key=_points_of)
        return [Reason(side, judgment.outcome, _words_of(judgment, side))]
    if worse.test.startswith("check:") and turn.checks and turn.answer:
        failed = ", ".join(name for name, passed in turn.checks.items() if not passed)
        verdict = f"failed {failed}" if failed else "passed its checks"
        return [Reason(side, verdict, turn.answer.text)]
    return []


def _words_of(judgment: Judgment, side: str) -> str:
    """Of B's criteria, only those that it missed."""
    if side == "b" and judgment.met and judgment.exchanges:
        missed = [at for at, met in enumerate(judgment.met) if not met]
        judgment = replace(
            judgment,
            criteria=[judgment.criteria[at] for at in missed],
            met=[False] * len(missed),
            exchanges=[judgment.exchanges[at] for at in missed],
        )
    return judgment.reasons


def _points_of(judgment: Judgment) -> float:
    return POINTS[judgment.winner] if judgment.winner else judgment.score or 0.0
