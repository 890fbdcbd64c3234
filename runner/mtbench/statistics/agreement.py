"""How far a judge's verdicts agree with people's votes, or with another judge's."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import combinations, product
from statistics import correlation, fmean
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from mtbench.folder.results import Graded, Result
from mtbench.folder.rows import Verdict, winner_by
from mtbench.notebook import DrawnInNotebooks
from mtbench.questions.prompt_rules import USUAL_SCALE
from mtbench.statistics.intervals import Values, estimate, mean_of
from mtbench.statistics.types import Interval
from mtbench.words import some_of
from mtbench_backends.errors import UsageError

# Scores make a vote for every pair of models, so their number grows with the square.
MOST_SCORED_MODELS = 60
MOST_DISAGREEMENTS = 10

# The question, the turn, the models in sorted order, and any criterion.
VotedOn = tuple[str, int, tuple[str, ...], str]
YES_OR_NO = (0.0, 1.0)
Compared = dict[VotedOn, list[tuple[float, float]]]


class Vote(Struct, frozen=True, gc=False):
    question: str
    turn: int
    models: tuple[str, ...]  # Two in a game.
    value: float  # A rating; or the first model's share of the game, from 0 to 1.
    voter: str
    scale: Interval = USUAL_SCALE  # Of a rating.
    criterion: str = ""  # If there is one, the value is 1 for yes.


class Tally(Struct, frozen=True):
    """How often two votes name the same winner, or both say yes or both no."""

    between: str  # "judge" for the judge against the others; "others" for those among themselves.
    turn: int
    with_ties: bool  # If not, a comparison is dropped when either vote is a tie.
    agreeing: int
    compared: int
    share: float | None
    interval: Interval | None


class Closeness(Struct, frozen=True):
    """Of ratings: how near two of one answer lie."""

    between: str  # As in Tally.
    compared: int
    within_one: float  # The share that differ by one point at most.
    distance: float  # The mean difference, in either direction.
    correlation: float | None  # Pearson's. None if either side never varies.
    # How much higher the judge rates. Among the others it has no meaning.
    bias: float | None
    interval: Interval | None  # Of the bias.


class Disagreement(Struct, frozen=True):
    question: str
    turn: int
    models: tuple[str, ...]
    judge: float  # Each side's mean, as in Vote.value.
    others: float
    votes: int  # The others'.
    criterion: str = ""


class Agreement(Struct, DrawnInNotebooks, frozen=True, kw_only=True):
    judge: str
    others: str
    tallies: list[Tally]  # Ratings on a scale have the next in their place.
    ratings: list[Closeness]
    disagreements: list[Disagreement]  # The widest first.
    votes: int  # The others', without the authors'.
    unmatched: int  # Those of them on which the judge has no verdict.
    unknown_models: list[str]  # The others name them, and the judge has no verdict on any.
    authors_left_out: int
    # Of yes-or-no votes: how often the judge says yes where they are compared, and the others.
    yes_rates: tuple[float, float] | None = None
    failed_runs: dict[str, str] = {}  # As Result.failed, by label.

    def rows(self) -> list[dict[str, Any]]:
        rows = [*map(asdict, self.tallies), *map(asdict, self.ratings)]
        for row in rows:
            row["low"], row["high"] = row.pop("interval") or (None, None)
        return rows


def votes_of(results: list[Result], against: Collection[Vote] = ()) -> list[Vote]:
    """A judge's games; or, if it judged none, the games that its scores imply.

    Where the votes that these will be set `against` are known, only their models matter; and if
    they are ratings, so are these.
    """
    refuse_several({graded.grading.judge for result in results for graded in result.gradings})
    if any(len(vote.models) == 1 for vote in against):
        return list(_on_criteria(results)) or list(_ratings(results))
    return (
        list(_games(results))
        or ([] if against else list(_on_criteria(results)))
        or list(_games_by_scores(results, against))
    )


def criterion_votes(graded: Graded, label: str) -> Iterator[tuple[Verdict, Vote]]:
    """What the judge said, which for a criterion that expects no is the reverse of its score."""
    for row in graded.verdicts:
        listed = graded.criteria.get((row.question, row.turn), [])
        for each, (met, _) in zip(listed, row.readings if row.calls else [], strict=False):
            said, text = float(bool(met) == each.expected), " ".join(each.text.split())
            voter = graded.grading.judge
            yield row, Vote(row.question, row.turn, (label,), said, voter, YES_OR_NO, text)


def _on_criteria(results: list[Result]) -> Iterator[Vote]:
    for result in results:
        if result.single:
            yield from (vote for _, vote in criterion_votes(result.single, result.label))


def refuse_several(judges: Collection[str]) -> None:
    if len(judges) > 1:
        raise UsageError(
            f"there are several judges ({some_of(sorted(judges))}): name one with --judge"
        )


def share_by_scores(first: float, second: float) -> float:
    """The higher score wins, and the more clearly the wider the gap."""
    return min(max(0.5 + (first - second) / 18, 0.0), 1.0)


def _ratings(results: list[Result]) -> Iterator[Vote]:
    for result in results:
        if graded := result.single:
            for row in graded.verdicts:
                if row.score is not None:
                    voter, scale = graded.grading.judge, graded.grading.mode.scale
                    yield Vote(row.question, row.turn, (result.label,), row.score, voter, scale)


def _games(results: list[Result]) -> Iterator[Vote]:
    current = {(result.label, result.plan.held_out): result.plan.id for result in results}
    for pair in {pair.grading.id: pair for result in results for pair in result.pairs}.values():
        grading = pair.grading
        a, b = grading.label, grading.opponent_label
        plans = [plan for key in ((b, False), (b, True)) if (plan := current.get(key))]
        if plans and grading.opponent not in plans:  # The label has since passed to other weights.
            continue
        for row in pair.verdicts:
            if row.value is not None:
                yield Vote(row.question, row.turn, (a, b), row.value, grading.judge)


def _games_by_scores(results: list[Result], against: Collection[Vote]) -> Iterator[Vote]:
    scored = [result for result in results if result.single]
    named = {model.casefold() for vote in against for model in vote.models}
    # With no two in common all stay, so that the error can show both sides' names.
    if len(common := [result for result in scored if result.label.casefold() in named]) > 1:
        scored = common
    if len({result.label for result in scored}) > MOST_SCORED_MODELS:
        raise UsageError(
            f"more than {MOST_SCORED_MODELS} scored models make too many pairs to compare; choose "
            "fewer with --only"
        )
    found: dict[tuple[Any, ...], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for result in scored:
        protocol = result.single and frozenset(result.single.grading.protocol.items())
        for vote in _ratings([result]):
            found[vote.question, vote.turn, vote.voter, protocol][result.label].append(vote.value)
    for (question, turn, judge, _), by_label in found.items():
        means = {label: fmean(scores) for label, scores in by_label.items()}
        for a, b in combinations(means, 2):
            yield Vote(question, turn, (a, b), share_by_scores(means[a], means[b]), judge)


def agreement(judge_votes: list[Vote], other_votes: list[Vote]) -> Agreement:
    # The human study's authors also voted; its published figures leave them out.
    kept = _spelt_as(judge_votes, (v for v in other_votes if not v.voter.startswith("author_")))
    _refuse_mixed_scales(judge_votes, kept)
    judged, others = _by_item(judge_votes), _by_item(kept)
    across = {
        item: list(product(judged[item], found)) for item, found in others.items() if item in judged
    }
    if not across:
        raise UsageError(
            "the two sides have no votes in common (on the same question, turn and models): "
            f"{_about(judge_votes)}, against {_about(kept)}. The labels in the run folder must "
            "match the model names in the votes"
        )
    if set(map(_in_order, kept)) <= set(map(_in_order, judge_votes)):
        raise UsageError(f"both sides are the votes of {_name(kept)}; name two different ones")
    compared = {"judge": across}
    if len({vote.voter for vote in kept}) > 1:
        among = {item: list(combinations(found, 2)) for item, found in others.items()}
        if among := {item: pairs for item, pairs in among.items() if pairs}:
            compared["others"] = among
    games = len(kept[0].models) == 2
    yes_or_no = not games and kept[0].scale == YES_OR_NO
    tallies = [t for each in compared.items() for t in _tallies(*each) if t.with_ties or games]
    ours, theirs = zip(*(pair for pairs in across.values() for pair in pairs), strict=True)
    return Agreement(
        judge=_name(judge_votes),
        others=_name(kept),
        tallies=tallies if games or yes_or_no else [],
        ratings=[] if games or yes_or_no else [_closeness(*each) for each in compared.items()],
        disagreements=_disagreements(judged, others, games or yes_or_no),
        yes_rates=(fmean(ours), fmean(theirs)) if yes_or_no else None,
        votes=len(kept),
        unmatched=sum(len(found) for item, found in others.items() if item not in judged),
        unknown_models=sorted(_models(kept) - _models(judge_votes)),
        authors_left_out=len(other_votes) - len(kept),
    )


def _refuse_mixed_scales(judge_votes: list[Vote], other_votes: list[Vote]) -> None:
    named = _models(other_votes)
    ours, theirs = (
        {_scale_in_words(v) for v in votes if len(v.models) == 1 and v.models[0] in named}
        for votes in (judge_votes, other_votes)
    )
    if ours and theirs and len(ours | theirs) > 1:
        raise UsageError(
            f"the judge gave {' and '.join(sorted(ours))}, and the votes are {theirs.pop()}, so "
            'they cannot be compared. A file states its scale in a heading, as in "rating (1 to 5)"'
        )


def _scale_in_words(vote: Vote) -> str:
    return (
        "verdicts on criteria"
        if vote.criterion
        else "ratings from {:g} to {:g}".format(*vote.scale)
    )


def _spelt_as(known: list[Vote], votes: Iterable[Vote]) -> list[Vote]:
    """People type ALPHA for alpha. Only where two names differ by case alone must it be exact."""

    def spellings(names: set[str]) -> dict[str, str]:
        counts = Counter(name.casefold() for name in names)
        return {name.casefold(): name for name in names if counts[name.casefold()] == 1}

    models, questions = spellings(_models(known)), spellings({vote.question for vote in known})
    return [
        replace(
            vote,
            question=questions.get(vote.question.casefold(), vote.question),
            models=tuple(models.get(model.casefold(), model) for model in vote.models),
        )
        for vote in votes
    ]


def _in_order(vote: Vote) -> Vote:
    if vote.models[0] <= vote.models[-1]:
        return vote
    return replace(vote, models=vote.models[::-1], value=1 - vote.value)


def _by_item(votes: list[Vote]) -> dict[VotedOn, list[float]]:
    values: dict[VotedOn, list[float]] = defaultdict(list)
    for vote in map(_in_order, votes):
        values[vote.question, vote.turn, vote.models, vote.criterion].append(vote.value)
    return values


def _tallies(between: str, compared: Compared) -> Iterator[Tally]:
    for turn, with_ties in product(sorted({item[1] for item in compared}), (True, False)):
        agreed: Values = {
            (*item, index): float(winner_by(one) == winner_by(other))
            for item, pairs in compared.items()
            if item[1] == turn
            for index, (one, other) in enumerate(pairs)
            if with_ties or 0.5 not in (one, other)
        }
        rate = estimate(agreed)
        share, interval = (rate.value, rate.interval) if rate else (None, None)
        yield Tally(
            between, turn, with_ties, round(sum(agreed.values())), len(agreed), share, interval
        )


def _closeness(between: str, compared: Compared) -> Closeness:
    pairs = {(*item, n): pair for item, found in compared.items() for n, pair in enumerate(found)}
    gaps: Values = {key: one - other for key, (one, other) in pairs.items()}
    ones, others = zip(*pairs.values(), strict=True)
    if between == "others":  # Neither of two people comes first.
        ones, others = ones + others, others + ones
    varied = len(set(ones)) > 1 and len(set(others)) > 1
    bias = mean_of(gaps) if between == "judge" else None
    return Closeness(
        between,
        compared=len(gaps),
        within_one=fmean(abs(gap) <= 1 + 1e-9 for gap in gaps.values()),
        distance=fmean(map(abs, gaps.values())),
        correlation=correlation(ones, others) if varied else None,
        bias=bias.value if bias else None,
        interval=bias.interval() if bias else None,
    )


def _disagreements(
    judged: dict[VotedOn, list[float]], others: dict[VotedOn, list[float]], by_side: bool
) -> list[Disagreement]:
    found = []
    for item in sorted(judged.keys() & others.keys()):
        ours, theirs = fmean(judged[item]), fmean(others[item])
        if winner_by(ours) != winner_by(theirs) if by_side else abs(ours - theirs) > 1:
            found.append(Disagreement(*item[:3], ours, theirs, len(others[item]), item[3]))
    found.sort(key=lambda each: (-abs(each.judge - each.others), -each.votes))
    return found[:MOST_DISAGREEMENTS]


def _models(votes: list[Vote]) -> set[str]:
    return {model for vote in votes for model in vote.models}


def _name(votes: list[Vote]) -> str:
    voters = {vote.voter for vote in votes}
    return f"{len(voters)} voters" if len(voters) > 1 else voters.pop() or "the votes"


def _about(votes: list[Vote]) -> str:
    if not votes:
        return "no votes (games need two judged models, and ratings need scores)"
    kind = "votes on" if len(votes[0].models) == 2 else "ratings of"
    return f"{kind} {some_of(sorted(_models(votes)), 6)}"
