from pathlib import Path  # TEMPORARY

from mtbench.folder.store import InProgress  # TEMPORARY


def begin(folder: Path, target: str) -> None:  # TEMPORARY
    InProgress(folder / "results").add(target)  # TEMPORARY


def end(folder: Path, target: str) -> None:  # TEMPORARY
    InProgress(folder / "results").discard(target)  # TEMPORARY


def has_begun(folder: Path, target: str) -> bool:  # TEMPORARY
    return target in InProgress(folder / "results")  # TEMPORARY
