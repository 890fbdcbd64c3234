"""What each command prints for a person to read."""

from typing import Any

from rich.console import Console

from mtbench.reports.agreement import describe_agreement
from mtbench.reports.comparison import describe_comparison
from mtbench.reports.document import Document, Line
from mtbench.reports.forecast import describe_forecast
from mtbench.reports.summary import describe_history, describe_report
from mtbench.reports.terminal import draw, print_evidence
from mtbench.reports.text import plain
from mtbench.running.forecast import Forecast
from mtbench.statistics.agreement import Agreement
from mtbench.statistics.compare import Comparison
from mtbench.statistics.history import History
from mtbench.statistics.types import Report


def printed(outcome: Any) -> bytes:
    console = Console()
    with console.capture() as capture:
        if isinstance(outcome, list):
            print_evidence(outcome, console)
        elif (document := _described(outcome)) is not None:
            draw(document, console)
        else:  # Paths, which must not be wrapped.
            for line in outcome.values() if isinstance(outcome, dict) else outcome.lines():
                console.out(plain(line), highlight=False)
    return capture.get().encode(console.encoding, "replace")


def _described(outcome: object) -> Document | None:
    match outcome:
        case Report():
            return describe_report(outcome) or [Line("Nothing is pending.")]  # After cancelling.
        case Comparison():
            return describe_comparison(outcome, brief=True)
        case History():
            return describe_history(outcome)
        case Agreement():
            return describe_agreement(outcome)
        case Forecast():
            return describe_forecast(outcome)
    return None
