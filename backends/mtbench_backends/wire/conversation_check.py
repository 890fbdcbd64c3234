"""Checks that a server shows its model the whole of a conversation.

A chat template may leave out tools, and Ollama drops early turns, both without a word. So a part
is sent with more words in it: the model sees that part only if the count of prompt tokens grows.
"""

import re
from itertools import cycle

import orjson
from msgspec.structs import replace

from mtbench_backends.calls import FunctionCall, Message, Request, text_of
from mtbench_backends.errors import Error, Refused, Transient, UsageError
from mtbench_backends.wire.fields import ABOUT_TOOLS
from mtbench_backends.wire.server_faults import LEAST_GROWTH, MORE_WORDS, cut_prompt, lengthened

TOOLS, _CALLS, _RESULTS = "tools", "tool calls", "tool results"
_LATER_SYSTEM = "a system message after the first"
# Bytes, and pieces of about a token. This much fits Ollama's default of 4,096 tokens.
_ALWAYS_FITS = (6_000, 3_000)
_PIECE = re.compile(r"[A-Za-z]{1,6}|\S")  # A table of digits has many more than prose of its size.


# A part of a conversation, and whether tools come with it, since a template may branch on that.
Part = tuple[str, bool]
# The prompt tokens of two probes that differ by some words, or why the server gave none.
Counts = tuple[int, int] | Refused | Transient


class ConversationCheck:
    """What is known of one server. `Remote` sends the probes, and hands over their counts."""

    def __init__(self, name: str, *, may_cut: bool) -> None:
        self._name, self._may_cut = name, may_cut
        self._faults: dict[Part, Error | None] = {}
        self._whole_bytes, self._whole_pieces = _ALWAYS_FITS  # The most known to arrive whole.

    def knows(self, part: Part) -> bool:
        return part in self._faults

    def learn_part(self, part: Part, counts: Counts) -> None:
        fault: Error | None = None
        match counts:
            # Any other refusal is not silent, so each request will get an error of its own.
            case Refused() if part[0] == TOOLS and re.search(ABOUT_TOOLS, str(counts)):
                fault = UsageError(
                    f"{self._name} does not support tools, which some questions use: {counts}"
                )
            case Transient():  # Kept, or every call that waits would try again in turn.
                fault = counts
            case (short, long) if long - short < LEAST_GROWTH:
                fault = ignored(self._name, part[0])
        self._faults[part] = fault

    def refuse_if_ignored(self, part: Part) -> None:
        if fault := self._faults[part]:
            raise type(fault)(str(fault))

    def fits(self, request: Request) -> bool:
        """Dropping whole turns leaves any count of tokens, so each new longest history is tried."""
        if not self._may_cut or sum(each["role"] != "system" for each in request.messages) < 2:
            return True
        if (size := request.size) <= self._whole_pieces:
            return size <= self._whole_bytes
        return size <= self._whole_bytes and _pieces(request) <= self._whole_pieces

    def learn_length(self, request: Request, counts: Counts) -> None:
        """Raises if the server drops turns of this request."""
        match counts:
            case Refused():  # This server rejects a prompt that does not fit, so it cuts none.
                pass
            case Transient():
                raise counts
            case (long, short) if abs(long - short) < LEAST_GROWTH:
                raise cut_prompt(self._name, short)
            case _:
                self._whole_bytes = max(self._whole_bytes, request.size)
                self._whole_pieces = max(self._whole_pieces, _pieces(request))


def probes_of_part(part: Part) -> tuple[Request, Request]:
    name, with_tools = part
    return _example(name, "", with_tools), _example(name, MORE_WORDS, with_tools)


def probes_of_length(request: Request) -> tuple[Request, Request]:
    longer = lengthened(request)
    return longer, replace(longer, messages=request.messages)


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


def parts_of(request: Request) -> list[Part]:
    roles = [message["role"] for message in request.messages]
    has = {
        TOOLS: bool(request.tools),
        _CALLS: any(message.get("tool_calls") for message in request.messages),
        _RESULTS: "tool" in roles,
        _LATER_SYSTEM: "system" in roles[1:],
    }
    return [(part, has[TOOLS]) for part in has if has[part]]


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
