"""Where the rows of a folder's older files are, so that a run reads only those that it uses.

The index is derived, and may be deleted at any time. It is one SQLite file that is never changed:
a writer copies it, adds to the copy and gives that a new name. So it needs no lock, and a kill
leaves the old one. Its name holds its checksum, since a damaged index would hide paid replies.
"""

import os
import shutil
import sqlite3
import time
import zlib
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import msgspec

from mtbench_backends.store.jsonl import FORMAT

Spans = list[tuple[int, int]]  # The offset and size of each row.

_TABLES = """
    PRAGMA journal_mode = OFF;
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS files (id INTEGER PRIMARY KEY, name TEXT UNIQUE, size INTEGER);
    CREATE TABLE IF NOT EXISTS rows (name TEXT, file INTEGER, spans BLOB, PRIMARY KEY (name, file))
        WITHOUT ROWID;
"""
_ABANDONED_AFTER = 86_400  # Seconds.
_decode = msgspec.msgpack.Decoder(Spans).decode


class IndexLost(Exception):
    """On NFS, another job can delete a file that is open here."""


class Index:
    def __init__(self, folder: Path, sizes: Mapping[str, int]) -> None:
        """It covers those of the files in `sizes` that are as large as when it was made."""
        self.files: dict[int, str] = {}
        self._folder = folder
        self._path: Path | None = None
        self._database: sqlite3.Connection | None = None
        # Concurrent jobs and merged folders leave several.
        self._found: list[Path] = []
        with suppress(OSError):
            found = folder.glob(f"{FORMAT}-*.sqlite")
            self._found = sorted(found, key=lambda path: -path.stat().st_size)
        for path in self._found:
            with suppress(OSError, sqlite3.Error):
                if path.name == _name_for(path):
                    self._database = _connect(path, "immutable=1")
                    covered = self._database.execute("SELECT id, name, size FROM files")
                    self.files = {id: name for id, name, size in covered if sizes.get(name) == size}
                    self._path = path
                    return

    def __del__(self) -> None:
        if self._database:
            self._database.close()

    def files_with(self, name: str) -> dict[str, int]:
        """The ids of the files that hold rows of this name."""
        found = self._query("SELECT file FROM rows WHERE name = ?", name)
        return {self.files[id]: id for (id,) in found if id in self.files}

    def spans(self, name: str, file: int) -> Spans:
        found = self._query("SELECT spans FROM rows WHERE name = ? AND file = ?", name, file)
        return _decode(found[0][0])

    def give_up(self) -> list[str]:
        """Cover nothing from now on, and give the files that must be read instead."""
        files, self.files = self.files, {}
        return list(files.values())

    def save_with(self, more: Iterable[tuple[str, int, Mapping[str, Spans]]]) -> None:
        """Write a successor that also covers these files, each with its size and its rows."""
        partial = self._folder / f".{os.urandom(8).hex()}.partial"
        # A run is no worse for an index that could not be written.
        with suppress(OSError, sqlite3.Error):
            try:
                self._folder.mkdir(exist_ok=True)
                if self._path and self.files:
                    shutil.copyfile(self._path, partial)
                with closing(_connect(partial, "nolock=1")) as database:
                    database.executescript(_TABLES)
                    self._forget_changed_files(database)
                    for file, size, rows in more:
                        _insert(database, file, size, rows)
                    database.commit()
                new = partial.replace(partial.with_name(_name_for(partial)))
            finally:
                partial.unlink(missing_ok=True)
            for old in set(self._found) - {new}:
                old.unlink(missing_ok=True)
            for left in self._folder.glob(".*.partial"):
                if left.stat().st_mtime < time.time() - _ABANDONED_AFTER:
                    left.unlink()

    def _forget_changed_files(self, database: sqlite3.Connection) -> None:
        listed = database.execute("SELECT id FROM files").fetchall()
        if changed := [id for id in listed if id[0] not in self.files]:
            database.executemany("DELETE FROM files WHERE id = ?", changed)
            database.execute("DELETE FROM rows WHERE file NOT IN (SELECT id FROM files)")

    def _query(self, query: str, *values: object) -> list[Any]:
        assert self._database
        try:
            return self._database.execute(query, values).fetchall()
        except sqlite3.Error as error:
            raise IndexLost from error


def _connect(path: Path, option: str) -> sqlite3.Connection:
    return sqlite3.connect(
        f"{path.absolute().as_uri()}?{option}", uri=True, check_same_thread=False
    )


def _insert(database: sqlite3.Connection, file: str, size: int, rows: Mapping[str, Spans]) -> None:
    id = database.execute("INSERT INTO files (name, size) VALUES (?, ?)", (file, size)).lastrowid
    encoded = ((name, id, msgspec.msgpack.encode(spans)) for name, spans in sorted(rows.items()))
    database.executemany("INSERT INTO rows VALUES (?, ?, ?)", encoded)


def _name_for(path: Path) -> str:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 18):
            checksum = zlib.crc32(chunk, checksum)
    return f"{FORMAT}-{checksum:08x}.sqlite"
