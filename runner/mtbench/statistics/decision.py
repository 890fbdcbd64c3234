"""The gate's rule, as two pure functions of the verdicts so far.

The run calls `needs_another_round` after each round, and `decide` at the end. A candidate passes
only if a drop could have been seen.
"""

from collections.abc import Iterator

from msgspec import field
from msgspec.structs import replace

from mtbench.folder.results import Graded, Result
from mtbench.statistics.comparable import check_answers, check_verdicts, differences_in_words
from mtbench.statistics.compare import (
    WORSE_QUESTIONS_SHOWN,
    Comparison,
    WorseQuestion,
    check_measures,
    games_in_common,
    secondary_tests,
    token_limit_advice,
)
from mtbench.statistics.controls import Controls, check_controls
from mtbench.statistics.measures import (
    STEADY_LENGTH_SHARE,
    Lengths,
    countable,
    lengths_of,
    on_questions,
    scored,
)
from mtbench.statistics.sequential import (
    FEWEST_QUESTIONS,
    JUDGE_FREE_ALPHA,
    WinRateTest,
    is_clear,
    win_rate_tests,
)
from mtbench.statistics.types import Estimate, Spending
from mtbench.words import counted, some_of
from mtbench_backends.errors import Status, Unavailable, UsageError

_NOTABLE_LENGTH = 0.1


class Decision(Comparison, frozen=True, kw_only=True):
    """A is the baseline and B the candidate. `falls` are the candidate's worst games.

    The tests are "win_rate", "controlled_win_rate", the categories, and those that need no judge.
    """

    status: int  # 0 or 1.
    mode: str
    win_rate: Estimate  # The games that the candidate won, with a tie as half.
    # Had both answers had the same length and Markdown. None, if one side is nearly always longer.
    controlled_win_rate: Estimate | None
    length_change: float | None  # 0.2 means that the candidate writes a fifth more.
    # It failed only because it is terser, or failed although its length made up for the drop.
    length_explains: bool
    questions_judged: int
    questions: int
    detectable: float  # The drop in win rate that the rule catches 80% of the time.
    controls: Controls | None = None  # None with --no-controls.

    # Of the command.
    problems: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    spending: dict[str, Spending] = field(default_factory=dict)


def needs_another_round(
    baseline: Result, candidate: Result, rounds: list[list[str]], done: int, *, tolerance: float
) -> bool:
    """After the first `done` rounds. Verdicts of later ones, as a resume has, do not count."""
    _, pairs = games_in_common(baseline, _in_rounds(candidate, rounds[:done]))
    if done >= len(rounds) or not pairs:
        return False
    tests = win_rate_tests(baseline, candidate, pairs[0], finished=False, tolerance=tolerance)
    return bool(tests) and not is_clear(tests, candidate)


def decide(
    baseline: Result,
    candidate: Result,
    rounds: list[list[str]],
    done: int,
    *,
    tolerance: float,
    allow_missing: int,
    accept_longer: bool = False,
    controls: Controls | None = None,
) -> Decision:
    """Raises UsageError if the two cannot be compared, and Unavailable if they cannot be yet."""
    # Could a drop be seen? The answers come first, since a broken baseline fails the controls too.
    check_answers(baseline, candidate)
    if controls and candidate.pairs:
        check_controls(controls, candidate.pairs[0].grading.judge, baseline.label)
    _check_options(tolerance, allow_missing)
    pair = _games_played(baseline, candidate, rounds[:done])
    missing = _missing_games(baseline, candidate, pair, rounds[:done], allow_missing)

    # Is the candidate no worse?
    finished = done >= len(rounds)
    judged = win_rate_tests(baseline, candidate, pair, finished=finished, tolerance=tolerance)
    if not judged:
        raise UsageError(f"fewer than {FEWEST_QUESTIONS} questions have a verdict")
    if not (finished or is_clear(judged, candidate)):
        raise Unavailable("the result is not clear yet; the same command judges more questions")
    checks = check_measures(baseline, candidate)
    tests = [test.reported() for test in judged]
    tests += secondary_tests(baseline, candidate, checks, JUDGE_FREE_ALPHA, tolerance)
    failed = [test.name for test in tests if not test.passed]

    # Longer answers can hide a drop, so they block a pass. A failure holds in spite of them.
    lengths = lengths_of(baseline, candidate)
    if not (failed or accept_longer):
        _refuse_always_longer(baseline, candidate, lengths)

    plain = judged[0]
    controlled = next((test for test in judged if test.name == "controlled_win_rate"), None)
    decision = Decision(
        a=baseline.label,
        b=candidate.label,
        passed=not failed,
        judge=pair.grading.judge,
        benchmark=candidate.plan.benchmark,
        tests=tests,
        missing=missing,
        falls=_worst_games(pair, failed),
        advice=[*token_limit_advice(candidate), *_on_categories(candidate, judged)],
        differences=list(differences_in_words(baseline, candidate)),
        status=int(Status.WORSE if failed else Status.DONE),
        mode=pair.grading.protocol["mode"],
        win_rate=plain.estimate,
        controlled_win_rate=controlled and controlled.estimate,
        length_change=lengths.change,
        length_explains=_length_explains(judged, controlled, failed, lengths.change or 0.0),
        questions_judged=plain.share.questions,
        questions=sum(map(len, rounds)),
        detectable=tests[0].detectable,
        controls=controls,
    )
    return replace(decision, advice=[*decision.advice, *_on_length(decision, lengths)])


def _check_options(tolerance: float, allow_missing: int) -> None:
    if not 0 <= tolerance < 0.5 or allow_missing < 0:
        raise UsageError(
            "--win-rate-tolerance is a share below 0.5 (0.05 allows a win rate of 45%), and "
            "--allow-missing is zero or more"
        )


