"""What each command prints for a person to read."""

from typing import Any

from rich.console import Console

from mtbench.reports.outcomes import document_for
from mtbench.reports.terminal import draw, print_evidence
from mtbench.reports.text import plain


def printed(outcome: Any, full: bool) -> bytes:
    console = Console()
    with console.capture() as capture:
        if isinstance(outcome, list):
            print_evidence(outcome, console, full=full)
        elif (document := document_for(outcome, in_terminal=True)) is not None:
            draw(document, console)
        else:  # Paths, which must not be wrapped.
            for line in outcome.values() if isinstance(outcome, dict) else outcome.lines():
                console.out(plain(line), highlight=False)
    return capture.get().encode(console.encoding, "replace")
