from mtbench_backends.identity import _temporary, by_name  # TEMPORARY
from mtbench_backends.identity.by_name import Freshness as Freshness  # TEMPORARY

ProviderCandidate = _temporary.hosted_with(by_name.ProviderCandidate)  # TEMPORARY
