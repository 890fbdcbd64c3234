"""Checkpoints as models. A model's first call leases a server, so a cached rerun starts nothing."""

import asyncio
import contextlib
import itertools
import math
import time
from functools import cached_property, partial
from pathlib import Path
from typing import Self

from anyio import to_thread

from mtbench_backends.activity import Activity
from mtbench_backends.calls import Backend, Reply, Request
from mtbench_backends.errors import CALL_ERRORS, Error, Transient, Unavailable, UsageError
from mtbench_backends.model import DEFAULT_CONCURRENCY, Model, ModelSettings
from mtbench_backends.remote import Network
from mtbench_backends.serving import hub
from mtbench_backends.serving.blueprint import Blueprint
from mtbench_backends.serving.checkpoints import Checkpoint
from mtbench_backends.serving.contents import Contents
from mtbench_backends.serving.gpus import LocalGpus
from mtbench_backends.serving.hashing import hash_file, remembered_hash
from mtbench_backends.serving.host import Engine, Hosts, program_for
from mtbench_backends.serving.leases import GRACE_SECONDS, Claim, Lease, Leases
from mtbench_backends.serving.reader import Reader
from mtbench_backends.serving.server import START_SECONDS, Server
from mtbench_backends.serving.settings import ServingSettings
from mtbench_backends.serving.slot import Slot, Tally
from mtbench_backends.serving.vllm_args import VllmArgs

RESTARTS = 2  # For each model.
# How long a server that nobody wants is kept. A trainer's next save may be worth waiting for.
LINGER_SECONDS = 1.0
WATCHING_LINGER_SECONDS = 60.0


class Pool:
    def __init__(
        self,
        settings: ServingSettings,
        network: Network,
        activity: Activity,
        log_folder: Path,
        *,
        watching: bool = False,
    ) -> None:
        self.activity = activity
        self._settings = settings
        self._vllm_args = VllmArgs(settings.vllm_args)
        self._needs_vllm = bool(settings.vllm_args or settings.ray or settings.tensor_parallel > 1)
        if self._needs_vllm and settings.engine == "transformers":
            raise UsageError("--vllm-args, --tensor-parallel and --ray need --engine vllm")
        if settings.ray and settings.gpus:
            raise UsageError("--gpus names this machine's GPUs, and with --ray the cluster chooses")
        self._tally = Tally()
        self.leases = Leases(
            self._hosts(),
            lambda host: Slot(host, network, activity, log_folder.absolute(), self._tally),
            activity,
            self._tally,
            WATCHING_LINGER_SECONDS if watching else LINGER_SECONDS,
        )
        self._reader = Reader(activity)
        self._order = itertools.count()
        # Both are first come, first served, which keeps the models in their order.
        self._reading = asyncio.Lock()
        self._hashing = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.leases.close()

    def model(
        self,
        checkpoint: Checkpoint,
        model_settings: ModelSettings,
        *,
        revision: str | None = None,
        judge: bool = False,
    ) -> Model:
        seconds = max(START_SECONDS, model_settings.wait or 0)
        claim = Claim(next(self._order), checkpoint.label, judge, seconds)
        return _Served(self, checkpoint, model_settings, revision, claim)

    def summary(self) -> str | None:
        tally = self._tally
        if not (tally.starts and tally.held_seconds):
            return None
        share = tally.generating_seconds / tally.held_seconds
        return (
            f"{_count(tally.starts, 'server start')}, {_count(tally.swaps, 'swap')} of weights; "
            f"{share:.0%} of {'GPU' if tally.on_gpus else 'server'} time spent generating"
        )

    def check_engine(self) -> None:
        if not self._settings.ray:  # Only the cluster's nodes need one.
            program_for(self._engine)

    async def contents(self, checkpoint: Checkpoint, judge: bool) -> Contents:
        async with self._reading:
            read = partial(self._reader.read, checkpoint, judge=judge)
            return await to_thread.run_sync(read, abandon_on_cancel=True)

    async def blueprint(self, contents: Contents, stated: str | None, claim: Claim) -> Blueprint:
        """`stated` stands in for the hash of the checkpoint's own weights."""
        own, stamps = contents.adapter_weights or contents.weights, contents.stamps
        known = {
            file: stated if stated and file in own else hub.commit_of(file)
            for file in contents.weights + contents.adapter_weights
        }
        known = {file: known.get(file) or remembered_hash(file, stamps[file]) for file in stamps}
        hashes = {file: value for file, value in known.items() if value}
        if unknown := [file for file in known if file not in hashes]:
            # Weights that were hashed long before their turn would have left the page cache.
            paced = not claim.judge and any(file in contents.weights for file in unknown)
            async with self._hashing if paced else contextlib.nullcontext():
                while paced and self.leases.has_enough_ahead():
                    await asyncio.sleep(0.02)
                try:
                    with self.activity.waiting_for(f"the hash of {claim.label}"):
                        found = await asyncio.gather(*(hash_file(f, stamps[f]) for f in unknown))
                except OSError as error:
                    contents.verify()
                    raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
                hashes |= dict(zip(unknown, found, strict=True))
            contents.verify()
        return Blueprint(
            contents, hashes, self._engine, self._vllm_args, self._settings.tensor_parallel
        )

    @cached_property
    def _engine(self) -> Engine:
        if self._settings.engine or self._needs_vllm:
            return self._settings.engine or "vllm"
        try:
            program_for("vllm")
        except UsageError:
            return "transformers"
        return "vllm"

    def _hosts(self) -> Hosts:
        settings = self._settings
        if settings.ray:
            from mtbench_backends.serving.cluster import Cluster

            return Cluster(settings.ray, settings.tensor_parallel, self.activity)
        return LocalGpus(settings.gpus, settings.tensor_parallel, self.activity)


