"""What `agreement` prints."""

from rich.console import Console

from mtbench.reports.layout import say, table
from mtbench.reports.text import number, span
from mtbench.statistics.agreement import Agreement
from mtbench.words import counted


def print_agreement(agreement: Agreement, console: Console) -> None:
    titles = {
        "judge": f"{agreement.judge} against {agreement.others}",
        "others": f"The {agreement.others} against each other",
    }
    for between, title in titles.items():
        rows = [
            [
                f"Turn {tally.turn}, {'with' if tally.with_ties else 'without'} ties",
                f"{tally.agreeing}/{tally.compared}",
                number(tally.share, ".1%"),
                span(tally.interval, ".1%"),
            ]
            for tally in agreement.tallies
            if tally.between == between
        ]
        if rows:
            say(console, title, "bold")
            table(console, [["Votes", "Agreeing/compared", "Agreement", "95% interval"], *rows])
            say(console)
    notes = [f"Chance alone gives 50% without ties. Read {counted(agreement.votes, 'vote')}."]
    if agreement.unmatched:
        notes.append(f"The judge has no verdict for {agreement.unmatched:,} of them.")
    if agreement.authors_left_out:
        notes.append(f"Left out {agreement.authors_left_out:,} more by voters named author_*.")
    say(console, " ".join(notes))
