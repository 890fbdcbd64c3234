"""The `mtbench` command: parses arguments, calls the Python API and prints what it returns."""

import os
import sys

from mtbench.cli.parser import parse
from mtbench_backends.errors import Status


def main() -> int:
    # Python has no stream where the caller closed one, and our own files would take its number.
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: PTH123, SIM115
    try:
        command, options = parse()
        from mtbench.cli.commands import execute  # Not needed for --help.

        return execute(command, options)
    except KeyboardInterrupt:
        return Status.INTERRUPTED
    except Exception:  # A bug of ours. Python's own status, 1, would read as a failed gate.
        sys.excepthook(*sys.exc_info())
        return Status.BUG
