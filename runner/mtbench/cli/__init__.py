"""The `mtbench` command: parses arguments, calls the Python API and prints what it returns."""

from mtbench.cli.parser import parse


def main() -> int:
    try:
        command, options = parse()
        from mtbench.cli.commands import execute  # Not needed for --help.

        return execute(command, options)
    except KeyboardInterrupt:
        return 130
