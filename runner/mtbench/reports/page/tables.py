"""The page's tables, as cells that the template draws."""

from collections.abc import Callable
from typing import NamedTuple

from mtbench.reports.page.view import ADJUSTED, SCORE, STYLE, WIN_RATE, Measure, View
from mtbench.reports.text import dollars
from mtbench.statistics.types import Cost, ModelSummary, Record, Share
from mtbench.words import names_in

_STATES = {"unfinished": "unfinished", "dropped": "partly judged", "doubt": "in doubt"}
_SHADES = 4  # page.css has this many on each side of the middle.


class Cell(NamedTuple):
    text: str = ""
    sort: float | None = None  # A cell with none sorts by its text, and an empty one last.
    link: str = ""
    note: str = ""
    look: str = ""  # A CSS class.
    badge: str = ""
    bar: tuple[float, ...] = ()  # Where an interval's low end, value and high end lie, in percent.


class Table(NamedTuple):
    titles: list[str]
    rows: list[tuple[Cell, ...]]


Column = tuple[str, list[Cell]]
BLANK = Cell()


def ranking(view: View) -> Table:
    done = "Answered" if view.group.mode == "answers" else "Judged"
    return _table(
        ("Rank", [_number(view.ranks.get(model.label), look="rank") for model in view.models]),
        _names(view),
        ("Step", [_number(model.step) for model in view.models]),
        *_with_bars(view),
        *([_measured(view, STYLE)] if view.group.mode == "pairwise" else []),
        (done, [_progress(view, model) for model in view.models]),
        _counts(view, "Empty", "empty", lambda m: m.empty or None),
        _counts(view, "Truncated", "truncated", lambda m: m.truncated or None),
        _counts(view, "Thinking", "thinking", lambda m: m.thinking or None),
    )


def win_rates(view: View) -> Table | None:
    if view.group.mode != "pairwise":
        return None
    return _table(
        _names(view),
        _measured(view, WIN_RATE),
        _measured(view, ADJUSTED),
        _counts(view, "Wins", "won", lambda m: m.wins),
        _counts(view, "Ties", "tied", lambda m: m.ties),
        _counts(view, "Losses", "lost", lambda m: m.losses),
        _counts(view, "Order flips", "changed with the order", lambda m: m.order_flips),
    )


def breakdown(view: View) -> Table | None:
    """Scores by turn and by category."""
    scores = [score for m in view.models for score in (*m.categories.values(), *m.turns.values())]
    if view.group.mode != "single" or not scores:
        return None

    def column(kind: str, name: str, of: Callable[[ModelSummary], dict[str, float]]) -> list[Cell]:
        return [
            BLANK
            if (score := of(model).get(name)) is None
            else Cell(
                SCORE.show(score),
                score,
                view.link(model.label, None, **{kind: name}),
                look=_shade(score, min(scores), max(scores)),
            )
            for model in view.models
        ]

    turns = sorted(names_in(model.turns for model in view.models), key=int)
    categories = names_in(model.categories for model in view.models)
    return _table(
        _names(view),
        *[(f"Turn {turn}", column("turn", turn, lambda m: m.turns)) for turn in turns],
        *[(name, column("category", name, lambda m: m.categories)) for name in categories],
    )


def checks(view: View) -> Table | None:
    names = sorted(names_in(model.checks for model in view.models), key=lambda name: name != "all")
    shown = {name: "failed a check" if name == "all" else f"failed {name}" for name in names}
    return _shares(view, shown, lambda model: model.checks)


def stages(view: View) -> Table | None:
    shown = {name: f"stage {name}" for name in names_in(model.stages for model in view.models)}
    return _shares(view, shown, lambda model: model.stages)


def matrix(view: View) -> Table | None:
    games = view.group.matrix
    if not games or view.group.baseline:  # Against a baseline, the win rates say it all.
        return None

    def cell(player: str, opponent: str, record: Record | None) -> Cell:
        if record is None or record.adjusted_win_rate is None:
            return BLANK
        rate = record.adjusted_win_rate.value
        note = f"{record.wins}–{record.ties}–{record.losses}"
        link = view.link(player, opponent)
        return Cell(ADJUSTED.show(rate), rate, link, note, _shade(rate, 0, 1))

    players = [model.label for model in view.models]
    opponents = names_in([players, *games.values()])
    return _table(
        _names(view),
        *[
            (other, [cell(player, other, games.get(player, {}).get(other)) for player in players])
            for other in opponents
        ],
    )


def costs(view: View) -> Table | None:
    spent = _costs([(model.cost, view.link(model.label)) for model in view.models])
    if not _table(*spent).titles:
        return None
    title, names = _names(view)
    names = [
        name._replace(badge="best value", look="name good")
        if name.text in view.group.frontier
        else name
        for name in names
    ]
    quality = [view.measure, ADJUSTED] if view.group.mode == "pairwise" else [view.measure]
    return _table((title, names), *[_measured(view, measure) for measure in quality], *spent)


