"""One row of a chat log: OpenAI's `messages`, TRL's `prompt` or ShareGPT's `conversations`."""

import re
from functools import lru_cache
from typing import Any, Literal, NamedTuple, cast

import msgspec

from mtbench_backends.calls import Message, ToolCall
from mtbench_backends.nested import map_nested

_Role = Literal["system", "user", "assistant", "tool"]
_MESSAGES = ("messages", "conversations", "conversation")
_QUESTION = ("prompt", "question", "turns")
_MEDIA = ("image", "images", "audio", "audios", "video", "videos")
_ROLES: dict[str, _Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "ipython"), "tool"),
}
_PLAIN = ("user", "assistant", "system")
_KEYS = frozenset(
    ("role", "from", "content", "value", "name", "tool_calls", "function_call", "tool_call_id")
)
_LIST_AS_TEXT = re.compile(r"\s*\[\s*\{")
_USER_AS_TEXT = re.compile(r"""["'](role|from)["']\s*:\s*["'](user|human)["']""", re.IGNORECASE)
_MEDIA_PARTS = ("image", "image_url", "input_image", "audio", "input_audio", "video", "file")
_MAX_DEPTH = 50


class Conversation(NamedTuple):
    """The parts of a `Question`, and what else its row holds."""

    system: str
    history: list[Message]
    turn: str
    speaker: str
    tool_steps: list[Message]
    tools: list[dict[str, Any]]
    reply: Message | None
    other_columns: dict[str, Any]
    ignored_keys: set[str]  # Of its messages.


def messages_column(row: dict[str, Any]) -> str | None:
    """The heading of the row's messages, or None if it is a plain question."""
    logs, questions = _candidate_columns(tuple(row))
    asked = next((heading for heading in questions if row[heading] not in (None, "")), None)
    value = row[asked] if asked else None
    for heading in logs:
        # Many datasets count their "turns", or repeat one message as "prompt". Any other
        # is a question of its own.
        if _is_list(row[heading]) and (
            not asked or _is_count(asked, value) or _is_part_of(value, row[heading])
        ):
            return heading
    if isinstance(value, str):
        is_json = _is_list(value) and value.rstrip().endswith("]") and _USER_AS_TEXT.search(value)
        return asked if is_json and str(asked).lower() == "prompt" else None
    if isinstance(value, list):
        roles = [each.get("role", each.get("from")) for each in value if isinstance(each, dict)]
        # FastChat's turns are asked one after another, even if each says "user".
        if any(roles) and (str(asked).lower() == "prompt" or any(r != "user" for r in roles)):
            return asked
    return None


def ignored_messages(row: dict[str, Any]) -> list[Any]:
    """Those that stand beside a plain question."""
    return [row[each] for each in _candidate_columns(tuple(row))[0] if _is_list(row[each])]


def read_conversation(row: dict[str, Any], heading: str) -> Conversation:
    """Raises ValueError for one that cannot be sent as it was logged."""
    others = dict(row)
    logged = _list_in(others.pop(heading), heading)
    own = {name: others.pop(written) for name, written in _own_columns(tuple(row))}
    for name, value in own.items():
        if value and name in _MEDIA:
            raise ValueError(f'it has "{name}", and only text can be sent')
    completion = own.get("completion")
    if isinstance(completion, str):
        completion = [{"role": "assistant", "content": completion}]
    messages = [_message(each) for each in logged]
    if not messages or messages[-1]["role"] != "assistant":
        messages += map(_message, _list_in(completion, "completion"))
    elif heading.lower() == "prompt":
        raise ValueError("its prompt ends in an assistant's message, which cannot be continued")
    elif isinstance(completion, list) and _continues(messages, completion):
        raise ValueError(
            'its "completion" continues an assistant\'s message, which is not supported. If that'
            " message is the whole reply, drop the column"
        )
    # A large log is read mostly for its hashes, so rows without tools take the short way.
    if uses_tools := any(each["role"] == "tool" or "tool_calls" in each for each in messages):
        _match_tool_results(messages)

    start, end = 0, len(messages)
    while start < end and messages[start]["role"] == "system":
        start += 1
    # A note after the reply, such as "The chat has ended", is no part of what was asked.
    spoken = [each["role"] for each in messages if each["role"] != "system"]
    for role in ("system", "assistant") if spoken[-1:] == ["assistant"] else ():
        while end > start and messages[end - 1]["role"] == role:
            end -= 1
    last = end - 1
    while last >= 0 and messages[last]["role"] != "user":
        last -= 1
    if last < 0:
        raise ValueError("it has no message from the user")
    if not messages[last]["content"].strip():
        raise ValueError("the user's last message is empty")
    if uses_tools:
        _refuse_unanswered_calls(messages[:end])
    tools = own.get("tools") or own.get("functions")
    return Conversation(
        system="\n\n".join(each["content"] for each in messages[:start]),
        history=messages[start:last],
        turn=messages[last]["content"],
        speaker=messages[last].get("name", ""),
        tool_steps=messages[last + 1 : end],
        tools=[_tool(each) for each in _list_in(tools, "tools")] if tools else [],
        reply=_as_one([each for each in messages[end:] if each["role"] == "assistant"]),
        other_columns=others,
        ignored_keys={k for each in logged if len(each) > 2 for k in each.keys() - _KEYS},
    )


