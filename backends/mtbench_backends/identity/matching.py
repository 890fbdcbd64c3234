"""Which stored revision a server's probe shows, and which other models of the run it equals."""

from itertools import islice

from msgspec.structs import replace

from mtbench_backends.identity.history import ModelHistory, ProbedModel
from mtbench_backends.identity.probe import ProbeResult, conversations_differ, within_rounding
from mtbench_backends.identity.revisions import Revision
from mtbench_backends.store.migrations import identity_without_id, is_recognisable

_RECENT = 16  # Equal logprobs find an older revision too, by its id.


class RevisionMatcher:
    """The revisions that a served name has had, to be held against a probe of its server now."""

    def __init__(self, name: str, history: ModelHistory) -> None:
        self.name, self._history = name, history
        self._excluded: set[str] = set()

    def exclude(self, id: str) -> None:
        """Other weights have taken this revision's place, however alike they look."""
        self._excluded.add(id)

    def recent_runs(self) -> list[tuple[str, Revision]]:
        return list(islice(self._history.revisions.of_name(self.name), _RECENT))

    def latest(self) -> Revision | None:
        return next(iter(self._recent()), None)

    def last_used(self) -> Revision | None:
        """By this label. Another label's may be other weights under the same name."""
        name, _, id = self._history.last_identity.rpartition("#")
        if name == self.name:
            return next(iter(self._with_id(id)), None)
        # A judge has no result, and neither has a model that answers without being scored.
        return next((row for row in self._recent() if row.label == self._history.label), None)

    def proved(self, result: ProbeResult, process: str) -> Revision | None:
        """The one with equal logprobs, or with the same server process and weight version."""
        older = [*self._with_id(result.fingerprint), *self._with_id(result.one_turn_fingerprint)]
        for row in filter(self._may_match, [*self._own_first(), *older]):
            if result.proves_weights_of(row.probe):
                return row
            same_process = process and row.process == process
            same_template = same_process and not conversations_differ(result.probe, row.probe)
            if same_template and within_rounding(result.probe, row.probe):
                return row
        return None

    def likeliest(self, result: ProbeResult) -> Revision | None:
        """Of those that the probe does not rule out, the label's latest."""
        history = self._history
        near = [row for row in self._own_first() if within_rounding(result.probe, row.probe)]
        if not history.judge:
            return next(iter(near), None)
        # Two judges may share a name such as "default", but not a label.
        if self._excluded or self.last_used():
            return next((row for row in near if row.label == history.label), None)
        # Format 1 wrote no row for a served judge that it could not probe, so only replies show it.
        if any(history.journal.replies_of(identity_without_id(self.name, history.label))):
            return Revision.of(self.name, "", history.label)
        return None

    def row_for(self, match: Revision | None, result: ProbeResult, process: str) -> Revision:
        """This run's row for the revision that matched, or for a new one."""
        history, fingerprint = self._history, result.fingerprint
        if match and self._is_free(match.id):  # Another address may have taken it meanwhile.
            row = Revision.of(self.name, match.id, history.label)
        elif fingerprint and self._is_free(fingerprint) and not self._with_id(fingerprint):
            # Steady logprobs give one id in every folder and every job.
            row = Revision.of(self.name, fingerprint, history.label)
        else:
            row = history.new_revision(self.name)
        return replace(row, probe=result.probe, process=process)

    def _own_first(self) -> list[Revision]:
        """The recent ones: the label's last used, then its earlier ones, then other labels'.

        Several may fit a probe, since equal weights at two addresses have a revision each.
        """
        last, label = self.last_used(), self._history.label
        recent = sorted(self._recent(), key=lambda row: row.label != label)
        return sorted(recent, key=lambda row: not (last and row.id == last.id))

    def _recent(self) -> list[Revision]:
        """Each as the latest run that called it saw it."""
        latest: dict[str, Revision] = {}
        for _, row in self.recent_runs():
            latest.setdefault(row.identity, row)
        return list(filter(self._may_match, latest.values()))

    def _may_match(self, row: Revision) -> bool:
        return is_recognisable(row) and self._is_free(row.id)

    def _is_free(self, id: str) -> bool:
        taken = self._history.registry.is_claimed_elsewhere(f"{self.name}#{id}", self._history)
        return not (taken or id in self._excluded)

    def _with_id(self, id: str) -> list[Revision]:
        """The journal says at once whether the search could find anything."""
        history = self._history
        has_replies = id and any(history.journal.replies_of(f"{self.name}#{id}"))
        found = history.revisions.latest(self.name, id) if has_replies else None
        return [found[1]] if found else []


def find_aliases(model: ProbedModel, others: list[ProbedModel]) -> list[ProbedModel]:
    """Those that are the same model, as on a server that answers any name with its only one."""
    return [other for other in others if _are_aliases(other, model)]


def weights_of(model: ProbedModel, aliases: list[ProbedModel]) -> str:
    """For `Model.weights`. Without logprobs, only the identity of an alias can say."""
    if model.result.has_logprobs:
        return model.result.fingerprint
    alias = _first_in_same_role(model, aliases)
    return alias.identity if alias else ""


def alias_notices(model: ProbedModel, aliases: list[ProbedModel]) -> list[str]:
    """What the user should know about who really answers."""
    notices, served = [], "".join(model.result.models)
    # A server may add a date or a branch to the name, and a gateway may drop its provider.
    if served and not _last_part(served).startswith(_last_part(model.name)):
        notices.append(
            f"The server of {model.label} replies as {served}, although {model.name} was requested."
        )
    for other in aliases:
        if other.judge != model.judge:
            judge, candidate = (other, model) if other.judge else (model, other)
            notices.append(
                f"The judge {judge.label} and {candidate.label} are the same model, so it is "
                "grading its own answers."
            )
    if alias := _first_in_same_role(model, aliases):
        labels = " and ".join(sorted([alias.label, model.label]))
        notices.append(f"{labels} are the same model under two names.")
    return notices


def _first_in_same_role(model: ProbedModel, aliases: list[ProbedModel]) -> ProbedModel | None:
    same_role = (each for each in aliases if each.judge == model.judge)
    return next((each for each in same_role if each.label != model.label), None)


def _are_aliases(one: ProbedModel, other: ProbedModel) -> bool:
    a, b = one.result, other.result
    if a.has_logprobs or b.has_logprobs:
        return a.proves_weights_of(b.probe)
    # Close checkpoints share their texts, so the server must also say that they are one.
    says_so = one.where == other.where and a.models and a.models == b.models
    return bool(says_so and a.probe == b.probe and all(sample.text for sample in a.probe))


def _last_part(name: str) -> str:
    return name.rstrip("/").rpartition("/")[2].lower()
