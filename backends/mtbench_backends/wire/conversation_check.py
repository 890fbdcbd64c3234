"""Checks that a server shows its model the whole of a conversation.

A chat template may leave out tools, and Ollama drops early turns, both without a word. So a part
is sent with more words in it: the model sees that part only if the count of prompt tokens grows.
"""

import asyncio
import re
from itertools import cycle

import orjson
from msgspec.structs import replace

from mtbench_backends.calls import Backend, FunctionCall, Message, Request, text_of
from mtbench_backends.errors import Error, Refused, Transient, UsageError
from mtbench_backends.wire.fields import ABOUT_TOOLS
from mtbench_backends.wire.server_faults import LEAST_GROWTH, MORE_WORDS, cut_prompt, lengthened

TOOLS, _CALLS, _RESULTS = "tools", "tool calls", "tool results"
_LATER_SYSTEM = "a system message after the first"
# Bytes, and pieces of about a token. This much fits Ollama's default of 4,096 tokens.
_ALWAYS_FITS = (6_000, 3_000)
_PIECE = re.compile(r"[A-Za-z]{1,6}|\S")  # A table of digits has many more than prose of its size.


class ConversationCheck:
    def __init__(self, name: str, probe: Backend, *, may_cut: bool) -> None:
        self._name, self._probe, self._may_cut = name, probe, may_cut
        self._probing = asyncio.Lock()
        # By part, and by whether tools come with it, since a template may branch on that.
        self._faults: dict[tuple[str, bool], Error | None] = {}
        self._whole_bytes, self._whole_pieces = _ALWAYS_FITS  # The most known to arrive whole.

    async def refuse_ignored_parts(self, request: Request) -> None:
        for part in _parts_of(request):
            key = part, bool(request.tools)
            if key not in self._faults:
                async with self._probing:
                    if key not in self._faults:
                        self._faults[key] = await self._fault_in(*key)
            if fault := self._faults[key]:
                raise type(fault)(str(fault))

    async def refuse_dropped_turns(self, request: Request) -> None:
        """Dropping whole turns leaves any count of tokens, so each new longest history is tried.

        This comes before the request itself, so that no paid reply has to wait for it.
        """
        if self._fits(request):
            return
        async with self._probing:
            if self._fits(request):
                return
            longer = lengthened(request)
            try:
                long = await self._tokens(longer)
                short = await self._tokens(replace(longer, messages=request.messages))
            except Refused:  # This server rejects a prompt that does not fit, so it cuts none.
                return
            if abs(long - short) < LEAST_GROWTH:
                raise cut_prompt(self._name, short)
            self._whole_bytes = max(self._whole_bytes, request.size)
            self._whole_pieces = max(self._whole_pieces, _pieces(request))

    def _fits(self, request: Request) -> bool:
        if not self._may_cut or sum(each["role"] != "system" for each in request.messages) < 2:
            return True
        if (size := request.size) <= self._whole_pieces:
            return size <= self._whole_bytes
        return size <= self._whole_bytes and _pieces(request) <= self._whole_pieces

    async def _fault_in(self, part: str, with_tools: bool) -> Error | None:
        try:
            short = await self._tokens(_example(part, "", with_tools))
            long = await self._tokens(_example(part, MORE_WORDS, with_tools))
        except Refused as error:
            if part == TOOLS and re.search(ABOUT_TOOLS, str(error)):
                return UsageError(f"{self._name} takes no tools, and questions have them: {error}")
            return None  # It is not silent, so each request will get an error of its own.
        except Transient as error:  # Or every call that waits here would try again in turn.
            return error
        return ignored(self._name, part) if long - short < LEAST_GROWTH else None

    async def _tokens(self, request: Request) -> int:
        return (await self._probe(request)).usage.input_tokens


def _pieces(request: Request) -> int:
    return sum(len(_PIECE.findall(text_of(message))) for message in request.messages)


def ignored(name: str, part: str) -> Error:
    ignores = f"the chat template of {name} ignores {part}"
    if part == _LATER_SYSTEM:  # Few conversations have one, so the others go on.
        return Refused(ignores)
    return UsageError(
        f"{ignores}, so the model would never see them; serve it with a template that shows them "
        "(--chat-template), or leave out the questions that have them"
    )


def is_plain_chat(request: Request) -> bool:
    """After any system prompt, the user and the assistant take turns, with no tools."""
    roles = [message["role"] for message in request.messages]
    in_turn = zip(roles[roles[0] == "system" :], cycle(("user", "assistant")))
    return not request.tools and all(role == due for role, due in in_turn)


def _parts_of(request: Request) -> list[str]:
    roles = [message["role"] for message in request.messages]
    has = {
        TOOLS: bool(request.tools),
        _CALLS: any(message.get("tool_calls") for message in request.messages),
        _RESULTS: "tool" in roles,
        _LATER_SYSTEM: "system" in roles[1:],
    }
    return [part for part in has if has[part]]


def _example(part: str, words: str, with_tools: bool) -> Request:
    """A tiny request that has this part, with `words` in it."""

    def text(of: str) -> str:
        return f"{words * (of == part)}Hello."

    messages: list[Message] = [{"role": "user", "content": "Say hello."}]
    if part == _LATER_SYSTEM:
        messages += [
            {"role": "assistant", "content": "Hello."},
            {"role": "system", "content": text(_LATER_SYSTEM)},
            messages[0],
        ]
    elif part != TOOLS:
        id = "call00001"  # Mistral's templates take only nine letters and digits.
        arguments = orjson.dumps({"text": text(_CALLS)}).decode()
        call: FunctionCall = {"name": "take_note", "arguments": arguments}
        messages += [
            {
                "role": "assistant",
                "content": "",
                "tool_calls": [{"id": id, "type": "function", "function": call}],
            },
            {"role": "tool", "content": text(_RESULTS), "tool_call_id": id},
        ]
    properties = {"text": {"type": "string", "description": "The note."}}
    function = {
        "name": "take_note",
        "description": text(TOOLS),
        "parameters": {"type": "object", "properties": properties, "required": ["text"]},
    }
    tools = [{"type": "function", "function": function}] if with_tools else []
    return Request(messages, 0.0, 1, tools=tools)
