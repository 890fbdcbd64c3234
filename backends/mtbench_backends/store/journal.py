"""Every reply ever received, found again by which weights, which request and which sample."""

import os
import time
from asyncio import Event
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from mtbench_backends.calls import NOTHING, Moment, Place, Reply, Request, Usage
from mtbench_backends.errors import CannotRead, Error, UsageError
from mtbench_backends.store.jsonl import (
    FORMAT,
    UNREADABLE,
    Appender,
    as_older_orjson_wrote,
    cannot_read,
    digest,
)
from mtbench_backends.store.shelf import Shelf

Trusts = Callable[[Place, float], bool]

_TIERS = (
    None,
    "flex",
    "priority",
    "default",
    "auto",
    "scale",
    "standard",
    "standard_only",
    "on_demand",
)


class CallRow(Struct, frozen=True, omit_defaults=True):
    """One line of the journal: a reply, or a failure that was billed."""

    v: int
    key: str
    at: Moment
    identity: str
    request: Request
    reply: Reply | None = None
    error: str = ""
    paid: Usage | None = None
    settings: str = ""  # A hash of the model's own, if it has any.


class _Pricing(Struct, gc=False, omit_defaults=True):
    """Format 1 had these in the key, where the user had set them."""

    service_tier: Any = None
    prompt_cache_options: Any = None


class _Sent(Struct, gc=False):
    sent: _Pricing | None = None


class _Head(Struct, gc=False):
    """The part of a CallRow by which it is found, so that no text is decoded for that."""

    v: int
    key: str
    at: Moment
    identity: str
    reply: _Sent | None = None
    paid: Usage | None = None
    settings: str = ""

    def names(self) -> tuple[str, ...]:
        if self.paid is not None:
            return (self.key,)
        if self.v > 1:
            return self.key, self.identity, f"{self.identity} with {self.settings}"
        names = self.key, self.identity, f"{self.identity} in format 1"
        if self.reply and (sent := self.reply.sent) and sent != _Pricing():
            return *names, f"{self.identity} at {sent.service_tier}"
        return names


class Call(Struct, frozen=True):
    place: Place
    reply: Reply
    # The reply's usage, and that of billed failures of the same request.
    usage: Usage
    # Written by an earlier run, or by another job.
    old: bool
    thinking_tokens: int = 0  # The room that it had.


_HEADS = msgspec.json.Decoder(_Head)
_decode = msgspec.json.Decoder(CallRow).decode
_encode = msgspec.json.Encoder().encode


def key_of(identity: str, settings: dict[str, Any], request: Request) -> str:
    asked = msgspec.to_builtins(request)
    asked.pop("priority", None)
    asked.pop("key", None)
    asked["max_tokens"] -= asked.pop("thinking_tokens", 0)
    return digest([identity, settings, asked])


def hash_of(settings: dict[str, Any]) -> str:
    return digest(settings)[:12] if settings else ""


def _always(place: Place, at: float) -> bool:
    return True