def _in_rounds(candidate: Result, rounds: list[list[str]]) -> Result:
    return countable(on_questions(candidate, {id for ids in rounds for id in ids}))


def _games_played(baseline: Result, candidate: Result, rounds: list[list[str]]) -> Graded:
    """The candidate's games against the baseline itself, in these rounds."""
    through_others, pairs = games_in_common(baseline, _in_rounds(candidate, rounds))
    if through_others or not pairs:
        raise Unavailable(f"{candidate.label} has not played {baseline.label} yet")
    check_verdicts(baseline, candidate, [], pairs)
    (pair,) = pairs
    return pair


def _missing_games(
    baseline: Result, candidate: Result, pair: Graded, rounds: list[list[str]], allowed: int
) -> int:
    """How many lack an answer, or lack a verdict though they are in these rounds.

    More than `allowed` is an error.
    """
    asked = {id for ids in rounds for id in ids}
    verdicts = {row.item: row for row in pair.verdicts}
    games = list(candidate.attempted_games(pair))
    waiting = pair.grading.expected - len(games)
    unscorable = []  # For each game that will never be scored, the cause.
    for game in games:
        question, verdict = game.item[0], verdicts.get(game.item)
        if refused := next((row for row in game.answers if row and row.state == "refused"), None):
            unscorable.append(f"question {question}: {refused.error}")
        elif game.states != {"answered"}:
            waiting += 1
        elif question not in asked:
            continue
        elif not verdict or verdict.state == "failed":
            waiting += 1
        elif verdict.state != "scored":
            cause = verdict.error or f"verdict {verdict.state}"
            unscorable.append(f"question {question}: {cause}")
    if len(unscorable) > allowed:
        raise UsageError(
            f"{counted(len(unscorable), 'game')} of {candidate.label} against {baseline.label} "
            f"cannot be scored ({unscorable[0]}). To leave them out, add --allow-missing "
            f"{len(unscorable)}"
        )
    if (missing := waiting + len(unscorable)) > allowed:
        raise Unavailable(
            f"no verdict yet on {counted(missing, 'game')} of {candidate.label} against "
            f"{baseline.label}; the same command tries again"
        )
    return missing


def _refuse_always_longer(baseline: Result, candidate: Result, lengths: Lengths) -> None:
    if lengths.longer > STEADY_LENGTH_SHARE:
        raise UsageError(
            f"{candidate.label} is longer than {baseline.label} in {lengths.longer:.0%} of games "
            f"({lengths.change or 0:+.0%} in all). Judges favour length, and so steady a "
            "difference could hide any drop. Read some answers with `mtbench show`, and if the "
            "longer ones are what you want, add --accept-longer"
        )


def _worst_games(pair: Graded, failed: list[str]) -> list[WorseQuestion]:
    """One for each question and turn at most. Those of a category that failed come first."""
    worst: dict[tuple[str, int], WorseQuestion] = {}
    for row in sorted(
        scored([pair]), key=lambda row: (f"category:{row.category}" not in failed, row.value)
    ):
        if row.value is not None and row.value < 0.5:
            lost = WorseQuestion(
                row.question, row.category, 0.5, row.value, row.turn, sample=row.sample
            )
            worst.setdefault((row.question, row.turn), lost)
    return list(worst.values())[:WORSE_QUESTIONS_SHOWN]


def _length_explains(
    judged: list[WinRateTest], controlled: WinRateTest | None, failed: list[str], change: float
) -> bool:
    """One win rate fails and the other is far from it, in the direction that length would push."""
    plain = judged[0]
    if not controlled:
        return False
    if failed == [controlled.name]:
        return change > 0 and plain.z < controlled.z / 2
    # Terseness costs games in most categories. If only a few have collapsed, they are the cause.
    categories = [test for test in judged if test.name.startswith("category:")]
    lost = [t for t in categories if t.failed or (t.share.value == 0 and t.z > plain.critical_z)]
    others = set(failed) - {plain.name, *(test.name for test in categories)}
    general = plain.failed and not others and not 0 < len(lost) <= len(categories) / 2
    return general and change < 0 and controlled.z < plain.z / 2


def _on_categories(candidate: Result, judged: list[WinRateTest]) -> Iterator[str]:
    every = dict.fromkeys(row.category for row in candidate.answers)
    tested = {t.name for t in judged if t.share.questions / t.progress > t.critical_z**2}
    if len(every) > 1 and (untested := [c for c in every if f"category:{c}" not in tested]):
        yield (
            "These categories have too few games for a test of their own, so a drop in one of "
            f"them may pass: {some_of(untested, 8)}."
        )


def _on_length(decision: Decision, lengths: Lengths) -> Iterator[str]:
    change, controlled = lengths.change or 0.0, decision.controlled_win_rate
    if lengths.steady:
        side = "longer" if lengths.longer > lengths.shorter else "shorter"
        yield (
            f"{decision.b} is {side} in {max(lengths.longer, lengths.shorter):.0%} of games, so "
            "nothing shows how it would do at equal length."
        )
    elif controlled and (decision.length_explains or abs(change) >= _NOTABLE_LENGTH):
        fact = f"{decision.b} writes {abs(change):.0%} {'more' if change > 0 else 'less'}"
        if decision.passed or decision.length_explains:
            fact += f", and at equal length and formatting it would win {controlled.value:.0%}"
        if decision.passed and change > 0 and controlled.interval:
            low, _ = controlled.interval
            yield f"{fact}. That figure is less sure, and may be as low as {low:.0%}."
        elif not decision.length_explains:
            yield f"{fact}."
        elif change > 0:
            yield f"{fact}. Judges favour length, which hid this drop."
        else:
            yield f"{fact}. Judges favour length, so being terser may be all that failed it."
