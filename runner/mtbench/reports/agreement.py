"""How often a judge agrees with others."""

from mtbench.reports.document import Document, Line, table_of
from mtbench.reports.text import number, span
from mtbench.statistics.agreement import Agreement
from mtbench.words import counted


def described(agreement: Agreement) -> Document:
    document: Document = []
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
            headings = ["Votes", "Agreeing/compared", "Agreement", "95% interval"]
            document += [Line(title, "heading"), table_of(headings, rows)]
    notes = [f"Chance alone gives 50% without ties. Read {counted(agreement.votes, 'vote')}."]
    if agreement.unmatched:
        notes.append(f"The judge has no verdict for {agreement.unmatched:,} of them.")
    if agreement.authors_left_out:
        notes.append(f"Left out {agreement.authors_left_out:,} more by voters named author_*.")
    return [*document, Line(" ".join(notes))]
