"""Removes the shared memory of a server's processes, which a kill would leave taken for good.

vLLM's workers take up to 5 seconds to remove their own, and we cannot wait that long. The watchdog
runs this file as a script, so it imports nothing of ours.
"""

import contextlib
import os
import re
import sys
from pathlib import Path

_MADE_BY_PYTHON = re.compile(rb"/dev/shm/psm_[0-9a-f]+$", re.MULTILINE)


def remove_shared_memory(group: int) -> None:
    """The processes can go on using it until they end."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.getpgid(int(process.name)) == group:
                for name in set(_MADE_BY_PYTHON.findall((process / "maps").read_bytes())):
                    Path(os.fsdecode(name)).unlink(missing_ok=True)


if __name__ == "__main__":
    remove_shared_memory(int(sys.argv[1]))
