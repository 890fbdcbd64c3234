"""A label's nights."""

from mtbench.reports.document import Cell, Column, Document, Line, Table, table
from mtbench.reports.view import MEASURES
from mtbench.statistics.history import History, PastNight


def described(history: History) -> Document:
    return [Line(f"The nights of {history.label}", "heading"), *filter(None, [nights(history)])]


def nights(history: History) -> Table | None:
    def words(title: str, texts: list[str]) -> Column:
        return Column(title, [Cell(text, look="words") for text in texts])

    def figure(night: PastNight) -> Cell:
        measure = MEASURES[night.measure]
        if night.value is None:
            return Cell()
        return Cell(measure.show(night.value), night.value, note=measure.between(night.interval))

    found = history.nights
    titles = dict.fromkeys(MEASURES[night.measure].title for night in found)
    return table(
        words("Date (UTC)", [night.date[:16].replace("T", " ") for night in found]),
        words("Weights", [_weights(night) for night in found]),
        words("Result", [": ".join(filter(None, [n.outcome, n.cause])) for n in found]),
        Column(f"{' or '.join(titles)} (95% interval)", [figure(night) for night in found]),
        words("Against", [night.baseline for night in found]),
        words("Judge", [night.judge for night in found]),
        words("Source", [night.source for night in found]),
    )


def _weights(night: PastNight) -> str:
    """A path is often the same every night, so the end of the identity tells them apart."""
    return night.weights.rpartition("#")[2].rpartition(":")[2][:12]
