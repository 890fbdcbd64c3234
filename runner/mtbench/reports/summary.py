"""A run's report: for each group of comparable results, a headline, tables and notes."""

from collections import defaultdict
from typing import NamedTuple

from mtbench.reports import sentences, tables
from mtbench.reports.document import Document, Line, Quote, Table
from mtbench.reports.sentences import Headline
from mtbench.reports.text import shortened
from mtbench.reports.view import View, reports_in
from mtbench.statistics.types import Report
from mtbench.words import some_of
from mtbench_backends.errors import Status

# In text, every model has a line in the ranking. Past this many, only the best get the rest.
DETAILED = 12
MOST_GAPS = 40
MOST_COLUMNS = 30
_OUTCOMES: dict[int, str] = {
    Status.WORK_REMAINS: "Incomplete: work remains. Another run does only what is missing.",
    Status.UNSCORABLE: "Incomplete: some items cannot be scored. They are left out of every "
    "number above.",
}


class Section(NamedTuple):
    view: View
    title: str
    protocol: str
    headline: Headline
    counts: str
    ranking: Table
    details: list[Table]
    costs: Table | None
    origins: Table | None
    quotes: list[Quote]


def sections_of(report: Report, *, as_text: bool = False) -> list[Section]:
    """Of one benchmark. Text is kept short, and has checkpoints in the order of their steps."""
    sections, seen = [], set[tuple[bool, str]]()
    for group in report.groups:
        view = View(report, group, by_step=as_text)
        few = View(report, group, by_step=True, most=DETAILED) if as_text else view
        # A model that was judged both alone and in games has its answers described once.
        labels = {(group.held_out, label) for label in group.labels}
        fresh = bool(labels - seen)
        seen |= labels
        details = [tables.breakdown(few), tables.win_rates(view), tables.matrix(few)]
        details += [tables.checks(few), tables.stages(few)] if fresh else []
        sections.append(
            Section(
                view,
                sentences.title_of(view),
                sentences.protocol_of(view),
                sentences.headline_of(view),
                sentences.counts_of(view),
                tables.ranking(view),
                list(filter(None, details)),
                tables.costs(few),
                tables.origins(few) if fresh else None,
                sentences.origins_of(few.models) if fresh else [],
            )
        )
    return sections


def described(report: Report) -> Document:
    """Calm and short when all is well."""
    document: Document = []
    for each in reports_in(report):
        for section in sections_of(each, as_text=True):
            document += _section(section)
        if together := tables.side_by_side(each):
            document += [Line(together.title, "heading"), together._replace(title="")]
            document += map(Line, sentences.reversals_of(each))
        document += filter(None, [tables.judges(each)])
        if notes := [Line(line, prefix="Note: ") for line in each.advice] + _missing(each, report):
            document += [Line(), *notes]
    closing = [
        Line(line, "bad", "Stopped: " if report.status == Status.WORK_REMAINS else "Error: ")
        for line in report.problems
    ]
    if spending := sentences.spending_of(report.spending):
        closing.append(Line(spending))
    if outcome := _OUTCOMES.get(report.status):
        closing.append(Line(outcome, "warn"))
    return document + ([Line(), *closing] if closing else [])


def _section(section: Section) -> Document:
    view, headline = section.view, section.headline
    document: Document = [Line(section.title, "heading"), Line(section.protocol, "quiet")]
    document.append(section.ranking._replace(title=""))
    if headline.tone:
        document.append(Line(f"{headline.claim}. {headline.detail}".strip(), "strong"))
    if section.counts:
        document.append(Line(section.counts))
    if len(view.models) > DETAILED:
        which = f"{'best' if view.ranks else 'first'} {DETAILED}"
        document.append(Line(f"Details follow for the {which}; --only GLOB picks others.", "quiet"))
    for table in section.details:
        if table.title == "Turns and categories" and len(view.models) <= 3:
            table = table.turned("Mean score")
        if max(len(table.columns), len(table.columns[0].cells) - len(view.models)) <= MOST_COLUMNS:
            document.append(table)
    document += filter(None, [section.costs, section.origins])
    return document + [q._replace(text=shortened(q.text, 400)) for q in section.quotes[:4]]


def _missing(report: Report, whole: Report) -> list[Line]:
    models = [*report.models.values(), *report.held_out.values()]
    # Those that a rerun would simply do come last, so that no failure is pushed out of sight.
    models.sort(key=lambda m: not m.failed and all(gap.state == "missing" for gap in m.gaps))
    whose: dict[str, list[str]] = defaultdict(list)
    for model in models:
        for cause in sentences.causes_of(model):
            # What stopped a whole model is told once, as an error.
            for problem in whole.problems:
                cause = cause.replace(problem.partition(": ")[2], "see below")
            whose[cause].append(model.label)
    gaps = [f"{some_of(labels)}: {cause}" for cause, labels in whose.items()]
    if len(gaps) > MOST_GAPS:
        gaps[MOST_GAPS:] = [f"and {len(gaps) - MOST_GAPS} more; --json names every item"]
    return [Line(line, "warn", "Missing: ") for line in gaps]
