"""Names that turn out to be one model, as on a server that answers any name with its only one."""

from mtbench_backends.identity.revisions import Revisions, Sighting


def introduce(new: Sighting, revisions: Revisions) -> str:
    """Tell the user who really answers. Without logprobs, gives the identity of an equal model."""
    asked, served = new.name.lower(), "".join(new.look.models)
    if served and asked not in served.lower():
        revisions.tell(f"{new.label} is answered by {served}, though {new.name} was asked for.")
    others = [
        each for each in revisions.present if (each.label, each.judge) != (new.label, new.judge)
    ]
    twins = [each for each in others if _are_one(each, new)]
    revisions.present.append(new)
    for twin in twins:
        if twin.judge != new.judge:
            judge, model = (twin, new) if twin.judge else (new, twin)
            revisions.tell(
                f"The judge {judge.label} and {model.label} are one model, so it grades its own "
                "answers."
            )
    if twin_ := next((each for each in twins if each.judge == new.judge), None):
        first, second = sorted([twin_.label, new.label])
        revisions.tell(f"{first} and {second} are one model under two names.")
        return "" if new.look.has_logprobs else twin_.identity
    return ""


def _are_one(one: Sighting, other: Sighting) -> bool:
    a, b = one.look, other.look
    if a.has_logprobs or b.has_logprobs:
        return a.shows(b.probe)
    # Close checkpoints share their texts, so the server must also say that they are one.
    says_so = one.where == other.where and a.models and a.models == b.models
    return bool(says_so and a.probe == b.probe and all(sample.text for sample in a.probe))
