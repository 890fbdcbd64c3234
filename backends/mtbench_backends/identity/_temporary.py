# TEMPORARY: the whole file. It keeps isinstance(model, OldClass) working until its callers change.
from typing import cast

from mtbench_backends.identity.models import Hosted


def hosted_with(identity: type) -> type[Hosted]:
    class Meta(type):
        def __instancecheck__(cls, model: object) -> bool:
            return isinstance(model, Hosted) and isinstance(model.identity, identity)

    return cast(type[Hosted], Meta("Old", (), {}))
