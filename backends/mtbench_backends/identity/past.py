"""The revisions that a served name has had, held against a look at its server now."""

from itertools import islice

from mtbench_backends.identity.named import Known, new_id
from mtbench_backends.identity.probe import ROUNDING, Look, conversations_differ, distance
from mtbench_backends.identity.revisions import Revision

_RECENT = 16  # Equal logprobs find an older revision too, by its id.


class Past:
    def __init__(self, name: str, known: Known) -> None:
        self._name, self._known = name, known
        self._left: set[str] = set()

    def leave(self, id: str) -> None:
        """Other weights have taken this revision's place, however alike they look."""
        self._left.add(id)

    def runs(self) -> list[tuple[str, Revision]]:
        return list(islice(self._known.revisions.history(self._name), _RECENT))

    def recent(self) -> list[Revision]:
        """Each as the latest run that called it saw it."""
        latest: dict[str, Revision] = {}
        for _, row in self.runs():
            latest.setdefault(row.identity, row)
        return list(filter(self._may_return, latest.values()))

    def same(self, seen: Look, process: str) -> Revision | None:
        """The one that is proved to be there."""
        older = [*self._with_id(seen.fingerprint), *self._with_id(seen.one_turn_fingerprint)]
        for row in filter(self._may_return, [*self.recent(), *older]):
            same_process = process and row.process == process
            vouched = same_process and not conversations_differ(seen.probe, row.probe)
            if seen.shows(row.probe) or (vouched and distance(seen.probe, row.probe) <= ROUNDING):
                return row
        return None

    def alike(self, seen: Look) -> Revision | None:
        """The likeliest of those that are not ruled out: the label's latest."""
        known, recent = self._known, self.recent()
        near = [row for row in recent if distance(seen.probe, row.probe) <= ROUNDING]
        ours = next((row for row in near if row.label == known.label), None)
        if not known.judge:
            return ours or next(iter(near), None)
        # Two judges may share a name such as "default", but not a label.
        if ours or self._left or any(row.label == known.label for row in recent):
            return ours
        unprobed = Revision.of(self._name, "", known.label)  # Format 1 wrote no row for it.
        return unprobed if any(known.journal.replies_of(unprobed.identity)) else None

    def new_id(self, seen: Look) -> str:
        """Steady logprobs give one id in every folder and every job."""
        id = seen.fingerprint
        return id if id and id not in self._left and not self._with_id(id) else new_id()

    def _may_return(self, row: Revision) -> bool:
        wholly_doubted = row.doubt and row.until is None
        return not (row.stated or wholly_doubted or row.id in self._left)

    def _with_id(self, id: str) -> list[Revision]:
        """The journal says at once whether the search could find anything."""
        known = self._known
        has_replies = id and any(known.journal.replies_of(f"{self._name}#{id}"))
        found = known.revisions.latest(self._name, id) if has_replies else None
        return [found[1]] if found else []
