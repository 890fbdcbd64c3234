"""Append-only JSONL that many processes share without a lock: each writes a file of its own."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

import msgspec
import orjson

from mtbench_backends.activity import Activity
from mtbench_backends.errors import CannotRead, CannotWrite, UsageError

FORMAT = 2
# What decoding a damaged line may raise.
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class Versioned(Protocol):
    @property
    def v(self) -> int: ...


Row = TypeVar("Row", bound=Versioned)


class _Version(msgspec.Struct):
    v: int = FORMAT


def digest(value: Any) -> str:
    """A hash of JSON data. Stored keys depend on it, so it can never change."""
    try:
        data = orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    except orjson.JSONEncodeError:  # A number beyond 64 bits, deep nesting, or half an emoji.
        try:
            data = json.dumps(value, sort_keys=True).encode()
        except (TypeError, ValueError, RecursionError) as error:
            raise UsageError(f"a setting or a question cannot be stored as JSON: {error}") from None
    return hashlib.sha256(data).hexdigest()[:32]


def cannot_read(path: Path | str, error: OSError) -> CannotRead:
    cause = f"cannot read {error.filename or path}: {error.strerror}"
    return CannotRead(f"{cause}. Make it readable, and run the same command again")


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise cannot_read(path, error) from error


def sizes_in(folder: Path) -> dict[str, int]:
    """Each file of rows, in the order in which their writers started."""
    with reading(folder):
        try:
            entries = list(os.scandir(folder))
        except FileNotFoundError:
            if folder.is_symlink():  # To a disk that is not mounted, say.
                raise
            return {}
        # Hidden files are a copying tool's leftovers, such as macOS's "._name".
        files = [each for each in entries if each.name.endswith(".jsonl") and each.name[0] != "."]
        return dict(sorted((file.name, file.stat().st_size) for file in files))


def read_rows(
    folder: Path, decoder: "msgspec.json.Decoder[Row]", activity: Activity
) -> Iterator[tuple[Row, str, int, int]]:
    """Every readable row in `folder`, with its file's name, its offset and its size."""
    for name in sizes_in(folder):
        yield from (file := RowFile(folder / name, decoder))
        if file.damage:
            activity.tell(file.damage)


class RowFile(Generic[Row]):
    """One file's readable rows, each with the file's name, its offset and its size."""

    def __init__(self, path: Path, decoder: "msgspec.json.Decoder[Row]") -> None:
        self._path, self._decoder = path, decoder
        self.damage = ""  # Once it has been read: a notice of any lines that were skipped.

    def __iter__(self) -> Iterator[tuple[Row, str, int, int]]:
        path, decoder = self._path, self._decoder
        name, offset, unreadable = path.name, 0, []
        with reading(path), path.open("rb", buffering=1 << 20) as file:
            for number, line in enumerate(file, 1):
                row = None
                try:
                    row = decoder.decode(line)
                except UNREADABLE:
                    if line.strip():
                        unreadable.append(number)
                if (row.v if row is not None else _version(line)) > FORMAT:
                    raise UsageError(f"{path}:{number} is from a newer mtbench; upgrade to read it")
                if row is not None:
                    yield row, name, offset, len(line)
                offset += len(line)
        if unreadable:
            skipped = f"skipped {len(unreadable)} incomplete or unreadable line(s)"
            self.damage = f"{path}:{unreadable[0]}: {skipped}"


def _version(line: bytes) -> int:
    try:
        return msgspec.json.decode(line, type=_Version).v
    except UNREADABLE:
        return FORMAT


class Appender:
    """A new file in `folder`, which readers see once it has a row."""

    def __init__(self, folder: Path) -> None:
        # Names sort by when their writers started.
        self.path = folder / f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{os.urandom(4).hex()}.jsonl"
        self._hidden = self.path.with_name(f".{self.path.stem}.partial")
        self._descriptor: int | None = None
        self._size = 0
        self._failure: CannotWrite | None = None

    @property
    def has_written(self) -> bool:
        return self._size > 0

    def open(self) -> int:
        """After this, writing needs no new file descriptor."""
        if self._failure:  # The last line may be torn, and a row after it would be unreadable.
            raise self._failure
        if self._descriptor is None:
            try:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self._descriptor = os.open(self._hidden, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
            except OSError as error:
                raise self._failed(error) from error
        return self._descriptor

    def append(self, row: bytes, *, sync: bool = False) -> int:
        """Write a row and return its offset. It never yields, so no cancellation can lose it."""
        descriptor, offset, line = self.open(), self._size, row + b"\n"
        try:
            if not offset:
                self._hidden.rename(self.path)
            while self._size < offset + len(line):
                self._size += os.write(descriptor, line[self._size - offset :])
            if sync:
                os.fsync(descriptor)
        except OSError as error:
            raise self._failed(error) from error
        return offset

    def read(self, offset: int, size: int) -> bytes | None:
        """What it has written there, while the file is open."""
        if self._descriptor is None or offset + size > self._size:
            return None
        return os.pread(self._descriptor, size, offset)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
            if not self._size:
                with suppress(OSError):
                    self._hidden.unlink()

    def _failed(self, error: OSError) -> CannotWrite:
        self._failure = CannotWrite(f"cannot write {self.path}: {error.strerror}")
        return self._failure
