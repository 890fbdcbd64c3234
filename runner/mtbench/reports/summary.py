"""What `report` says: each group of comparable results, or a label's past gate runs."""

from collections import defaultdict
from typing import NamedTuple

from mtbench.reports import sentences, tables
from mtbench.reports.document import Cell, Column, Document, Line, Quote, Table, table
from mtbench.reports.sentences import Headline
from mtbench.reports.text import shortened
from mtbench.reports.view import MEASURES, View, reports_in
from mtbench.statistics.history import History, HistoryEntry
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
        details = [tables.breakdown(few), tables.criteria(few, MOST_COLUMNS if as_text else 300)]
        details += [tables.win_rates(view), tables.matrix(few)]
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


def describe_report(report: Report) -> Document:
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
    for detail in section.details:
        if detail.title == "Turns and categories" and len(view.models) <= 3:
            detail = detail.transposed(view.measure.title)
        if (
            max(len(detail.columns), len(detail.columns[0].cells) - len(view.models))
            <= MOST_COLUMNS
        ):
            document.append(detail)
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


def describe_history(history: History) -> Document:
    return [
        Line(f"The nights of {history.label}", "heading"),
        *filter(None, [history_table(history)]),
    ]


def history_table(history: History) -> Table | None:
    def words(title: str, texts: list[str]) -> Column:
        return Column(title, [Cell(text, css_class="words") for text in texts])

    def figure(run: HistoryEntry) -> Cell:
        measure = MEASURES[run.measure]
        if run.value is None:
            return Cell()
        return Cell(measure.show(run.value), run.value, note=measure.between(run.interval))

    found = history.nights
    titles = dict.fromkeys(MEASURES[run.measure].title for run in found)
    return table(
        words("Date (UTC)", [run.date[:16].replace("T", " ") for run in found]),
        words("Weights", [_weights(run) for run in found]),
        words("Result", [": ".join(filter(None, [n.outcome, n.cause])) for n in found]),
        Column(f"{' or '.join(titles)} (95% interval)", [figure(run) for run in found]),
        words("Against", [run.baseline for run in found]),
        words("Judge", [run.judge for run in found]),
        words("Source", [run.source for run in found]),
    )


def _weights(run: HistoryEntry) -> str:
    """The path is often the same in every run, so the end of the identity tells them apart."""
    return run.weights.rpartition("#")[2].rpartition(":")[2][:12]
