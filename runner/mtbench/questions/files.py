"""Reading the files that people save: bytes to text, and text to numbered JSON rows."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import webencodings  # type: ignore[import-untyped]
from rs_chardet import detect_rs_enc_name  # type: ignore[import-untyped]

from mtbench_backends.errors import UsageError
from mtbench_backends.store.files import read_at_most

MAX_FILE_BYTES = 1 << 30
Rows = Iterator[tuple[int, dict[str, Any]]]  # Each with the number of its first line.
ROW_ERRORS = (ValueError, msgspec.ValidationError, RecursionError)

_BETWEEN_ROWS = re.compile(r"[\s\ufeff,\[\]]*")
_decode_row = msgspec.json.Decoder(dict[str, Any]).decode
_SURROGATE = re.compile(r"\\u[dD]")


def read_text(path: Path) -> str:
    """A user's file as text with Unix line ends, in whichever encoding it was saved."""
    try:
        data = read_at_most(path, MAX_FILE_BYTES)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise UsageError(f"{path} is a workbook or an archive; save it as CSV UTF-8")
    if data.startswith((b"\x1f\x8b", b"\x28\xb5\x2f\xfd")):
        raise UsageError(f"{path} is compressed; unpack it")
    try:
        text: str = webencodings.decode(data, _encoding_of(data), "strict")[0]
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(
            f"{path}:{line}: this is not valid {error.encoding}; "
            'save it as UTF-8 (in Excel, "CSV UTF-8")'
        ) from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def is_utf8(head: bytes) -> bool:
    """Whether a file that begins so would be read as UTF-8, apart from any damaged lines."""
    lines = head[: head.rfind(b"\n", 0, 1 << 18) + 1]
    return b"\0" not in head[:4] and (lines.isascii() or _encoding_of(lines) == "UTF-8")


def _encoding_of(data: bytes) -> str:
    """Firefox's guess. Damaged UTF-8 passes for a code page, so that guess is checked by line."""
    guess: str = detect_rs_enc_name(data)
    if guess.startswith("windows-") and not data.isascii():
        if any(
            not line.isascii() and detect_rs_enc_name(line) == "UTF-8" for line in data.splitlines()
        ):
            return "UTF-8"  # Damaged UTF-8, which `read_text` then refuses with a line number.
        if b"\r" in data and b"\r\n" not in data:
            return "macintosh"  # Only Excel's "CSV (Macintosh)" ends its lines so.
    elif guess != "UTF-8":  # A few short lines of a Chinese or Russian code page may be UTF-8 too.
        lines = [line for line in data.splitlines() if not line.isascii()]
        if 2 * sum(detect_rs_enc_name(line) == "UTF-8" for line in lines) >= len(lines) > 0:
            return "UTF-8"
    return guess


@contextmanager
def at_line(path: Path, line: int) -> Iterator[None]:
    """Turn a ValueError about one row into a message that names its place."""
    try:
        yield
    except ROW_ERRORS as error:
        raise error_at(path, line, error) from error


def error_at(path: Path, line: int, error: Exception) -> UsageError:
    cause = "this row is nested too deeply" if isinstance(error, RecursionError) else error
    return UsageError(f"{path}:{line}: {cause}")


def is_json(path: Path, text: str) -> bool:
    return path.suffix.lower() in (".jsonl", ".json") or bool(re.match(r'\s*\{\s*"', text))


def json_rows(path: Path, text: str, line: int = 1) -> Rows:
    """The objects of a JSONL file. They may also be indented, or stand in one JSON array."""
    decode, counted, position = json.JSONDecoder().raw_decode, 0, 0
    while (start := _BETWEEN_ROWS.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, start), start
        try:
            row, position = decode(text, start)
            if _SURROGATE.search(text, start, position):
                # Half an emoji, as a token limit leaves it, could be neither stored nor sent.
                row = json.loads(json.dumps(row, ensure_ascii=False).encode(errors="replace"))
        except RecursionError as error:
            raise UsageError(f"{path}:{line}: this row is nested too deeply") from error
        except ValueError as error:
            raise UsageError(f"{path}:{line}: this row is not valid JSON ({error})") from error
        if not isinstance(row, dict):
            raise UsageError(f"{path}:{line}: each row must be a JSON object, {{...}}")
        yield line, row


def read_json_rows(path: Path) -> Rows:
    """As `json_rows`, but far quicker while each line is one object, as programs write them."""
    done = 0
    with suppress(OSError, ValueError, RecursionError):  # `json_rows` then names the fault.
        if path.is_file() and path.stat().st_size <= MAX_FILE_BYTES:
            with path.open("rb", buffering=1 << 20) as file:
                for line, content in enumerate(file, 1):
                    if not content.isspace():
                        yield line, _decode_row(content)
                    done = line
            return
    yield from ((line, row) for line, row in json_rows(path, read_text(path)) if line > done)


def as_id(value: object) -> str:
    """81, 81.0 and "81" name one question."""
    if isinstance(value, bool) or not isinstance(value, str | int | float) or value == "":
        raise ValueError("the question's id must be a number or some text")
    text = str(value).strip()
    return text[:-2] if text.endswith(".0") and text[:-2].isdecimal() else text


def short_name(path: Path) -> str:
    """What a report calls a file. FastChat gives every set's files the same names."""
    parts = path.absolute().parts
    for depth in 1, 2:
        if path.absolute().match("reference_answer" + "/*" * depth):
            return "/".join(parts[-2 - depth :])
    return "/".join(parts[-2:]) if path.stem in ("question", "judge_prompts") else path.name
