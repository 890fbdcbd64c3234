"""A request and its reply, in no provider's dialect."""

from dataclasses import dataclass, field
from typing import Any

import orjson
from aiohttp import web

from benchmarks.simulator.writing import Messages

Json = dict[str, Any]


@dataclass(slots=True)
class Call:
    model: str
    messages: Messages
    prompt_tokens: int
    cap: int | None
    flex: bool = False
    cache_write_tokens: int = 0
    tools: list[Json] = field(default_factory=list)  # each with its name


@dataclass(slots=True)
class Reply:
    text: str
    tokens: int  # thinking included
    thinking_tokens: int
    cut_off: bool
    logprobs: list[Json] | None
    tool_call: Json | None = None  # its name, and its arguments as an object


def json_response(
    body: object, status: int = 200, headers: dict[str, str] | None = None
) -> web.Response:
    return web.Response(
        body=orjson.dumps(body), status=status, headers=headers, content_type="application/json"
    )
