"""A folder of rows, which are found by name: the newer files in memory, the older by an index."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Generic

import msgspec

from mtbench_backends.errors import Error
from mtbench_backends.store.index import Index, IndexLost, Spans
from mtbench_backends.store.jsonl import UNREADABLE, Row, read_file, reading, sizes_in

# Fewer bytes than this are read more quickly than they are indexed.
INDEX_FROM = 1 << 20
_READ_TOGETHER = 4096  # Rows with a gap of fewer bytes.
# A file that has been visited this often, for this share of its bytes, is quicker read whole.
_MANY_VISITS, _LARGE_SHARE = 8, 1 / 32

Shelved = tuple[Row, str, int, int]  # With its file's name, its offset and its size.
_file_of = itemgetter(1)


class Shelf(Generic[Row]):
    def __init__(
        self,
        folder: Path,
        decoder: "msgspec.json.Decoder[Row]",
        names_of: Callable[[Row], tuple[str, ...]],
        warn: Callable[[str], None],
    ) -> None:
        """Indexes hold what `names_of` gave, so only a new format may change that."""
        self._folder, self._decoder, self._names_of, self._warn = folder, decoder, names_of, warn
        self._sizes = sizes_in(folder)
        self._index = Index(folder / "index", self._sizes)
        self._held: dict[str, list[Shelved[Row]]] = defaultdict(list)
        self._torn: set[str] = set()
        self._unread = set(self._index.files.values())  # Only the index knows their rows.
        self._visits, self._bytes_read = Counter[str](), Counter[str]()
        self._unindexed = sorted(self._sizes.keys() - self._unread)
        for file in self._unindexed:
            self._hold(file)

    def add(self, shelved: Shelved[Row]) -> None:
        """A row that this process has just written."""
        for name in self._names_of(shelved[0]):
            self._held[name].append(shelved)

    def named(self, name: str) -> Sequence[Shelved[Row]]:
        if self._unread and (indexed := self._files_with(name)):
            return list(self._by_file(name, indexed, backwards=False))
        return self._held.get(name, ())

    def browse(self, name: str, *, backwards: bool) -> Iterator[Shelved[Row]]:
        """For a name with many rows: a file is read only when its turn comes."""
        return self._by_file(name, self._files_with(name), backwards)

    def take(self, name: str) -> list[Row]:
        """In the order of their files, for a caller that keeps them and will not ask again."""
        rows = [shelved[0] for shelved in sorted(self.named(name), key=_file_of)]
        self._held.pop(name, None)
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
        torn: list[str] = []
        for row, _, offset, size in read_file(self._folder / file, self._decoder, torn.append):
            for name in self._names_of(row):
                rows[name].append((offset, size))
        return file, -1 if torn else self._sizes[file], rows

    def _hold(self, file: str) -> None:
        def warn(message: str) -> None:
            self._torn.add(file)
            self._warn(message)

        self._unread.discard(file)
        held, names_of = self._held, self._names_of
        for shelved in read_file(self._folder / file, self._decoder, warn):
            for name in names_of(shelved[0]):
                held[name].append(shelved)

    def _by_file(self, name: str, ids: dict[str, int], backwards: bool) -> Iterator[Shelved[Row]]:
        rows = sorted(self._held.get(name, ()), key=_file_of)
        held = {file: list(its) for file, its in groupby(rows, _file_of)}
        for file in sorted(ids.keys() | held.keys(), reverse=backwards):
            rows = held.get(file) or self._read(name, file, ids[file])
            yield from reversed(rows) if backwards else rows

    def _files_with(self, name: str) -> dict[str, int]:
        try:
            return self._index.files_with(name) if self._unread else {}
        except IndexLost:
            self._do_without_index()
            return {}

    def _read(self, name: str, file: str, id: int) -> list[Shelved[Row]]:
        much_used = self._bytes_read[file] > _LARGE_SHARE * self._sizes[file]
        if file in self._unread and much_used and self._visits[file] >= _MANY_VISITS:
            self._hold(file)
        if file in self._unread:
            with suppress(IndexLost, *UNREADABLE):
                lines = _lines(self._folder / file, self._index.spans(name, id))
                rows = [(self._decoder.decode(line), file, at, len(line)) for at, line in lines]
                if all(name in self._names_of(shelved[0]) for shelved in rows):
                    self._visits[file] += 1
                    self._bytes_read[file] += sum(shelved[3] for shelved in rows)
                    return rows
            self._do_without_index()  # It is lost, or a file was rewritten and kept its size.
        return [shelved for shelved in self._held.get(name, ()) if shelved[1] == file]

    def _do_without_index(self) -> None:
        self._unindexed += self._index.give_up()
        for file in sorted(self._unread):
            self._hold(file)


def _lines(path: Path, spans: Spans) -> list[tuple[int, bytes]]:
    """Each with its offset."""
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
