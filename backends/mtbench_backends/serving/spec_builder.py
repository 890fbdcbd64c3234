"""Reads and hashes checkpoints just before a GPU needs them, and gives each a `ServerSpec`."""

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
from mtbench_backends.serving.checkpoints import Checkpoint, CheckpointReader
from mtbench_backends.serving.contents import Contents
from mtbench_backends.serving.host import Engine, program_for
from mtbench_backends.serving.scheduler import GRACE_SECONDS, GpuClient, GpuScheduler
from mtbench_backends.serving.settings import ServingSettings
from mtbench_backends.serving.spec import ServerSpec
from mtbench_backends.serving.template import thinking_in
from mtbench_backends.serving.vllm_args import VllmArgs
from mtbench_backends.serving.weights import cached_hash, hash_file
from mtbench_backends.settings import ModelSettings


class SpecBuilder:
    def __init__(
        self, settings: ServingSettings, scheduler: GpuScheduler, activity: Activity
    ) -> None:
        self._settings = settings
        self._scheduler = scheduler
        self._activity = activity
        self._vllm_args = VllmArgs(settings.vllm_args)
        self._needs_vllm = bool(settings.vllm_args or settings.ray or settings.tensor_parallel > 1)
        if self._needs_vllm and settings.engine == "transformers":
            raise UsageError("--vllm-args, --tensor-parallel and --ray need --engine vllm")
        self._reader = CheckpointReader(activity)
        # Both locks are first come, first served, which keeps the models in their order.
        self._reading = asyncio.Lock()
        self._hashing = asyncio.Lock()

    def check_engine(self) -> None:
        if not self._settings.ray:  # Only the cluster's nodes need an engine.
            program_for(self._engine)

    async def check(self, checkpoint: Checkpoint, client: GpuClient) -> None:
        self.check_engine()
        await self._read(checkpoint, client)

    async def build(
        self,
        checkpoint: Checkpoint,
        revision: str | None,
        settings: ModelSettings,
        client: GpuClient,
    ) -> ServerSpec:
        self._scheduler.expect(client, math.inf)
        try:
            contents = await self._read(checkpoint, client)
            # Two models may be given one revision, so it takes the name to tell them apart.
            stated = revision and f"{checkpoint.source}#{revision}"
            hashes = await self._hashes(contents, stated, client)
        finally:
            self._scheduler.expect(client, GRACE_SECONDS)
        thinking = thinking_in(contents.template, self._template_variables(settings))
        gpus = self._settings.tensor_parallel
        return ServerSpec(contents, hashes, self._engine, self._vllm_args, gpus, thinking)

    def _template_variables(self, settings: ModelSettings) -> dict[str, Any]:
        """The chat template's variables, merged as the engine will merge them."""
        variables = self._vllm_args.template_variables
        effort = settings.extra.get("reasoning_effort") or settings.effort
        if effort and self._engine == "vllm":
            variables |= {"reasoning_effort": effort, "enable_thinking": effort != "none"}
        given = settings.extra.get("chat_template_kwargs", settings.chat_template_kwargs)
        return variables | (given if isinstance(given, dict) else {})

    async def _read(self, checkpoint: Checkpoint, client: GpuClient) -> Contents:
        async with self._reading:
            read = partial(self._reader.read, checkpoint, judge=client.judge)
            return await to_thread.run_sync(read, abandon_on_cancel=True)

    async def _hashes(
        self, contents: Contents, stated: str | None, client: GpuClient
    ) -> dict[Path, str]:
        """Each file's hash. `stated`, from the user's #REV, stands in for the checkpoint's own."""
        own, stamps = contents.adapter_weights or contents.weights, contents.stamps
        known = {
            file: stated if stated and file in own else hub.commit_of(file)
            for file in contents.weights + contents.adapter_weights
        }
        known = {file: known.get(file) or cached_hash(file, stamps[file]) for file in stamps}
        hashes = {file: value for file, value in known.items() if value}
        if unknown := [file for file in known if file not in hashes]:
            # Weights that were hashed long before their turn would have left the page cache.
            paced = not client.judge and any(file in contents.weights for file in unknown)
            async with self._hashing if paced else contextlib.nullcontext():
                while paced and self._scheduler.has_enough_prepared():
                    await asyncio.sleep(0.02)
                try:
                    with self._activity.waiting_for(f"the hash of {client.label}"):
                        found = await asyncio.gather(*(hash_file(f, stamps[f]) for f in unknown))
                except OSError as error:
                    contents.check_unchanged()
                    raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
                hashes |= dict(zip(unknown, found, strict=True))
            contents.check_unchanged()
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
