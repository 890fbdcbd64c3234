"""How run folders of format 1 recorded revisions, where that differs from today."""

from typing import Protocol

from mtbench_backends.store.journal import Journal

# Format 1 kept the rows of every run and name together, at the top of `revisions/`. They are read
# as one more run, the oldest, under this name.
FORMAT_1_RUN = ""


class RevisionRow(Protocol):
    """The fields of a row under `revisions/` that show its format."""

    @property
    def v(self) -> int: ...
    @property
    def until(self) -> float | None: ...
    @property
    def doubt(self) -> bool: ...
    @property
    def stated(self) -> bool: ...


def is_format_1(row: RevisionRow) -> bool:
    """Format 1 wrote rows only for servers, so none of its rows is a provider's or a function's."""
    return row.v <= 1


def is_recognisable(row: RevisionRow) -> bool:
    """Whether a model may be taken for this row's revision, which is always so since format 2.

    Format 1 also wrote a row for each #REV that the user gave. And it had no `until`, so its doubt
    covers every reply of the revision.
    """
    return not (row.stated or (row.doubt and row.until is None))


def identity_without_id(name: str, label: str) -> str:
    """The name, except that format 1 added the label for a served judge that it could not probe."""
    served = name.startswith("server:") and "#" not in name
    return f"{name} as {label}" if served and not name.endswith(f":{label}") else name


def has_unprobed_judge(journal: Journal, name: str, label: str) -> bool:
    """Format 1 wrote no row for a served judge that it could not probe, so only replies show it."""
    return any(journal.replies_of(identity_without_id(name, label)))
