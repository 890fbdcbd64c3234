"""The `mtbench` command: parses arguments, calls the Python API and prints what it returns."""

import os
import sys

from mtbench.cli.parser import parse


def main() -> int:
    try:
        command, options = parse()
        from mtbench.cli.commands import execute  # Not needed for --help.

        return execute(command, options)
    except KeyboardInterrupt:
        return 130
    except Exception:  # A bug of ours. Python's own status, 1, would read as a failed gate.
        sys.excepthook(*sys.exc_info())
        return os.EX_SOFTWARE