class Journal:
    def __init__(self, folder: Path, warn: Callable[[str], None] = lambda message: None) -> None:
        self._folder = folder
        self._warn = warn
        self._file = Appender(folder)
        self.file_name = self._file.path.name
        # Keys being asked for now. A second caller leaves an event here, and waits.
        self._claimed: dict[str, Event | None] = {}

    @cached_property
    def _heads(self) -> Shelf[_Head]:
        try:
            return Shelf(self._folder, _HEADS, _Head.names, self._warn)
        except UsageError as error:  # It would pass for the failure of one call.
            raise CannotRead(str(error)) from error

    async def claim(self, key: str) -> None:
        """Two checkpoints often give one answer, whose judgment is then paid for once."""
        while key in self._claimed:
            released = self._claimed[key] = self._claimed[key] or Event()
            await released.wait()
        self._claimed[key] = None

    def release(self, key: str) -> None:
        if waiting := self._claimed.pop(key):
            waiting.set()

    def find(self, key: str, trusts: Trusts = _always) -> Call | None:
        """The earliest reply that `trusts` accepts."""
        return next(iter(self.find_all(key, trusts)), None)

    def find_all(self, key: str, trusts: Trusts = _always) -> list[Call]:
        """The earliest first."""
        calls = []
        heads = self._heads.named(key)
        if len(heads) > 1:
            heads = sorted(heads, key=lambda shelved: shelved[0].at)
        for head, file, offset, size in heads:
            place = Place(key, file, offset, size)
            if head.paid is None and trusts(place, head.at):
                row = self._row_at(place)
                if row and row.reply is not None:
                    usage = row.reply.usage
                    usage = usage + self._wasted_on(key) if len(heads) > 1 else usage
                    room = row.request.thinking_tokens
                    calls.append(Call(place, row.reply, usage, file != self.file_name, room))
        return calls

    def former_settings(self, identity: str, settings: dict[str, Any]) -> list[dict[str, Any]]:
        """What else the keys of this model's stored replies were made with."""
        with_tiers = [
            settings | {"extra": settings.get("extra", {}) | msgspec.to_builtins(head.reply.sent)}
            for tier in _TIERS
            for head, *_ in islice(self._heads.browse(f"{identity} at {tier}", backwards=True), 1)
            if head.reply
        ]
        usual = [settings, *with_tiers]
        return with_tiers + [old for old in map(as_older_orjson_wrote, usual) if old not in usual]

    def replies_of(
        self, identity: str, settings: dict[str, Any] | None = None, *, oldest_first: bool = False
    ) -> Iterator[tuple[Place, CallRow]]:
        """A model's stored replies, the latest first, read as they are needed."""
        names, ours = [identity], []
        if settings is not None:
            hashes = dict.fromkeys(map(hash_of, (as_older_orjson_wrote(settings), settings)))
            names = [f"{identity} in format 1", *(f"{identity} with {each}" for each in hashes)]
            ours = [settings, *self.former_settings(identity, settings)]
        for name in names if oldest_first else reversed(names):
            for head, file, offset, size in self._heads.browse(name, backwards=not oldest_first):
                row = self._row_at(place := Place(head.key, file, offset, size))
                if row and row.reply is not None:
                    keys = (key_of(identity, each, row.request) for each in ours)
                    if not ours or row.v > 1 or row.key in keys:  # Format 1 stored no settings.
                        yield place, row

    def parts_of(self, place: Place) -> list[tuple[Place, CallRow]]:
        """The calls behind a cascade's reply."""
        row = self._row_at(place)
        parts = row.reply.parts if row and row.reply else []
        return [(part, found) for part in parts if (found := self._row_at(part))]

    def read(self, place: Place) -> tuple[Request, Reply]:
        """The call at `place`. Only that line is read, unless the files were rewritten."""
        row = self._row_at(place)
        if row is None and (moved := [call.place for call in self.find_all(place.key)]):
            row = self._row_at(min(moved, key=lambda each: abs(each.size - place.size)))
        if row is None or row.reply is None:
            raise UsageError(f"{self._folder} lacks a reply that a result needs: copy all of it")
        return row.request, row.reply

    def open(self) -> None:
        """Before a call is paid for: raises now if its reply could not be stored."""
        self._file.open()

    def write(
        self, key: str, identity: str, request: Request, reply: Reply, settings: str = ""
    ) -> Call:
        row = CallRow(FORMAT, key, time.time(), identity, request, reply, settings=settings)
        place = self._append(row)
        wasted = self._wasted_on(key)  # It may have to open a file, so the reply is stored first.
        usage = reply.usage if wasted is NOTHING else reply.usage + wasted
        return Call(place, reply, usage, False, request.thinking_tokens)

    def write_failure(self, key: str, identity: str, request: Request, error: Error) -> Usage:
        """Returns what all the failures of this request were billed."""
        at = time.time()
        self._append(CallRow(FORMAT, key, at, identity, request, None, str(error), error.paid))
        return self._wasted_on(key)

    def close(self) -> None:
        self._file.close()
        if self._file.has_written:
            self._heads.update_index()
        vars(self).pop("_heads", None)  # The report that follows has better use for the memory.

    def _append(self, row: CallRow) -> Place:
        heads, line = self._heads, _encode(row)  # Listed before this file is among them.
        offset, size = self._file.append(line), len(line) + len(b"\n")
        head = _Head(FORMAT, row.key, row.at, row.identity, None, row.paid, row.settings)
        heads.add((head, self.file_name, offset, size))
        return Place(row.key, self.file_name, offset, size)

    def _wasted_on(self, key: str) -> Usage:
        wasted = NOTHING
        for head, *_ in self._heads.named(key):
            if head.paid is not None:
                wasted += head.paid
        return wasted

    def _row_at(self, place: Place) -> CallRow | None:
        try:
            own = place.file == self.file_name and self._file.read(place.offset, place.size)
            row = _decode(own or self._line_at(place))
        except (FileNotFoundError, IsADirectoryError, ValueError, *UNREADABLE):
            return None
        except OSError as error:
            raise cannot_read(self._folder / place.file, error) from error
        return row if row.key == place.key else None

    def _line_at(self, place: Place) -> bytes:
        # Only the name is trusted, so a row can never point outside the folder.
        descriptor = os.open(f"{self._folder}/{place.file.rpartition('/')[2]}", os.O_RDONLY)
        try:
            # A damaged size must not take all memory.
            size = place.size if place.size < 1 << 24 else os.fstat(descriptor).st_size
            return os.pread(descriptor, min(size, place.size), place.offset)
        finally:
            os.close(descriptor)
