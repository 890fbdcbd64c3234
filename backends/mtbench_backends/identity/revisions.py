"""The weights that have been seen behind each name, and how far each run confirmed them.

A name has a folder, which holds one for each run that called it, named as that run's calls are.
So a run reads only the latest few and those whose replies it uses, however many there are.
"""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from mtbench_backends.calls import CallRef
from mtbench_backends.identity.probe import Probe, ProbeResult
from mtbench_backends.store.journal import CallRow, Journal
from mtbench_backends.store.jsonl import FORMAT, Appender, digest, read_rows, reading
from mtbench_backends.store.migrations import FORMAT_1_RUN, identity_without_id


class Revision(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One line under `revisions/`. Within a run, the latest line for an identity holds."""

    v: int
    name: str
    id: str
    at: float
    label: str
    probe: Probe | None = None  # Only on a run's first line.
    process: str = ""  # As in `ServerInfo`.
    served_as: str = ""  # The model that a provider named in its reply to the check.
    # The run's replies from this time on were not confirmed. With `doubt`, they are void.
    until: float | None = None
    doubt: bool = False
    stated: bool = False  # Only in format 1.

    @classmethod
    def of(cls, name: str, id: str, label: str) -> "Revision":
        return cls(v=FORMAT, name=name, id=id, at=time.time(), label=label)

    def voids(self, at: float) -> bool:
        return self.doubt and self.until is not None and at >= self.until

    @property
    def identity(self) -> str:
        return f"{self.name}#{self.id}" if self.id else identity_without_id(self.name, self.label)


class ProbedModel(Struct, frozen=True):
    """A served model of this run, with what its first probe showed."""

    label: str
    name: str
    where: str
    identity: str
    judge: bool
    result: ProbeResult


_ROWS = msgspec.json.Decoder(Revision)


class Revisions:
    """The folder `revisions/`, which all the models of a run share."""

    def __init__(self, folder: Path, tell: Callable[[str], None]) -> None:
        self.tell = tell
        self._folder = folder
        self._runs: dict[tuple[str, str], dict[str, Revision]] = {}
        self._files: dict[Path, Appender] = {}
        self._probed: list[ProbedModel] = []
        # The rest are of this run, by identity.
        self._own_rows: dict[str, dict[Records, Revision]] = defaultdict(dict)
        # The last good probe at each address, which vouches for every label there.
        self._probed_at: dict[str, dict[str, float]] = defaultdict(dict)
        self._addresses: dict[tuple[str, bool], str] = {}  # Apart for judges and candidates.

    def of_run(self, name: str, run: str) -> dict[str, Revision]:
        """By identity. A run is named by its file of calls."""
        if (name, run) not in self._runs:
            self._runs[name, run] = {}
            rows = self._top_rows if run == FORMAT_1_RUN else self._read(self._path(name, run))
            for row in rows:
                if row.name == name:
                    self._merge(row, run)
        return self._runs[name, run]

    def history(self, name: str) -> Iterator[tuple[str, Revision]]:
        """Each run with its revisions, the latest first, read as needed."""
        folder = self._path(name, "")
        with reading(folder):
            runs = [f"{each.name}.jsonl" for each in folder.iterdir()] if folder.exists() else []
        for run in [*sorted((run for run in runs if run[0] != "."), reverse=True), FORMAT_1_RUN]:
            for row in sorted(self.of_run(name, run).values(), key=lambda row: -row.at):
                yield run, row

    def latest(self, name: str, id: str) -> tuple[str, Revision] | None:
        return next(((run, row) for run, row in self.history(name) if row.id == id), None)

    def add(self, row: Revision, run: str) -> None:
        known = self.of_run(row.name, run).get(row.identity)
        path = self._path(row.name, run)
        if path not in self._files:
            self._files[path] = Appender(path)
        self._files[path].append(msgspec.json.encode(replace(row, probe=None) if known else row))
        self._merge(row, run)

    def add_own(self, row: Revision, model: "Records") -> None:
        """Models with one identity share a line, so none may lift another's doubt."""
        rows, probed_at = self._own_rows[row.identity], self._probed_at[row.identity]
        rows[model] = row
        if row.until is not None and not row.doubt:
            probed_at[model.where] = max(row.until, probed_at.get(model.where, 0.0))
        ends = [
            each.until if each.doubt else probed_at[other.where]
            for other, each in rows.items()
            if each.until is not None
        ]
        doubt = any(each.doubt for each in rows.values())
        self.add(replace(row, until=min(ends, default=None), doubt=doubt), model.run)

    def change_seen_by(self, identity: str, model: "Records") -> str:
        """The label of another model at this address, if it has put this identity in doubt."""
        doubting = (other for other, row in self._own_rows[identity].items() if row.doubt)
        return next((o.label for o in doubting if o is not model and o.where == model.where), "")

    def claim(self, identity: str, model: "Records") -> None:
        """Models share replies only at one address, since no probe vouches for another server."""
        self._addresses.setdefault((identity, model.judge), model.where)

    def is_claimed_elsewhere(self, identity: str, model: "Records") -> bool:
        return self._addresses.get((identity, model.judge), model.where) != model.where

    def amend(self, row: Revision, run: str, *, until: float | None, doubt: bool) -> None:
        """Correct another run's line. If that run is still going, its next line holds again."""
        self.add(replace(row, at=row.at + 1e-5, until=until, doubt=doubt), run)

    def register(self, model: ProbedModel) -> list[ProbedModel]:
        """Add a served model to those of this run, and give the ones that came before it."""
        self._probed.append(model)
        return self._probed[:-1]

    def close(self) -> None:
        for file in self._files.values():
            file.close()

    @cached_property
    def _top_rows(self) -> list[Revision]:
        return self._read(self._folder)

    def _read(self, folder: Path) -> list[Revision]:
        rows = [row for row, *_ in read_rows(folder, _ROWS, self.tell)]
        return sorted(rows, key=lambda row: row.at)

    def _merge(self, row: Revision, run: str) -> None:
        rows = self._runs[row.name, run]
        known = rows.get(row.identity)
        rows[row.identity] = replace(row, probe=known.probe) if known else row

    def _path(self, name: str, run: str) -> Path:
        return self._folder / digest(name)[:16] / Path(run).stem


class Records(Struct, frozen=True, eq=False):
    """One model's view of the run folder: its stored replies and its revisions."""

    label: str
    settings: dict[str, object]  # Those that can change a reply.
    judge: bool
    revisions: Revisions
    journal: Journal
    where: str = ""  # Its address.
    last_identity: str = ""  # Of a candidate's latest result.

    @property
    def run(self) -> str:
        """This run, as `Revisions` names it."""
        return self.journal.file_name

    def tell(self, notice: str) -> None:
        self.revisions.tell(notice)

    def add(self, row: Revision) -> None:
        self.revisions.add_own(row, self)

    def new_revision(self, name: str) -> Revision:
        """One with a random id, which therefore has no stored replies."""
        return Revision.of(name, os.urandom(6).hex(), self.label)

    def stored(
        self, identity: str, *, oldest_first: bool = False
    ) -> Iterator[tuple[CallRef, CallRow]]:
        """The calls that the model itself answered, by default the latest first."""
        stored = self.journal.replies_of(identity, self.settings, oldest_first=oldest_first)
        return (each for each in stored if each[1].reply and not each[1].reply.parts)

    def served_as(self, identity: str) -> str:
        """The model that the latest stored reply names."""
        latest = next(self.stored(identity), None)
        return latest[1].reply.model if latest and latest[1].reply else ""

    def is_void(self, name: str, identity: str, ref: CallRef, at: float) -> bool:
        """Whether a stored reply came after the last good probe of a run whose weights changed."""
        row = self.revisions.of_run(name, ref.file).get(identity)
        return bool(row and row.voids(at))


def names_weights(identity: str) -> bool:
    """Whether it is more than a name: a hash of the files or of a probe, or the user's #REV."""
    return identity.startswith("checkpoint:") or "#" in identity


def same_by_probes(folder: Path, identity: str, other_folder: Path, other_identity: str) -> bool:
    """Whether two identities, each from a run folder, are surely one set of weights."""
    if identity == other_identity:
        return True
    one, other = _stored_probe(folder, identity), _stored_probe(other_folder, other_identity)
    return ProbeResult.of(one).proves_weights_of(other) if one else False


def _stored_probe(folder: Path, identity: str) -> Probe | None:
    name, _, id = identity.rpartition("#")
    found = Revisions(folder / "revisions", lambda _: None).latest(name, id)
    return found[1].probe if found else None
