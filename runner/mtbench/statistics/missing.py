"""What the gate lacks: what another run may supply, and what can never be scored."""

from collections import defaultdict
from itertools import chain
from typing import NamedTuple

from mtbench.folder.results import Game, Graded, Result
from mtbench.folder.rows import Answer, Verdict
from mtbench.statistics.gate_rounds import GateRounds
from mtbench.statistics.sequential import FEWEST_IN_A_CATEGORY
from mtbench.words import counted
from mtbench_backends.errors import Unavailable, UsageError, says_too_long

# Of a log's games, this share may be left out as too long for a context. The second share is for
# those that only the candidate makes too long, which could hide a drop.
TOO_LONG_SHARE, TOO_LONG_BY_CANDIDATE_SHARE = 0.1, 0.01
# An answer has run away if it is this many times the baseline's, and this many characters more.
_RUNAWAY = (2, 1000)


class Missing(NamedTuple):
    games: int
    too_long: int
    advice: list[str]


class _Unscorable(NamedTuple):
    question: str
    who: str  # The label of the model that refused.
    error: str
    # It refused what the baseline's server took, or its answer ran away and filled the judge.
    by_candidate: bool
    by_baseline: bool = False  # It refused too, so no model could have done better.


def missing_games(
    baseline: Result,
    candidate: Result,
    pair: Graded,
    rounds: GateRounds,
    done: int,
    allowed: int,
    from_log: bool,
) -> Missing:
    """How many lack an answer, or lack a verdict though they are in the rounds played.

    More than `allowed` is an error. Where answering stops early, later rounds add only refusals.
    """
    played, verdicts = rounds.played(done), {row.item: row for row in pair.verdicts}
    labels, unscorable = (candidate.label, baseline.label), list[_Unscorable]()
    expected = pair.grading.expected
    if rounds.stops_answering:
        expected = _expected(baseline, pair, played)
    waiting = expected
    for game in candidate.attempted_games(pair):
        question, verdict = game.item[0], verdicts.get(game.item)
        refusal = _refusal(game.answers, labels) if "refused" in game.states else None
        if rounds.stops_answering and question not in played:
            if refusal and _is_counted(refusal.error, from_log):
                unscorable.append(refusal)
        elif refusal:
            waiting -= 1
            unscorable.append(refusal)
        elif game.states != {"answered"}:
            continue
        elif question not in played:
            waiting -= 1
        elif verdict and verdict.state != "failed":
            waiting -= 1
            if verdict.state != "scored":
                unscorable.append(_without_verdict(verdict, game, pair))
    too_long = _too_long(unscorable, expected) if from_log else []
    for ids in rounds.groups.values():  # A category must not go untested in this way.
        lost = {each.question for each in too_long if each.question in ids and not each.by_baseline}
        if len(ids) >= FEWEST_IN_A_CATEGORY and 2 * len(lost & played) > len(ids & played):
            too_long = [each for each in too_long if each.question not in lost]
    too_long = _keeping_checks(too_long, baseline, candidate)
    noun = "answer" if pair.criteria else "game"
    return _within_allowance(noun, (baseline, candidate), waiting, unscorable, too_long, allowed)


def has_refusals(result: Result, from_log: bool) -> bool:
    """Of the kind that --allow-missing counts, over all the questions."""
    return any(r.state == "refused" and _is_counted(r.error, from_log) for r in result.answers)


def _is_counted(refusal: str, from_log: bool) -> bool:
    return not (from_log and says_too_long(refusal))


def missing_answers(baseline: Result, candidate: Result, allowed: int, from_log: bool) -> Missing:
    """The same for a gate with no judge."""
    theirs, labels = {row.item: row for row in baseline.answers}, (candidate.label, baseline.label)
    expected = candidate.plan.expected
    waiting, unscorable = expected - len(candidate.answers), list[_Unscorable]()
    for row in candidate.answers:
        both = row, theirs.get(row.item)
        states = {each.state if each else "missing" for each in both}
        if "refused" in states:
            unscorable.append(_refusal(both, labels))
        elif states != {"answered"}:
            waiting += 1
    too_long = _too_long(unscorable, expected) if from_log else []
    too_long = _keeping_checks(too_long, baseline, candidate)
    return _within_allowance(
        "answer", (baseline, candidate), waiting, unscorable, too_long, allowed
    )


