"""A comparison, or the gate's decision, with the judge's reasons for the worst questions."""

from mtbench.reports.document import Document, Line, Quote, table_of
from mtbench.reports.sentences import spending_of
from mtbench.reports.text import check_title, plain, shortened, span
from mtbench.statistics.compare import Comparison, Reason, Test, WorseQuestion
from mtbench.statistics.decision import Decision
from mtbench.statistics.types import Estimate, drift_on
from mtbench.words import counted


def describe_comparison(comparison: Comparison, *, brief: bool = False) -> Document:
    """`brief` is for a terminal: shorter quotes, and the outcome last, next to the prompt."""
    judge = f", judged by {comparison.judge}" if comparison.judge else ""
    own = comparison.question_set if isinstance(comparison, Decision) else ""
    on = f"on {own or comparison.benchmark}"
    document: Document = [
        Line(f"A is {comparison.a} and B is {comparison.b}, {on}{judge}.", "strong"),
        table_of(["Test", "A", "B", "Change", "Interval", "Result"], _test_rows(comparison)),
        *map(Line, notes_of(comparison)),
    ]
    gated = isinstance(comparison, Decision)
    falls = [] if gated and comparison.passed else comparison.falls
    if falls:
        title = "The worst games" if _played_games(comparison) else "The questions that fell most"
        document.append(Line(title, "heading"))
    for fall in falls:
        document += [Line(), Line(fall_in_words(comparison, fall), "strong")]
        quotes = [Quote("Asked", fall.text)] if fall.text else []
        # In brief, only B's reasons are quoted. A's are in the Markdown and in `mtbench show`.
        reasons = [reason for reason in fall.reasons if reason.side == "b" or not brief]
        quotes += [Quote(_reason_title(fall, reason), reason.text) for reason in reasons]
        for title, text in quotes:
            limit = 120 if title == "Asked" else 280 if comparison.passed else 560
            document.append(Quote(title, shortened(plain(text), limit) if brief else text))
    if isinstance(comparison, Decision) and (spending := spending_of(comparison.spending)):
        document += [Line(), Line(spending)]
    outcome = Line(outcome_of(comparison), "good" if comparison.passed else "bad")
    return [*document, Line(), outcome] if brief else [outcome, *document]


def not_compared(message: str) -> Document:
    return [Line("NOT COMPARED", "bad"), Quote("Why", message)]


def title_of(test: Test) -> str:
    titles = {"win_rate": "adjusted win rate", "controlled_win_rate": "controlled win rate"}
    if test.name.startswith("category:"):
        return f"win rate in {test.name.removeprefix('category:')}"
    if test.name.startswith("benchmark:"):
        return f"win rate on {test.name.removeprefix('benchmark:')}"
    return titles.get(test.name) or check_title(test.name.removeprefix("check:"))


def outcome_of(comparison: Comparison) -> str:
    a, b = comparison.a, comparison.b
    if failed := [title_of(test) for test in comparison.tests if not test.passed]:
        return f"FAILED: {b} is worse than {a} ({', '.join(failed)})."
    main = comparison.tests[0]
    if main.interval[0] > 0 and (
        main.name != "score" or main.difference > drift_on(comparison.scale)
    ):
        return f"PASSED: {b} is better than {a}, beyond noise."
    worse = f"It could still be {_points(main, max(0.0, -main.interval[0]))} worse."
    if isinstance(comparison, Decision) and comparison.too_long:
        worse += f" Too long to test: {counted(comparison.too_long, 'item')}."
    if main.interval[1] < 0 and main.tolerance:
        return f"PASSED: {b} is below {a}, but within the tolerance. {worse}"
    return f"PASSED: {b} is within noise of {a}. {worse}"


def _played_games(comparison: Comparison) -> bool:
    return isinstance(comparison, Decision) and comparison.win_rate is not None


def _points(test: Test, drop: float) -> str:
    if test.name == "score":
        return f"{drop:.2f} points"
    return f"{100 * drop:.1f} points of {'win rate' if test.name == 'win_rate' else 'pass rate'}"


def _test_rows(comparison: Comparison) -> list[list[str]]:
    rows = []
    for test in comparison.tests:
        form = _number_format(test)
        levels = [format(test.a, form), format(test.b, form), format(test.difference, f"+{form}")]
        result = "pass" if test.passed else "FAIL"
        # The same change on every question shows no noise, which is not to say that there is none.
        noise = span(
            test.interval if test.interval[1] - test.interval[0] > 1e-9 else None, f"+{form}"
        )
        rows.append([title_of(test), *levels, noise, result])
    return rows


def test_in_words(test: Test) -> str:
    form = _number_format(test)
    tolerance = f", tolerance {test.tolerance:{form}}" if test.tolerance else ""
    return (
        f"{title_of(test)} went from {test.a:{form}} to {test.b:{form}}: "
        f"{test.difference:+{form}} ({test.confidence:.1%} interval "
        f"{span(test.interval, f'+{form}')}{tolerance})"
    )


def notes_of(comparison: Comparison) -> list[str]:
    main, *others = comparison.tests
    form = _number_format(main)
    method = f"Paired on {counted(main.questions, 'question')}"
    method += f", with a tolerance of {main.tolerance:{form}}." if main.tolerance else "."
    method += (
        f" The smallest drop that this test would reliably catch is {main.detectable:{form}}."
        f" Intervals are {main.confidence:.0%}"
    )
    method += (
        f" for the first test and {100 * others[0].confidence:.4g}% for the rest."
        if others
        else "."
    )
    left_out = f"Left out of both sides: {counted(comparison.missing, 'missing item')}."
    if isinstance(comparison, Decision) and comparison.win_rate:
        method = _games_in_words(comparison, comparison.win_rate)
    differences = [f"They differ in more than weights: {way}." for way in comparison.differences]
    return [method, *([left_out] if comparison.missing else []), *differences, *comparison.advice]


def _games_in_words(decision: Decision, rate: Estimate) -> str:
    kind = "One-token verdicts" if decision.mode == "one-token" else "Explained games"
    words = f"{kind}, in both orders, on {decision.questions_judged:,}"
    words += f" of {counted(decision.questions, 'question')}. {decision.b} won {rate.value:.1%}"
    words += f" (95% interval {span(rate.interval, '.1%')})"
    if decision.controlled_win_rate:
        words += f", or {decision.controlled_win_rate.value:.1%} at equal length and style"
    words += "; equals win 50%. The other tests' intervals are wider, to keep false alarms rare."
    if (change := decision.length_change) is not None:
        words += f" Its answers' length changed by {change:+.0%}."
    if tolerance := decision.tests[0].tolerance:
        words += f" The tolerance is {tolerance:.1%}."
    if controls := decision.controls:
        words += f" The judge won {controls.won:g} of {controls.games} control games."
    caught = 0.5 - decision.detectable
    if caught <= 0:
        return f"{words} These questions are too few to catch any drop reliably."
    return f"{words} On these questions, the gate catches a fall to {caught:.1%} in 80% of runs."


def fall_in_words(comparison: Comparison, fall: WorseQuestion) -> str:
    form = _number_format(comparison.tests[0])
    if _played_games(comparison):
        return f"Question {fall.question} ({fall.category}): B won {fall.b:.1%} of the game"
    return f"Question {fall.question} ({fall.category}): {fall.a:{form}} to {fall.b:{form}}"


def _reason_title(fall: WorseQuestion, reason: Reason) -> str:
    return f"{reason.side.upper()}, turn {fall.turn}: {reason.verdict}"


def _number_format(test: Test) -> str:
    return ".2f" if test.name == "score" else ".1%"
