"""The command, which with --json also draws what a person would have read, and discards it."""

from mtbench.cli import commands, main

_as_json = commands._as_json


def _as_both(outcome):
    if not (isinstance(outcome, dict) and "error" in outcome):
        assert commands._as_text(outcome).strip()
    return _as_json(outcome)


commands._as_json = _as_both
raise SystemExit(main())
