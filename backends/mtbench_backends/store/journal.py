"""Every reply ever received, found again by which weights, which request and which sample."""

import os
import time
from asyncio import Event
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from mtbench_backends.activity import Activity
from mtbench_backends.calls import NOTHING, CallRef, Moment, Reply, Request, Usage
from mtbench_backends.errors import CannotRead, Error, UsageError
from mtbench_backends.store import migrations
from mtbench_backends.store.index import IndexedRows
from mtbench_backends.store.jsonl import FORMAT, UNREADABLE, Appender, cannot_read, digest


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


class _Head(Struct, gc=False):
    """The part of a CallRow by which it is found, so that no text is decoded for that."""

    v: int
    key: str
    at: Moment
    identity: str
    reply: migrations.Format1Reply | None = None
    paid: Usage | None = None
    settings: str = ""

    def index_names(self) -> tuple[str, ...]:
        if self.paid is not None:
            return (self.key,)
        if migrations.is_format_1(self.v):
            return self.key, self.identity, *migrations.format_1_names(self.identity, self.reply)
        return self.key, self.identity, _name_with(self.identity, self.settings)


class Call(Struct, frozen=True):
    ref: CallRef
    at: Moment
    reply: Reply
    # The reply's usage, and that of billed failures of the same request.
    usage: Usage
    # Written by an earlier run, or by another job.
    from_earlier_run: bool
    thinking_tokens: int = 0  # The thinking budget that it was asked with.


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


def _name_with(identity: str, settings_hash: str) -> str:
    return f"{identity} with {settings_hash}"


def _was_asked_with(row: CallRow, settings: list[dict[str, Any]]) -> bool:
    """A newer row was found by the hash of its settings. In format 1 only the key shows them."""
    keys = (key_of(row.identity, each, row.request) for each in settings)
    return not migrations.is_format_1(row.v) or row.key in keys


