from mtbench_backends.identity import _temporary, by_name  # TEMPORARY
from mtbench_backends.identity.models import Hosted as Hosted  # TEMPORARY

Stated = _temporary.hosted_with(by_name.Stated)  # TEMPORARY
