"""One running engine: starting it, changing its weights, and telling why it ended."""

import asyncio
import contextlib
import importlib.metadata
import os
import re
import time
from pathlib import Path
from typing import Any

import orjson
from anyio import to_thread

from mtbench_backends.errors import CALL_ERRORS, Transient, Unavailable, UsageError
from mtbench_backends.network import Network
from mtbench_backends.serving.host import EngineFolder, Host, Launch, ServerAddress
from mtbench_backends.serving.spec import EMBEDDINGS_FLAG, SERVED_NAME, ServerSpec
from mtbench_backends.serving.weights import replaced_embeddings
from mtbench_backends.store.jsonl import digest

_LOAD_SECONDS = 900.0
_HEALTH_SECONDS = 30.0
_CHAT_ROUTE = "/v1/chat/completions"
# The prompt is long and varied, so that many experts have a part in the first token. The later
# tokens test decoding, which has its own kernels and CUDA graphs.
FINGERPRINT_REQUEST = {
    "messages": [
        {
            "role": "user",
            "content": "Begin a story about a harbour. Then say why 17 × 23 = 391 is interesting, "
            "mend `def f(x): return x[::-1] +`, and put 'Où est la gare ?' into 日本語.",
        }
    ],
    "temperature": 0.0,
    "max_tokens": 8,
    "ignore_eos": True,
    "logprobs": True,
    "top_logprobs": 20,
}

START_SECONDS = 1800.0
# vLLM can keep a layer's old weights and say so only in its log.
NOT_RELOADED = re.compile(r"weights were not loaded|\w+(?=: Failed to load weights)")
_NOT_FOR_TEXT = re.compile(r"vision|visual|audio|multi_?modal")
_ERROR_LINE = re.compile(r"(?:[\w.]*(?:Error|Exception)|\berror|Value error)[:,] .*")
_NOT_THE_CAUSE = re.compile(r"WARNING|See root cause|See stack trace|initialization failed|raise ")


class AdminClient:
    """An engine's routes other than the one that answers questions.

    Each method raises Transient where there is no reply, and UsageError for a refusal.
    """

    def __init__(self, network: Network, address: ServerAddress) -> None:
        self._network, self._server_address = network, address

    async def check_health(self) -> None:
        await self._send("/health", None, _HEALTH_SECONDS)

    async def has_chat_route(self) -> bool:
        """A GET costs nothing, and gives 405 where the route exists."""
        origin, socket = self._server_address
        response = await self._network.route(origin, socket, _CHAT_ROUTE, None, _HEALTH_SECONDS)
        return response.status != 404

    async def version(self) -> str:
        return str((await self._json("/version"))["version"])

    async def context_tokens(self) -> int:
        """The context as vLLM fitted it to the GPU. The log says it differently in each release."""
        return int((await self._json("/v1/models"))["data"][0].get("max_model_len") or 0)

    async def device(self) -> str:
        return " + ".join(sorted({each["name"] for each in await self._in_workers("describe")}))

    async def fingerprint(self, model: str) -> str:
        """A hash of logprobs. On an idle server with nothing cached, equal weights repeat it."""
        reply = await self._json(_CHAT_ROUTE, {"model": model, **FINGERPRINT_REQUEST})
        if not (tokens := (reply["choices"][0].get("logprobs") or {}).get("content")):
            raise UsageError("vLLM gave no logprobs, so its weights cannot be checked")
        return digest(tokens)

    async def reload(self, folder: str) -> bool:
        """Load other weights in place. Gives whether the output layer is tied to the embeddings."""
        await self._send("/pause?mode=wait", {})
        await self._in_workers("reload_weights", weights_path=folder)
        heads = await self._in_workers("refresh_tied_heads")
        # Cached prefixes were computed with the old weights. A failed reset also answers 200.
        if not (await self._json("/reset_prefix_cache", {})).get("success"):
            raise UsageError("vLLM did not reset its prefix cache")
        await self._send("/resume", {})
        return any(each["tied"] for each in heads)

    async def add_adapter(self, name: str, folder: str) -> set[str]:
        """Gives the layers whose matrices no worker applies, which vLLM takes without an error."""
        await self._send("/v1/load_lora_adapter", {"lora_name": name, "lora_path": folder})
        return set.intersection(*map(set, await self._in_workers("unused_adapter_layers")))

    async def _in_workers(self, method: str, **arguments: str) -> Any:
        reply = await self._json("/collective_rpc", {"method": method, "kwargs": arguments})
        return reply["results"]

    async def _json(self, path: str, body: Any = None) -> Any:
        try:
            return orjson.loads(await self._send(path, body))
        except orjson.JSONDecodeError:
            raise UsageError(f"the server's reply to {path} is not JSON") from None

    async def _send(self, path: str, body: Any, seconds: float = _LOAD_SECONDS) -> bytes:
        origin, socket = self._server_address
        sent = None if body is None else orjson.dumps(body)
        response = await self._network.route(origin, socket, path, sent, seconds)
        if response.status != 200:
            route = path.partition("?")[0]
            raise UsageError(f"{route} returned HTTP {response.status}: {_message(response.body)}")
        return response.body


