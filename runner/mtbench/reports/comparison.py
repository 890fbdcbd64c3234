"""A comparison in words and cells, for the terminal, Markdown and JUnit alike. Not yet escaped."""

from mtbench.reports.summary_tables import Rows, check_title
from mtbench.reports.text import span
from mtbench.statistics.gate import Comparison, Fall, Reason, Test
from mtbench.statistics.types import JUDGE_DRIFT
from mtbench.words import counted


def title_of(test: Test) -> str:
    titles = {"win_rate": "adjusted win rate", "empty": "empty", "truncated": "truncated"}
    return titles.get(test.name) or check_title(test.name.removeprefix("check:"))


def outcome_of(comparison: Comparison) -> str:
    a, b = comparison.a, comparison.b
    if failed := [title_of(test) for test in comparison.tests if not test.passed]:
        return f"FAILED: {b} is worse than {a} ({', '.join(failed)})."
    main = comparison.tests[0]
    if main.interval[0] > 0 and (main.name != "score" or main.difference > JUDGE_DRIFT):
        return f"PASSED: {b} is better than {a}, beyond noise."
    if main.interval[1] < 0:
        return f"PASSED: {b} is below {a}, but within the tolerance."
    return f"PASSED: {b} is within noise of {a}."


def test_rows(comparison: Comparison) -> Rows:
    rows = [["Test", "A", "B", "Change", "Interval", "Result"]]
    for test in comparison.tests:
        form = _form(test)
        levels = [format(test.a, form), format(test.b, form), format(test.difference, f"+{form}")]
        result = "pass" if test.passed else "FAIL"
        # The same change on every question shows no noise, which is not to say that there is none.
        noise = span(
            test.interval if test.interval[1] - test.interval[0] > 1e-9 else None, f"+{form}"
        )
        rows.append([title_of(test), *levels, noise, result])
    return rows


def test_in_words(test: Test) -> str:
    form = _form(test)
    return (
        f"{title_of(test)} went from {test.a:{form}} to {test.b:{form}}: "
        f"{test.difference:+{form}} ({test.confidence:.1%} interval "
        f"{span(test.interval, f'+{form}')}, tolerance {test.tolerance:{form}})"
    )


def notes_of(comparison: Comparison) -> list[str]:
    main, *others = comparison.tests
    form = _form(main)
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
    return [method, *([left_out] if comparison.missing else []), *comparison.advice]


def fall_in_words(comparison: Comparison, fall: Fall) -> str:
    form = _form(comparison.tests[0])
    return f"Question {fall.question} ({fall.category}): {fall.a:{form}} to {fall.b:{form}}"


def reason_title(fall: Fall, reason: Reason) -> str:
    return f"{reason.side.upper()}, turn {fall.turn}: {reason.verdict}"


def _form(test: Test) -> str:
    return ".2f" if test.name == "score" else ".1%"
