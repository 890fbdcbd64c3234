"""The gate's rule, as pure functions of the verdicts so far.

The run calls `needs_another_round` after each round, and `decide` at the end. A candidate passes
only if a drop could have been seen.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import product, takewhile
from statistics import fmean

from msgspec import Struct, field
from msgspec.structs import asdict, replace

from mtbench.folder.results import Graded, Result
from mtbench.folder.rows import POINTS
from mtbench.statistics.comparable import check_answers, check_verdicts, differences_in_words
from mtbench.statistics.compare import (
    MAIN_ALPHA,
    WORSE_QUESTIONS_SHOWN,
    Comparison,
    Test,
    WorseQuestion,
    check_measures,
    compare,
    games_in_common,
    paired_test,
    question_set_of,
    questions_behind_failure,
    secondary_measures,
    secondary_tests,
    token_limit_advice,
)
from mtbench.statistics.controls import Controls, check_controls
from mtbench.statistics.gate_criteria import (
    lost_criteria,
    paired_verdicts,
    pass_rate_tests,
    refuse_low_baseline,
)
from mtbench.statistics.gate_rounds import FEWEST_QUESTIONS, GateRounds
from mtbench.statistics.measures import (
    STEADY_LENGTH_SHARE,
    Lengths,
    Measured,
    answered,
    countable,
    lengths_of,
    on_questions,
    scored,
)
from mtbench.statistics.missing import missing_answers, missing_games
from mtbench.statistics.sequential import (
    JUDGE_FREE_ALPHA,
    JudgeFreeTest,
    WinRateTest,
    is_clear,
    tested_groups,
    win_rate_tests,
)
from mtbench.statistics.types import Estimate, Spending
from mtbench.words import counted, some_of
from mtbench_backends.errors import Status, Unavailable, UsageError

CHECKS = "checks"
_NOTABLE_LENGTH = 0.1


class Part(Struct, frozen=True):
    """The candidate's games in one category and turn. "" and 0 stand for all."""

    category: str
    turn: int
    games: int
    win_rate: float


class Decision(Comparison, frozen=True, kw_only=True):
    """A is the baseline and B the candidate. `falls` are the candidate's worst games.

    The tests are "win_rate", "controlled_win_rate", the benchmarks if there are several, the
    categories, and those that need no judge. With no judge there are only the last. In the
    pass-fail mode they begin with "pass_rate", and the criteria follow the categories.
    """

    status: int  # 0 or 1.
    mode: str  # "one-token", "pairwise", "pass-fail", or with no judge "checks".
    win_rate: Estimate | None  # The games that the candidate won, with a tie as half.
    # Had both answers had the same length and Markdown. None, if one side is nearly always longer.
    controlled_win_rate: Estimate | None
    length_change: float | None  # 0.2 means that the candidate writes a fifth more.
    # It failed only because it is terser, or failed although its length made up for the drop.
    length_explains: bool
    questions_judged: int
    questions: int
    detectable: float  # The drop in the first test that the rule catches 80% of the time.
    controls: Controls | None = None  # None with --no-controls.
    too_long: int = 0  # The part of `missing` that did not fit a model's context.

    parts: list[Part] = field(default_factory=list)
    # Of the command.
    problems: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    spending: dict[str, Spending] = field(default_factory=dict)


def needs_another_round(
    baseline: Result, candidate: Result, rounds: GateRounds, done: int, *, tolerance: float
) -> bool:
    """After the first `done` rounds. Verdicts of later ones, as a resume has, do not count."""
    return (
        done < len(rounds.ids) and _is_clear(baseline, candidate, rounds, done, tolerance) is False
    )


def is_decided(
    baseline: Result, candidate: Result, rounds: GateRounds, done: int, *, tolerance: float
) -> bool:
    """Where no more rounds are needed, this tells a clear result from one that has no verdicts."""
    return _is_clear(baseline, candidate, rounds, done, tolerance) is True