def _message(body: bytes) -> str:
    try:
        return str(orjson.loads(body)["error"]["message"])[:600]
    except (ValueError, TypeError, KeyError):
        return body[:600].decode(errors="replace")


class FailedStart(UsageError):
    """The engine exited before it was ready, or cannot chat. Starting it again would not help."""


class EngineProcess:
    """An engine that was launched on a host, whether or not it is ready or still alive."""

    def __init__(
        self, host: Host, network: Network, address: ServerAddress, log: Path, secrets: list[str]
    ) -> None:
        self.host, self.address, self._secrets = host, address, secrets
        self.admin = AdminClient(network, address)
        self.log = log

    async def is_healthy(self) -> bool:
        try:
            await self.admin.check_health()
        except (Transient, UsageError):
            return False
        return await self.host.exit_status() is None

    async def exit_reason(self) -> str:
        """The likeliest cause of its end, from its log."""
        log = re.sub(r"\x1b\[[\d;]*m", "", (await self.read_log())[-200_000:])
        for secret in self._secrets:  # An error about its arguments repeats them.
            log = log.replace(secret, "[hidden]")
        lines = [line.strip() for line in log.splitlines() if line.strip()]
        errors = (_ERROR_LINE.search(line) for line in lines if not _NOT_THE_CAUSE.search(line))
        cause = (
            [error[0] for error in errors if error] or lines[-1:] or ["the server's log is empty"]
        )
        if (status := await self.host.exit_status()) is not None and status < 0:
            cause = [f"the server was ended by signal {-status}"]
        return f"{cause[-1][:600]} (log: {self.log})"

    async def read_log(self) -> str:
        await self.host.exit_status()  # This brings the log of a Ray node up to date.
        try:
            return self.log.read_text(errors="replace")
        except OSError:
            return ""


