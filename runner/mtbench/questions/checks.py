"""What can be said of an answer without a judge."""

import re
from decimal import Decimal
from functools import lru_cache
from typing import Any
from unicodedata import normalize

import msgspec

from mtbench.questions.types import Question

_CODE = re.compile(r"```[^`]*+```")
_HEADING = re.compile(r"\n#{1,6}(?=\s)")
_LIST_ITEM = re.compile(r"\n[^\S\n]*+(?:\d++\.|[-*+])(?=\s)")
_STARRED = re.compile(r"\*\*[^*\n]++\*\*")
_UNDERSCORED = re.compile(r"__[^_\n]++__")
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")
_MISSING = object()


def style_of(text: str) -> tuple[int, int, int, int]:
    """Characters, then the headings, list items and bold spans that lie outside code blocks."""
    # Looking for one character is far quicker than a pattern, and most answers lack most marks.
    prose = "\n" + (_CODE.sub("", text) if "`" in text else text)
    headings = len(_HEADING.findall(prose)) if "#" in prose else 0
    bold = len(_STARRED.findall(prose)) if "*" in prose else 0
    bold += len(_UNDERSCORED.findall(prose)) if "_" in prose else 0
    return len(text), headings, len(_LIST_ITEM.findall(prose)), bold


def check_answer(question: Question, turn: int, text: str) -> dict[str, bool]:
    """Whether an answer passes each check that its turn (from 1) states."""
    if not question.checks:
        return {}
    check, text = question.checks[turn - 1], _plain(text)
    passed = {}
    if check.exact is not None:
        passed["exact"] = text == _plain(check.exact)
    if check.pattern is not None:
        passed["pattern"] = compile_pattern(check.pattern).search(text) is not None
    if check.fields is not None:
        document = _document(text)
        passed["valid_json"] = document is not None
        for name, expected in check.fields.items():
            passed[f"field:{name}"] = _same(expected, _field(document, name))
    return passed


@lru_cache(maxsize=1024)
def compile_pattern(pattern: str) -> Any:
    """RE2 takes linear time, so no pattern can hang a run on some model's answer."""
    import re2  # type: ignore[import-untyped]

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(normalize("NFC", pattern), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")[:200]
        raise ValueError(
            f"the pattern is not valid in RE2, which has no lookaround or backreference: {reason}"
        ) from error


def _plain(text: str) -> str:
    return normalize("NFC", text.strip())


def _document(text: str) -> dict[str, Any] | list[Any] | None:
    """The JSON that an answer is, or that its first code block holds."""
    if not text.startswith(("{", "[")) and len(parts := text.split("```", 2)) == 3:
        text = parts[1].removeprefix("json").removeprefix("JSON")
    try:
        document = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return None
    return document if isinstance(document, dict | list) else None


def _field(document: Any, name: str) -> Any:
    """The value of a key, or at a path such as `address.city` or `items.0`."""
    if isinstance(document, dict) and name in document:
        return document[name]
    for step in name.split("."):
        if isinstance(document, list):
            document = {str(index): item for index, item in enumerate(document)}
        document = document.get(step, _MISSING) if isinstance(document, dict) else _MISSING
    return document


def _same(expected: Any, found: Any) -> bool:
    if isinstance(expected, dict) and isinstance(found, dict):
        return expected.keys() == found.keys() and all(_same(expected[k], found[k]) for k in found)
    if isinstance(expected, list) and isinstance(found, list):
        return len(expected) == len(found) and all(map(_same, expected, found))
    return bool(_scalar(expected) == _scalar(found))


def _scalar(value: Any) -> Any:
    """A spreadsheet's cell has no type, so 12.5, 12.50 and "12.5" are one value; "007" is not 7."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return Decimal(str(value))
    if isinstance(value, str):
        text = _plain(value)
        return Decimal(text) if _PLAIN_NUMBER.fullmatch(text) else text
    return value
