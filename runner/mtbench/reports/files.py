"""Saving a report where the user asked."""

from collections.abc import Iterable
from pathlib import Path

from mtbench_backends.errors import UsageError
from mtbench_backends.store.files import write_whole


def save(path: Path, text: str | Iterable[str]) -> None:
    """Whole or not at all, so that a full disk leaves the last good report."""
    parts = (part.encode(errors="replace") for part in ([text] if isinstance(text, str) else text))
    try:
        if path.exists() and not path.is_file():  # Such as /dev/stdout, which cannot be replaced.
            path.write_bytes(b"".join(parts))
        else:
            write_whole(path.resolve(), parts)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error
