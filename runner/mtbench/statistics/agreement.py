"""How often a judge picks the same winner as people do, or as another judge does."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import combinations, product
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from mtbench.folder.results import Result
from mtbench.statistics.intervals import Values, estimate
from mtbench.statistics.types import Interval
from mtbench.words import some_of
from mtbench_backends.errors import UsageError

# Scores make a vote for every pair of models, so their number grows with the square.
MOST_SCORED_MODELS = 60

Game = tuple[str, int, str, str]  # The question, the turn and the two models in sorted order.


class Vote(Struct, frozen=True, gc=False):
    question: str
    turn: int
    model_a: str
    model_b: str
    winner: str | None  # A model's name, or None for a tie.
    voter: str


class Tally(Struct, frozen=True):
    between: str  # "judge" for the judge against the others; "others" for those among themselves.
    turn: int
    with_ties: bool  # If not, a comparison is dropped when either vote is a tie.
    agreeing: int
    compared: int
    share: float | None
    interval: Interval | None


class Agreement(Struct, frozen=True, kw_only=True):
    judge: str
    others: str
    tallies: list[Tally]
    votes: int  # The others', without the authors'.
    unmatched: int  # Those of them on games for which the judge has no verdict.
    authors_left_out: int

    def rows(self) -> list[dict[str, Any]]:
        rows = [asdict(tally) for tally in self.tallies]
        for row in rows:
            row["low"], row["high"] = row.pop("interval") or (None, None)
        return rows


def votes_of(results: list[Result], against: Collection[Vote] = ()) -> list[Vote]:
    """A judge's pairwise verdicts; or, if it gave none, the votes that its scores imply.

    Where the votes that these will be set `against` are known, only their models matter.
    """
    judges = {g.grading.judge for r in results for g in [r.single, *r.pairs] if g}
    if len(judges) > 1:
        raise UsageError(
            f"there are several judges ({some_of(sorted(judges))}): name one with --judge"
        )
    return list(_from_games(results)) or list(_from_scores(results, against))


def _from_games(results: list[Result]) -> Iterator[Vote]:
    current = {(result.label, result.plan.held_out): result.plan.id for result in results}
    for pair in {pair.grading.id: pair for result in results for pair in result.pairs}.values():
        grading = pair.grading
        a, b = grading.label, grading.opponent_label
        plans = [plan for key in ((b, False), (b, True)) if (plan := current.get(key))]
        if plans and grading.opponent not in plans:  # The label has since passed to other weights.
            continue
        for row in pair.verdicts:
            if row.winner:
                winner = {"model": a, "opponent": b, "tie": None}[row.winner]
                yield Vote(row.question, row.turn, a, b, winner, grading.judge)


def _from_scores(results: list[Result], against: Collection[Vote]) -> Iterator[Vote]:
    scored = [(result.label, result.single) for result in results if result.single]
    named = {model for vote in against for model in (vote.model_a, vote.model_b)}
    # With no two in common all stay, so that the error can show both sides' names.
    if len(common := [(label, graded) for label, graded in scored if label in named]) > 1:
        scored = common
    if len({label for label, _ in scored}) > MOST_SCORED_MODELS:
        raise UsageError(
            f"scores of over {MOST_SCORED_MODELS} models make too many pairs; use --only"
        )
    found: dict[tuple[Any, ...], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for label, graded in scored:
        protocol = frozenset(graded.grading.protocol.items())
        for row in graded.verdicts:
            if row.score is not None:
                found[row.question, row.turn, graded.grading.judge, protocol][label].append(
                    row.score
                )
    for (question, turn, judge, _), by_label in found.items():
        means = {label: sum(scores) / len(scores) for label, scores in by_label.items()}
        for a, b in combinations(means, 2):
            winner = None if means[a] == means[b] else a if means[a] > means[b] else b
            yield Vote(question, turn, a, b, winner, judge)


def agreement(judge_votes: list[Vote], other_votes: list[Vote]) -> Agreement:
    # The human study's authors also voted; its published figures leave them out.
    kept = [vote for vote in other_votes if not vote.voter.startswith("author_")]
    judged, others = _by_game(judge_votes), _by_game(kept)
    if not judged.keys() & others.keys():
        raise UsageError(
            "the two sides voted on no game in common (the same question, turn and two models): "
            f"{_about(judge_votes)}, against {_about(kept)}. Labels must match the votes' names"
        )
    across = {
        game: list(product(judged[game], found)) for game, found in others.items() if game in judged
    }
    tallies = list(_tallies("judge", across))
    if len({vote.voter for vote in kept}) > 1:
        among = {game: list(combinations(found, 2)) for game, found in others.items()}
        tallies += _tallies("others", {game: pairs for game, pairs in among.items() if pairs})
    return Agreement(
        judge=_name(judge_votes),
        others=_name(kept),
        tallies=tallies,
        votes=len(kept),
        unmatched=sum(len(found) for game, found in others.items() if game not in judged),
        authors_left_out=len(other_votes) - len(kept),
    )


def _by_game(votes: list[Vote]) -> dict[Game, list[str | None]]:
    winners: dict[Game, list[str | None]] = defaultdict(list)
    for vote in votes:
        first, second = sorted((vote.model_a, vote.model_b))
        winners[vote.question, vote.turn, first, second].append(vote.winner)
    return winners


def _tallies(
    between: str, pairs: dict[Game, list[tuple[str | None, str | None]]]
) -> Iterator[Tally]:
    for turn, with_ties in product(sorted({game[1] for game in pairs}), (True, False)):
        agreed: Values = {
            (*game, index): float(one == other)
            for game, found in pairs.items()
            if game[1] == turn
            for index, (one, other) in enumerate(found)
            if with_ties or None not in (one, other)
        }
        rate = estimate(agreed)
        share, interval = (rate.value, rate.interval) if rate else (None, None)
        yield Tally(
            between, turn, with_ties, round(sum(agreed.values())), len(agreed), share, interval
        )


def _name(votes: list[Vote]) -> str:
    voters = {vote.voter for vote in votes}
    return f"{len(voters)} voters" if len(voters) > 1 else voters.pop() or "the votes"


def _about(votes: Iterable[Vote]) -> str:
    models = sorted({model for vote in votes for model in (vote.model_a, vote.model_b)})
    return f"votes on {some_of(models, 6)}" if models else "no votes (which need two judged models)"
