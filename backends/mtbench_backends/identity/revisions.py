"""The weights that have been seen behind each served name."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec import Struct

from mtbench_backends.identity.probe import Probe
from mtbench_backends.jsonl import Appender, read_rows


class Revision(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One line under `revisions/`. The latest line for a name and id holds."""

    v: int
    name: str
    id: str
    at: float
    label: str
    probe: Probe | None = None
    stated: bool = False  # By the user, as #REV.
    doubt: bool = False


class Revisions:
    def __init__(self, folder: Path, warn: Callable[[str], None]) -> None:
        self._file = Appender(folder)
        self._stored: dict[str, dict[str, Revision]] = defaultdict(dict)
        rows = [row for row, *_ in read_rows(folder, msgspec.json.Decoder(Revision), warn)]
        for row in sorted(rows, key=lambda row: row.at):
            self._stored[row.name][row.id] = row

    def stored(self, name: str) -> list[Revision]:
        """Those that earlier runs left, the latest first."""
        return sorted(self._stored[name].values(), key=lambda row: -row.at)

    def probe_of(self, identity: str) -> Probe | None:
        name, _, id = identity.rpartition("#")
        return row.probe if (row := self._stored[name].get(id)) else None

    def add(self, revision: Revision) -> None:
        self._file.append(msgspec.json.encode(revision))

    def close(self) -> None:
        self._file.close()
