"""What --dry-run prints."""

from datetime import timedelta

from rich.console import Console

from mtbench.reports.layout import say, table
from mtbench.reports.text import dollars
from mtbench.running.forecast import Forecast


def print_forecast(forecast: Forecast, console: Console) -> None:
    rows = [["Model", "Cached", "To make", "Tokens in", "Tokens out", "Dollars", "Time"]]
    for model in forecast.models:
        counts = model.cached_calls, model.calls, model.input_tokens, model.output_tokens
        time = "unknown" if model.seconds is None else str(timedelta(seconds=round(model.seconds)))
        rows.append([model.label, *(f"{n:,}" for n in counts), dollars(model.dollars), time])
    table(console, rows)
    say(console)
    say(console, "Nothing was spent. Tokens, dollars and time assume replies of typical length.")
