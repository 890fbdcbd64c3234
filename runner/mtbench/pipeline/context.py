"""What both loops of a run share."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from mtbench.folder.store import RunFolder
from mtbench.progress import Progress
from mtbench_backends.activity import Activity
from mtbench_backends.errors import Error, Refused, Transient
from mtbench_backends.remembered import Remembered


@dataclass(frozen=True)
class Contestant:
    """A model to call, under the label that results give it."""

    label: str
    model: Remembered
    system: str = ""
    # Of a checkpoint.
    step: int | None = None
    path: Path | None = None


@dataclass
class Context:
    folder: RunFolder
    activity: Activity
    progress: Progress = field(default_factory=Progress)
    # What stopped a whole model, by its label. The others go on.
    problems: dict[str, Error] = field(default_factory=dict)

    def give_up(self, label: str, error: Error) -> None:
        if self.problems.setdefault(label, error) is error:
            self.activity.tell(f"{label}: {error}")

    def state_after(self, label: str, error: Error) -> Literal["failed", "refused"]:
        """Note a failed call, and give the state of the item that needed it."""
        self.progress.failed += 1
        if not isinstance(error, Refused | Transient):
            self.give_up(label, error)
        return "refused" if isinstance(error, Refused) else "failed"
