"""Append-only JSONL that many processes share without a lock: each writes a file of its own."""

import hashlib
import os
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Protocol, TypeVar

import msgspec
import orjson

from mtbench_backends.errors import CannotWrite, UsageError

FORMAT = 2


class Versioned(Protocol):
    @property
    def v(self) -> int: ...


Row = TypeVar("Row", bound=Versioned)


class _Version(msgspec.Struct):
    v: int = FORMAT


def digest(value: Any) -> str:
    """A hash of JSON data. Stored keys depend on it, so it can never change."""
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:32]


def read_rows(
    folder: Path, decoder: "msgspec.json.Decoder[Row]", warn: Callable[[str], None]
) -> Iterator[tuple[Row, str, int, int]]:
    """Every readable row in `folder`, with its file's name, its offset and its size."""
    # Hidden files are a copying tool's leftovers, such as macOS's "._name".
    for path in sorted(folder.glob("[!.]*.jsonl")):
        name, offset, unreadable = path.name, 0, []
        with path.open("rb", buffering=1 << 20) as file:
            for number, line in enumerate(file, 1):
                row = None
                try:
                    row = decoder.decode(line)
                except (msgspec.DecodeError, UnicodeDecodeError):
                    if line.strip():
                        unreadable.append(number)
                if (row.v if row is not None else _version(line)) > FORMAT:
                    raise UsageError(f"{path}:{number} is from a newer mtbench; upgrade to read it")
                if row is not None:
                    yield row, name, offset, len(line)
                offset += len(line)
        if unreadable:
            warn(f"{path}:{unreadable[0]}: skipped {len(unreadable)} torn or unreadable line(s)")


def _version(line: bytes) -> int:
    try:
        return msgspec.json.decode(line, type=_Version).v
    except (msgspec.DecodeError, UnicodeDecodeError):
        return FORMAT


class Appender:
    """A new file in `folder`, made when its first row is written."""

    def __init__(self, folder: Path) -> None:
        # Names sort by when their writers started.
        self.path = folder / f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{os.urandom(4).hex()}.jsonl"
        self._descriptor: int | None = None
        self._size = 0
        self._failure: CannotWrite | None = None

    def append(self, row: bytes) -> int:
        """Write a row and return its offset. It never yields, so no cancellation can lose it."""
        if self._failure:  # The last line may be torn, and a row after it would be unreadable.
            raise self._failure
        offset, line = self._size, row + b"\n"
        try:
            if self._descriptor is None:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
            while self._size < offset + len(line):
                self._size += os.write(self._descriptor, line[self._size - offset :])
        except OSError as error:
            self._failure = CannotWrite(f"cannot write {self.path}: {error.strerror}")
            raise self._failure from error
        return offset

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
