"""The two wire formats: OpenAI's chat completions and Anthropic's messages."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar

import orjson
from msgspec import Meta, Struct, ValidationError, convert

from mtbench_backends.calls import FunctionCall, Message, Token
from mtbench_backends.errors import Refused

# What vLLM itself sends in place of a logprob of minus infinity.
IMPOSSIBLE = -9999.0

Body = dict[str, Any]
Part = TypeVar("Part")
_Count = Annotated[int, Meta(ge=0, le=2**40)] | None


def decode(raw: bytes) -> Any:
    """The document, with text that can be stored; or None if it is not JSON."""
    try:
        return orjson.loads(raw)
    except orjson.JSONDecodeError:
        pass
    # A byte-order mark, broken UTF-8, half an emoji or -Infinity should not cost a whole reply.
    try:
        document = json.loads(
            raw.decode("utf-8-sig", "replace"), parse_constant=lambda _: IMPOSSIBLE
        )
        text = json.dumps(document, ensure_ascii=False)
        return orjson.loads(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
    except (ValueError, RecursionError):
        return None


class Billed(Struct, frozen=True):
    """Tokens of one attempt. The last three are parts of the first two."""

    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0


class Completion(Struct, frozen=True):
    """A reply in neither dialect's terms, not yet known to be usable."""

    text: str | None
    finish: str | None
    billed: Billed | None
    model: str
    reasoning: str = ""
    reasoning_tokens: int = 0
    tokens: list[Token] = []
    first_token: str = ""  # Its text, where there are logprobs.
    dollars: float | None = None  # Where the provider states the price itself.
    tier: str = ""
    tool_calls: list[FunctionCall] = []


class Dialect(Struct, frozen=True):
    write_messages: Callable[[list[Message], list[Body]], Body]  # With the tools.
    write_effort: Callable[[str], Body]
    # Raises ValidationError for a document of another shape.
    read: Callable[[Any], Completion]
    headers: Mapping[str, str] = {}


class _Block(Struct):
    type: str = "text"
    text: str = ""
    thinking: Any = ""  # Text at Anthropic, and more blocks at Mistral.
    name: str = ""  # These two are of a tool call.
    input: Any = None


def _text(blocks: list[_Block]) -> str:
    return "".join(block.text for block in blocks if block.type == "text")


def _thoughts(blocks: list[_Block]) -> list[str]:
    return [
        block.thinking
        if isinstance(block.thinking, str)
        else _text(_if_readable(block.thinking, list[_Block]) or [])
        for block in blocks
        if "thinking" in block.type
    ]


def _call(name: str, arguments: Any) -> FunctionCall:
    """Anthropic gives the arguments as an object, and so do some servers."""
    written = arguments if isinstance(arguments, str) else orjson.dumps(arguments or {}).decode()
    return {"name": name, "arguments": written}


class _Function(Struct):
    name: str
    arguments: Any = None


class _ToolCall(Struct):
    function: _Function


class _Message(Struct):
    content: str | list[_Block] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_ToolCall] | None = None


class _Alternative(Struct):
    token: str
    logprob: float | None = None  # Strict JSON has null for minus infinity, and for NaN.


class _Chosen(Struct):
    token: str | None = None
    logprob: float | None = None
    top_logprobs: list[_Alternative] | None = None


class _Logprobs(Struct):
    content: list[_Chosen] | None = None


class _Choice(Struct):
    message: _Message | None = None
    finish_reason: str | None = None
    logprobs: Any = None
    error: None = None  # OpenRouter can put a failure here, beside partial text.


class _Details(Struct):
    cached_tokens: _Count = None
    cache_write_tokens: _Count = None
    reasoning_tokens: _Count = None
    thinking_tokens: _Count = None


_NO_DETAILS = _Details()


class _ChatUsage(Struct):
    prompt_tokens: _Count = None
    completion_tokens: _Count = None
    total_tokens: _Count = None
    prompt_cache_hit_tokens: _Count = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None
    cost: Any = None

    def billed(self) -> Billed | None:
        if not self.prompt_tokens:
            return None
        reasoning = (self.completion_tokens_details or _NO_DETAILS).reasoning_tokens or 0
        cache = self.prompt_tokens_details or _NO_DETAILS
        visible = self.completion_tokens or 0
        # Gemini counts its thinking only in the total, and some others only in the details.
        output = max(
            visible + reasoning if reasoning > visible else visible,
            (self.total_tokens or 0) - self.prompt_tokens,
        )
        if not output:  # Even an empty reply ends in a token, so the count is missing.
            return None
        return Billed(
            self.prompt_tokens,
            output,
            cache.cached_tokens or self.prompt_cache_hit_tokens or 0,
            cache.cache_write_tokens or 0,
            reasoning or (output - visible if visible else 0),
        )


class _Chat(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]
    model: str | None = None
    usage: Any = None
    service_tier: Any = None
    error: None = None


def _read_chat(document: Any) -> Completion:
    chat = convert(document, _Chat)
    choice = chat.choices[0]
    message = choice.message or _Message()
    text = _text(message.content) if isinstance(message.content, list) else message.content
    thoughts = _thoughts(message.content) if isinstance(message.content, list) else []
    reasoning = message.reasoning or message.reasoning_content or "".join(thoughts)
    usage, logprobs = _if_readable(chat.usage, _ChatUsage), _if_readable(choice.logprobs, _Logprobs)
    billed, cost = (usage.billed(), usage.cost) if usage else (None, None)
    chosen = (logprobs and logprobs.content) or []
    return Completion(
        text=(text or message.refusal or "") if choice.message else None,
        finish=choice.finish_reason,
        billed=billed,
        model=chat.model or "",
        reasoning=reasoning,
        reasoning_tokens=billed.reasoning if billed else 0,
        tokens=[_token(each) for each in chosen],
        first_token=(chosen[0].token or "") if chosen else "",
        dollars=cost if isinstance(cost, float) and cost > 0 else None,
        tier=chat.service_tier if isinstance(chat.service_tier, str) else "",
        tool_calls=[_call(c.function.name, c.function.arguments) for c in message.tool_calls or ()],
    )


