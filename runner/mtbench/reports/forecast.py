"""What --dry-run prints."""

from datetime import timedelta

from mtbench.reports.document import Document, Line, table_of
from mtbench.reports.text import dollars
from mtbench.running.forecast import Forecast


def described(forecast: Forecast) -> Document:
    rows = []
    for model in forecast.models:
        counts = model.cached_calls, model.calls, model.input_tokens, model.output_tokens
        time = "unknown" if model.seconds is None else str(timedelta(seconds=round(model.seconds)))
        rows.append([model.label, *(f"{n:,}" for n in counts), dollars(model.dollars), time])
    return [
        table_of(
            ["Model", "Cached", "To make", "Tokens in", "Tokens out", "Dollars", "Time"], rows
        ),
        Line("Nothing was spent. Tokens, dollars and time assume replies of typical length."),
    ]
