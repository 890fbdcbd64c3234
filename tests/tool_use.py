"""Logged conversations with tools, as rows of a file and as requests."""

import json

from mtbench_backends.calls import Request
from tests.logs import said

WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "The forecast for a city.",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
        },
    },
}


def calling(*ids, text="", arguments='{"city": "Oslo"}'):
    function = {"name": "weather", "arguments": arguments}
    calls = [{"id": id, "type": "function", "function": function} for id in ids]
    return said("assistant", text, tool_calls=calls)


def conversation(number):
    return [
        said("system", "You plan trips."),
        said("user", f"I am planning trip {number}."),
        said("assistant", "Where to?"),
        said("user", f"Describe Oslo {number}."),
        calling("call00001", text="Let me look."),
        said("tool", "Sleet, 2 degrees.", tool_call_id="call00001"),
    ]


def request(number=0, max_tokens=2048):
    return Request(conversation(number), 0.0, max_tokens, tools=[WEATHER])


def write_log(path, count=9, more=()):
    rows = [{"id": n, "messages": conversation(n), "tools": [WEATHER]} for n in range(count)]
    path.write_text("".join(json.dumps(row) + "\n" for row in [*rows, *more]))
    return path
