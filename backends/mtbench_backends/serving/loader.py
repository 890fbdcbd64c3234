"""The cheapest safe way to have a host serve the next checkpoint: as it is, a swap, or a start.

A swap reloads the weights in a running vLLM. A proof compares one swap with a fresh start of the
same checkpoint, bit for bit. It holds for one shape of model and way of launching it, on one type
of GPU and one release of vLLM, and is kept in the user's cache folder.
"""

import contextlib
from pathlib import Path
from typing import Literal

from platformdirs import user_cache_path

from mtbench_backends.activity import Activity
from mtbench_backends.network import Network
from mtbench_backends.serving.host import Host
from mtbench_backends.serving.server import EngineServer, FailedStart, start_server
from mtbench_backends.serving.spec import ServerSpec
from mtbench_backends.store.files import write_whole

# "suspect" is a difference from a single fresh start, which earlier releases recorded.
# "inconclusive" means that two fresh starts differed from each other. It lasts for one run.
ProofResult = Literal["equal", "different", "suspect", "inconclusive"]

_STORED: dict[ProofResult, bytes] = {
    "equal": b"equal\n",
    "different": b"different from two equal starts\n",
    "suspect": b"different\n",
}
_READ = {text: outcome for outcome, text in _STORED.items()}

# A proof costs one start. vLLM's reload is best tested on dense, unquantised models, so theirs is
# trusted without a proof in a run with fewer checkpoints than this.
LONG_RUN = 10


class SwapProofs:
    """What this machine has shown about swaps, by `EngineServer.proof_key`."""

    def __init__(self) -> None:
        self._known: dict[str, ProofResult] = {}

    def outcome(self, proof_key: str) -> ProofResult | None:
        """How a swap compared with a fresh start. None if that has yet to be tried."""
        if proof_key not in self._known:
            with contextlib.suppress(OSError, KeyError):
                return _READ[self.file(proof_key).read_bytes()]
        return self._known.get(proof_key)

    def record(self, proof_key: str, outcome: ProofResult) -> None:
        """Several GPUs may try at once, and one difference outweighs the rest."""
        earlier = self.outcome(proof_key)
        if earlier == "different" or (earlier == "equal" and outcome == "inconclusive"):
            return
        self._known[proof_key] = outcome
        with contextlib.suppress(OSError):  # A read-only cache only costs the next run its starts.
            if outcome in _STORED:
                write_whole(self.file(proof_key), [_STORED[outcome]])
            elif earlier == "suspect":  # Unequal starts explain the earlier difference.
                self.file(proof_key).unlink()

    def file(self, proof_key: str) -> Path:
        return user_cache_path("mtbench") / "swaps" / proof_key


class Loader:
    """Starts and swaps servers for every host of a run, and counts how often."""

    def __init__(self, network: Network, activity: Activity, logs: Path) -> None:
        self.starts = 0
        self.swaps = 0
        self.checkpoints = 0
        self._network, self._activity, self._logs = network, activity, logs
        self._proofs = SwapProofs()
        self._started: set[str] = set()  # The swap keys that have had a good start.
        self._failed_starts: list[tuple[ServerSpec, FailedStart]] = []

    def register_checkpoint(self) -> int:
        """Count one more checkpoint of this run, and give its place in the order."""
        self.checkpoints += 1
        return self.checkpoints

    def raise_if_start_would_fail(self, spec: ServerSpec) -> None:
        """A start takes a minute. If two checkpoints with one swap key fail, so would the rest."""
        failures = [pair for pair in self._failed_starts if pair[0].swap_key == spec.swap_key]
        for failed, error in failures:
            never_started = len(failures) > 1 and spec.swap_key not in self._started
            if never_started or failed.server_key == spec.server_key:
                raise FailedStart(str(error))

    async def load(
        self,
        host: Host,
        running: EngineServer | None,
        spec: ServerSpec,
        label: str,
        seconds: float,
    ) -> EngineServer:
        if (
            running
            and running.spec.server_key == spec.server_key
            and await running.process.is_healthy()
        ):
            return running
        if not (running and await self._try_swap(running, spec, label)):
            return await self._start(host, spec, label, seconds)
        trusted = spec.is_low_risk_to_swap and self.checkpoints < LONG_RUN
        outcome = self._proofs.outcome(running.proof_key)  # Another GPU may have a proof now.
        if outcome == "equal" or (outcome is None and trusted):
            self.swaps += 1
            return running
        return await self._prove_swap(host, running, spec, label, seconds)

    async def _prove_swap(
        self, host: Host, swapped: EngineServer, spec: ServerSpec, label: str, seconds: float
    ) -> EngineServer:
        """Replace a swapped server with a fresh one, and record whether their logprobs agree."""
        self._activity.tell(
            "Restarting vLLM once, to check that swapping weights in a running server gives the "
            "same logprobs as a fresh start."
        )
        fresh = await self._start(host, spec, label, seconds)
        first = fresh.fingerprint
        if first and first != swapped.fingerprint:
            # vLLM picks some CUDA kernels by timing them, so starts can differ among themselves.
            self._activity.tell(
                "The swapped weights gave different logprobs from a fresh start. Restarting vLLM "
                "again, to see whether two starts agree."
            )
            fresh = await self._start(host, spec, label, seconds)
        if fresh.fingerprint == swapped.fingerprint:
            self._proofs.record(swapped.proof_key, "equal")
        elif fresh.fingerprint:
            agree = fresh.fingerprint == first
            self._proofs.record(swapped.proof_key, "different" if agree else "inconclusive")
        return fresh

    async def _try_swap(self, server: EngineServer, spec: ServerSpec, label: str) -> bool:
        loaded = server.spec
        if not spec.can_swap or loaded.swap_key != spec.swap_key:
            return False
        if loaded.server_key == spec.server_key:  # The server has died.
            return False
        outcome = self._proofs.outcome(server.proof_key)
        if outcome == "inconclusive":
            self._activity.tell(
                "Restarting vLLM for each checkpoint of this run: two fresh starts gave different "
                "logprobs, so a swap of weights cannot be checked."
            )
            return False
        if outcome == "different":
            proof_file = self._proofs.file(server.proof_key)
            self._activity.tell(
                "Restarting vLLM for each checkpoint: on this machine, swapping the weights of "
                "such a model gave different logprobs from a fresh start. To test swaps again, "
                f"delete {proof_file}"
            )
            return False
        with self._activity.waiting_for(f"vllm to load {label}"):
            doubt = await server.swap(spec)
        if doubt:
            self._activity.tell(
                f"Restarting vLLM, because a swap of weights may have failed: {doubt}"
            )
        return not doubt

    async def _start(
        self, host: Host, spec: ServerSpec, label: str, seconds: float
    ) -> EngineServer:
        await host.stop()
        try:
            with self._activity.waiting_for(f"{spec.engine} to start with {label}"):
                server = await start_server(host, self._network, spec, self._logs, seconds)
        except FailedStart as error:
            self._failed_starts.append((spec, error))
            raise
        self.starts += 1
        self._started.add(spec.swap_key)
        return server
