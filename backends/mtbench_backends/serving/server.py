"""One running engine: starting it, changing its weights, and telling why it ended."""

import asyncio
import contextlib
import importlib.metadata
import os
import re
import time
from pathlib import Path

from anyio import to_thread

from mtbench_backends.errors import CALL_ERRORS, Transient, Unavailable, UsageError
from mtbench_backends.network import Network
from mtbench_backends.serving.blueprint import EMBEDDINGS_FLAG, SERVED_NAME, Blueprint
from mtbench_backends.serving.control import Control
from mtbench_backends.serving.host import EngineFolder, Host, Launch, Listener
from mtbench_backends.serving.weights import replaced_embeddings
from mtbench_backends.store.jsonl import digest

START_SECONDS = 1800.0
# vLLM can keep a layer's old weights and say so only in its log.
NOT_RELOADED = re.compile(r"weights were not loaded|\w+(?=: Failed to load weights)")
_NOT_FOR_TEXT = re.compile(r"vision|visual|audio|multi_?modal")
_ERROR_LINE = re.compile(r"(?:[\w.]*(?:Error|Exception)|\berror|Value error)[:,] .*")
_NOT_THE_CAUSE = re.compile(r"WARNING|See root cause|See stack trace|initialization failed|raise ")


class FailedStart(UsageError):
    pass


class OwnServer:
    def __init__(self, host: Host, network: Network, blueprint: Blueprint, logs: Path) -> None:
        started = time.strftime("%Y%m%dT%H%M%S", time.gmtime())
        self.log = logs / f"{blueprint.engine}-{started}-{os.urandom(3).hex()}.log"
        self.blueprint = blueprint
        # These are known once it has started.
        self.listener = Listener("", None)
        self.engine = ""  # With its release.
        self.shortened_to = 0  # Tokens of context, where it has less than the model's own.
        self.fingerprint: str | None = None
        self._name, self._device = SERVED_NAME, ""
        self._host, self._network = host, network
        self._adapters: set[str] = set()
        self._adding_adapter = asyncio.Lock()

    @property
    def kind(self) -> str:
        """Equal for servers whose swaps one proof stands for."""
        return digest([self.blueprint.shape, self._device, self.engine])

    async def start(self, seconds: float) -> None:
        blueprint, host = self.blueprint, self._host
        launch = await to_thread.run_sync(blueprint.launch, host.gpus, host.shared)
        try:
            await self._launch(launch, seconds)
        except FailedStart as error:
            # Releases without this flag do what it asks anyway, and no route tells before a start.
            if f"unrecognized arguments: {EMBEDDINGS_FLAG}" not in str(error):
                raise
            await host.stop()
            await self._launch(launch.without(EMBEDDINGS_FLAG), seconds)
        if blueprint.engine == "transformers":
            self._name = launch.model.name
            self.engine = f"Transformers {importlib.metadata.version('transformers')}"
            return
        self.engine = f"vLLM {await self._control.release()}"
        context = await self._control.context_tokens()
        self.shortened_to = context if blueprint.is_shortened(context) else 0
        with contextlib.suppress(UsageError):  # Such a server still answers, but is never swapped.
            self._device = await self._control.device()
            if blueprint.can_swap:
                self.fingerprint = await self._control.fingerprint(self._name)

    async def swap(self, blueprint: Blueprint) -> str | None:
        """Load other weights in place. Gives any reason to doubt it; then the server must go."""
        before, logged = self.fingerprint, len(await self._read_log())
        if before is None:
            return "this vLLM lacks the routes to check one"
        try:
            folder = await self._host.show(blueprint.weights_view(f"weights-{blueprint.loaded}"))
            tied = await self._control.reload(folder)
            self.fingerprint = await self._control.fingerprint(self._name)
        except CALL_ERRORS as error:
            return str(error)
        if self.fingerprint == before:
            return "its logprobs did not change"
        for skipped in NOT_RELOADED.findall((await self._read_log())[logged:]):
            # Position tables and tied heads have nothing of their own to load.
            if not ("Rotary" in skipped or (skipped == "ParallelLMHead" and tied)):
                return f"it left some weights as they were ({skipped})"
        self.blueprint = blueprint
        return None

    async def name_of(self, blueprint: Blueprint) -> str:
        """What requests call this checkpoint. An adapter is added first."""
        if not (adapter := blueprint.adapter_view()):
            return self._name
        async with self._adding_adapter:
            if adapter.name not in self._adapters:
                await self._add_adapter(adapter, blueprint)
        return adapter.name

    async def is_healthy(self) -> bool:
        try:
            await self._control.check_health()
        except (Transient, UsageError):
            return False
        return await self._host.exit_status() is None

    async def last_words(self) -> str:
        """The likeliest cause of its end, from its log."""
        log = re.sub(r"\x1b\[[\d;]*m", "", (await self._read_log())[-200_000:])
        lines = [line.strip() for line in log.splitlines() if line.strip()]
        errors = (_ERROR_LINE.search(line) for line in lines if not _NOT_THE_CAUSE.search(line))
        cause = [error[0] for error in errors if error] or lines[-1:] or ["it wrote nothing"]
        if (status := await self._host.exit_status()) is not None and status < 0:
            cause = [f"it was ended by signal {-status}"]
        return f"{cause[-1][:600]} (log: {self.log})"

    @property
    def _control(self) -> Control:
        return Control(self._network, self.listener)

    async def _launch(self, launch: Launch, seconds: float) -> None:
        engine, deadline = launch.engine, time.monotonic() + seconds
        self.listener = await self._host.start(launch, self.log)
        while not await self.is_healthy():
            if (status := await self._host.exit_status()) is not None:
                # A signal comes from outside (a lost node, say), so another try may work.
                kind = Transient if status < 0 else FailedStart
                raise kind(f"{engine} did not start: {await self.last_words()}")
            if time.monotonic() > deadline:
                raise Unavailable(f"{engine} did not start in {seconds:g} s; see {self.log}")
            await asyncio.sleep(0.05)

    async def _add_adapter(self, adapter: EngineFolder, blueprint: Blueprint) -> None:
        files = adapter.links[0], blueprint.contents.weights
        try:
            if layer := await to_thread.run_sync(replaced_embeddings, *files):
                raise UsageError(f"it brings its own {layer}, and vLLM would use the base's")
            unused = await self._control.add_adapter(adapter.name, await self._host.show(adapter))
            if unused := {layer for layer in unused if not _NOT_FOR_TEXT.search(layer)}:
                raise UsageError(f"it would leave out {', '.join(sorted(unused)[:3])}")
        except UsageError as error:
            raise UsageError(
                f"vllm cannot serve this adapter: {error}. Merge it into its base with PEFT's "
                "merge_and_unload(), or use --engine transformers."
            ) from None
        blueprint.contents.verify()
        self._adapters.add(adapter.name)

    async def _read_log(self) -> str:
        await self._host.exit_status()
        try:
            return self.log.read_text(errors="replace")
        except OSError:
            return ""
