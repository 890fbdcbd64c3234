"""Turns checkpoints into blueprints, hashing their weights just ahead of the GPUs."""

import asyncio
import contextlib
import math
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from anyio import to_thread

from mtbench_backends.activity import Activity
from mtbench_backends.errors import UsageError
from mtbench_backends.serving import hub
from mtbench_backends.serving.blueprint import Blueprint
from mtbench_backends.serving.checkpoints import Checkpoint
from mtbench_backends.serving.contents import Contents
from mtbench_backends.serving.hashing import hash_file, remembered_hash
from mtbench_backends.serving.host import Engine, program_for
from mtbench_backends.serving.leases import GRACE_SECONDS, Claim, Leases
from mtbench_backends.serving.reader import Reader
from mtbench_backends.serving.settings import ServingSettings
from mtbench_backends.serving.template import thinking_in
from mtbench_backends.serving.vllm_args import VllmArgs
from mtbench_backends.settings import ModelSettings


class Planner:
    def __init__(self, settings: ServingSettings, leases: Leases, activity: Activity) -> None:
        self._settings = settings
        self._leases = leases
        self._activity = activity
        self._vllm_args = VllmArgs(settings.vllm_args)
        self._needs_vllm = bool(settings.vllm_args or settings.ray or settings.tensor_parallel > 1)
        if self._needs_vllm and settings.engine == "transformers":
            raise UsageError("--vllm-args, --tensor-parallel and --ray need --engine vllm")
        self._reader = Reader(activity)
        # Both are first come, first served, which keeps the models in their order.
        self._reading = asyncio.Lock()
        self._hashing = asyncio.Lock()

    def check_engine(self) -> None:
        if not self._settings.ray:  # Only the cluster's nodes need an engine.
            program_for(self._engine)

    async def check(self, checkpoint: Checkpoint, claim: Claim) -> None:
        self.check_engine()
        await self._read(checkpoint, claim)

    async def plan(
        self, checkpoint: Checkpoint, revision: str | None, settings: ModelSettings, claim: Claim
    ) -> Blueprint:
        self._leases.expect(claim, math.inf)
        try:
            contents = await self._read(checkpoint, claim)
            # Two models may be given one revision, so it takes the name to tell them apart.
            stated = revision and f"{checkpoint.source}#{revision}"
            hashes = await self._hashes(contents, stated, claim)
        finally:
            self._leases.expect(claim, GRACE_SECONDS)
        thinking = thinking_in(contents.template, self._template_variables(settings))
        gpus = self._settings.tensor_parallel
        return Blueprint(contents, hashes, self._engine, self._vllm_args, gpus, thinking)

    def _template_variables(self, settings: ModelSettings) -> dict[str, Any]:
        """As the engine puts them together."""
        variables = self._vllm_args.template_variables
        effort = settings.extra.get("reasoning_effort") or settings.effort
        if effort and self._engine == "vllm":
            variables |= {"reasoning_effort": effort, "enable_thinking": effort != "none"}
        given = settings.extra.get("chat_template_kwargs", settings.chat_template_kwargs)
        return variables | (given if isinstance(given, dict) else {})

    async def _read(self, checkpoint: Checkpoint, claim: Claim) -> Contents:
        async with self._reading:
            read = partial(self._reader.read, checkpoint, judge=claim.judge)
            return await to_thread.run_sync(read, abandon_on_cancel=True)

    async def _hashes(
        self, contents: Contents, stated: str | None, claim: Claim
    ) -> dict[Path, str]:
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
                while paced and self._leases.has_enough_ahead():
                    await asyncio.sleep(0.02)
                try:
                    with self._activity.waiting_for(f"the hash of {claim.label}"):
                        found = await asyncio.gather(*(hash_file(f, stamps[f]) for f in unknown))
                except OSError as error:
                    contents.verify()
                    raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
                hashes |= dict(zip(unknown, found, strict=True))
            contents.verify()
        return hashes

    @cached_property
    def _engine(self) -> Engine:
        if self._settings.engine or self._needs_vllm:
            return self._settings.engine or "vllm"
        try:
            program_for("vllm")
        except UsageError:
            return "transformers"
        return "vllm"
