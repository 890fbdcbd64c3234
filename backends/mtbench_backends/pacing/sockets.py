"""How many calls the limit on open files allows in flight, over all models."""

import os
import resource
from contextlib import suppress

# Idle connections are open files too, and aiohttp has no limit on them. With fewer sockets than
# this, those to one server could crowd out the calls to another, so each is closed after its call.
KEEP_ALIVE_FROM = 6000
_WANTED = 65_536
# Of the free descriptors. The rest are for the run folder, name lookups and launched servers.
_SHARE_FOR_CALLS = 0.75


def most_sockets() -> int:
    """Raises the soft limit, which is usually 1,024, as far as the hard one allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED if hard == resource.RLIM_INFINITY else min(hard, _WANTED)
    if soft == resource.RLIM_INFINITY:
        soft = wanted
    elif soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            soft = wanted
    with suppress(OSError):
        soft -= len(os.listdir("/dev/fd"))  # noqa: PTH208  A trainer may hold hundreds.
    return max(1, int(soft * _SHARE_FOR_CALLS))