def _continues(messages: list[Message], completion: list[Any]) -> bool:
    """Rather than repeating the reply, as some datasets do, with or without its thinking."""
    said = "".join(each["content"] for each in messages if each["role"] == "assistant")
    more = "".join(_message(each)["content"] for each in completion[-1:])
    return not "".join(said.split()).endswith("".join(more.split()))


def _by_lower_case(headings: tuple[str, ...]) -> dict[str, str]:
    return {heading.strip().lower(): heading for heading in headings}


@lru_cache(maxsize=1024)
def _candidate_columns(headings: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """Those that may hold a log's messages, and those that may hold a question."""
    named = _by_lower_case(headings)
    logs, questions = ([named[n] for n in names if n in named] for names in (_MESSAGES, _QUESTION))
    return logs, questions


def _is_list(value: Any) -> bool:
    if isinstance(value, str):
        return bool(_LIST_AS_TEXT.match(value))
    return isinstance(value, list) or _is_columns(value)


def _is_count(heading: str, value: Any) -> bool:
    is_number = isinstance(value, int | float) or (isinstance(value, str) and value.isdigit())
    return is_number and heading.strip().lower() == "turns"


def _is_columns(value: Any) -> bool:
    """The hub's datasets may keep a list of messages as one list for each of their keys."""
    lists = isinstance(value, dict) and all(isinstance(each, list) for each in value.values())
    return lists and bool(value.keys() & {"role", "from"})


def _is_part_of(question: Any, messages: Any) -> bool:
    if not isinstance(question, str):
        return isinstance(question, list) and not all(isinstance(each, str) for each in question)
    listed: list[Any] = []
    try:
        listed = _list_in(messages, "")
        return any(question.strip() == _message(each)["content"].strip() for each in listed)
    except ValueError:  # If they are messages, such as with an image, the row is unusable.
        return any(isinstance(each, dict) and each.keys() & {"role", "from"} for each in listed)


@lru_cache(maxsize=1024)
def _own_columns(headings: tuple[str, ...]) -> list[tuple[str, str]]:
    """Those beside the messages that belong to the conversation: each name, and its heading."""
    named = _by_lower_case(headings).items()
    return [pair for pair in named if pair[0] in ("completion", "tools", "functions", *_MEDIA)]


def _decoded(value: Any, name: str) -> Any:
    """Sheets and Parquet files often hold JSON as text."""
    try:
        return msgspec.json.decode(value) if isinstance(value, str) else value
    except msgspec.DecodeError:
        raise ValueError(f'"{name}" is not valid JSON') from None


def _list_in(value: Any, name: str) -> list[Any]:
    found: Any = _decoded(value or [], name) or []
    if _is_columns(found):
        if len({len(each) for each in found.values()}) > 1:
            raise ValueError(f'the lists in "{name}" differ in length')
        return [dict(zip(found, each, strict=True)) for each in zip(*found.values(), strict=True)]
    if not isinstance(found, list):
        raise ValueError(f'"{name}" must be a list')
    return found


def _message(logged: Any) -> Message:
    if not isinstance(logged, dict):
        raise ValueError('each message must be an object, with "role" and "content"')
    if len(logged) == 2 and logged.get("role") in _PLAIN and type(logged.get("content")) is str:
        return cast(Message, logged)  # Nearly all are like this.
    speaker = logged.get("role") or logged.get("from")
    content = logged.get("content")
    if content is None:
        content = logged.get("value")
    if not isinstance(speaker, str) or not (role := _ROLES.get(speaker.lower())):
        raise ValueError(f"a message has the role {str(speaker)[:40]!r}, which is not known")
    if len(logged) == 2 and isinstance(content, str) and speaker != "function_call":
        return {"role": role, "content": content}

    calls = logged.get("tool_calls") or logged.get("function_call")
    if speaker == "function_call":  # ShareGPT's.
        calls, content = content, ""
    calls = _decoded(calls, "tool_calls") if calls else []
    if logged.get("audio") or logged.get("images"):
        raise ValueError("a message has audio or images, and only text can be sent")
    if role == "tool" and not isinstance(content, str):
        content = _tool_result(content)
    if content is None and not calls and role != "assistant":
        raise ValueError('a message has no "content"')
    message: Message = {"role": role, "content": _text(content)}
    if calls and role == "assistant":
        message["tool_calls"] = [_call(c) for c in (calls if isinstance(calls, list) else [calls])]
    if logged.get("tool_call_id") and role == "tool":
        message["tool_call_id"] = str(logged["tool_call_id"])
    if logged.get("name"):
        message["name"] = str(logged["name"])
    return message


def _tool_result(content: Any) -> str:
    """Data goes as JSON. Text parts are joined, and media are refused, also in MCP's form."""
    inner = content.get("content") if isinstance(content, dict) else content
    parts = [each for each in inner if isinstance(each, dict)] if isinstance(inner, list) else []
    for part in parts:
        if (kind := part.get("type")) in _MEDIA_PARTS and part.keys() & {kind, "data", "source"}:
            raise ValueError(f'a message has a part of type "{kind}", and only text can be sent')
    if parts == content != [] and all(
        p.keys() == {"type", "text"} and p["type"] == "text" for p in parts
    ):
        return _text(parts)
    return msgspec.json.encode(content).decode()


def _text(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    texts = []
    for part in content if isinstance(content, list) else [content]:
        if not isinstance(part, dict):
            raise ValueError("a message's content must be text")
        kind = str(part.get("type") or "text")[:40]
        if kind not in ("text", "input_text", "output_text"):
            raise ValueError(f'a message has a part of type "{kind}", and only text can be sent')
        if not isinstance(part.get("text"), str):
            raise ValueError("a message's content must be text")
        texts.append(part["text"])
    return "\n".join(texts)  # As vLLM joins them.


def _call(logged: Any) -> ToolCall:
    function = _function_in(logged, "a tool call")
    spelt = ("arguments", "parameters", "args", "input")
    arguments = next((function[key] for key in spelt if function.get(key) is not None), None)
    if not isinstance(arguments, str):  # TRL's and ShareGPT's are objects.
        arguments = msgspec.json.encode(_bounded(arguments or {})).decode()
    return {
        "id": str(logged.get("id") or ""),
        "type": "function",
        "function": {"name": function["name"], "arguments": arguments},
    }


def _tool(logged: Any) -> dict[str, Any]:
    logged = _decoded(logged, "tools")
    function = _function_in(logged, "a tool")
    if "input_schema" in function:
        raise ValueError("a tool is in Anthropic's format, and only OpenAI's format is supported")
    kept = {key: value for key, value in function.items() if value is not None and key != "type"}
    if "parameters" in kept:
        kept["parameters"] = _decoded(kept["parameters"], "parameters")
    return {"type": "function", "function": _bounded(kept)}


def _function_in(logged: Any, what: str) -> dict[str, Any]:
    """It stands under "function", or alone."""
    if not isinstance(logged, dict):
        raise ValueError(f"{what} must be an object")
    if (kind := logged.get("type") or "function") not in ("function", "tool_call"):
        raise ValueError(f'{what} has the type "{str(kind)[:40]}", and only functions can be sent')
    function = logged.get("function") or logged
    if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
        raise ValueError(f'{what} has no "name"')
    return function


def _bounded(value: Any) -> Any:
    too_deep = f"a tool or its arguments are nested more than {_MAX_DEPTH} levels deep"
    return map_nested(value, lambda each: each, max_depth=_MAX_DEPTH, too_deep=too_deep)


def _match_tool_results(messages: list[Message]) -> None:
    """Give ids where the log has none, since APIs need them.

    A result with no id answers the first open call, of the tool that it names if it does.
    """
    waiting: list[ToolCall] = []
    for place, message in enumerate(messages):
        if message["role"] == "tool":
            if id := message.get("tool_call_id"):
                fitting = [call for call in waiting if call["id"] == id]
            else:
                fitting = [
                    c for c in waiting if message.get("name") in (None, c["function"]["name"])
                ]
            if not fitting:
                raise ValueError("a tool's result has no call of that tool before it")
            waiting.remove(fitting[0])
            message["tool_call_id"] = fitting[0]["id"]
        elif "tool_calls" in message:
            for number, call in enumerate(message["tool_calls"]):
                # Mistral's templates take exactly nine letters or digits.
                call["id"] = call["id"] or f"c{place:05}{number:03}"
                waiting.append(call)


def _refuse_unanswered_calls(messages: list[Message]) -> None:
    waiting = 0
    for message in messages:
        if message["role"] == "tool":
            waiting -= 1
        elif waiting:
            break
        elif "tool_calls" in message:
            waiting = len(message["tool_calls"])
    if waiting:
        raise ValueError("a tool call is not followed by its result")


def _as_one(replies: list[Message]) -> Message | None:
    """Some logs have a reply's words and its tool calls as separate messages."""
    if len(replies) == 1 and len(replies[0]) == 2:
        return replies[0] if replies[0]["content"].strip() else None
    text = "\n\n".join(each["content"] for each in replies if each["content"])
    calls = [call for each in replies for call in each.get("tool_calls", [])]
    if calls:
        return {"role": "assistant", "content": text, "tool_calls": calls}
    return {"role": "assistant", "content": text} if text.strip() else None