def judges(spent: dict[str, Cost]) -> Table | None:
    columns = _costs([(cost, "") for cost in spent.values()])
    names = [Cell(name, look="name") for name in spent]
    return _table(("Judge", names), *columns) if _table(*columns).titles else None


def _table(*columns: Column) -> Table:
    """A column with nothing in it is left out."""
    kept = [(title, cells) for title, cells in columns if any(c.text or c.bar for c in cells)]
    rows = list(zip(*(cells for _, cells in kept), strict=True))
    return Table([title for title, _ in kept], rows)


def _names(view: View) -> Column:
    def badge(model: ModelSummary) -> str:
        # What is unfinished may be its other group's work.
        done, expected = model.progress(view.group.mode)
        return _STATES.get(model.state, "") if done < expected else ""

    return "Model", [
        Cell(model.label, link=view.link(model.label), look="name", badge=badge(model))
        for model in view.models
    ]


def _measured(view: View, measure: Measure) -> Column:
    return measure.title, [
        BLANK
        if (found := measure.of(model)) is None
        else Cell(
            measure.show(found.value),
            found.value,
            view.link(model.label),
            measure.between(found.interval),
        )
        for model in view.models
    ]


def _with_bars(view: View) -> list[Column]:
    """The group's measure, and its intervals drawn on one scale."""
    title, cells = _measured(view, view.measure)
    estimates = [view.measure.of(model) for model in view.models]
    ends = [end for found in estimates if found and found.interval for end in found.interval]
    low, high = min(ends, default=0), max(ends, default=0)
    lead = view.group.lead
    close = {lead.best, *lead.within_noise} if lead else set(view.ranks)
    bars = []
    for model, cell, found in zip(view.models, cells, estimates, strict=True):
        if found and found.interval and high > low:
            marks = found.interval[0], found.value, found.interval[1]
            bar = tuple(round(4 + 92 * (mark - low) / (high - low), 1) for mark in marks)
            look = "interval close" if model.label in close else "interval"
            bars.append(Cell(sort=found.value, note=cell.note, look=look, bar=bar))
        else:
            bars.append(BLANK)
    return [
        (title, [cell._replace(look="main", note="") for cell in cells]),
        ("95% interval", bars),
    ]


def _counts(view: View, title: str, show: str, of: Callable[[ModelSummary], int | None]) -> Column:
    return title, [_number(of(model), view.link(model.label, show=show)) for model in view.models]


def _progress(view: View, model: ModelSummary) -> Cell:
    done, expected = model.progress(view.group.mode)
    lacking = "no answer" if view.group.mode == "answers" else "no verdict"
    if done == expected:
        return Cell(f"{done:,}/{expected:,}", done, view.link(model.label))
    return Cell(f"{done:,}/{expected:,}", done, view.link(model.label, show=lacking), look="short")


def _shares(
    view: View, shown: dict[str, str], of: Callable[[ModelSummary], dict[str, Share]]
) -> Table | None:
    def cell(model: ModelSummary, name: str) -> Cell:
        if (share := of(model).get(name)) is None:
            return BLANK
        link = view.link(model.label, show=shown[name])
        return Cell(f"{share.share:.1%}", share.share, link, f"{share.count:,}/{share.total:,}")

    columns = [(name, [cell(model, name) for model in view.models]) for name in shown]
    titles, rows = _table(_names(view), *columns)
    rows = [row for row, model in zip(rows, view.models, strict=True) if of(model)]
    return Table(titles, rows) if rows else None


def _costs(spent: list[tuple[Cost, str]]) -> list[Column]:
    """Each cost comes with its link."""

    def column(field: str, show: Callable[[float], str]) -> list[Cell]:
        values = [(getattr(cost, field), link) for cost, link in spent]
        return [
            BLANK if value is None else Cell(show(value), value, link) for value, link in values
        ]

    return [
        ("Dollars", column("dollars", dollars)),
        ("Tokens in", column("input_tokens", "{:,}".format)),
        ("Tokens out", column("output_tokens", "{:,}".format)),
        ("Latency", column("latency", "{:,.2f} s".format)),
        ("GPU time", column("gpu_seconds", lambda seconds: f"{seconds / 60:,.1f} min")),
    ]


def _number(value: int | None, link: str = "", look: str = "") -> Cell:
    return BLANK if value is None else Cell(f"{value:,}", value, link, look=look)


def _shade(value: float, low: float, high: float) -> str:
    along = (value - low) / (high - low) if high > low else 0.5
    return f"heat heat-{round(along * 2 * _SHADES)}"
