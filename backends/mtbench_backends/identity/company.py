"""Names that turn out to be one model, as on a server that answers any name with its only one."""

from mtbench_backends.identity.revisions import Revisions, Sighting


def introduce(new: Sighting, revisions: Revisions) -> str:
    """Tell the user who really answers. Without logprobs, gives the identity of an equal model."""
    tell, served = revisions.tell, "".join(new.look.models)
    # A server may add a date or a branch to the name, and a gateway may drop its provider.
    if served and not _last_part(served).startswith(_last_part(new.name)):
        tell(f"{new.label} is answered by {served}, though {new.name} was asked for.")
    twins = [each for each in revisions.present if _are_one(each, new)]
    revisions.present.append(new)
    for twin in twins:
        if twin.judge != new.judge:
            judge, model = (twin, new) if twin.judge else (new, twin)
            tell(f"The judge {judge.label} and {model.label} are one model, which grades itself.")
    for twin in twins:
        if twin.judge == new.judge and twin.label != new.label:
            tell(f"{' and '.join(sorted([twin.label, new.label]))} are one model under two names.")
            return "" if new.look.has_logprobs else twin.identity
    return ""


def _are_one(one: Sighting, other: Sighting) -> bool:
    a, b = one.look, other.look
    if a.has_logprobs or b.has_logprobs:
        return a.shows(b.probe)
    # Close checkpoints share their texts, so the server must also say that they are one.
    says_so = one.where == other.where and a.models and a.models == b.models
    return bool(says_so and a.probe == b.probe and all(sample.text for sample in a.probe))


def _last_part(name: str) -> str:
    return name.rstrip("/").rpartition("/")[2].lower()
