"""How far a judge agrees with others."""

from mtbench.reports.document import Document, Line, Table, table_of
from mtbench.reports.text import number, span
from mtbench.statistics.agreement import Agreement, Closeness, Disagreement, Tally
from mtbench.words import counted, shortened, some_of


def describe_agreement(agreement: Agreement) -> Document:
    document: Document = []
    titles = {
        "judge": f"{agreement.judge} against {agreement.others}",
        "others": f"The {agreement.others} against each other",
    }
    for between, title in titles.items():
        if tallies := [tally for tally in agreement.tallies if tally.between == between]:
            document += [Line(title, "heading"), _tallies(tallies, bool(agreement.yes_rates))]
        for closeness in agreement.ratings:
            if closeness.between == between:
                document += [Line(title, "heading"), _ratings(closeness)]
    if agreement.disagreements:
        document += [Line("Where they disagree most", "heading"), _disagreements(agreement)]
    document.append(Line(" ".join(_notes(agreement))))
    if agreement.disagreements:
        how = "`mtbench show DIR QUESTION LABEL` gives the judge's reasons."
        document.append(Line(how, has_code=True))
    return document


def _tallies(tallies: list[Tally], yes_or_no: bool) -> Table:
    rows = [
        [
            f"Turn {tally.turn}"
            + f", with{'' if tally.with_ties else 'out'} ties" * (not yes_or_no),
            f"{tally.agreeing}/{tally.compared}",
            number(tally.share, ".1%"),
            span(tally.interval, ".1%"),
        ]
        for tally in tallies
    ]
    return table_of(["Votes", "Agreeing/compared", "Agreement", "95% interval"], rows)


def _ratings(found: Closeness) -> Table:
    rows = [
        ["Compared", f"{found.compared:,}"],
        ["Within one point", f"{found.within_one:.1%}"],
        ["Mean absolute difference", f"{found.distance:.2f}"],
        ["Correlation", number(found.correlation, ".2f")],
    ]
    if found.bias is not None:
        rows.append(["Mean difference (judge minus others)", f"{found.bias:+.2f}"])
        rows.append(["95% interval of that difference", span(found.interval, "+.2f")])
    return table_of(["Ratings", "Value"], rows)


def _disagreements(agreement: Agreement) -> Table:
    rows = [
        [
            each.question,
            str(each.turn),
            " vs ".join(each.models) + f": {shortened(each.criterion, 60)}" * bool(each.criterion),
            *(_in_words(each, value) for value in (each.judge, each.others)),
            str(each.votes),
        ]
        for each in agreement.disagreements
    ]
    return table_of(["Question", "Turn", "Answers", "Judge", "Others", "Votes"], rows, words=5)


def _in_words(item: Disagreement, value: float) -> str:
    if item.criterion:
        return "split" if value == 0.5 else "yes" if value > 0.5 else "no"
    if len(item.models) == 1:
        return f"{value:.3g}"
    return "tie" if value == 0.5 else "first" if value > 0.5 else "second"


def _notes(agreement: Agreement) -> list[str]:
    notes = (
        ["Without ties, random verdicts would agree 50% of the time."] if agreement.tallies else []
    )
    if agreement.yes_rates:
        ours, theirs = agreement.yes_rates
        notes = [
            f"The judge says yes to {ours:.1%} of criteria and the others to {theirs:.1%}, so "
            f"random verdicts would agree {ours * theirs + (1 - ours) * (1 - theirs):.1%} of the "
            "time."
        ]
    notes.append(f"Read {counted(agreement.votes, 'vote')}.")
    if agreement.unmatched:
        notes.append(f"The judge has no verdict for {agreement.unmatched:,} of them.")
    if agreement.unknown_models:
        notes.append(
            f"The judge has no verdicts for these models: {some_of(agreement.unknown_models, 6)}."
        )
    if agreement.authors_left_out:
        notes.append(
            f"Left out {agreement.authors_left_out:,} more votes, by voters named author_*."
        )
    return notes
