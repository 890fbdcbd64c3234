"""Charts as inline SVG. leather lays out the scales and axes, and page.css colours them."""

import xml.etree.ElementTree as ET
from decimal import Decimal
from typing import Any, NamedTuple

import leather  # type: ignore[import-untyped]
from markupsafe import Markup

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
    name: str = ""  # Written beside it, where there is room.
    look: str = ""  # A CSS class.


class Series(NamedTuple):
    points: list[Point]
    look: str
    joined: bool = False
    band: bool = False  # Intervals as one band, in place of a whisker for each point.


def chart(
    series: list[Series], x_title: str, y_title: str, *, whole_x: bool, shares: bool
) -> Markup:
    """The same chart for a wide screen and a narrow one, since text must not shrink with it."""
    points = [point for one in series for point in one.points]
    drawings = []
    for look, (width, height) in _SIZES.items():
        plot = leather.Chart()
        plot.add_x_scale(*_span([point.x for point in points]))
        plot.add_y_scale(*_span([y for point in points for y in (point.low, point.y, point.high)]))

        def x_tick(value: Decimal, number: int, count: int, width: int = width) -> str:
            crowded = width / count < 70 and number % 2
            return "" if crowded or (whole_x and value % 1) else _tick(value)

        plot.add_x_axis(name=x_title, tick_formatter=x_tick)
        plot.add_y_axis(
            name=y_title, tick_formatter=lambda y, *_: f"{_tick(100 * y)}%" if shares else _tick(y)
        )
        plot.add_series(leather.Series(points), _Marks(series))
        # leather's margin is a share of the width, which is too much above and below.
        trim = max(width * leather.theme.margin - 22, 0)
        box = f"{trim:g} {trim:g} {width - trim * 1.5:g} {height - trim * 2:g}"
        svg = ET.Element("svg", {"class": f"chart {look}", "viewBox": box, "role": "group"})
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

        def line(parent: ET.Element, look: str, corners: list[tuple[float, float]]) -> None:
            path = " ".join("{},{}".format(*at(x, y)) for x, y in corners)
            ET.SubElement(parent, "polyline", {"class": look, "points": path})

        root = ET.Element("g")
        lines, dots = ET.SubElement(root, "g"), ET.SubElement(root, "g")
        names: list[tuple[bool, ET.Element, str, float, float]] = []
        for series in self._series:
            points = series.points
            if series.band:
                edge = [(p.x, p.high) for p in points] + [(p.x, p.low) for p in reversed(points)]
                line(lines, f"band {series.look}", edge)
            if series.joined:
                line(lines, f"line {series.look}", [(p.x, p.y) for p in points])
            for p in points:
                if not series.band:
                    line(lines, f"whisker {series.look}", [(p.x, p.low), (p.x, p.high)])
                x, y = at(p.x, p.y)
                # The tables hold the same links, so the keyboard need not visit every dot.
                link = ET.SubElement(dots, "a", href=p.link, tabindex="-1")
                link.set("class", f"dot {series.look} {p.look}")
                ET.SubElement(link, "title").text = p.tooltip
                radius = 4.5 if p.look == "best" or width / len(points) > 14 else 2
                ET.SubElement(link, "circle", cx=str(x), cy=str(y), r=str(radius))
                if p.name:
                    names.append((p.look != "best", link, p.name, x, y - 10))
        taken: list[tuple[float, ...]] = []
        for _other, link, name, x, y in sorted(
            names, key=lambda each: each[0]
        ):  # The best goes first.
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
