"""Labels and plans whose run has begun, and is not yet sure of their weights.

A run that is killed can write nothing afterwards, so it says so first. An empty file is used and
not a row, so that a run with nothing new to say leaves the folder as it was.
"""

from contextlib import suppress
from pathlib import Path

from mtbench_backends.store.jsonl import digest

NOT_FINISHED = "it was stopped, or is still going, before its weights were known"
NOT_CONFIRMED = "it was stopped before it had confirmed that its weights stayed the same"


def begin(folder: Path, target: str) -> None:
    with suppress(OSError):  # Whatever the run must write will say why it cannot.
        _file(folder, target).touch()


def end(folder: Path, target: str) -> None:
    with suppress(OSError):
        _file(folder, target).unlink()


def has_begun(folder: Path, target: str) -> bool:
    return _file(folder, target).exists()


def _file(folder: Path, target: str) -> Path:
    return folder / "results" / f"begun-{digest(target)}"
