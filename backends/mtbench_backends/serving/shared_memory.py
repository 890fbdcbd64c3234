"""Removes the shared memory of a server's processes, which a kill would leave taken for good.

vLLM's workers take up to 5 seconds to remove their own, and we cannot wait that long. The watchdog
runs this file as a script, so it imports nothing of ours.
"""

import contextlib
import os
import re
import sys
from pathlib import Path

# By inode, since a semaphore is mapped under another name.
_MAPPED = re.compile(rb" (\d+) +/dev/shm/")
_MADE_BY_PYTHON = ("psm_", "sem.mp-")


def remove_shared_memory(group: int) -> None:
    """The processes can go on using it until they end."""
    inodes: set[int] = set()
    by_openmp: list[str] = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.getpgid(int(process.name)) == group:
                by_openmp.append(f"__KMP_REGISTERED_LIB_{process.name}_{os.getuid()}")
                inodes.update(map(int, _MAPPED.findall((process / "maps").read_bytes())))
    for file in Path("/dev/shm").glob("*"):
        with contextlib.suppress(OSError):
            mapped = file.name.startswith(_MADE_BY_PYTHON) and file.stat().st_ino in inodes
            if mapped or file.name in by_openmp:
                file.unlink()


if __name__ == "__main__":
    remove_shared_memory(int(sys.argv[1]))
