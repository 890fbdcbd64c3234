"""What the rest of the program asks about weights."""

from pathlib import Path

from mtbench_backends.identity.candidate import ProbedCandidate
from mtbench_backends.identity.hosted import Stated
from mtbench_backends.identity.judge import ProbedJudge, Regraded
from mtbench_backends.identity.named import Known, OnTrust
from mtbench_backends.identity.probe import Probe, equal_logprobs
from mtbench_backends.identity.provider import Freshness, ProviderCandidate
from mtbench_backends.identity.regrading import Grade
from mtbench_backends.identity.revisions import Revisions
from mtbench_backends.model.contract import Model
from mtbench_backends.remote import Remote
from mtbench_backends.store.journal import Journal


def hosted_model(
    remote: Remote,
    name: str,
    revisions: Revisions,
    journal: Journal,
    *,
    label: str,
    stated: str | None,
    grade: Grade | None,
    settings: dict[str, object],
    freshness: Freshness | None = None,
) -> Model:
    """A model that someone else serves. Only a judge has a `grade`."""
    known = Known(label, settings, grade is not None, revisions, journal)
    served = name.startswith("server:")
    # A probe cannot vouch for replies that are written hours later.
    provided = not served and (remote.official or remote.uses_batches)
    if stated and (grade or not provided or revisions.latest(name, stated)):
        return Stated(remote, name, known, stated)
    if grade:
        return (ProbedJudge if served else Regraded)(remote, name, known, grade)
    if stated:
        return ProviderCandidate(remote, f"{name}#{stated}", known)
    if provided:
        return ProviderCandidate(remote, name, known, freshness)
    return ProbedCandidate(remote, name, known)


def on_trust(
    model: Model,
    revisions: Revisions,
    journal: Journal,
    *,
    label: str,
    settings: dict[str, object],
    judge: bool,
) -> Model:
    """A model whose identity is the user's word."""
    return OnTrust(model, Known(label, settings, judge, revisions, journal))


def names_weights(identity: str) -> bool:
    """Whether it is more than a name: a hash of the files or of a probe, or the user's #REV."""
    return identity.startswith("checkpoint:") or "#" in identity


def same_weights(folder: Path, identity: str, other_folder: Path, other_identity: str) -> bool:
    """Whether two identities, each from a run folder, are surely one set of weights."""
    if identity == other_identity:
        return True
    return equal_logprobs(_probe_of(folder, identity), _probe_of(other_folder, other_identity))


def _probe_of(folder: Path, identity: str) -> Probe | None:
    name, _, id = identity.rpartition("#")
    found = Revisions(folder / "revisions", lambda _: None).latest(name, id)
    return found[1].probe if found else None