class Journal:
    def __init__(self, folder: Path, activity: Activity | None = None) -> None:
        self._folder = folder
        self._activity = activity or Activity()
        self._file = Appender(folder)
        self.file_name = self._file.path.name
        # Keys being asked for now. A second caller leaves an event here, and waits.
        self._claimed: dict[str, Event | None] = {}

    @cached_property
    def _heads(self) -> IndexedRows[_Head]:
        try:
            return IndexedRows(self._folder, _HEADS, self._activity)
        except UsageError as error:  # A UsageError would fail one call, and not the run.
            raise CannotRead(str(error)) from error

    async def claim(self, key: str) -> None:
        """Wait until no other caller asks for this key, so that equal requests are paid once."""
        while key in self._claimed:
            released = self._claimed[key] = self._claimed[key] or Event()
            await released.wait()
        self._claimed[key] = None

    def release(self, key: str) -> None:
        if waiting := self._claimed.pop(key):
            waiting.set()

    def find(self, key: str) -> Call | None:
        """The earliest reply."""
        return next(iter(self.find_all(key)), None)

    def find_all(self, key: str) -> list[Call]:
        """The earliest first."""
        calls = []
        heads = self._heads.named(key)
        if len(heads) > 1:
            heads = sorted(heads, key=lambda located: located[0].at)
        for head, file, offset, size in heads:
            ref = CallRef(key, file, offset, size)
            row = self._row_at(ref) if head.paid is None else None
            if row and row.reply is not None:
                usage = row.reply.usage
                usage = usage + self._paid_for_failures(key) if len(heads) > 1 else usage
                old, budget = file != self.file_name, row.request.thinking_tokens
                calls.append(Call(ref, head.at, row.reply, usage, old, budget))
        return calls

    def former_settings(self, identity: str, settings: dict[str, Any]) -> list[dict[str, Any]]:
        """What else the keys of this model's stored replies were made with."""
        latest = [
            head.reply
            for name in migrations.tier_names(identity)
            for head, *_ in islice(self._heads.browse(name, backwards=True), 1)
            if head.reply
        ]
        return migrations.former_settings(settings, latest)

    def replies_of(
        self, identity: str, settings: dict[str, Any] | None = None, *, oldest_first: bool = False
    ) -> Iterator[tuple[CallRef, CallRow]]:
        """A model's stored replies, the latest first, read as they are needed."""
        names, ours = [identity], []
        if settings is not None:
            spellings = migrations.as_older_orjson_wrote(settings), settings
            hashes = dict.fromkeys(map(hash_of, spellings))
            names = [migrations.format_1_name(identity), *(_name_with(identity, h) for h in hashes)]
            ours = [settings, *self.former_settings(identity, settings)]
        for name in names if oldest_first else reversed(names):
            for head, file, offset, size in self._heads.browse(name, backwards=not oldest_first):
                row = self._row_at(ref := CallRef(head.key, file, offset, size))
                if row and row.reply is not None and (not ours or _was_asked_with(row, ours)):
                    yield ref, row

    def parts_of(self, ref: CallRef) -> list[tuple[CallRef, CallRow]]:
        """The calls behind a cascade's reply."""
        row = self._row_at(ref)
        parts = row.reply.parts if row and row.reply else []
        return [(part, found) for part in parts if (found := self._row_at(part))]

    def read(self, ref: CallRef) -> tuple[Request, Reply]:
        """The call at `ref`. Only that line is read, unless the files were rewritten."""
        row = self._row_at(ref)
        if row is None and (moved := [call.ref for call in self.find_all(ref.key)]):
            row = self._row_at(min(moved, key=lambda each: abs(each.size - ref.size)))
        if row is None or row.reply is None:
            raise UsageError(
                f"{self._folder} is missing a stored reply that a result needs; copy the whole run "
                "folder"
            )
        return row.request, row.reply

    def open(self) -> None:
        """Before a call is paid for: raises now if its reply could not be stored."""
        self._file.open()

    def write(
        self, key: str, identity: str, request: Request, reply: Reply, settings: str = ""
    ) -> Call:
        row = CallRow(FORMAT, key, time.time(), identity, request, reply, settings=settings)
        ref = self._append(row)
        # Finding the failures may have to open a file, so the reply is stored first.
        wasted = self._paid_for_failures(key)
        usage = reply.usage if wasted is NOTHING else reply.usage + wasted
        return Call(ref, row.at, reply, usage, False, request.thinking_tokens)

    def write_failure(self, key: str, identity: str, request: Request, error: Error) -> Usage:
        """Returns what all the failures of this request were billed."""
        at = time.time()
        self._append(CallRow(FORMAT, key, at, identity, request, None, str(error), error.paid))
        return self._paid_for_failures(key)

    def close(self) -> None:
        self._file.close()
        if self._file.has_written:
            self._heads.update_index()
        vars(self).pop("_heads", None)  # The report that follows has better use for the memory.

    def _append(self, row: CallRow) -> CallRef:
        # The folder is listed before this file appears in it, or its rows would be held twice.
        heads, line = self._heads, _encode(row)
        offset, size = self._file.append(line), len(line) + len(b"\n")
        head = _Head(FORMAT, row.key, row.at, row.identity, None, row.paid, row.settings)
        heads.add((head, self.file_name, offset, size))
        return CallRef(row.key, self.file_name, offset, size)

    def _paid_for_failures(self, key: str) -> Usage:
        wasted = NOTHING
        for head, *_ in self._heads.named(key):
            if head.paid is not None:
                wasted += head.paid
        return wasted

    def _row_at(self, ref: CallRef) -> CallRow | None:
        try:
            own = ref.file == self.file_name and self._file.read(ref.offset, ref.size)
            row = _decode(own or self._line_at(ref))
        except (FileNotFoundError, IsADirectoryError, ValueError, *UNREADABLE):
            return None
        except OSError as error:
            raise cannot_read(self._folder / ref.file, error) from error
        return row if row.key == ref.key else None

    def _line_at(self, ref: CallRef) -> bytes:
        # Only the name is trusted, so a row can never point outside the folder.
        descriptor = os.open(f"{self._folder}/{ref.file.rpartition('/')[2]}", os.O_RDONLY)
        try:
            # A damaged size must not take all memory.
            size = ref.size if ref.size < 1 << 24 else os.fstat(descriptor).st_size
            return os.pread(descriptor, min(size, ref.size), ref.offset)
        finally:
            os.close(descriptor)
