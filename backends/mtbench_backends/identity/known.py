"""What the rest of the program asks about weights."""

from collections.abc import Callable
from pathlib import Path

from mtbench_backends.calls import Reply
from mtbench_backends.identity.hosted import Hosted, Probed
from mtbench_backends.identity.probe import TOLERANCE, distance
from mtbench_backends.identity.revisions import Revisions
from mtbench_backends.journal import Journal
from mtbench_backends.model import Model
from mtbench_backends.remote import Remote

# A judge's reply as a share of its scale, or None if it holds no verdict.
Grade = Callable[[Reply], float | None]


def hosted_model(
    remote: Remote,
    name: str,
    revisions: Revisions,
    journal: Journal,
    *,
    label: str,
    stated: str | None,
    grade: Grade | None,
    settings: dict[str, object] | None = None,
) -> Model:
    """A model that someone else serves. Only a judge has a `grade`."""
    judge = grade is not None
    if not name.startswith("server:") and (remote.official or judge) and not stated:
        return Hosted(remote, name)
    return Probed(remote, name, revisions, label=label, stated=stated, judge=judge)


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
    return model


def same_weights(folder: Path, identity: str, other_folder: Path, other_identity: str) -> bool:
    """Whether two identities, each from a run folder, are surely one set of weights."""
    if identity == other_identity:
        return True
    ours, theirs = (
        Revisions(each / "revisions", lambda _: None) for each in (folder, other_folder)
    )
    return distance(ours.probe_of(identity), theirs.probe_of(other_identity)) <= TOLERANCE
