"""What the overview shows for each group of comparable results."""

from itertools import cycle, pairwise
from typing import NamedTuple

from markupsafe import Markup

from mtbench.folder.results import Result
from mtbench.reports.curves import run_of
from mtbench.reports.page import tables
from mtbench.reports.page.charts import COLOURS, Point, Series, chart
from mtbench.reports.page.tables import Table
from mtbench.reports.page.view import View
from mtbench.reports.sentences import best_had_luck, protocol_of, title_of
from mtbench.statistics.types import Gap, ModelSummary, Report


class Figure(NamedTuple):
    svg: Markup
    legend: list[tuple[str, str]]  # A CSS class, and what it stands for.


class Section(NamedTuple):
    view: View
    title: str
    protocol: str
    lucky: bool
    steps: Figure | None
    ranking: Table
    breakdown: Table | None
    win_rates: Table | None
    matrix: Table | None
    checks: Table | None
    stages: Table | None
    value: Figure | None
    costs: Table | None


class Overview(NamedTuple):
    groups: list[Section]
    # Each model that lacks something, once, with a view that can link to it.
    troubled: list[tuple[View, ModelSummary, list[Gap]]]
    judges: Table | None


def sections(report: Report, results: list[Result]) -> Overview:
    views = [View(report, group, results) for group in report.groups]
    # A group that has an answer goes before one that has none.
    views.sort(key=lambda view: (view.group.held_out, not view.group.ranking))
    troubled = [
        (view, model, gaps)
        for view in views
        for model in view.models
        if (gaps := _gaps(view, model, views)) or (model.doubt and _is_first(view, model, views))
    ]
    return Overview(
        [_section(view, views) for view in views], troubled, tables.judges(report.judges)
    )


def _section(view: View, views: list[View]) -> Section:
    group = view.group
    # What does not hang on the judge is shown once, though a model may stand in two groups.
    first = any(_is_first(view, model, views) for model in view.models)
    return Section(
        view=view,
        title=" · ".join(filter(None, [title_of(group), group.names.get("questions")])),
        protocol=protocol_of(group),
        lucky=best_had_luck(group),
        steps=_by_step(view),
        ranking=tables.ranking(view),
        breakdown=tables.breakdown(view),
        win_rates=tables.win_rates(view),
        matrix=tables.matrix(view),
        checks=tables.checks(view) if first else None,
        stages=tables.stages(view) if first else None,
        value=_by_cost(view),
        costs=tables.costs(view),
    )


def _is_first(view: View, model: ModelSummary, views: list[View]) -> bool:
    return view is next(other for other in views if other.by_label.get(model.label) is model)


def _gaps(view: View, model: ModelSummary, views: list[View]) -> list[Gap]:
    """Missing verdicts belong to the group of their mode, and missing answers to the first."""
    return [
        gap
        for gap in model.gaps
        if (
            _is_first(view, model, views)
            if gap.stage == "answer"
            else bool(gap.opponent) == (view.group.mode == "pairwise")
        )
    ]


def _by_step(view: View) -> Figure | None:
    runs: dict[str, list[ModelSummary]] = {}
    for model in view.models:
        if model.step is not None and view.measure.of(model):
            runs.setdefault(run_of(model), []).append(model)
    if not any(len(models) > 1 for models in runs.values()):
        return None
    series, legend = [], []
    for (run, models), colour in zip(sorted(runs.items()), cycle(range(COLOURS))):
        models.sort(key=lambda model: model.step or 0)
        ranked = [model for model in models if model.label in view.ranks]
        # A dot leads to what changed since the checkpoint before it.
        before = {b.label: a.label for a, b in pairwise(ranked)}
        points = {m.label: _point(view, m, m.step or 0, before.get(m.label)) for m in models}
        look = f"run-{colour}"
        line = [points.pop(model.label) for model in ranked]
        series += [Series(line, look, joined=True, band=len(line) > 1)]
        series += [Series(list(points.values()), look)]
        legend.append((look, run or "checkpoints"))
    if any(point.look == "partial" for one in series for point in one.points):
        legend.append(("partial", "not fully judged"))
    return Figure(chart(series, "Training step", view.measure.title, whole_x=True), legend)


def _by_cost(view: View) -> Figure | None:
    by = view.group.frontier_by
    priced = {
        model.label: _point(view, model, cost)
        for model in view.models
        if by and model.label in view.ranks and (cost := getattr(model.cost, by)) is not None
    }
    if len(priced) < 2:
        return None
    best = sorted(priced.pop(label)._replace(name=label) for label in view.group.frontier)
    few = len(priced) <= 8
    others = [point._replace(name=label if few else "") for label, point in priced.items()]
    series = [Series(best, "run-0", joined=True), Series(others, "beaten")]
    title = "Dollars" if by == "dollars" else "Output tokens"
    return Figure(
        chart(series, title, view.measure.title, whole_x=by != "dollars"),
        [("run-0", "best value"), ("beaten", "another is better and cheaper")],
    )


def _point(view: View, model: ModelSummary, x: float, beside: str | None = None) -> Point:
    found, measure = view.measure.of(model), view.measure
    assert found
    low, high = found.interval or (found.value, found.value)
    tooltip = f"{model.label}: {measure.show(found.value)}"
    tooltip += f" ({measure.between(found.interval)})" if found.interval else ""
    rank = view.ranks.get(model.label)
    look = {1: "best", None: "partial"}.get(rank, "")
    link = view.link(model.label, beside)
    name = model.label if rank == 1 else ""
    return Point(x, found.value, low, high, link, tooltip, name, look)
