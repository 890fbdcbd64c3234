"""What `compare` prints."""

from rich.console import Console

from mtbench.reports import comparison as words
from mtbench.reports.layout import quote, say, table
from mtbench.reports.text import plain, shortened
from mtbench.statistics.gate import Comparison


def print_comparison(comparison: Comparison, console: Console) -> None:
    judge = f", judged by {comparison.judge}" if comparison.judge else ""
    say(console, f"A is {comparison.a} and B is {comparison.b}{judge}", "bold")
    table(console, words.test_rows(comparison))
    say(console)
    for note in words.notes_of(comparison):
        say(console, note)
    if comparison.falls:
        say(console)
        say(console, "The questions that fell most", "bold")
    for fall in comparison.falls:
        say(console)
        say(console, words.fall_in_words(comparison, fall), "bold")
        if fall.text:
            say(console, shortened(plain(fall.text), 120), "dim", prefix="  Asked: ")
        for reason in fall.reasons:
            # Why B lost points is the news; A's side is in the Markdown and in `mtbench show`.
            if reason.side == "b":
                say(console, words.reason_title(fall, reason), prefix="  ")
                quote(console, shortened(plain(reason.text), 280 if comparison.passed else 560))
    say(console)
    say(console, words.outcome_of(comparison), "bold green" if comparison.passed else "bold red")
