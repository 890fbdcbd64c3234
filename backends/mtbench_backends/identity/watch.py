"""Whether a server still has the weights that it had when we first looked."""

from enum import Enum, auto

from mtbench_backends.errors import Doubt, UsageError
from mtbench_backends.identity.probe import ROUNDING, Look, distance, glance, look, look_in_turn
from mtbench_backends.identity.server import Server, server_of
from mtbench_backends.remote import Remote


class Sign(Enum):
    SAME = auto()  # The probe came again, to the last bit or character.
    NOISE = auto()  # It differs by what rounding could explain, and from itself.
    NEAR = auto()  # Other weights, which earlier probes may have taken for noise.
    FAR = auto()  # Other weights, which any earlier probe would have shown.


class Several(UsageError, Doubt):
    """Running again cannot help, and what was answered meanwhile is in doubt."""


def several(models: list[str]) -> Several:
    named = f" ({' and '.join(models[:3])})" if len(models) > 1 else ""
    return Several(
        f"several models answer at this address{named}, so a score would blend them. Give the "
        "address of one replica, or wait until all have the same weights"
    )


async def look_at(remote: Remote) -> Look:
    seen = await look(remote.probe)
    if seen.of_several_models:
        raise several(seen.models)
    return seen


async def look_alone(remote: Remote, like: Look) -> Look:
    """It holds back all our other calls to the server, and so stalls the run."""
    async with remote.alone() as ask:
        return await look_in_turn(ask, like)


class Watch:
    def __init__(self, remote: Remote, first: Look, server: Server) -> None:
        self.first, self.server = first, server
        self._remote = remote
        self._noisy = False  # Under load. Then only a quiet server can show a near change.

    async def sign(self, *, closely: bool) -> Sign:
        """Four tiny calls, unless they differ. `closely` is worth a stall, as at the end."""
        remote, first = self._remote, self.first
        seen = await glance(remote.probe, first)
        if seen == first.probe:
            return Sign.SAME
        if self.server.process and await self._has_another_version():
            return Sign.NEAR
        far = distance(seen, first.probe) > ROUNDING
        if not far and (not first.steady or (self._noisy and not closely)):
            return Sign.NOISE
        now = await look_at(remote)
        # What a steady server said was no noise, even if the first weights are back by now.
        if (far and now.steady) or distance(now.probe, first.probe) > ROUNDING:
            return Sign.FAR
        self._noisy = True
        if not (first.steady and (now.steady or closely)):
            return Sign.NOISE
        now = await look_alone(remote, first)
        if not now.steady:
            return Sign.NOISE
        return Sign.SAME if now.probe == first.probe else Sign.NEAR

    async def _has_another_version(self) -> bool:
        version = (await server_of(self._remote)).process.partition(" ")[2]
        return version not in ("", self.server.process.partition(" ")[2])
