"""Append-only JSONL that many processes share without a lock: each writes a file of its own."""

import hashlib
import os
import time
from pathlib import Path
from typing import Any

import orjson

from mtbench_backends.errors import Unavailable

FORMAT = 1


def digest(value: Any) -> str:
    """A hash of JSON data. Stored keys depend on it, so it can never change."""
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:32]


class Appender:
    """A new file in `folder`, made when its first row is written."""

    def __init__(self, folder: Path) -> None:
        started = time.strftime("%Y%m%dT%H%M%S", time.gmtime())
        self.path = folder / f"{started}-{os.urandom(6).hex()}.jsonl"
        self._descriptor: int | None = None
        self._size = 0
        self._failure: Unavailable | None = None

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
            self._failure = Unavailable(f"cannot write {self.path}: {error.strerror}")
            raise self._failure from error
        return offset

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
