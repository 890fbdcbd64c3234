"""Rows of FastChat's and Arena-Hard's answer files, which is also how references are kept."""

from typing import Annotated, Any

from msgspec import Meta, Struct, convert

from mtbench.questions.files import as_id


class StoredAnswer(Struct, frozen=True):
    question: str
    model: str
    samples: list[list[str | None]]  # For each sample, the text of each turn.
    asked: list[str]  # The questions' text, which only Arena-Hard keeps.
    # FastChat judges only the first sample. Our export says how many count.
    judged_samples: int


class _Choice(Struct):
    turns: list[str | dict[str, Any] | None]


class _Message(Struct):
    role: str
    content: str | dict[str, Any] | None


class _Row(Struct):
    question_id: Any = None
    uid: Any = None
    model_id: str = ""
    model: str = ""
    choices: list[_Choice] = []
    messages: list[_Message] = []
    samples: Annotated[int, Meta(gt=0)] = 1


def is_answer(row: dict[str, Any]) -> bool:
    return "choices" in row or "messages" in row


def failed(text: str | None) -> bool:
    """FastChat writes these words where an API call, or its own generation, failed."""
    return text is None or text.strip() in ("$ERROR$", "ERROR")


def read_answer(row: dict[str, Any]) -> StoredAnswer:
    if not is_answer(row):
        raise ValueError('this row is no answer: it has neither "choices" nor "messages"')
    parsed = convert(row, _Row)
    samples = [[_text(turn) for turn in choice.turns] for choice in parsed.choices]
    return StoredAnswer(
        question=as_id(parsed.uid if parsed.question_id is None else parsed.question_id),
        model=parsed.model_id or parsed.model,
        samples=samples or [[_text(m.content) for m in parsed.messages if m.role == "assistant"]],
        asked=[_text(m.content) or "" for m in parsed.messages if m.role == "user"],
        judged_samples=parsed.samples,
    )


def _text(content: str | dict[str, Any] | None) -> str | None:
    if not isinstance(content, dict):
        return content
    text = content.get("answer", content.get("content"))
    if not isinstance(text, str):
        raise ValueError("an answer must be text")
    return text
