"""What --dry-run prints."""

from datetime import timedelta

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mtbench.reports.text import plain
from mtbench.session.forecast import Forecast


def print_forecast(forecast: Forecast, console: Console) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("Model", overflow="fold")
    for heading in ("Cached", "To make", "Tokens in", "Tokens out", "Dollars", "Time"):
        table.add_column(heading, justify="right")
    for model in forecast.models:
        counts = model.cached_calls, model.calls, model.input_tokens, model.output_tokens
        table.add_row(
            Text(plain(model.label)),
            *(f"{count:,}" for count in counts),
            "unknown" if model.dollars is None else f"${model.dollars:,.2f}",
            "unknown" if model.seconds is None else str(timedelta(seconds=round(model.seconds))),
        )
    console.print(table)
    console.print("Nothing was spent. Tokens, dollars and time assume replies of typical length.")
