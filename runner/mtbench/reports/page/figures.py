"""The page's charts: what goes on each."""

from itertools import groupby, pairwise
from typing import NamedTuple

from markupsafe import Markup

from mtbench.reports.curves import run_of
from mtbench.reports.page.charts import COLOURS, DASHES, Point, Series, chart
from mtbench.reports.view import MEASURES, View
from mtbench.statistics.history import History
from mtbench.statistics.types import ModelSummary


class Figure(NamedTuple):
    svg: Markup
    legend: list[tuple[str, str]]  # A CSS class, and what it stands for.


def by_step(view: View) -> Figure | None:
    runs: dict[str, list[ModelSummary]] = {}
    for model in view.models:
        if model.step is not None and view.measure.of(model):
            runs.setdefault(run_of(model), []).append(model)
    if not any(len(models) > 1 for models in runs.values()):
        return None
    series, legend = [], []
    for number, (run, models) in enumerate(sorted(runs.items())):
        models.sort(key=lambda model: model.step or 0)
        ranked = [model for model in models if model.label in view.ranks]
        # A dot leads to what changed since the checkpoint before it.
        before = {b.label: a.label for a, b in pairwise(ranked)}
        points = {m.label: _point(view, m, m.step or 0, before.get(m.label)) for m in models}
        look = f"run-{number % COLOURS} dash-{number // COLOURS % DASHES}"
        line = [points.pop(model.label) for model in ranked]
        if line and len(runs) > COLOURS / 2:  # So many colours are hard to find in a legend.
            line[-1] = line[-1]._replace(name=line[-1].name or run)
        series += [Series(line, look, joined=True, band=len(line) > 1)]
        series += [Series(list(points.values()), look)]
        legend.append((look, run or "checkpoints"))
    if any(point.look == "partial" for one in series for point in one.points):
        legend.append(("partial", "not fully judged"))
    return Figure(
        chart(
            series,
            "Training step",
            view.measure.title,
            whole_x=True,
            shares="%" in view.measure.format,
        ),
        legend,
    )


def by_cost(view: View) -> Figure | None:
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
    others = [point._replace(name=label if few else point.name) for label, point in priced.items()]
    series = [Series(best, "run-0", joined=True), Series(others, "beaten")]
    title = "Dollars" if by == "dollars" else "Output tokens"
    return Figure(
        chart(
            series,
            title,
            view.measure.title,
            whole_x=by != "dollars",
            shares="%" in view.measure.format,
        ),
        [("run-0", "best value"), ("beaten", "another is better and cheaper")],
    )


def by_night(history: History) -> Figure | None:
    """Of the nights that were measured as the latest was."""
    measured = [(n, night) for n, night in enumerate(history.nights, 1) if night.value is not None]
    measured = [(n, night) for n, night in measured if night.measure == measured[-1][1].measure]
    if not measured:
        return None
    measure, series = MEASURES[measured[-1][1].measure], []
    for _, alike in groupby(measured, key=lambda pair: pair[1].series):
        points = []
        for number, night in alike:
            value = night.value or 0.0
            low, high = night.interval or (value, value)
            tooltip = f"{night.date[:10]}: {measure.show(value)}, {night.outcome}"
            look = "worse" if night.outcome == "worse" else ""
            points.append(Point(number, value, low, high, "#nights", tooltip, look=look))
        series.append(Series(points, "run-0", joined=True))
    worse = any(night.outcome == "worse" for _, night in measured)
    legend = [("run-0", history.label), *[("worse", "the gate failed")] * worse]
    return Figure(
        chart(series, "Night", measure.title, whole_x=True, shares="%" in measure.format), legend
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
