"""Tool calls in text that no server has parsed, read as a server's parser would."""

import json
import re
from typing import Any

import orjson

from mtbench_backends import markers
from mtbench_backends.calls import FunctionCall

Tools = list[dict[str, Any]]

# A tokenizer may call these special, which would hide them from a reply.
CALL_MARKERS = (
    *("<tool_call>", "</tool_call>", "[TOOL_CALLS]", "[ARGS]"),
    *("<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"),
)

# Llama 3 marks a call by nothing but its keys, so that must be the start of the answer.
_OPENING = re.compile(
    r'<tool_call>|\[TOOL_CALLS\]|\A\s*(?:<\|python_tag\|>)?(?=\{\s*"(?:type|name)".*"parameters")',
    re.DOTALL,
)
_NEXT = re.compile(r"<tool_call>|\[TOOL_CALLS\]|\A\s*;")
# Forms that write each argument between tags: a call, and an argument in it.
_TAGGED = (
    (  # Qwen3.5 and Qwen3-Coder
        r"<function=([^>\n]+)>(.*?)</function>",
        r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>",
    ),
    (  # GLM
        r"([\w.-]+)\s*(<arg_key>.*?)?</tool_call>",
        r"<arg_key>(.*?)</arg_key>\s*<arg_value>(.*?)</arg_value>",
    ),
)
_NAME_FIRST = re.compile(r"([\w.-]+)(?:\[ARGS\])?(?=\{)")  # Mistral
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}


def split_calls(text: str, tools: Tools) -> tuple[str, list[FunctionCall]]:
    """The text before the calls, and the calls. If any is malformed, it all stays text."""
    thinking = markers.split(text, expected=True).thinking  # Calls drafted there are not made.
    rest = text[len(thinking) :]
    if not (found := _OPENING.search(rest)):
        return text, []
    before = thinking + rest[: found.start()]
    calls: list[FunctionCall] = []
    try:
        while found:
            some, rest = _calls_at_start(rest[found.end() :].lstrip(), tools)
            calls += some
            found = _NEXT.search(rest)
    except (ValueError, KeyError, TypeError, RecursionError):
        return text, []
    return (before, calls) if calls else (text, [])


def _calls_at_start(text: str, tools: Tools) -> tuple[list[FunctionCall], str]:
    """With the text that follows them."""
    for call, argument in _TAGGED:
        if found := re.match(call, text, re.DOTALL):
            name, pairs = found[1], re.findall(argument, found[2] or "", re.DOTALL)
            typed = {key: _typed(value, _types(tools, name, key)) for key, value in pairs}
            return [_call(name, typed)], text[found.end() :]
    named = _NAME_FIRST.match(text)
    value, end = json.JSONDecoder().raw_decode(text, named.end() if named else 0)
    if named:
        return [_call(named[1], value)], text[end:]
    return [
        _call(each["name"], each["arguments" if "arguments" in each else "parameters"])
        for each in (value if isinstance(value, list) else [value])
    ], text[end:]


def _call(name: str, arguments: object) -> FunctionCall:
    if not (isinstance(name, str) and name.isprintable()):
        raise TypeError("a call has no name")
    written = arguments if isinstance(arguments, str) else json.dumps(arguments)
    written.encode()  # Half an emoji could not be stored.
    return {"name": name, "arguments": written}


def _typed(value: str, types: list[object]) -> object:
    """Between tags, only the tool's schema tells the number 7 from the text "7"."""
    as_json = _PYTHON_WORDS.get(value, value)
    if "string" in types and not (as_json == "null" and "null" in types):
        return value
    try:
        return orjson.loads(as_json)
    except orjson.JSONDecodeError:
        return value


def _types(tools: Tools, name: str, key: str) -> list[object]:
    for tool in tools:
        match tool:
            case {"function": {"name": known, "parameters": {"properties": dict(schemas)}}}:
                if known == name:
                    return _types_in(schemas.get(key))
    return []


def _types_in(schema: object) -> list[object]:
    match schema:
        case {"type": list(types)}:
            return types
        case {"type": one}:
            return [one]
        case {"anyOf": list(choices)} | {"oneOf": list(choices)}:
            return [each for choice in choices for each in _types_in(choice)]
    return []
