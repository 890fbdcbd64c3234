"""Rows of the benchmarks' own answer files. References are kept so too."""

from typing import Annotated, Any

from msgspec import Meta, Struct, convert

from mtbench.questions.files import as_id


class StoredAnswer(Struct, frozen=True):
    question: str  # Its id; or its text, since AlpacaEval has no ids.
    model: str
    samples: list[list[str | None]]  # For each sample, the text of each turn.
    asked: list[str] = []  # The questions' text, which FastChat does not keep.
    # FastChat judges only the first sample. Our export says how many count.
    judged_samples: int = 1
    exported: bool = False  # We wrote it, so "ERROR" in it is a real answer and not a failure.


class _Sample(Struct):
    turns: list[str | dict[str, Any] | None]


class _ChatMessage(Struct):
    role: str
    content: str | dict[str, Any] | None


class _AnswerRow(Struct):
    question_id: Any = None
    uid: Any = None
    instruction: str = ""
    model_id: str = ""
    model: str = ""
    generator: str = ""
    choices: list[_Sample] = []
    messages: list[_ChatMessage] = []
    output: str | None = None
    samples: Annotated[int, Meta(gt=0, le=10_000)] = 1
    exported_by_mtbench: bool = False


def is_answer(row: dict[str, Any]) -> bool:
    return bool(row.keys() & {"choices", "messages", "RESPONSE"}) or (
        "instruction" in row and "output" in row
    )


def failed(text: str | None) -> bool:
    """FastChat writes these words where an API call, or its own generation, failed."""
    return text is None or text.strip() in ("$ERROR$", "ERROR")


def read_answer(row: dict[str, Any]) -> StoredAnswer:
    if not is_answer(row):
        raise ValueError('this row is not an answer: it has no "choices", "messages" or "output"')
    if "RESPONSE" in row:  # MultiChallenge's, which has the error's text where a call failed.
        texts = convert(row["RESPONSE"], Annotated[list[str | None], Meta(min_length=1)])
        attempts = [[None if (t or "").endswith("FAIL THIS QUESTION") else t] for t in texts]
        return StoredAnswer(as_id(row.get("QUESTION_ID")), "", attempts)
    parsed = convert(row, _AnswerRow)
    named = parsed.uid if parsed.question_id is None else parsed.question_id
    samples = [[_text(turn) for turn in choice.turns] for choice in parsed.choices]
    said = [_text(m.content) for m in parsed.messages if m.role == "assistant"]
    asked = [_text(m.content) or "" for m in parsed.messages if m.role == "user"]
    return StoredAnswer(
        question=parsed.instruction if named is None and parsed.instruction else as_id(named),
        model=parsed.model_id or parsed.model or parsed.generator,
        samples=samples or [said or [parsed.output]],
        asked=[parsed.instruction] if parsed.instruction else asked,
        judged_samples=parsed.samples,
        exported=parsed.exported_by_mtbench,
    )


def _text(content: str | dict[str, Any] | None) -> str | None:
    match content:
        case str() | None:
            return content
        case {"answer": str() as text} | {"content": str() | None as text}:
            return text
        # Some forks of FastChat keep the server's whole reply, or one choice of it.
        case {"choices": [dict() as inner, *_]} | {"message": dict() as inner}:
            return _text(inner)
    raise ValueError("an answer must be text")
