"""A comparison's tests and outcome in words. The gate stores these with its decision."""

from mtbench.statistics.compare import Comparison, Test
from mtbench.statistics.types import SCORES, drift_on
from mtbench.words import check_title, counted, in_points, shortened

_TITLES = {
    "win_rate": "adjusted win rate",
    "controlled_win_rate": "controlled win rate",
    "pass_rate": "criteria met",
}
_FAILURES_NAMED = 3


def title_of(test: Test, main: Test) -> str:
    """These stay the same from run to run, so that a CI service can track each test."""
    kind, _, own = test.name.partition(":")
    if kind in ("category", "benchmark"):
        measure = "criteria met" if main.name == "pass_rate" else "win rate"
        return f"{measure} {'in' if kind == 'category' else 'on'} {own}"
    if kind == "criterion":
        return f"criterion {own}"
    return _TITLES.get(test.name) or check_title(test.name.removeprefix("check:"))


def level(test: Test, value: float) -> str:
    return format(value, _form(test))


def points(test: Test, difference: float, sign: str = "") -> str:
    return in_points(difference, _form(test), sign)


def _form(test: Test) -> str:
    return ".2f" if test.name == "score" else ".1%"


def cause_of(comparison: Comparison, too_long: int = 0) -> str:
    """Why it passed or failed. `too_long` items were left out."""
    a, b, main = comparison.a, comparison.b, comparison.tests[0]
    if failed := [_failure(test, main) for test in comparison.tests if not test.passed]:
        if (more := len(failed) - _FAILURES_NAMED) > 0:
            failed[_FAILURES_NAMED:] = [f"and {counted(more, 'more test')}"]
        return f"{b} is worse than {a} ({'; '.join(failed)})."
    drift = drift_on(comparison.scale) if main.name in SCORES else 0.0
    left_out = f" Left out as too long for a model's context: {counted(too_long, 'item')}." * bool(
        too_long
    )
    if main.interval[0] > 0 and main.difference > drift:
        return f"{b} is better than {a}, by a statistically significant margin.{left_out}"
    unit = (
        ""
        if main.name == "score"
        else " of win rate"
        if main.name == "win_rate"
        else " of pass rate"
    )
    worse = (
        f"It could still be worse by up to {points(main, max(0.0, -main.interval[0]))} "
        f"points{unit}."
    )
    if main.interval[1] < 0 and main.tolerance:
        return f"{b} is below {a}, but within the tolerance. {worse}{left_out}"
    return f"{b} is within noise of {a}. {worse}{left_out}"


def _failure(test: Test, main: Test) -> str:
    title = shortened(title_of(test, main), 100)
    title += " answers" * (test.name in ("empty", "truncated"))
    return f"{title}: {level(test, test.b)} against {level(test, test.a)}"
