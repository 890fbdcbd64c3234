"""Which questions the gate judges in each round, and which groups of them it tests apart."""

from collections import defaultdict
from collections.abc import Mapping

from msgspec import Struct

from mtbench.statistics.race import split_into_rounds
from mtbench_backends.errors import UsageError

# The share of the questions that has been judged when each round ends.
ROUND_ENDS = (0.2, 0.4, 0.5, 0.6, 0.7, 0.8, 1.0)
FEW_ROUND_ENDS = (0.4, 0.7, 1.0)  # For a judge that takes hours over each.
FIRST_ROUND = 16  # Questions, at least.
FEWEST_QUESTIONS = 5  # With fewer, losing them all would still be within noise.
# More questions than this make a large set. A server has 256 under way, so on fewer there would be
# little answering left to stop.
LARGE_SET = 512
# A large set begins with a round of this many, in which only a broken candidate can be decided.
EARLY_ROUND = 64
_LAST_EARLY_END = 0.125


class GateRounds(Struct, frozen=True):
    ids: list[list[str]]  # Of each round's questions.
    # The questions of each "benchmark:NAME", "category:NAME" and "criterion:NAME", unless that one
    # is all there is.
    groups: dict[str, frozenset[str]] = {}
    # Whether answering ends with the judging. Then only the rounds played have whole answers.
    stops_answering: bool = False

    @property
    def size(self) -> int:
        return sum(map(len, self.ids))

    def played(self, done: int) -> set[str]:
        return {id for ids in self.ids[:done] for id in ids}


def gate_rounds(
    questions: list[tuple[str, str]],
    seed: str,
    *,
    few: bool,
    benchmark_of: Mapping[str, str] = {},
    criteria: Mapping[str, frozenset[str]] = {},
    may_stop_answering: bool = False,
) -> GateRounds:
    """From pairs of id and category, in an order that the seed decides.

    `benchmark_of` is by id, where there are several benchmarks. `criteria` has the questions of
    each that is to be tested apart.
    """
    refuse_too_few(len(questions))
    large = len(questions) > LARGE_SET and not few
    ends = FEW_ROUND_ENDS if few else (*_early_ends(len(questions)), *ROUND_ENDS)
    first, *later = split_into_rounds(questions, ends, seed)
    while later and len(first) < FIRST_ROUND:
        first += later.pop(0)
    groups = _groups(questions, benchmark_of) | {f"criterion:{n}": q for n, q in criteria.items()}
    return GateRounds([first, *later], groups, large and may_stop_answering)


def refuse_too_few(questions: int, kind: str = "questions") -> None:
    if questions < FEWEST_QUESTIONS:
        raise UsageError(
            f"the gate needs at least {FEWEST_QUESTIONS} {kind}: with {questions}, even losing "
            "every one would not be statistically significant"
        )


def _early_ends(questions: int) -> list[float]:
    """After 64 questions, 256, 1,024 and so on."""
    ends, size = [], EARLY_ROUND
    while size < _LAST_EARLY_END * questions:
        ends.append(size / questions)
        size *= 4
    return ends


def _groups(
    questions: list[tuple[str, str]], benchmark_of: Mapping[str, str]
) -> dict[str, frozenset[str]]:
    benchmarks, categories = defaultdict(list), defaultdict(list)
    for id, category in questions:
        benchmarks[benchmark_of.get(id, "")].append(id)
        categories[category].append(id)
    groups = {f"benchmark:{name}": frozenset(ids) for name, ids in benchmarks.items() if name}
    for name, ids in sorted(categories.items()):
        if len(ids) < len(benchmarks[benchmark_of.get(ids[0], "")]):
            groups[f"category:{name}"] = frozenset(ids)
    return groups