def decide(
    baseline: Result,
    candidate: Result,
    rounds: GateRounds,
    done: int,
    *,
    tolerance: float,
    allow_missing: int,
    accept_longer: bool = False,
    controls: Controls | None = None,
    from_log: bool = False,
) -> Decision:
    """Raises UsageError if the two cannot be compared, and Unavailable if they cannot be yet.

    Questions `from_log` were not written to fit a context, so some that do not are left out.
    """
    # Could a drop be seen? The answers come first, since a broken baseline fails the controls too.
    check_answers(baseline, candidate)
    if controls and candidate.pairs:
        check_controls(controls, candidate.pairs[0].grading.judge, baseline.label)
    _check_options(tolerance, allow_missing)
    pair = _games_played(baseline, countable(on_questions(candidate, rounds.played(done))))
    missing = missing_games(baseline, candidate, pair, rounds, done, allow_missing, from_log)
    all_answered = _in_rounds(
        baseline, candidate, rounds, max(done, _rounds_answered(baseline, candidate, rounds))
    )
    baseline, candidate = _in_rounds(baseline, candidate, rounds, done)

    # Is the candidate no worse?
    finished = done >= len(rounds.ids)
    judged = _judged_tests(baseline, candidate, pair, rounds, finished, tolerance)
    if not judged:
        raise UsageError(
            f"fewer than {FEWEST_QUESTIONS} questions have a verdict, which is too few for the "
            "gate to decide"
        )
    others = [] if finished else _judge_free_tests(baseline, candidate, rounds, done, tolerance)
    if not (finished or is_clear(judged, others, rounds)):
        raise Unavailable(
            "the result is not clear yet; run the same command to judge more questions"
        )
    tested = baseline, candidate
    judge_free = _final_judge_free_tests(*tested, tolerance)
    if rounds.stops_answering and all(test.passed for test in judge_free):
        tested = all_answered  # Later rounds cost no more.
        judge_free = _final_judge_free_tests(*tested, tolerance)
    tests = [test.reported() for test in judged] + judge_free
    failed = [test.name for test in tests if not test.passed]

    # Longer answers can hide a drop, so they block a pass. A failure holds in spite of them.
    lengths = lengths_of(baseline, candidate)
    by_criteria = paired_verdicts(baseline, candidate, pair) if pair.criteria else None
    if by_criteria and not failed:
        refuse_low_baseline(by_criteria, tolerance)
    if not (failed or accept_longer or by_criteria):
        _refuse_always_longer(baseline, candidate, lengths)

    worst = (
        lost_criteria(by_criteria, rounds, failed)
        if by_criteria
        else _worst_games(pair, rounds, failed)
    )
    plain = judged[0]
    controlled = next((test for test in judged if test.name == "controlled_win_rate"), None)
    decision = Decision(
        a=baseline.label,
        b=candidate.label,
        passed=not failed,
        judge=pair.grading.judge,
        benchmark=", ".join(_benchmarks_in(rounds)) or candidate.plan.benchmark,
        tests=tests,
        missing=missing.games,
        falls=questions_behind_failure(failed, worst, *tested, check_measures(*tested)),
        advice=[*token_limit_advice(candidate), *missing.advice, *_on_categories(rounds, judged)],
        differences=list(differences_in_words(baseline, candidate)),
        status=int(Status.WORSE if failed else Status.DONE),
        mode=pair.grading.protocol["mode"],
        win_rate=None if by_criteria else plain.estimate,
        controlled_win_rate=controlled and controlled.estimate,
        length_change=lengths.change,
        length_explains=_length_explains(judged, controlled, failed, lengths.change or 0.0),
        questions_judged=plain.share.questions,
        questions=rounds.size,
        detectable=tests[0].detectable,
        controls=controls,
        question_set="" if _benchmarks_in(rounds) else question_set_of(candidate),
        too_long=missing.too_long,
        parts=_parts(pair),
    )
    on_length = [] if by_criteria else _on_length(decision, lengths)
    return replace(decision, advice=[*decision.advice, *on_length])


