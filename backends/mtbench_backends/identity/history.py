"""What one model knows of earlier runs, and of the other models in its own run."""

import os
from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct, field
from msgspec.structs import replace

from mtbench_backends.activity import Activity
from mtbench_backends.calls import NOTHING, CallRef, Reply, Request, Usage
from mtbench_backends.identity.probe import ProbeResult
from mtbench_backends.identity.revisions import Revision, Revisions
from mtbench_backends.store.journal import CallRow, Journal, key_of


class ProbedModel(Struct, frozen=True):
    """A probed model of this run, with what its first probe showed."""

    label: str
    name: str
    where: str
    identity: str
    judge: bool
    result: ProbeResult


class ModelRegistry:
    """What the models of one run know of each other. It is kept only in memory."""

    def __init__(self) -> None:
        self._probed: list[ProbedModel] = []
        # The rest are by identity.
        self._rows: dict[str, dict[ModelHistory, Revision]] = defaultdict(dict)
        # The last good probe at each address, which counts for every label there.
        self._probed_at: dict[str, dict[str, float]] = defaultdict(dict)
        self._addresses: dict[tuple[str, bool], str] = {}  # Apart for judges and candidates.
        self._former_names: dict[ModelHistory, set[str]] = defaultdict(set)

    def register(self, model: ProbedModel) -> list[ProbedModel]:
        """Add a probed model, and give the ones that came before it."""
        self._probed.append(model)
        return self._probed[:-1]

    def claim(self, identity: str, model: "ModelHistory") -> None:
        """Models share replies only at one address, since a probe shows nothing of another."""
        self._addresses.setdefault((identity, model.judge), model.where)

    def is_claimed_elsewhere(self, identity: str, model: "ModelHistory") -> bool:
        return self._addresses.get((identity, model.judge), model.where) != model.where

    def merge_row(self, row: Revision, model: "ModelHistory") -> Revision:
        """Gives the line to store. Models with one identity share it, so none may lift a doubt."""
        rows, probed_at = self._rows[row.identity], self._probed_at[row.identity]
        rows[model] = row
        if row.until is not None and not row.doubt:
            probed_at[model.where] = max(row.until, probed_at.get(model.where, 0.0))
        ends = [
            each.until if each.doubt else probed_at[other.where]
            for other, each in rows.items()
            if each.until is not None
        ]
        doubt = any(each.doubt for each in rows.values())
        return replace(row, until=min(ends, default=None), doubt=doubt)

    def record_former_name(self, name: str, model: "ModelHistory") -> None:
        """Its replies gave this name, and now give another."""
        self._former_names[model].add(name)

    def is_former_name(self, name: str, model: "ModelHistory") -> bool:
        return name in self._former_names[model]

    def change_seen_by(self, identity: str, model: "ModelHistory") -> str:
        """The label of another model at this address, if it has put this identity in doubt."""
        doubting = (other for other, row in self._rows[identity].items() if row.doubt)
        return next((o.label for o in doubting if o is not model and o.where == model.where), "")


class UnstoredReplies:
    """Replies that are paid for and not in the journal, as they may be another revision's."""

    def __init__(self) -> None:
        self._replies: dict[str, Reply] = {}
        self._discarded = NOTHING

    @property
    def usage(self) -> Usage:
        return sum((reply.usage for reply in self._replies.values()), self._discarded)

    def keep(self, request: Request, reply: Reply) -> None:
        self._replies[_key(request)] = reply

    def get(self, request: Request) -> Reply | None:
        return self._replies.get(_key(request))

    def take(self, request: Request) -> Reply | None:
        return self._replies.pop(_key(request), None) if self._replies else None

    def discard(self, reply: Reply) -> None:
        """Count the cost of a reply that will never be stored."""
        self._discarded += reply.usage

    def discard_all(self) -> None:
        while self._replies:
            self.discard(self._replies.popitem()[1])


def _key(request: Request) -> str:
    """Unlike the journal's key, it tells requests with different thinking budgets apart."""
    return key_of(f"max_tokens {request.max_tokens}", {}, request)


class ModelHistory(Struct, frozen=True, eq=False):
    """One model's view of the run folder: its stored replies and its revisions."""

    label: str
    settings: dict[str, object]  # Those that can change a reply.
    judge: bool
    revisions: Revisions
    registry: ModelRegistry
    journal: Journal
    activity: Activity
    where: str = ""  # Its address.
    last_identity: str = ""  # Of a candidate's latest result.
    unstored: UnstoredReplies = field(default_factory=UnstoredReplies)

    @property
    def run(self) -> str:
        """This run, as `Revisions` names it."""
        return self.journal.file_name

    def tell(self, notice: str) -> None:
        self.activity.tell(notice)

    def add(self, row: Revision) -> None:
        self.revisions.add(self.registry.merge_row(row, self), self.run)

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

    def is_discarded(self, name: str, identity: str, ref: CallRef, at: float) -> bool:
        """Whether a stored reply came after the last good probe of a run whose weights changed."""
        row = self.revisions.of_run(name, ref.file).get(identity)
        return bool(row and row.discards(at))
