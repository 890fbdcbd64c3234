"""Everything between a request and a reply over HTTP.

Each concern wraps the next, and `Remote` stacks them:

    cap( fields( retry( limits( traffic( seeds( budget( exchange )))))))
"""

from mtbench_backends.remote.client import Remote
from mtbench_backends.remote.network import Network
from mtbench_backends.remote.providers import PROVIDERS, Provider

__all__ = ["PROVIDERS", "Network", "Provider", "Remote"]
