"""The page's charts: what goes on each, and how it is drawn as inline SVG.

leather lays out the scales and axes, and page.css colours them.
"""

import xml.etree.ElementTree as ET
from collections.abc import Mapping
from decimal import Decimal
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import leather  # type: ignore[import-untyped]
from markupsafe import Markup

from mtbench.reports.tables import has_best_value
from mtbench.reports.view import MEASURES, View, run_of
from mtbench.statistics.history import History
from mtbench.statistics.types import ModelSummary

COLOURS, DASHES = 12, 3  # As many as page.css has.
_SIZES = {"wide": (1120, 380), "narrow": (390, 300)}
_NAME_LENGTH, _LETTER_WIDTH, _LINE_HEIGHT = 26, 6.5, 14


class Point(NamedTuple):
    x: float
    y: float
    low: float
    high: float
    link: str
    tooltip: str
    name: str = ""  # Written beside it, if it fits.
    css_class: str = ""


class Series(NamedTuple):
    points: list[Point]
    css_class: str
    joined: bool = False
    band: bool = False  # Intervals as one band, in place of a whisker for each point.


class Figure(NamedTuple):
    svg: Markup
    legend: list[tuple[str, str]]  # A CSS class, and what it stands for.


def by_step(view: View) -> Figure | None:
    runs: dict[str, list[ModelSummary]] = {}
    for model in () if view.group.gated else view.models:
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
        css_class = f"run-{number % COLOURS} dash-{number // COLOURS % DASHES}"
        line = [points.pop(model.label) for model in ranked]
        if line and len(runs) > COLOURS / 2:  # So many colours are hard to find in a legend.
            line[-1] = line[-1]._replace(name=line[-1].name or run)
        series += [Series(line, css_class, joined=True, band=len(line) > 1)]
        series += [Series(list(points.values()), css_class)]
        legend.append((css_class, run or "checkpoints"))
    if any(point.css_class == "partial" for one in series for point in one.points):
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
        [("run-0", "best value"), ("beaten", "another is better and cheaper")]
        * has_best_value(view),
    )


def by_gate_run(history: History, anchor: str) -> Figure | None:
    """Of those measured as the latest gate run was. Those with no figure lie at the bottom."""
    runs = list(enumerate(history.nights, 1))
    measured = [(n, run) for n, run in runs if run.value is not None]
    if not measured:
        return None
    latest = max(measured, key=lambda pair: (pair[1].gate, pair[0]))[1]
    measured = [(n, run) for n, run in measured if run.measure == latest.measure]
    measure, series = MEASURES[latest.measure], []
    for _, alike in groupby(measured, key=lambda pair: pair[1].series):
        points = []
        for number, run in alike:
            value = run.value or 0.0
            low, high = run.interval or (value, value)
            tooltip = (
                f"{run.date[:10]}: {measure.show(value)}, {run.outcome}" + ", a trial" * run.trial
            )
            css_class = "worse" * (run.outcome == "worse") + " partial" * run.trial
            points.append(Point(number, value, low, high, f"#{anchor}", tooltip, "", css_class))
        series.append(Series(points, "run-0", joined=True))
    bottom = min(point.low for one in series for point in one.points)
    undecided = [
        Point(n, bottom, bottom, bottom, f"#{anchor}", f"{run.date[:10]}: {run.outcome}", "?")
        for n, run in runs
        if run.value is None
    ]
    legend = [("run-0", history.label)]
    legend += [("worse", "the gate failed")] * any(run.outcome == "worse" for _, run in measured)
    legend += [("partial", "a trial with --limit")] * any(run.trial for _, run in measured)
    legend += [("undecided", "no decision, so no figure")] * bool(undecided)
    dates = {number: run.date[5:10] for number, run in runs}
    drawn = chart(
        [*series, Series(undecided, "undecided")],
        "Date of the run (UTC)",
        measure.title,
        whole_x=True,
        shares="%" in measure.format,
        x_names=dates,
    )
    return Figure(drawn, legend)


def _point(view: View, model: ModelSummary, x: float, beside: str | None = None) -> Point:
    found, measure = view.measure.of(model), view.measure
    assert found
    low, high = found.interval or (found.value, found.value)
    tooltip = f"{model.label}: {measure.show(found.value)}"
    tooltip += f" ({measure.between(found.interval)})" if found.interval else ""
    rank = view.ranks.get(model.label)
    css_class = {1: "best", None: "partial"}.get(rank, "")
    link = view.link(model.label, beside)
    name = model.label if rank == 1 else ""
    return Point(x, found.value, low, high, link, tooltip, name, css_class)


