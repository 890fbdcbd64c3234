"""Hashes of large files, remembered in the user's cache folder so that each is read once."""

import asyncio
import contextlib
import hashlib
import threading
import time
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path

from mtbench_backends.store.jsonl import digest

_CHUNK = 8 << 20
_SECOND = 10**9


class Stamp(NamedTuple):
    size: int
    modified_ns: int
    # Unlike the time above, `cp -p` and `rsync -t` cannot set this one back.
    changed_ns: int


def stamp(file: Path) -> Stamp | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def remembered_hash(file: Path, stamped: Stamp | None) -> str | None:
    with contextlib.suppress(OSError, UnicodeDecodeError):
        if len(value := _note(file, stamped).read_text()) == 64:
            return value
    return None


async def hash_file(file: Path, stamped: Stamp | None) -> str:
    """Reading the file also brings it into the page cache, from which the engine loads it."""
    if known := remembered_hash(file, stamped):
        return known
    cancelled = threading.Event()
    try:
        return await asyncio.to_thread(_hash, file, stamped, cancelled)
    finally:
        cancelled.set()


def _hash(file: Path, stamped: Stamp | None, cancelled: threading.Event) -> str:
    started, sha = time.time_ns(), hashlib.sha256()
    with file.open("rb", buffering=0) as stream:
        while chunk := stream.read(_CHUNK):
            if cancelled.is_set():
                return ""
            sha.update(chunk)
    if stamped and stamp(file) == stamped:
        # A write in the same tick of the file system's clock would leave the stamp as it is.
        tick = _SECOND // 50 if stamped.changed_ns % _SECOND else 2 * _SECOND
        if abs(started - stamped.changed_ns) > tick:
            with contextlib.suppress(OSError):  # A read-only cache only costs time.
                note = _note(file, stamped)
                note.parent.mkdir(parents=True, exist_ok=True)
                note.write_text(sha.hexdigest())
    return sha.hexdigest()


def _note(file: Path, stamped: Stamp | None) -> Path:
    key = digest([bytes(file.resolve()).hex(), *(stamped or ())])
    return user_cache_path("mtbench") / "hashes" / key