def _if_readable(part: Any, kind: type[Part]) -> Part | None:
    """Odd usage or logprobs are no reason to throw a good reply away."""
    try:
        return None if part is None else convert(part, kind, strict=False)
    except ValidationError:
        return None


def _token(chosen: _Chosen) -> Token:
    # Different tokens can print alike. In reverse, the likeliest of them is kept.
    others = reversed(chosen.top_logprobs or ())
    top = {other.token: other.logprob for other in others if other.logprob is not None}
    logprob = top.get(chosen.token or "") if chosen.logprob is None else chosen.logprob
    if logprob is None:  # Without it, the alternatives would seem to have all of the chance.
        return Token(IMPOSSIBLE)
    return Token(logprob, dict(reversed(top.items())))


def _write_chat(messages: list[Message], tools: list[Body]) -> Body:
    # Beside a call, some providers reject an empty text, and all take null.
    sent = [{**m, "content": m["content"] or None} if "tool_calls" in m else m for m in messages]
    return {"messages": sent, "tools": tools} if tools else {"messages": sent}


OPENAI = Dialect(
    write_messages=_write_chat,
    write_effort=lambda effort: {"reasoning_effort": effort},
    read=_read_chat,
)


class _AnthropicUsage(Struct):
    input_tokens: _Count = None
    output_tokens: _Count = None
    cache_read_input_tokens: _Count = None
    cache_creation_input_tokens: _Count = None
    output_tokens_details: _Details | None = None

    def billed(self) -> Billed | None:
        read, cache_writes = (
            self.cache_read_input_tokens or 0,
            self.cache_creation_input_tokens or 0,
        )
        thinking = (self.output_tokens_details or _NO_DETAILS).thinking_tokens or 0
        prompt = (self.input_tokens or 0) + read + cache_writes
        if not prompt or self.output_tokens is None:
            return None
        return Billed(prompt, self.output_tokens, read, cache_writes, thinking)


class _AnthropicMessage(Struct):
    content: list[_Block]
    stop_reason: str
    model: str = ""
    usage: _AnthropicUsage | None = None


def _read_anthropic(document: Any) -> Completion:
    message = convert(document, _AnthropicMessage)
    billed = message.usage.billed() if message.usage else None
    thinking = _thoughts(message.content)
    return Completion(
        text=_text(message.content),
        finish=message.stop_reason,
        billed=billed,
        model=message.model,
        reasoning="".join(thinking),
        # Thinking may be shown as an empty block, and not counted apart.
        reasoning_tokens=(billed.reasoning if billed else 0) or len(thinking),
        tool_calls=[_call(b.name, b.input) for b in message.content if b.type == "tool_use"],
    )


def _write_anthropic(messages: list[Message], tools: list[Body]) -> Body:
    system = "\n\n".join(message["content"] for message in messages if message["role"] == "system")
    turns = _anthropic_turns([message for message in messages if message["role"] != "system"])
    body: Body = {"system": system, "messages": turns} if system else {"messages": turns}
    return body | {"tools": list(map(_anthropic_tool, tools))} if tools else body


def _anthropic_tool(tool: Body) -> Body:
    if not isinstance(function := tool.get("function"), dict):
        raise Refused(f"Anthropic's API does not support tools of the type {tool.get('type')}")
    schema = {"type": "object"} | (function.get("parameters") or {})
    named = {key: function[key] for key in ("name", "description") if function.get(key)}
    return named | {"input_schema": schema}


def _anthropic_turns(messages: list[Message]) -> list[Body]:
    turns: list[Body] = []
    ids: dict[str, str] = {}  # By the logged id, the latest that was sent for it.
    used: set[str] = set()
    for number, message in enumerate(messages):
        text = message["content"]
        if message["role"] == "tool":
            if not number or messages[number - 1]["role"] != "tool":  # Results share one turn.
                turns.append({"role": "user", "content": []})
            id = message.get("tool_call_id", "")
            result = {"type": "tool_result", "tool_use_id": ids.get(id, id), "content": text}
            turns[-1]["content"].append(result)
        elif calls := message.get("tool_calls"):
            blocks: list[Body] = [{"type": "text", "text": text}] if text.strip() else []
            for call in calls:
                # Other servers' ids may repeat, or have characters that are rejected here.
                id = re.sub(r"[^A-Za-z0-9_-]", "_", call["id"])
                ids[call["id"]] = id = f"{id}_{len(used)}" if id in used else id
                used.add(id)
                blocks.append(_tool_use(id, call["function"]))
            turns.append({"role": "assistant", "content": blocks})
        elif text.strip():  # An empty first answer cannot be sent back: that is rejected.
            turns.append({"role": message["role"], "content": text})
    return turns


def _tool_use(id: str, call: FunctionCall) -> Body:
    arguments = decode(call["arguments"].encode(errors="replace") or b"{}")
    if not isinstance(arguments, dict):
        raise Refused(
            f"the arguments of an earlier call of {call['name']} are not a JSON object, which "
            "Anthropic's API requires"
        )
    return {"type": "tool_use", "id": id, "name": call["name"], "input": arguments}


ANTHROPIC = Dialect(
    write_messages=_write_anthropic,
    write_effort=lambda effort: (
        {"thinking": {"type": "disabled"}}
        if effort == "none"
        else {"output_config": {"effort": effort}}
    ),
    read=_read_anthropic,
    headers={"anthropic-version": "2026-10-21"},
)
