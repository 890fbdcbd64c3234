"""Saving a report where the user asked."""

from pathlib import Path

from mtbench_backends.errors import UsageError


def save(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", errors="replace", newline="")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error
