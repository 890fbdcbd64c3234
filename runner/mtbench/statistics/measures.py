"""Which of a result's rows count, and what can be measured of them."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from msgspec import Struct
from msgspec.structs import replace

from mtbench.folder.migrations import text_key
from mtbench.folder.results import Graded, Result
from mtbench.folder.rows import POINTS, Answer, Verdict, sample_in_game
from mtbench.questions.benchmarks import BENCHMARKS
from mtbench.questions.types import MT_BENCH
from mtbench.statistics.intervals import Mean, Values, mean_of
from mtbench.statistics.types import Interval
from mtbench.words import some_of

# With one side longer in more than this share of the games, a fit cannot tell length from quality.
STEADY_LENGTH_SHARE = 0.9
# Where nearly all answers are equal, a few longer ones are no steady difference.
_FEWEST_GAMES = 16


class Measured(Struct, frozen=True):
    """A number for each item."""

    values: Values
    weights: Values = {}  # Only those other than 1.
    categories: dict[str, str] = {}  # By question, if each category weighs the same in the mean.

    def mean(self) -> Mean:
        if not self.categories:
            return mean_of(self.values, self.weights)
        totals: dict[str, float] = defaultdict(float)
        for item in self.values:
            totals[self.categories[item[0]]] += self.weights.get(item, 1.0)
        weights = {i: self.weights.get(i, 1.0) / totals[self.categories[i[0]]] for i in self.values}
        return mean_of(self.values, weights)

    def shared_with(self, other: "Measured") -> "Measured":
        """Only the items that both have."""
        return replace(self, values={i: v for i, v in self.values.items() if i in other.values})


def answered(result: Result) -> list[Answer]:
    """The answers that count. Those in doubt give no number at all."""
    return [] if result.doubt else [row for row in result.answers if row.state == "answered"]


def answer_pairs(a: Result, b: Result) -> list[tuple[Answer, Answer]]:
    """Each of B's answers, after the one of A's that it meets."""
    theirs, samples = {row.item: row for row in answered(a)}, a.plan.samples
    met = [
        (theirs.get((row.question, row.turn, sample_in_game(row.sample, samples))), row)
        for row in answered(b)
    ]
    return [(other, row) for other, row in met if other]


def ran_out_of_tokens(result: Result) -> bool:
    """Whether most answers were still empty at the token limit, as when thinking uses it up."""
    answers = answered(result)
    return 2 * sum(row.empty and row.truncated for row in answers) > len(answers)


def scored(gradings: Iterable[Graded]) -> list[Verdict]:
    return [row for graded in gradings for row in graded.verdicts if row.state == "scored"]


def verdict_values(*gradings: Graded) -> Measured:
    """Scores, or the model's shares of games. An item ends with the place of its grading."""
    values: Values = {}
    weights: Values = {}
    for place, graded in enumerate(gradings):
        for row in graded.verdicts:
            if (value := row.value) is not None:
                values[*row.item, place] = value
                if row.weight != 1:
                    weights[*row.item, place] = row.weight
    return Measured(values, weights, _equal_categories(gradings[0]) if gradings else {})


def _equal_categories(graded: Graded) -> dict[str, str]:
    protocol = graded.grading.protocol
    spec = BENCHMARKS[protocol.get("benchmark", MT_BENCH)]
    official = spec.mean_of_categories and protocol["mode"] == spec.mode
    return {row.question: row.category for row in graded.verdicts} if official else {}


def criterion_values(graded: Graded) -> dict[str, Values]:
    """By each criterion's name, 1 where it is met."""
    met: dict[str, Values] = defaultdict(dict)
    for row in scored([graded]) if graded.criteria else ():
        listed = graded.criteria[row.question, row.turn]
        for criterion, (value, _) in zip(listed, row.readings, strict=True):
            met[criterion.name][row.item] = value
    return dict(met)


def games_won(*gradings: Graded) -> Measured:
    """A tie is half a win, however sure the judge was: a timid one gives a sure loser 46%."""
    return Measured(
        {
            (*row.item, place): POINTS[row.winner]
            for place, graded in enumerate(gradings)
            for row in graded.verdicts
            if row.winner
        }
    )


