"""The gate's decision. It passes a candidate only if a drop could have been seen."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from mtbench.folder.results import Graded, Result
from mtbench.statistics import comparable, gate, sequential
from mtbench.statistics.controls import Controls
from mtbench.statistics.gaps import sides_of
from mtbench.statistics.gate import Comparison, Fall
from mtbench.statistics.lengths import STEADY, Lengths, lengths_of
from mtbench.statistics.measures import scored
from mtbench.statistics.screening import on_questions, screened
from mtbench.statistics.sequential import WinRateTest, is_clear, win_rate_tests
from mtbench.statistics.types import Estimate, Spending
from mtbench.words import counted, some_of
from mtbench_backends.errors import Status, Unavailable, UsageError

_NOTABLE_LENGTH = 0.1


class Decision(Comparison, Struct, frozen=True, kw_only=True):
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
    problems: list[str] = []
    notices: list[str] = []
    spending: dict[str, Spending] = {}


def goes_on(
    baseline: Result, candidate: Result, rounds: list[list[str]], done: int, *, tolerance: float
) -> bool:
    """Whether another round is needed after the first `done`, by their verdicts alone."""
    _, pairs = gate.games_in_common(baseline, _so_far(candidate, rounds, done))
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
) -> Decision:
    """Raises UsageError if the two cannot be compared, and Unavailable if they cannot be yet."""
    if not 0 <= tolerance < 0.5 or allow_missing < 0:
        raise UsageError(
            "--win-rate-tolerance is a share below 0.5 (0.05 allows a win rate of 45%), and "
            "--allow-missing is zero or more"
        )
    comparable.check_answers(baseline, candidate)
    through_others, pairs = gate.games_in_common(baseline, _so_far(candidate, rounds, done))
    if through_others or not pairs:
        raise Unavailable(f"{candidate.label} has not played {baseline.label} yet")
    comparable.check_verdicts(baseline, candidate, [], pairs)
    (pair,) = pairs
    missing = _missing(baseline, candidate, pair, rounds[:done], allow_missing)
    finished = done >= len(rounds)
    judged = win_rate_tests(baseline, candidate, pair, finished=finished, tolerance=tolerance)
    if not judged:
        raise UsageError(f"fewer than {sequential.FEWEST_QUESTIONS} questions have a verdict")
    if not (finished or is_clear(judged, candidate)):
        raise Unavailable("the result is not clear yet; the same command judges more questions")
    checks = gate.checked(baseline, candidate)
    tests = [test.reported() for test in judged]
    tests += gate.side_tests(baseline, candidate, checks, sequential.FREE_RISK, tolerance)
    failed, lengths = [t.name for t in tests if not t.passed], lengths_of(baseline, candidate)
    if not failed and lengths.longer > STEADY and not accept_longer:
        raise UsageError(
            f"{candidate.label} is longer than {baseline.label} in {lengths.longer:.0%} of games "
            f"({lengths.change or 0:+.0%} in all). Judges favour length, and so steady a "
            "difference could hide any drop. Read some answers with `mtbench show`, and if the "
            "longer ones are what you want, add --accept-longer"
        )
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
        advice=[*gate.on_room(candidate), *_on_categories(candidate, judged)],
        differences=list(comparable.differences_in_words(baseline, candidate)),
        status=int(Status.WORSE if failed else Status.DONE),
        mode=pair.grading.protocol["mode"],
        win_rate=plain.estimate,
        controlled_win_rate=controlled and controlled.estimate,
        length_change=lengths.change,
        length_explains=_length_explains(judged, controlled, failed, lengths.change or 0.0),
        questions_judged=plain.share.questions,
        questions=sum(map(len, rounds)),
        detectable=tests[0].detectable,
    )
    return replace(decision, advice=[*decision.advice, *_on_length(decision, lengths)])


def _so_far(candidate: Result, rounds: list[list[str]], done: int) -> Result:
    return screened(on_questions(candidate, {id for ids in rounds[:done] for id in ids}))


def _missing(
    baseline: Result, candidate: Result, pair: Graded, rounds: list[list[str]], allowed: int
) -> int:
    """Answers in any round, and verdicts in those that were played."""
    asked = {id for ids in rounds for id in ids}
    verdicts = {row.item: row for row in pair.verdicts}
    waiting = pair.grading.expected - len(items := list(sides_of(candidate, pair)))
    hopeless = []  # Why each game that will never be scored is so.
    for item, sides in items:
        verdict = verdicts.get(item)
        if refused := next((row for row in sides if row and row.state == "refused"), None):
            hopeless.append(f"question {item[0]}: {refused.error}")
        elif not all(row and row.state == "answered" for row in sides):
            waiting += 1
        elif item[0] not in asked:
            continue
        elif not verdict or verdict.state == "failed":
            waiting += 1
        elif verdict.state != "scored":
            hopeless.append(f"question {item[0]}: {verdict.error or f'verdict {verdict.state}'}")
    if len(hopeless) > allowed:
        raise UsageError(
            f"{counted(len(hopeless), 'game')} of {candidate.label} against {baseline.label} "
            f"cannot be scored ({hopeless[0]}). To leave them out, add --allow-missing "
            f"{len(hopeless)}"
        )
    if (missing := waiting + len(hopeless)) > allowed:
        raise Unavailable(
            f"no verdict yet on {counted(missing, 'game')} of {candidate.label} against "
            f"{baseline.label}; the same command tries again"
        )
    return missing


def _worst_games(pair: Graded, failed: list[str]) -> list[Fall]:
    """Each of another turn, and those of a category that failed first."""
    falls: dict[tuple[str, int], Fall] = {}
    for row in sorted(
        scored([pair]), key=lambda row: (f"category:{row.category}" not in failed, row.value)
    ):
        if row.value is not None and row.value < 0.5:
            fall = Fall(row.question, row.category, 0.5, row.value, row.turn, sample=row.sample)
            falls.setdefault((row.question, row.turn), fall)
    return list(falls.values())[: gate.FALLS_SHOWN]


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
    lost = [t for t in categories if t.failed or (t.share.value == 0 and t.z > plain.bar)]
    others = set(failed) - {plain.name, *(test.name for test in categories)}
    general = plain.failed and not others and not 0 < len(lost) <= len(categories) / 2
    return general and change < 0 and controlled.z < plain.z / 2


def _on_categories(candidate: Result, judged: list[WinRateTest]) -> Iterator[str]:
    every = dict.fromkeys(row.category for row in candidate.answers)
    tested = {t.name for t in judged if t.share.questions / t.progress > t.bar**2}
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