class EngineServer:
    """An engine that has started, and the checkpoint that it serves now."""

    def __init__(
        self,
        process: EngineProcess,
        spec: ServerSpec,
        *,
        name: str,
        engine: str,
        device: str = "",
        shortened_context: int = 0,
        fingerprint: str | None = None,
    ) -> None:
        self.process, self.spec = process, spec
        self.engine = engine  # With its version, such as "vLLM 0.36.0".
        self.shortened_context = shortened_context  # In tokens; 0 if it has the model's own.
        self.fingerprint = fingerprint  # None if its weights cannot be swapped.
        self._name, self._device = name, device
        self._adapters: set[str] = set()
        self._adding_adapter = asyncio.Lock()

    @property
    def proof_key(self) -> str:
        """Equal for servers whose swaps one proof stands for. It names the proof's file."""
        return digest([self.spec.launch_key, self._device, self.engine])

    async def swap(self, spec: ServerSpec) -> str | None:
        """Load other weights in place. Gives any reason to doubt the swap; then stop the server."""
        before, logged = self.fingerprint, len(await self.process.read_log())
        if before is None:
            return "this vLLM lacks the routes that check a swap"
        try:
            folder = await self.process.host.make_folder(
                spec.weights_folder(f"weights-{spec.server_key}")
            )
            tied = await self.process.admin.reload(folder)
            self.fingerprint = await self.process.admin.fingerprint(self._name)
        except CALL_ERRORS as error:
            return str(error)
        if self.fingerprint == before:
            return "the logprobs did not change"
        for skipped in NOT_RELOADED.findall((await self.process.read_log())[logged:]):
            # Position tables and tied heads have nothing of their own to load.
            if not ("Rotary" in skipped or (skipped == "ParallelLMHead" and tied)):
                return f"vLLM left some weights as they were ({skipped})"
        self.spec = spec
        return None

    def model_name(self, spec: ServerSpec) -> str:
        """What requests to this server call the checkpoint."""
        adapter = spec.adapter_folder()
        return adapter.name if adapter else self._name

    async def load_adapter(self, spec: ServerSpec) -> None:
        """Does nothing if the checkpoint is no adapter, or the server has it already."""
        if adapter := spec.adapter_folder():
            async with self._adding_adapter:
                if adapter.name not in self._adapters:
                    await self._add_adapter(adapter, spec)

    async def _add_adapter(self, adapter: EngineFolder, spec: ServerSpec) -> None:
        files = adapter.links[0], spec.contents.weights
        try:
            if layer := await to_thread.run_sync(replaced_embeddings, *files):
                raise UsageError(f"it has its own {layer}, and vLLM would use the base model's")
            unused = await self.process.admin.add_adapter(
                adapter.name, await self.process.host.make_folder(adapter)
            )
            if unused := {layer for layer in unused if not _NOT_FOR_TEXT.search(layer)}:
                raise UsageError(f"vLLM would leave out {', '.join(sorted(unused)[:3])}")
        except UsageError as error:
            raise UsageError(
                f"vLLM cannot serve this adapter: {error}. Merge it into its base with PEFT's "
                "merge_and_unload(), or use --engine transformers."
            ) from None
        spec.contents.check_unchanged()
        self._adapters.add(adapter.name)


async def start_server(
    host: Host, network: Network, spec: ServerSpec, logs: Path, seconds: float
) -> EngineServer:
    """Launch an engine for the checkpoint, and wait up to `seconds` until it answers."""
    started = time.strftime("%Y%m%dT%H%M%S", time.gmtime())
    log = logs / f"{spec.engine}-{started}-{os.urandom(3).hex()}.log"
    launch = await to_thread.run_sync(spec.launch, host.gpus, host.shared)
    try:
        process = await _launch(host, network, launch, log, seconds)
    except FailedStart as error:
        # Releases without this flag do what it asks anyway, and no route tells before a start.
        if f"unrecognized arguments: {EMBEDDINGS_FLAG}" not in str(error):
            raise
        await host.stop()
        process = await _launch(host, network, launch.without(EMBEDDINGS_FLAG), log, seconds)
    if spec.engine == "transformers":
        engine = f"Transformers {importlib.metadata.version('transformers')}"
        return EngineServer(process, spec, name=launch.model.name, engine=engine)
    if not await process.admin.has_chat_route():
        raise FailedStart(
            "this checkpoint cannot chat: vLLM started it with no chat route, as it does for a "
            "reward, embedding or speech model. Name a model that generates text "
            f"(log: {process.log})."
        )
    engine = f"vLLM {await process.admin.version()}"
    context = await process.admin.context_tokens()
    device, fingerprint = "", None
    # A server that lacks these routes still answers questions, but is never swapped.
    with contextlib.suppress(UsageError):
        device = await process.admin.device()
        if spec.can_swap:
            fingerprint = await process.admin.fingerprint(SERVED_NAME)
    return EngineServer(
        process,
        spec,
        name=SERVED_NAME,
        engine=engine,
        device=device,
        shortened_context=context if spec.is_context_shortened(context) else 0,
        fingerprint=fingerprint,
    )


async def _launch(
    host: Host, network: Network, launch: Launch, log: Path, seconds: float
) -> EngineProcess:
    engine, deadline = launch.engine, time.monotonic() + seconds
    process = EngineProcess(host, network, await host.start(launch, log), log, launch.secrets)
    while not await process.is_healthy():
        if (status := await host.exit_status()) is not None:
            # A signal comes from outside (a lost node, say), so another try may work.
            kind = Transient if status < 0 else FailedStart
            raise kind(f"{engine} did not start: {await process.exit_reason()}")
        if time.monotonic() > deadline:
            raise Unavailable(f"{engine} did not start in {seconds:g} s. Its log is {log}")
        await asyncio.sleep(0.05)
    return process