def scale_of(graded: Graded) -> Interval:
    """Its mode's, unless imported scores follow another."""
    low, high = graded.grading.mode.scale
    found = [value for row in graded.verdicts if (value := row.value) is not None] or [low]
    return min(low, *found), high if max(found) <= high else max(100.0, *found)


def checks(result: Result) -> dict[str, Values]:
    """By check. "all" is whether an answer passed all of its checks."""
    passed: dict[str, Values] = defaultdict(dict)
    for row in answered(result):
        if row.checks:
            for name, ok in {"all": all(row.checks.values()), **row.checks}.items():
                passed[name][row.item] = float(ok)
    return dict(passed)


def lead_of(a: Measured, b: Measured) -> Mean | None:
    """How far A is ahead on the items that both have, if there are any."""
    a, b = a.shared_with(b), b.shared_with(a)
    return a.mean() - b.mean() if a.values else None


def countable(result: Result) -> Result:
    """Only the verdicts that count: one judge's, and each game once. Every figure uses these."""
    by_opponent: dict[str, Graded] = {}
    for pair in map(_of_one_judge, _of_latest_judge(result.pairs)):
        opponent = pair.opponent_player
        by_opponent[opponent] = more_complete(by_opponent.get(opponent, pair), pair)
    by_opponent.pop(result.plan.player, None)  # Games against itself, under another label.
    single = result.single and _of_one_judge(result.single)
    return replace(result, single=single, pairs=list(by_opponent.values()))


def more_complete(one: Graded, other: Graded) -> Graded:
    """Of two gradings of the same games, the one that counts, seen from whichever side."""
    if one is other:
        return one
    return max(one, other, key=lambda graded: (len(scored([graded])), graded.grading.id))


def judge_models(gradings: Iterable[Graded]) -> list[str]:
    """The models that the judge's replies name. A provider can put another behind its name."""
    return sorted({name for row in scored(gradings) for name in row.served_as if name})


def doubt_of(result: Result) -> str:
    return result.doubt or next((g.doubt for g in result.gradings if g.doubt), "")


def on_questions(result: Result, questions: Collection[str]) -> Result:
    """With the verdicts on these questions only."""

    def within(graded: Graded) -> Graded:
        return replace(graded, verdicts=[r for r in graded.verdicts if r.question in questions])

    single = result.single and within(result.single)
    return replace(result, single=single, pairs=[within(pair) for pair in result.pairs])


def _of_one_judge(graded: Graded) -> Graded:
    """Verdicts of two models behind one judge's name are all in doubt."""
    if len(names := judge_models([graded])) < 2:
        return graded
    doubt = (
        f"two judges gave its verdicts: the replies of {graded.grading.judge} came from "
        f"{some_of(names)}. Run it again with a dated version of the judge"
    )
    return replace(graded, verdicts=[], doubt=doubt)


def _of_latest_judge(pairs: list[Graded]) -> list[Graded]:
    """A baseline is played again and again, and a provider may change the judge meanwhile."""
    names = {pair.grading.id: judge_models([pair]) for pair in pairs}
    clear = [pair.grading for pair in pairs if len(names[pair.grading.id]) == 1]
    latest = names[max(clear, key=lambda grading: grading.at).id] if clear else []
    return [p for p in pairs if len(names[p.grading.id]) != 1 or names[p.grading.id] == latest]


class Lengths(Struct, frozen=True):
    """How two models' answers differ in length. It needs no judge, so every answer counts."""

    change: float | None  # 0.2 means that the candidate writes a fifth more.
    # The shares of the games in which its answer is longer and shorter. Equal answers make no game.
    longer: float
    shorter: float

    @property
    def steady(self) -> bool:
        return max(self.longer, self.shorter) > STEADY_LENGTH_SHARE


def lengths_of(baseline: Result, candidate: Result) -> Lengths:
    pairs = answer_pairs(baseline, candidate)
    before, after = (sum(pair[side].style[0] for pair in pairs) for side in (0, 1))
    gaps = [b.style[0] - a.style[0] for a, b in pairs if text_key(a) != text_key(b)]
    games = max(len(gaps), min(len(pairs), _FEWEST_GAMES), 1)
    return Lengths(
        change=after / before - 1 if before else None,
        longer=sum(gap > 0 for gap in gaps) / games,
        shorter=sum(gap < 0 for gap in gaps) / games,
    )
