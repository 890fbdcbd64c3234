"""Reading the files that people save: bytes to text, and text to numbered JSON rows."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from mtbench_backends.errors import UsageError
from mtbench_backends.files import read_at_most

MAX_FILE_BYTES = 1 << 30
Rows = Iterator[tuple[int, dict[str, Any]]]  # Each with the number of its first line.

_CODE_PAGES = ["gb18030", "big5", "cp932", "cp949", "cp874", "mac_roman"]
_CODE_PAGES += [f"cp{number}" for number in range(1250, 1259)]
# How UTF-8 and other alphabets look when they are taken for Western text.
_GARBLED = re.compile(r"[ÂÃâ][^\x00-\x7f]|[^\x00-\x7f]{4}|[ÐÝÞðýþŸŽŠšˆ¹¥¤¦¨¬¯¸]")
_BETWEEN_ROWS = re.compile(r"[\s\ufeff,\[\]]*")


def read_text(path: Path) -> str:
    """A user's file as text with Unix line ends, in whichever encoding it was saved."""
    try:
        data = read_at_most(path, MAX_FILE_BYTES)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise UsageError(f"{path} is a workbook or an archive; save it as CSV UTF-8")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        if (text := _from_code_page(data)) == "":
            line = data.count(b"\n", 0, error.start) + 1
            raise UsageError(
                f"{path}:{line}: this is not UTF-8, and its encoding is unclear; "
                'save it as UTF-8 (in Excel, "CSV UTF-8")'
            ) from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _from_code_page(data: bytes) -> str:
    """Text as Excel's plain "CSV" saves it, or "" where a guess might garble it."""
    import chardet

    # Plain English lines say nothing about the encoding, and would drown out those that do.
    telling = [line for line in data.splitlines() if not line.isascii()]
    if not telling or any(line.decode(errors="ignore").encode() == line for line in telling):
        return ""  # Damaged Unicode, or two encodings in one file.
    guess = chardet.detect(b"\n".join(telling), include_encodings=_CODE_PAGES)
    try:
        text = data.decode(guess["encoding"] or "ascii")
    except UnicodeDecodeError:
        return ""
    if text == data.decode("cp1252", "replace"):  # A few accents never make a confident guess.
        return "" if _GARBLED.search(text) and guess["confidence"] < 0.5 else text
    return text if guess["confidence"] >= 0.2 else ""


@contextmanager
def at_line(path: Path, line: int) -> Iterator[None]:
    """Turn a ValueError about one row into a message that names its place."""
    try:
        yield
    except (ValueError, msgspec.ValidationError) as error:
        raise UsageError(f"{path}:{line}: {error}") from error


def is_json(path: Path, text: str) -> bool:
    return path.suffix.lower() in (".jsonl", ".json") or bool(re.match(r'\s*\{\s*"', text))


def json_rows(path: Path, text: str) -> Rows:
    """The objects of a JSONL file. They may also be indented, or stand in one JSON array."""
    decode, line, counted, position = json.JSONDecoder().raw_decode, 1, 0, 0
    while (start := _BETWEEN_ROWS.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, start), start
        try:
            row, position = decode(text, start)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path}:{line}: this row is not valid JSON ({error})") from error
        if not isinstance(row, dict):
            raise UsageError(f"{path}:{line}: each row must be a JSON object, {{...}}")
        if text.find("\\ud", start, position) >= 0 or text.find("\\uD", start, position) >= 0:
            # Half an emoji, as a token cap leaves it, could be neither stored nor sent.
            row = json.loads(json.dumps(row, ensure_ascii=False).encode(errors="replace"))
        yield line, row


def as_id(value: object) -> str:
    """81, 81.0 and "81" name one question."""
    if isinstance(value, bool) or not isinstance(value, str | int | float) or value == "":
        raise ValueError("the question's id must be a number or some text")
    return re.sub(r"^(\d+)\.0$", r"\1", str(value).strip())


def short_name(path: Path) -> str:
    """What a report calls a file. FastChat gives every set's files the same names."""
    parts = path.absolute().parts
    if path.parent.name == "reference_answer":
        return "/".join(parts[-3:])
    return "/".join(parts[-2:]) if path.stem in ("question", "judge_prompts") else path.name
