"""The cheapest safe way to have a host serve the next checkpoint: as it is, a swap, or a start."""

from pathlib import Path

from mtbench_backends.activity import Activity
from mtbench_backends.network import Network
from mtbench_backends.serving.blueprint import Blueprint
from mtbench_backends.serving.host import Host
from mtbench_backends.serving.proofs import Proofs
from mtbench_backends.serving.server import FailedStart, OwnServer

# A proof costs one start. Plain models, whose reload is the best tried, owe it in a run this long.
LONG_RUN = 10


class Loader:
    def __init__(self, network: Network, activity: Activity, logs: Path) -> None:
        self.starts = 0
        self.swaps = 0
        self.checkpoints = 0
        self._network, self._activity, self._logs = network, activity, logs
        self._proofs = Proofs()
        self._started: set[str] = set()  # Families.
        self._failed_starts: list[tuple[Blueprint, FailedStart]] = []

    def enrol(self) -> int:
        """Count one more checkpoint of this run, and give its place in the order."""
        self.checkpoints += 1
        return self.checkpoints

    def refuse_if_hopeless(self, blueprint: Blueprint) -> None:
        """A start takes a minute, and what stops two checkpoints of a family stops them all."""
        kin = [pair for pair in self._failed_starts if pair[0].family == blueprint.family]
        for failed, error in kin:
            never_started = len(kin) > 1 and blueprint.family not in self._started
            if never_started or failed.loaded == blueprint.loaded:
                raise FailedStart(str(error))

    async def load(
        self,
        host: Host,
        running: OwnServer | None,
        blueprint: Blueprint,
        label: str,
        seconds: float,
    ) -> OwnServer:
        if running and running.blueprint.loaded == blueprint.loaded and await running.is_healthy():
            return running
        if not (running and await self._swapped(running, blueprint, label)):
            return await self._start(host, blueprint, label, seconds)
        trusted = blueprint.is_plain and self.checkpoints < LONG_RUN
        outcome = self._proofs.outcome(running.kind)  # Another GPU may have told meanwhile.
        if outcome == "equal" or (outcome is None and trusted):
            self.swaps += 1
            return running
        self._activity.tell("Starting vllm once more, to compare a swap of weights with a start.")
        fresh = await self._start(host, blueprint, label, seconds)
        first = fresh.fingerprint
        if first and first != running.fingerprint:
            # vLLM picks some CUDA kernels by timing them, so starts can differ among themselves.
            self._activity.tell("Starting vllm again, to see whether two starts agree.")
            fresh = await self._start(host, blueprint, label, seconds)
        if fresh.fingerprint == running.fingerprint:
            self._proofs.record(running.kind, "equal")
        elif fresh.fingerprint:
            agree = fresh.fingerprint == first
            self._proofs.record(running.kind, "different" if agree else "inconclusive")
        return fresh

    async def _swapped(self, server: OwnServer, blueprint: Blueprint, label: str) -> bool:
        loaded = server.blueprint
        if not blueprint.can_swap or loaded.family != blueprint.family:
            return False
        if loaded.loaded == blueprint.loaded:  # It has died.
            return False
        outcome = self._proofs.outcome(server.kind)
        if outcome == "inconclusive":
            self._activity.tell(
                "Restarting vllm for each checkpoint of this run: two fresh starts gave different "
                "logprobs, so a swap of weights cannot be checked."
            )
            return False
        if outcome == "different":
            note = self._proofs.file(server.kind)
            self._activity.tell(
                "Restarting vllm for each checkpoint: on this machine a swap of such weights "
                f"differed from a fresh start. To try again, delete {note}"
            )
            return False
        with self._activity.waiting_for(f"vllm to load {label}"):
            doubt = await server.swap(blueprint)
        if doubt:
            self._activity.tell(f"Restarting vllm, as a swap of weights is in doubt: {doubt}")
        return not doubt

    async def _start(
        self, host: Host, blueprint: Blueprint, label: str, seconds: float
    ) -> OwnServer:
        await host.stop()
        server = OwnServer(host, self._network, blueprint, self._logs)
        try:
            with self._activity.waiting_for(f"{blueprint.engine} to start with {label}"):
                await server.start(seconds)
        except FailedStart as error:
            self._failed_starts.append((blueprint, error))
            raise
        self.starts += 1
        self._started.add(blueprint.family)
        return server