def chart(
    series: list[Series],
    x_title: str,
    y_title: str,
    *,
    whole_x: bool,
    shares: bool,
    x_names: Mapping[int, str] = {},
) -> Markup:
    """The same chart for a wide screen and a narrow one, since text must not shrink with it."""
    points = [point for one in series for point in one.points]
    drawings = []
    for css_class, (width, height) in _SIZES.items():
        plot = leather.Chart()
        plot.add_x_scale(*_span([*x_names, *(point.x for point in points)]))
        plot.add_y_scale(*_span([y for point in points for y in (point.low, point.y, point.high)]))

        def x_tick(value: Decimal, number: int, count: int, width: int = width) -> str:
            crowded = width / count < 70 and number % 2
            if x_names:
                return x_names[int(value)]
            return "" if crowded or (whole_x and value % 1) else _tick(value)

        ticks = [Decimal(x) for x in x_names][:: 1 + len(x_names) * 70 // width]
        plot.add_x_axis(ticks or None, name=x_title, tick_formatter=x_tick)
        plot.add_y_axis(
            name=y_title, tick_formatter=lambda y, *_: f"{_tick(100 * y)}%" if shares else _tick(y)
        )
        plot.add_series(leather.Series(points), _Marks(series))
        # leather's margin is a share of the width, which is too much above and below.
        trim = max(width * leather.theme.margin - 22, 0)
        box = f"{trim:g} {trim:g} {width - trim * 1.5:g} {height - trim * 2:g}"
        svg = ET.Element("svg", {"class": f"chart {css_class}", "viewBox": box, "role": "group"})
        svg.set("aria-label", f"{y_title} by {x_title.lower()}")
        svg.append(plot.to_svg_group(width, height))
        drawings.append(ET.tostring(svg, encoding="unicode"))
    return Markup("".join(drawings))


class _Marks(leather.Shape):  # type: ignore[misc]
    """Lines and dots, with what leather's own lack: intervals, names and links."""

    def __init__(self, series: list[Series]) -> None:
        self._series = series

    def validate_series(self, series: Any) -> None:
        pass

    def to_svg(self, width: float, height: float, x_scale: Any, y_scale: Any, *_: Any) -> Any:
        def at(x: float, y: float) -> tuple[float, float]:
            across, down = x_scale.project(x, 0, width), y_scale.project(y, height, 0)
            return round(float(across), 1), round(float(down), 1)

        def line(parent: ET.Element, css_class: str, corners: list[tuple[float, float]]) -> None:
            path = " ".join("{},{}".format(*at(x, y)) for x, y in corners)
            ET.SubElement(parent, "polyline", {"class": css_class, "points": path})

        root = ET.Element("g")
        lines, dots = ET.SubElement(root, "g"), ET.SubElement(root, "g")
        names: list[tuple[bool, ET.Element, str, float, float]] = []
        for series in self._series:
            points = series.points
            if series.band:
                edge = [(p.x, p.high) for p in points] + [(p.x, p.low) for p in reversed(points)]
                line(lines, f"band {series.css_class}", edge)
            if series.joined:
                line(lines, f"line {series.css_class}", [(p.x, p.y) for p in points])
            for p in points:
                if not series.band:
                    line(lines, f"whisker {series.css_class}", [(p.x, p.low), (p.x, p.high)])
                x, y = at(p.x, p.y)
                # The tables hold the same links, so the keyboard need not visit every dot.
                link = ET.SubElement(dots, "a", href=p.link, tabindex="-1")
                link.set("class", f"dot {series.css_class} {p.css_class}")
                ET.SubElement(link, "title").text = p.tooltip
                radius = 4.5 if p.css_class == "best" or width / len(points) > 14 else 2
                ET.SubElement(link, "circle", cx=str(x), cy=str(y), r=str(radius))
                if p.name:
                    names.append((p.css_class != "best", link, p.name, x, y - 10))
        taken: list[tuple[float, ...]] = []
        names.sort(key=lambda each: each[0])  # The best model's name is placed first.
        for _not_best, link, name, x, y in names:
            _write_name(link, name, x, y, width, taken)
        return root


def _write_name(
    dot: ET.Element, name: str, x: float, y: float, width: float, taken: list[tuple[float, ...]]
) -> None:
    if len(name) > _NAME_LENGTH:
        name = "…" + name[1 - _NAME_LENGTH :]  # Checkpoints differ at the end.
    half = len(name) * _LETTER_WIDTH / 2
    x = min(max(x, half), width - half)
    if all(abs(x - x2) > half + half2 or abs(y - y2) > _LINE_HEIGHT for x2, y2, half2 in taken):
        taken.append((x, y, half))
        ET.SubElement(dot, "text", x=f"{x:.1f}", y=f"{y:.1f}").text = name


def _span(values: list[float]) -> tuple[float, float]:
    low, high = min(values), max(values)
    margin = 0 if high - low > 1e-9 else abs(low) / 10 or 1
    return low - margin, high + margin


def _tick(value: Decimal) -> str:
    size, unit = (10**6, "M") if value >= 10**6 else (1000, "k") if value >= 10**4 else (1, "")
    return f"{float(value) / size:,.8f}".rstrip("0").rstrip(".") + unit
