"""What a logged conversation holds besides its last user message, as judges and people read it."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from mtbench.questions.types import Question
from mtbench_backends.calls import Message, one_line, text_of

Title = Literal["Tools", "System", "User", "Assistant", "Tool result"]

# For a judge, whose prompt knows nothing of tools.
ABOUT_CALLS = (
    "A reply may call tools, which is shown in <tool_call> tags. Such a reply is complete, and its "
    "calls are not run. Judge whether they are the right next step, with the right arguments."
)
_TITLES: dict[str, Title] = {"system": "System", "user": "User", "assistant": "Assistant"}


class Part(NamedTuple):
    title: Title
    text: str


def parts_before(question: Question) -> list[Part]:
    """The tools and the history."""
    tools = "\n".join(one_line(tool.get("function", tool)) for tool in question.tools)
    return [*([Part("Tools", tools)] if tools else []), *_parts(question.history)]


def parts_after(question: Question) -> list[Part]:
    """The tool calls and results between that message and the reply."""
    return _parts(question.tool_steps)


def as_text(parts: Iterable[tuple[str, str]]) -> str:
    return "\n\n".join(f"{title.upper()}:\n{text}" for title, text in parts)


def _parts(messages: list[Message]) -> list[Part]:
    parts, names = [], dict[str, str]()
    for message in messages:
        names |= {call["id"]: call["function"]["name"] for call in message.get("tool_calls", ())}
        if message["role"] == "tool":
            name = names.get(message.get("tool_call_id", ""), "A tool")
            parts.append(Part("Tool result", f"{name} returned:\n{message['content']}"))
        else:
            parts.append(Part(_TITLES[message["role"]], text_of(message)))
    return parts
