"""How a judge's stored replies are read, when it grades them again to show that it is the same."""

from collections.abc import Sequence
from dataclasses import dataclass

from mtbench.folder.store import RunFolder
from mtbench.grading.mode import Mode
from mtbench_backends.calls import Reply


@dataclass(frozen=True)
class AnyMode:
    """A `VerdictReader`: the first of the run's modes that can read the stored reply reads both."""

    modes: Sequence[Mode]
    folder: RunFolder

    @property
    def pass_or_fail(self) -> bool:
        return any(m.players == 1 and m.scale[1] - m.scale[0] == 1 for m in self._in_forms[:1])

    def share_of_scale(self, reply: Reply, stored: Reply) -> float | None:
        for mode in self._in_forms:
            if mode.read(stored):
                score, (low, high) = mode.read(reply), mode.scale
                return (score.value - low) / (high - low) if score else None
        return None

    @property
    def _in_forms(self) -> list[Mode]:
        """A judge is made before its prompts are read, so their forms come from its gradings."""
        names = {mode.name for mode in self.modes}
        stored = [g.mode for g in self.folder.latest_of_each_form if g.protocol["mode"] in names]
        return [*stored, *self.modes]