def decide_by_checks(
    baseline: Result,
    candidate: Result,
    questions: int,
    *,
    tolerance: float,
    allow_missing: int,
    from_log: bool,
) -> Decision:
    """With no judge. It raises as `decide` does."""
    check_answers(baseline, candidate)
    _check_options(tolerance, allow_missing)
    missing = missing_answers(baseline, candidate, allow_missing, from_log)
    comparison = compare(baseline, candidate, tolerance=tolerance, allow_missing=missing.games)
    main, measure = comparison.tests[0], check_measures(baseline, candidate)[0]
    all_wrong = replace(measure, b=Measured(dict.fromkeys(measure.b.values, 0.0)))
    if (
        comparison.passed
        and (test := paired_test(all_wrong, MAIN_ALPHA, tolerance))
        and test.passed
    ):
        raise UsageError(
            f"{baseline.label} passes the checks in only {main.a:.0%} of "
            f"{counted(main.items, 'answer')}, so even a model that passed none would be within "
            "noise of it. Fix the checks, or add questions"
        )
    advice = comparison.advice + missing.advice
    rows = [*answered(baseline), *answered(candidate)]
    if unchecked := len({r.question for r in rows} - {r.question for r in rows if r.checks}):
        advice.append(
            f"With no --judge, nothing grades the {counted(unchecked, 'question')} with no checks."
        )
    return Decision(
        **asdict(replace(comparison, advice=advice)),
        status=int(Status.DONE if comparison.passed else Status.WORSE),
        mode=CHECKS,
        win_rate=None,
        controlled_win_rate=None,
        length_change=lengths_of(baseline, candidate).change,
        length_explains=False,
        questions_judged=main.questions,
        questions=questions,
        detectable=main.detectable,
        too_long=missing.too_long,
    )


def _check_options(tolerance: float, allow_missing: int) -> None:
    if not 0 <= tolerance < 0.5 or allow_missing < 0:
        raise UsageError(
            "--win-rate-tolerance must be a fraction below 0.5 (0.05 allows a win rate of 45%), "
            "and --allow-missing must be zero or more"
        )


def _is_clear(
    baseline: Result, candidate: Result, rounds: GateRounds, done: int, tolerance: float
) -> bool | None:
    """None if there are too few verdicts to test."""
    baseline, candidate = _in_rounds(baseline, candidate, rounds, done)
    _, pairs = games_in_common(baseline, candidate)
    judged = pairs and _judged_tests(baseline, candidate, pairs[0], rounds, False, tolerance)
    if not judged:
        return None
    return is_clear(judged, _judge_free_tests(baseline, candidate, rounds, done, tolerance), rounds)


def _judged_tests(
    baseline: Result,
    candidate: Result,
    pair: Graded,
    rounds: GateRounds,
    finished: bool,
    tolerance: float,
) -> list[WinRateTest]:
    if pair.criteria:
        by_criteria = paired_verdicts(baseline, candidate, pair)
        return pass_rate_tests(by_criteria, rounds, finished=finished, tolerance=tolerance)
    return win_rate_tests(baseline, candidate, pair, rounds, finished=finished, tolerance=tolerance)


def _in_rounds(
    baseline: Result, candidate: Result, rounds: GateRounds, done: int
) -> tuple[Result, Result]:
    """With only what counts after `done` rounds."""
    played = rounds.played(done)
    if rounds.stops_answering:  # Of later rounds, the shortest answers have come back first.
        baseline, candidate = (
            replace(side, answers=[row for row in side.answers if row.question in played])
            for side in (baseline, candidate)
        )
    return baseline, countable(on_questions(candidate, played))


def _rounds_answered(baseline: Result, candidate: Result, rounds: GateRounds) -> int:
    """How many the candidate has answered whole, from the first on."""
    ours = Counter((row.question, row.turn) for row in candidate.answers)
    samples = candidate.plan.samples
    lacking = {row.question for row in baseline.answers if ours[row.question, row.turn] < samples}
    return len(list(takewhile(lacking.isdisjoint, rounds.ids)))


def _final_judge_free_tests(baseline: Result, candidate: Result, tolerance: float) -> list[Test]:
    checks = check_measures(baseline, candidate)
    return secondary_tests(baseline, candidate, checks, JUDGE_FREE_ALPHA, tolerance)


def _judge_free_tests(
    baseline: Result, candidate: Result, rounds: GateRounds, done: int, tolerance: float
) -> list[JudgeFreeTest]:
    """Those that more rounds could change. Where all is answered anyway, there are none."""
    if not rounds.stops_answering:
        return []
    measures = check_measures(baseline, candidate)
    allowed = secondary_measures(baseline, candidate, measures, tolerance)
    alpha, progress = JUDGE_FREE_ALPHA / len(allowed), len(rounds.played(done)) / rounds.size
    return [JudgeFreeTest(each, alpha, limit, progress) for each, limit in allowed if each.a.values]