def _within_allowance(
    noun: str,
    sides: tuple[Result, Result],
    waiting: int,
    unscorable: list[_Unscorable],
    too_long: list[_Unscorable],
    allowed: int,
) -> Missing:
    baseline, candidate = sides
    of, excused = f"of {candidate.label} against {baseline.label}", set(too_long)
    unscorable = [each for each in unscorable if each not in excused]
    if len(unscorable) > allowed:
        first = unscorable[0]
        raise UsageError(
            f"{counted(len(unscorable), noun)} {of} cannot be scored (question "
            f"{first.question}: {first.error}). To leave them out, add --allow-missing "
            f"{len(unscorable)}"
        )
    if (missing := waiting + len(unscorable)) > allowed:
        rows = chain[Answer | Verdict](
            baseline.answers, candidate.answers, *(p.verdicts for p in candidate.pairs)
        )
        cause = next((f" ({row.error})" for row in rows if row.state == "failed"), "")
        raise Unavailable(
            f"no verdict yet on {counted(missing, noun)} {of}{cause}; run the same command to try "
            "again"
        )
    return Missing(missing + len(too_long), len(too_long), _on_too_long(too_long))


def _expected(baseline: Result, pair: Graded, played: set[str]) -> int:
    """The games of these questions. The baseline has a row for each turn that it was asked."""
    turns = dict.fromkeys(played, 1)
    for row in baseline.answers:
        if row.question in played:
            turns[row.question] = max(turns[row.question], row.turn)
    judged = sum(id in played for id, _ in pair.criteria) if pair.criteria else sum(turns.values())
    protocol = pair.grading.protocol
    return judged * int(protocol["samples"]) * int(protocol["judge_samples"])


def _refusal(answers: tuple[Answer | None, ...], labels: tuple[str, str]) -> _Unscorable:
    """Both have the candidate's first."""
    sides = zip(labels, answers, strict=False)
    who, row = next((label, row) for label, row in sides if row and row.state == "refused")
    theirs = answers[-1]
    answered = bool(theirs and theirs.state == "answered" and theirs.usage.calls)
    refused = bool(theirs and theirs.state == "refused")
    return _Unscorable(row.question, who, row.error, answered, refused)


def _without_verdict(verdict: Verdict, game: Game, pair: Graded) -> _Unscorable:
    ours, theirs, (times, more) = game.answers[0], game.answers[-1], _RUNAWAY
    ran_away = bool(ours and theirs and ours.style[0] > times * theirs.style[0] + more)
    error = verdict.error or f"verdict {verdict.state}"
    return _Unscorable(verdict.question, pair.grading.judge, error, ran_away)


def _too_long(unscorable: list[_Unscorable], games: int) -> list[_Unscorable]:
    """Those that are left out with no --allow-missing."""
    found = [each for each in unscorable if says_too_long(each.error)]
    # Two tokenizers disagree about a few conversations near the limit.
    if sum(each.by_candidate for each in found) > max(1, TOO_LONG_BY_CANDIDATE_SHARE * games):
        found = [each for each in found if not each.by_candidate]
    return found if len(found) <= TOO_LONG_SHARE * games else []


def _keeping_checks(
    too_long: list[_Unscorable], baseline: Result, candidate: Result
) -> list[_Unscorable]:
    """A check must not go untested because the candidate takes few of its questions."""
    checked = defaultdict(set)
    for row in baseline.answers if too_long else ():
        for name in row.checks:
            checked[name].add(row.question)
    refused = {each.question for each in too_long if each.who == candidate.label}
    lost = {id for ids in checked.values() if 2 * len(ids & refused) > len(ids) for id in ids}
    return [each for each in too_long if each.question not in lost]


def _on_too_long(too_long: list[_Unscorable]) -> list[str]:
    by_model: dict[str, set[str]] = {}
    for each in too_long:
        by_model.setdefault(each.who, set()).add(each.question)
    return [
        f"Too long for the context of {who}, and left out: "
        f"{counted(len(ids), 'conversation')}, such as {min(ids)}."
        for who, ids in by_model.items()
    ]