class _Served(Model):
    def __init__(
        self,
        pool: Pool,
        checkpoint: Checkpoint,
        settings: ModelSettings,
        revision: str | None,
        claim: Claim,
    ) -> None:
        self.room = asyncio.Semaphore(settings.concurrency or DEFAULT_CONCURRENCY)
        self._pool, self._checkpoint, self._settings, self._claim = (
            pool,
            checkpoint,
            settings,
            claim,
        )
        # One revision covers a whole run, so it takes the name to tell the checkpoints apart.
        self._stated = revision and f"{checkpoint.source}#{revision}"
        self._blueprint: Blueprint | None = None
        self._identifying = asyncio.Lock()
        self._connecting = asyncio.Lock()
        self._connection: tuple[Lease, Server, Backend] | None = None
        self._lost: set[Lease] = set()
        self._failure: Error | None = None

    async def identify(self) -> str:
        return (await self._prepare()).identity

    async def check(self) -> None:
        self._pool.check_engine()
        if self._blueprint is None:
            await self._pool.contents(self._checkpoint, self._claim.judge)

    async def __call__(self, request: Request) -> Reply:
        self._claim.calls += 1
        try:
            while True:
                lease, server, backend = await self._connect()
                lease.slot.calls += 1
                try:
                    return await backend(request)
                except (Transient, Unavailable):
                    async with self._connecting:
                        if not lease.slot.broken and await server.is_healthy():
                            raise
                        if lease not in self._lost:
                            self._note_loss(lease, await server.last_words())
                finally:
                    lease.slot.calls -= 1
        finally:
            self._claim.calls -= 1
            self._claim.last_call = time.monotonic()

    async def finish(self) -> None:
        self._pool.leases.release(self._claim)
        self.gpu_seconds = self._claim.gpu_seconds
        self._connection = None
        if self._blueprint:
            self._blueprint.contents.verify(loaded=True)

    async def _prepare(self) -> Blueprint:
        async with self._identifying:
            if self._blueprint is None:
                pool, claim = self._pool, self._claim
                pool.leases.expect(claim, math.inf)
                try:
                    contents = await pool.contents(self._checkpoint, claim.judge)
                    self._blueprint = await pool.blueprint(contents, self._stated, claim)
                finally:
                    pool.leases.expect(claim, GRACE_SECONDS if self._blueprint else 0)
        return self._blueprint

    async def _connect(self) -> tuple[Lease, Server, Backend]:
        async with self._connecting:
            while self._failure is None:
                try:
                    blueprint = await self._prepare()
                    lease = await self._pool.leases.lease(self._claim, blueprint)
                    if self._connection and self._connection[0] is lease:
                        return self._connection
                    if connection := await self._open(lease, blueprint):
                        self._connection = connection
                        return connection
                except CALL_ERRORS as error:
                    self._failure = error
            self._pool.leases.release(self._claim)
            raise type(self._failure)(str(self._failure))

    async def _open(
        self, lease: Lease, blueprint: Blueprint
    ) -> tuple[Lease, Server, Backend] | None:
        """None if the server was lost, and another is worth a try."""
        await asyncio.wait([lease.server])
        error = (
            Transient("it was stopped") if lease.server.cancelled() else lease.server.exception()
        )
        if error is None:
            server = lease.server.result()
            try:
                backend = await server.backend(blueprint, self._settings, self._claim.judge)
                return lease, server, backend
            except CALL_ERRORS as refusal:
                blueprint.contents.verify()
                if await server.is_healthy():
                    raise UsageError(
                        f"vllm cannot load the adapter: {refusal}. If it needs more than plain "
                        "LoRA, merge it into its base with PEFT's merge_and_unload()."
                    ) from None
                error = Transient(await server.last_words())
        if not isinstance(error, Transient) and lease.loaded_for is self._claim:
            raise error
        self._note_loss(lease, str(error))
        return None

    def _note_loss(self, lease: Lease, cause: str) -> None:
        lease.slot.broken = True
        self._lost.add(lease)
        if len(self._lost) > RESTARTS:
            self._failure = Unavailable(f"its server died {len(self._lost)} times: {cause}")
        else:
            self._pool.activity.tell(f"Restarting the server of {self._claim.label}: {cause}")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
