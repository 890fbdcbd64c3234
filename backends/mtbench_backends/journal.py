"""Every reply ever received, found again by which weights, which request and which sample."""

import os
import time
from asyncio import Event
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from mtbench_backends.calls import NOTHING, Place, Reply, Request, Usage
from mtbench_backends.errors import Error, UsageError
from mtbench_backends.jsonl import FORMAT, Appender, digest, read_rows


class CallRow(Struct, frozen=True, omit_defaults=True):
    """One line of the journal: a reply, or a failure that was billed."""

    v: int
    key: str
    at: float
    identity: str
    request: Request
    reply: Reply | None = None
    error: str = ""
    paid: Usage | None = None


class _Head(Struct, gc=False):
    """The part of a CallRow that the index needs, so that no text is decoded for it."""

    v: int
    key: str
    at: float
    paid: Usage | None = None


class Call(Struct, frozen=True):
    place: Place
    reply: Reply
    # The reply's usage, and that of billed failures of the same request.
    usage: Usage
    # Written by an earlier run, or by another job.
    old: bool


_HEADS = msgspec.json.Decoder(_Head)
_decode = msgspec.json.Decoder(CallRow).decode
_encode = msgspec.json.Encoder().encode


def key_of(identity: str, settings: dict[str, Any], request: Request) -> str:
    asked = msgspec.to_builtins(request)
    asked.pop("priority", None)
    return digest([identity, settings, asked])


class Journal:
    def __init__(self, folder: Path, warn: Callable[[str], None] = lambda message: None) -> None:
        self._folder = folder
        self._warn = warn
        self._file = Appender(folder)
        self.file_name = self._file.path.name
        self._wasted: dict[str, Usage] = {}
        # Keys being asked for now. A second caller leaves an event here, and waits.
        self.in_flight: dict[str, Event | None] = {}

    @cached_property
    def _index(self) -> dict[str, list[tuple[float, Place]]]:
        """Each key's replies, with when they came."""
        index: dict[str, list[tuple[float, Place]]] = {}
        for head, file, offset, size in read_rows(self._folder, _HEADS, self._warn):
            if head.paid is not None:
                self._wasted[head.key] = self._wasted.get(head.key, NOTHING) + head.paid
            else:
                place = Place(head.key, file, offset, size)
                index.setdefault(head.key, []).append((head.at, place))
        return index

    def find(
        self, key: str, trusts: Callable[[Place, float], bool] = lambda place, at: True
    ) -> Call | None:
        """The earliest reply that `trusts` accepts."""
        for at, place in sorted(self._index.get(key, ()), key=lambda entry: entry[0]):
            if trusts(place, at) and (row := self._row_at(place)) and row.reply is not None:
                return self._call(place, row.reply)
        return None

    def replies_of(self, identity: str) -> Iterator[tuple[Place, CallRow]]:
        """The replies that are stored under an identity, the latest first, read as needed."""
        entries = [entry for found in self._index.values() for entry in found]
        for _, place in sorted(entries, key=lambda entry: -entry[0]):
            if (row := self._row_at(place)) and row.identity == identity:
                yield place, row

    def read(self, place: Place) -> tuple[Request, Reply]:
        """The call at `place`. Only that line is read, unless the files were rewritten."""
        row = self._row_at(place)
        if row is None and (moved := self.find(place.key)):
            row = self._row_at(moved.place)
        if row is None or row.reply is None:
            raise UsageError(f"{self._folder} lacks the call {place.key}: copy the whole folder")
        return row.request, row.reply

    def write(self, key: str, identity: str, request: Request, reply: Reply) -> Call:
        at = time.time()
        line = _encode(CallRow(FORMAT, key, at, identity, request, reply))
        offset = self._file.append(line)
        place = Place(key, self.file_name, offset, len(line) + len(b"\n"))
        self._index.setdefault(key, []).append((at, place))
        return self._call(place, reply)

    def write_failure(self, key: str, identity: str, request: Request, error: Error) -> None:
        wasted = self._wasted.get(key, NOTHING) + error.paid
        row = CallRow(FORMAT, key, time.time(), identity, request, None, str(error), error.paid)
        self._file.append(_encode(row))
        self._wasted[key] = error.paid = wasted

    def close(self) -> None:
        self._file.close()

    def _call(self, place: Place, reply: Reply) -> Call:
        wasted = self._wasted.get(place.key)
        usage = reply.usage + wasted if wasted else reply.usage
        return Call(place, reply, usage, old=place.file != self.file_name)

    def _row_at(self, place: Place) -> CallRow | None:
        try:
            # Only the name is trusted, so a row can never point outside the folder.
            descriptor = os.open(f"{self._folder}/{place.file.rpartition('/')[2]}", os.O_RDONLY)
            try:
                row = _decode(os.pread(descriptor, place.size, place.offset))
            finally:
                os.close(descriptor)
        except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
            return None
        return row if row.key == place.key else None
