"""What the gate lacks: what another run may supply, and what can never be scored."""

from typing import NamedTuple

from mtbench.folder.results import Game, Graded, Result
from mtbench.folder.rows import Verdict
from mtbench.statistics.gate_rounds import GateRounds
from mtbench.words import counted
from mtbench_backends.errors import Unavailable, UsageError, says_too_long

# Of a log's games, this share may be left out as too long for a context. The second is for those
# that the baseline answered and the candidate could not, which a user would call a drop.
TOO_LONG_SHARE, TOO_LONG_FOR_CANDIDATE_SHARE = 0.2, 0.01


class Missing(NamedTuple):
    games: int
    too_long: int
    advice: list[str]


class _Unscorable(NamedTuple):
    question: str
    who: str  # The label of the model that refused.
    error: str
    baseline_answered: bool = False  # By a call of ours, where the candidate refused.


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

    More than `allowed` is an error. Both results hold only the answers that count.
    """
    played, verdicts = rounds.played(done), {row.item: row for row in pair.verdicts}
    games = list(candidate.attempted_games(pair))
    expected = (
        _expected(baseline, pair, played) if rounds.stops_answering else pair.grading.expected
    )
    waiting, unscorable = max(expected - len(games), 0), list[_Unscorable]()
    labels = candidate.label, baseline.label
    for game in games:
        question, verdict = game.item[0], verdicts.get(game.item)
        if "refused" in game.states:
            unscorable.append(_refusal(game, labels))
        elif game.states != {"answered"}:
            waiting += 1
        elif question not in played:
            continue
        elif not verdict or verdict.state == "failed":
            waiting += 1
        elif verdict.state != "scored":
            unscorable.append(_without_verdict(verdict, pair))

    too_long = _too_long(unscorable, expected, rounds.size) if from_log else []
    excused = set(too_long)
    unscorable = [each for each in unscorable if each not in excused]
    of = f"of {candidate.label} against {baseline.label}"
    if len(unscorable) > allowed:
        first = unscorable[0]
        raise UsageError(
            f"{counted(len(unscorable), 'game')} {of} cannot be scored (question "
            f"{first.question}: {first.error}). To leave them out, add --allow-missing "
            f"{len(unscorable)}"
        )
    if (missing := waiting + len(unscorable)) > allowed:
        raise Unavailable(
            f"no verdict yet on {counted(missing, 'game')} {of}; the same command tries again"
        )
    return Missing(missing + len(too_long), len(too_long), _on_too_long(too_long))


def refuse_unanswered(baseline: Result, candidate: Result, allowed: int) -> None:
    """For a gate with no judge. An answer that another run may supply is no usage error."""
    lacking = {row.item for side in (baseline, candidate) for row in side.answers if not row.call}
    failed = [
        row for side in (baseline, candidate) for row in side.answers if row.state == "failed"
    ]
    if failed and len(lacking) > allowed:
        raise Unavailable(
            f"no answer yet to {counted(len(failed), 'turn')} ({failed[0].error}); "
            "the same command tries again"
        )


def _expected(baseline: Result, pair: Graded, played: set[str]) -> int:
    """The games of these questions. The baseline has a row for each turn that it was asked."""
    turns = dict.fromkeys(played, 1)
    for row in baseline.answers:
        turns[row.question] = max(turns[row.question], row.turn)
    protocol = pair.grading.protocol
    return sum(turns.values()) * int(protocol["samples"]) * int(protocol["judge_samples"])


def _refusal(game: Game, labels: tuple[str, str]) -> _Unscorable:
    sides = zip(labels, game.answers, strict=False)
    who, row = next((label, row) for label, row in sides if row and row.state == "refused")
    theirs = game.answers[-1]
    answered = bool(theirs and theirs.state == "answered" and theirs.usage.calls)
    return _Unscorable(row.question, who, row.error, answered)


def _without_verdict(verdict: Verdict, pair: Graded) -> _Unscorable:
    error = verdict.error or f"verdict {verdict.state}"
    return _Unscorable(verdict.question, pair.grading.judge, error)


def _too_long(unscorable: list[_Unscorable], games: int, questions: int) -> list[_Unscorable]:
    """Those that are left out with no --allow-missing."""
    found = [each for each in unscorable if says_too_long(each.error)]
    # Two tokenizers disagree about a few conversations near the limit.
    few = max(1, TOO_LONG_FOR_CANDIDATE_SHARE * min(games, questions))
    if len({each.question for each in found if each.baseline_answered}) > few:
        found = [each for each in found if not each.baseline_answered]
    return found if len(found) <= TOO_LONG_SHARE * games else []


def _on_too_long(too_long: list[_Unscorable]) -> list[str]:
    by_model: dict[str, set[str]] = {}
    for each in too_long:
        by_model.setdefault(each.who, set()).add(each.question)
    return [
        f"Too long for the context of {who}, and left out: "
        f"{counted(len(ids), 'conversation')}, such as {min(ids)}."
        for who, ids in by_model.items()
    ]
