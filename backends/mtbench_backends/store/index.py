"""A folder's rows, found by name: those of newer files in memory, and the older by an index.

The index is derived, and may be deleted at any time. It is one SQLite file that is never changed:
a writer copies it, adds to the copy and gives that a new name. So it needs no lock, and a kill
leaves the old one. Its name holds its checksum, since a damaged index would hide paid replies.
"""

import os
import shutil
import sqlite3
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

import msgspec

from mtbench_backends.activity import Activity
from mtbench_backends.errors import Error
from mtbench_backends.store.jsonl import FORMAT, UNREADABLE, RowFile, Versioned, reading, sizes_in

# Fewer bytes than this are read more quickly than they are indexed.
INDEX_FROM = 1 << 20
_READ_TOGETHER = 4096  # Rows that are fewer bytes apart are read in one go.
# A file that has been visited this often, for this share of its bytes, is quicker read whole.
_MANY_VISITS, _LARGE_SHARE = 8, 1 / 32


class Indexable(Versioned, Protocol):
    def index_names(self) -> tuple[str, ...]:
        """What the row is found by. Indexes store that, so it must not change."""


Row = TypeVar("Row", bound=Indexable)
Located = tuple[Row, str, int, int]  # With its file's name, its offset and its size.
_file_of = itemgetter(1)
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


class _IndexLost(Exception):
    """On NFS, another job can delete a file that is open here."""


class IndexedRows(Generic[Row]):
    def __init__(
        self,
        folder: Path,
        decoder: "msgspec.json.Decoder[Row]",
        activity: Activity,
    ) -> None:
        self._folder, self._decoder, self._activity = folder, decoder, activity
        self._sizes = sizes_in(folder)
        self._index = _Index(folder / "index", self._sizes)
        self._in_memory: dict[str, list[Located[Row]]] = defaultdict(list)
        self._torn: set[str] = set()
        self._unread = set(self._index.files.values())  # Only the index knows their rows.
        self._visits, self._bytes_read = Counter[str](), Counter[str]()
        self._unindexed = sorted(self._sizes.keys() - self._unread)
        for file in self._unindexed:
            self._load(file)

    def add(self, located: Located[Row]) -> None:
        """A row that this process has just written."""
        for name in located[0].index_names():
            self._in_memory[name].append(located)

    def named(self, name: str) -> Sequence[Located[Row]]:
        if self._unread and (indexed := self._files_with(name)):
            return list(self._by_file(name, indexed, backwards=False))
        return self._in_memory.get(name, ())

    def browse(self, name: str, *, backwards: bool) -> Iterator[Located[Row]]:
        """For a name with many rows: a file is read only when its turn comes."""
        return self._by_file(name, self._files_with(name), backwards)

    def take(self, name: str) -> list[Row]:
        """In the order of their files, for a caller that keeps them and will not ask again."""
        rows = [located[0] for located in sorted(self.named(name), key=_file_of)]
        self._in_memory.pop(name, None)
        return rows

    def update_index(self) -> None:
        """Cover the files that were here at the start. A torn one may yet be mended or finished."""
        files = [file for file in self._unindexed if file not in self._torn]
        if sum(self._sizes[file] for file in files) >= INDEX_FROM:
            self._unindexed = []
            with suppress(Error):
                self._index.save_with(self._spans_in(file) for file in files)

    def _spans_in(self, file: str) -> tuple[str, int, dict[str, Spans]]:
        """With the size that it had at the start, so one that has grown since is not covered."""
        rows: dict[str, Spans] = defaultdict(list)
        in_file = RowFile(self._folder / file, self._decoder)
        for row, _, offset, size in in_file:
            for name in row.index_names():
                rows[name].append((offset, size))
        return file, -1 if in_file.damage else self._sizes[file], rows

    def _load(self, file: str) -> None:
        self._unread.discard(file)
        in_memory, in_file = self._in_memory, RowFile(self._folder / file, self._decoder)
        for located in in_file:
            for name in located[0].index_names():
                in_memory[name].append(located)
        if in_file.damage:
            self._torn.add(file)
            self._activity.tell(in_file.damage)

    def _by_file(self, name: str, ids: dict[str, int], backwards: bool) -> Iterator[Located[Row]]:
        rows = sorted(self._in_memory.get(name, ()), key=_file_of)
        in_memory = {file: list(its) for file, its in groupby(rows, _file_of)}
        for file in sorted(ids.keys() | in_memory.keys(), reverse=backwards):
            rows = in_memory.get(file) or self._read(name, file, ids[file])
            yield from reversed(rows) if backwards else rows

    def _files_with(self, name: str) -> dict[str, int]:
        try:
            return self._index.files_with(name) if self._unread else {}
        except _IndexLost:
            self._do_without_index()
            return {}

    def _read(self, name: str, file: str, id: int) -> list[Located[Row]]:
        much_used = self._bytes_read[file] > _LARGE_SHARE * self._sizes[file]
        if file in self._unread and much_used and self._visits[file] >= _MANY_VISITS:
            self._load(file)
        if file in self._unread:
            with suppress(_IndexLost, *UNREADABLE):
                lines = _lines(self._folder / file, self._index.spans(name, id))
                rows = [(self._decoder.decode(line), file, at, len(line)) for at, line in lines]
                if all(name in located[0].index_names() for located in rows):
                    self._visits[file] += 1
                    self._bytes_read[file] += sum(located[3] for located in rows)
                    return rows
            self._do_without_index()  # The index is lost, or a rewritten file kept its size.
        return [located for located in self._in_memory.get(name, ()) if located[1] == file]

    def _do_without_index(self) -> None:
        self._unindexed += self._index.give_up()
        for file in sorted(self._unread):
            self._load(file)


class _Index:
    """Where the rows of the older files are."""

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
            raise _IndexLost from error


def _lines(path: Path, spans: Spans) -> list[tuple[int, bytes]]:
    """The lines at these spans, each with its offset."""
    runs: list[Spans] = []
    end = -_READ_TOGETHER
    for at, size in spans:
        if at - end >= _READ_TOGETHER:
            runs.append([])
        runs[-1].append((at, size))
        end = at + size
    lines = []
    with reading(path), path.open("rb", buffering=0) as file:
        for run in runs:
            start = run[0][0]
            data = os.pread(file.fileno(), sum(run[-1]) - start, start)
            lines += [(at, data[at - start : at - start + size]) for at, size in run]
    return lines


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
