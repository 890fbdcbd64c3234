"""How a judge's stored replies are read, when it grades them again to show that it is the same."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain

from mtbench.folder.store import RunFolder
from mtbench.grading.mode import Mode, Score
from mtbench.grading.modes import as_prompted
from mtbench.questions.types import VerdictForm
from mtbench.running.context import JudgingSetup
from mtbench_backends.calls import Reply, Request


@dataclass(frozen=True)
class ModesReader:
    """A `VerdictReader`: the first of these modes that can read the stored reply reads both."""

    modes: tuple[Mode, ...] = field(compare=False)
    # Each mode's name and form. With others, a judge is identified anew.
    forms: frozenset[tuple[str, VerdictForm]] = frozenset()

    @property
    def pass_or_fail(self) -> bool:
        return any(m.players == 1 and m.scale[1] - m.scale[0] == 1 for m in self.modes[:1])

    def share_of_scale(self, reply: Reply, stored: Reply) -> float | None:
        if not (mode := self._mode_of(stored)):
            return None
        score, (low, high) = mode.read(reply) or _read_alone(mode, reply), mode.scale
        return (score.value - low) / (high - low) if score else None

    def follow_up(self, request: Request, reply: Reply, stored: Reply) -> Request | None:
        mode = self._mode_of(stored)
        return mode.request_again(request, reply) if mode else None

    def _mode_of(self, stored: Reply) -> Mode | None:
        modes = self.modes
        reading = chain(
            (mode for mode in modes if mode.read(stored)),
            (mode for mode in modes if _read_alone(mode, stored)),
        )
        return next(reading, None)


def reader_for(
    modes: Sequence[Mode], setups: Iterable[JudgingSetup], folder: RunFolder
) -> ModesReader:
    """A judge's `modes`: as this pass prompts them, as earlier runs did, and as usual."""
    prompted = [as_prompted(setup.mode, setup.benchmark) for setup in setups]
    names = {mode.name for mode in modes}
    stored = [g.mode for g in folder.latest_of_each_form if g.protocol["mode"] in names]
    every = (*reversed(prompted), *stored, *modes)
    return ModesReader(every, frozenset((mode.name, mode.form) for mode in every))


def _read_alone(mode: Mode, reply: Reply) -> Score | None:
    return mode.follow_up.read(reply) if mode.follow_up else None