def _games_played(baseline: Result, candidate: Result) -> Graded:
    """The candidate's games against the baseline itself."""
    through_others, pairs = games_in_common(baseline, candidate)
    if through_others or not pairs:
        raise Unavailable(
            f"the answers of {candidate.label} have not been judged against those of "
            f"{baseline.label} yet"
        )
    check_verdicts(baseline, candidate, [], pairs)
    (pair,) = pairs
    return pair


def _benchmarks_in(rounds: GateRounds) -> list[str]:
    return [n.removeprefix("benchmark:") for n in rounds.groups if n.startswith("benchmark:")]


def _refuse_always_longer(baseline: Result, candidate: Result, lengths: Lengths) -> None:
    if lengths.longer > STEADY_LENGTH_SHARE:
        raise UsageError(
            f"the answer of {candidate.label} is longer than that of {baseline.label} in "
            f"{lengths.longer:.0%} of games ({lengths.change or 0:+.0%} overall). Judges favour "
            "longer answers, so this could hide a regression. Read some answers with `mtbench "
            "show`, and if the longer ones are what you want, add --accept-longer"
        )


def _worst_games(pair: Graded, rounds: GateRounds, failed: list[str]) -> list[WorseQuestion]:
    """One for each question and turn at most. Those of a group that failed come first."""
    worst: dict[tuple[str, int], WorseQuestion] = {}
    first = {id for name in failed for id in rounds.groups.get(name, ())}
    for row in sorted(scored([pair]), key=lambda row: (row.question not in first, row.value)):
        if row.value is not None and row.value < 0.5:
            lost = WorseQuestion(
                row.question,
                row.category,
                0.5,
                row.value,
                row.turn,
                sample=row.sample,
                test="win_rate",
            )
            worst.setdefault((row.question, row.turn), lost)
    return list(worst.values())[:WORSE_QUESTIONS_SHOWN]


def _parts(pair: Graded) -> list[Part]:
    points: dict[tuple[str, int], list[float]] = defaultdict(list)
    for row in pair.verdicts:
        for part in product((row.category, ""), (row.turn, 0)) if row.winner else ():
            points[part].append(POINTS[row.winner or "tie"])
    return [Part(*part, len(won), fmean(won)) for part, won in sorted(points.items())]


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
    categories = [test for test in judged if ":" in test.name]
    lost = [t for t in categories if t.failed or (t.share.value == 0 and t.z > plain.critical_z)]
    others = set(failed) - {plain.name, *(test.name for test in categories)}
    general = plain.failed and not others and not 0 < len(lost) <= len(categories) / 2
    return general and change < 0 and controlled.z < plain.z / 2


def _on_categories(rounds: GateRounds, judged: list[WinRateTest]) -> Iterator[str]:
    tested = {t.name for t in judged if t.share.questions / t.progress > t.critical_z**2}
    if judged[0].progress < 1:  # An early failure may come before a group's first game.
        tested |= tested_groups(rounds).keys() - {test.name for test in judged}
    if untested := [name.partition(":")[2] for name in rounds.groups if name not in tested]:
        kind = "categories" if judged[0].baseline is None else "categories or criteria"
        yield (
            f"These {kind} have too few questions for a test of their own, so a drop in one of "
            f"them may go undetected: {some_of(untested, 8)}."
        )


def _on_length(decision: Decision, lengths: Lengths) -> Iterator[str]:
    """What follows from `length_change`, which every report of a decision has already given."""
    change, controlled = lengths.change or 0.0, decision.controlled_win_rate
    if lengths.steady:
        side = "longer" if lengths.longer > lengths.shorter else "shorter"
        yield (
            f"The answer of {decision.b} is {side} in {max(lengths.longer, lengths.shorter):.0%} "
            "of games, so its win rate at equal length cannot be estimated."
        )
    elif controlled and decision.length_explains:
        fact = f"At equal length and formatting, {decision.b} would win {controlled.value:.0%}."
        if change > 0:
            yield (
                f"{fact} Judges favour longer answers, which hid this drop in the plain win rate."
            )
        else:
            yield (
                f"{fact} Judges favour longer answers, so it may have failed only because its "
                "answers are shorter."
            )
    elif controlled and controlled.interval and decision.passed and change >= _NOTABLE_LENGTH:
        low, _ = controlled.interval
        yield (
            f"At equal length and formatting, the win rate of {decision.b} is less certain, and "
            f"may be as low as {low:.0%}."
        )
