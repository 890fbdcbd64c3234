"""How a judge's stored replies are read, when it grades them again to show that it is the same."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from mtbench.folder.store import RunFolder
from mtbench.grading.mode import Mode, Score
from mtbench_backends.calls import Reply, Request


@dataclass(frozen=True)
class AnyMode:
    """A `VerdictReader`: the first of the run's modes that can read the stored reply reads both."""

    modes: Sequence[Mode]
    folder: RunFolder

    @property
    def pass_or_fail(self) -> bool:
        return any(m.players == 1 and m.scale[1] - m.scale[0] == 1 for m in self._in_forms[:1])

    def share_of_scale(self, reply: Reply, stored: Reply) -> float | None:
        if not (mode := self._mode_of(stored)):
            return None
        score, (low, high) = mode.read(reply) or _read_alone(mode, reply), mode.scale
        return (score.value - low) / (high - low) if score else None

    def follow_up(self, request: Request, reply: Reply, stored: Reply) -> Request | None:
        mode = self._mode_of(stored)
        return mode.request_again(request, reply) if mode else None

    def _mode_of(self, stored: Reply) -> Mode | None:
        modes = self._in_forms
        reading = chain(
            (mode for mode in modes if mode.read(stored)),
            (mode for mode in modes if _read_alone(mode, stored)),
        )
        return next(reading, None)

    @property
    def _in_forms(self) -> list[Mode]:
        """A judge is made before its prompts are read, so their forms come from its gradings."""
        names = {mode.name for mode in self.modes}
        stored = [g.mode for g in self.folder.latest_of_each_form if g.protocol["mode"] in names]
        return [*stored, *self.modes]


def _read_alone(mode: Mode, reply: Reply) -> Score | None:
    return mode.follow_up.read(reply) if mode.follow_up else None
