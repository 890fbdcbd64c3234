"""What each command prints for a person to read."""

from collections.abc import Callable
from typing import Any

from rich.console import Console

from mtbench.reports.forecast import print_forecast
from mtbench.reports.terminal import print_report
from mtbench.reports.terminal_agreement import print_agreement
from mtbench.reports.terminal_comparison import print_comparison
from mtbench.reports.terminal_evidence import print_evidence
from mtbench.reports.text import plain


def _print_lines(lines: list[str], console: Console) -> None:
    for line in lines:
        console.out(plain(line), highlight=False)


_PRINTERS: dict[str, Callable[[Any, Console], None]] = {
    "run": print_report,
    "dry-run": print_forecast,
    "report": print_report,
    "compare": print_comparison,
    "show": print_evidence,
    "agreement": print_agreement,
    "import": lambda summary, console: _print_lines(summary.lines(), console),
    "export": lambda summary, console: _print_lines(summary.lines(), console),
    "fetch": lambda fetched, console: _print_lines([fetched["folder"]], console),
}


def printed(command: str, outcome: object) -> bytes:
    console = Console()
    with console.capture() as capture:
        _PRINTERS[command](outcome, console)
    return capture.get().encode(console.encoding, "replace")
