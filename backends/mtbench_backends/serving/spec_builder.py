"""Reads and hashes checkpoints just before a GPU needs them, and gives each a `ServerSpec`."""

import asyncio
import contextlib
import math
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from anyio import to_thread

from mtbench_backends.activity import Activity
from mtbench_backends.errors import UsageError
from mtbench_backends.serving import hub
from mtbench_backends.serving.checkpoints import Checkpoint, CheckpointReader
from mtbench_backends.serving.contents import Contents
from mtbench_backends.serving.host import Engine, Hosts, program_for
from mtbench_backends.serving.scheduler import GRACE_SECONDS, GpuClient, GpuScheduler
from mtbench_backends.serving.settings import ServingSettings
from mtbench_backends.serving.spec import ServerSpec
from mtbench_backends.serving.template import thinking_in
from mtbench_backends.serving.vllm_args import VllmArgs
from mtbench_backends.serving.weights import cached_hash, hash_file
from mtbench_backends.settings import ModelSettings


class EngineSettings(NamedTuple):
    """How one model's engine is started."""

    engine: Engine
    vllm_args: VllmArgs
    tensor_parallel: int


def engine_settings(run: ServingSettings, own: ModelSettings, label: str) -> EngineSettings:
    """A model's own settings take the place of the run's."""
    gpus = own.tensor_parallel or run.tensor_parallel
    if own.vllm_args is None:
        vllm_args = VllmArgs(run.vllm_args)
    else:
        vllm_args = VllmArgs(own.vllm_args, f"vllm_args of {label}")
    if not (vllm_args.words or run.ray or gpus > 1):
        return EngineSettings(run.engine or _installed_engine(), vllm_args, gpus)
    if run.engine == "transformers":
        raise UsageError(
            "--vllm-args, --tensor-parallel and --ray need --engine vllm, and so do the same "
            "settings in a model's table. Remove them, or change the engine."
        )
    return EngineSettings("vllm", vllm_args, gpus)


class SpecBuilder:
    def __init__(
        self, settings: ServingSettings, hosts: Hosts, scheduler: GpuScheduler, activity: Activity
    ) -> None:
        self._settings, self._hosts = settings, hosts
        self._scheduler = scheduler
        self._activity = activity
        self._reader = CheckpointReader(activity)
        # Both locks are first come, first served, which keeps the models in their order.
        self._reading = asyncio.Lock()
        self._hashing = asyncio.Lock()

    async def check_machine(self, engine: EngineSettings) -> None:
        """Raise if it lacks the engine or the GPUs."""
        if not self._settings.ray:  # Only the cluster's nodes need an engine.
            program_for(engine.engine)
        await self._hosts.check(engine.tensor_parallel)

    async def build(
        self,
        checkpoint: Checkpoint,
        revision: str | None,
        settings: ModelSettings,
        engine: EngineSettings,
        client: GpuClient,
    ) -> ServerSpec:
        self._scheduler.expect(client, math.inf)
        try:
            contents = await self.read(checkpoint, engine)
            # Two models may be given one revision, so it takes the name to tell them apart.
            stated = revision and f"{checkpoint.source}#{revision}"
            hashes = await self._hashes(contents, stated, client)
        finally:
            self._scheduler.expect(client, GRACE_SECONDS)
        thinking = thinking_in(contents.template, _template_variables(settings, engine))
        return ServerSpec(contents, hashes, *engine, thinking)

    async def read(self, checkpoint: Checkpoint, engine: EngineSettings) -> Contents:
        must_chat = not engine.vllm_args.forces_generation
        async with self._reading:
            read = partial(self._reader.read, checkpoint, must_chat=must_chat)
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


def _template_variables(settings: ModelSettings, engine: EngineSettings) -> dict[str, Any]:
    """The chat template's variables, merged as the engine will merge them."""
    variables = engine.vllm_args.template_variables
    effort = settings.extra.get("reasoning_effort") or settings.effort
    if effort and engine.engine == "vllm":
        variables |= {"reasoning_effort": effort, "enable_thinking": effort != "none"}
    given = settings.extra.get("chat_template_kwargs", settings.chat_template_kwargs)
    return variables | (given if isinstance(given, dict) else {})


def _installed_engine() -> Engine:
    try:
        program_for("vllm")
    except UsageError:
        return "transformers"
    return "vllm"
