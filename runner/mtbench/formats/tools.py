"""Every tool whose files we read and write. To add one, write its file and add a row here."""

from mtbench.formats import alpaca_eval, arena_hard, fastchat
from mtbench.formats.tool import JsonRow, Tool

TOOLS = [fastchat.TOOL, arena_hard.TOOL, alpaca_eval.TOOL]


def tool_for(mode: str) -> Tool:
    """A mode that no tool knows goes in FastChat's rows, with keys of our own."""
    return next((tool for tool in TOOLS if mode in tool.modes), fastchat.TOOL)


def tool_that_wrote(row: JsonRow) -> Tool:
    for tool in TOOLS:
        if tool.is_verdict(row):
            return tool
    names = ", ".join(tool.name for tool in TOOLS)
    raise ValueError(f"this row is neither an answer nor a judgment of any of {names}")
