"""Which of a result's verdicts may count: those of one judge, and each game once."""

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from mtbench.folder.results import Graded, Result
from mtbench.statistics.measures import scored
from mtbench.words import some_of


def screened(result: Result) -> Result:
    """Every number is taken from what this returns."""
    by_rival: dict[str, Graded] = {}
    for pair in map(_of_one_judge, _of_latest_judge(result.pairs)):
        by_rival[rival_in(pair)] = fuller(by_rival.get(rival_in(pair), pair), pair)
    by_rival.pop(result.plan.player, None)  # Itself, by another name.
    single = result.single and _of_one_judge(result.single)
    return replace(result, single=single, pairs=list(by_rival.values()))


def rival_in(pair: Graded) -> str:
    """The opponent as a player: equal weights are one, whatever their names."""
    return pair.opponent.player if pair.opponent else pair.grading.opponent


def fuller(one: Graded, other: Graded) -> Graded:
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
    if len(names := judge_models([graded])) < 2:
        return graded
    doubt = (
        f"two judges gave its verdicts: the replies of {graded.grading.judge} name "
        f"{some_of(names)}. Run it again with a dated version of the judge"
    )
    return replace(graded, verdicts=[], doubt=doubt)


def _of_latest_judge(pairs: list[Graded]) -> list[Graded]:
    """A baseline's games of many nights may have met several."""
    names = {pair.grading.id: judge_models([pair]) for pair in pairs}
    clear = [pair.grading for pair in pairs if len(names[pair.grading.id]) == 1]
    latest = names[max(clear, key=lambda grading: grading.at).id] if clear else []
    return [p for p in pairs if len(names[p.grading.id]) != 1 or names[p.grading.id] == latest]
