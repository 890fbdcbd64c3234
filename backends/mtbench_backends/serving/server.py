"""One running engine: starting it, changing its weights, and calling it."""

import asyncio
import os
import re
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import orjson
from msgspec.structs import replace

from mtbench_backends.calls import Backend, Reply, Request
from mtbench_backends.errors import CALL_ERRORS, Refused, Transient, Unavailable, UsageError
from mtbench_backends.identity import probe
from mtbench_backends.network import Network
from mtbench_backends.remote import Remote
from mtbench_backends.serving.blueprint import REPLY_START, SERVED_NAME, Blueprint
from mtbench_backends.serving.host import Address, Host, View
from mtbench_backends.serving.weights import adapts_only, is_untrained
from mtbench_backends.settings import ModelSettings

START_SECONDS = 1800.0
_LOAD_SECONDS = 900.0
_HEALTH_SECONDS = 30.0
_VERDICT_TOKENS = 8
# vLLM can keep a layer's old weights and say so only in its log.
_NOT_RELOADED = re.compile(r"weights were not loaded|\w+(?=: Failed to load weights)")
_SHORTENED = re.compile(r"Auto-fit max_model_len: reduced from \d+ to (\d+)")
_ERROR_LINE = re.compile(r"(?:[\w.]*(?:Error|Exception)|\berror|Value error)[:,] .*")
_NOT_THE_CAUSE = re.compile(r"WARNING|See root cause|See stack trace|initialization failed|raise ")


class FailedStart(UsageError):
    pass


class Server:
    def __init__(self, host: Host, network: Network, blueprint: Blueprint, logs: Path) -> None:
        started = time.strftime("%Y%m%dT%H%M%S", time.gmtime())
        self.log = logs / f"{blueprint.engine}-{started}-{os.urandom(3).hex()}.log"
        self.blueprint = blueprint
        self._host = host
        self._network = network
        self._launch = blueprint.launch(host.gpus)
        self._name = SERVED_NAME if blueprint.engine == "vllm" else self._launch.model.name
        self._address = Address("", None)
        self._probe: probe.Probe | None = None
        self._adapters: set[str] = set()
        self._shortened_to = 0  # Tokens of context, where the GPU had no room for the model's own.
        self._adding_adapter = asyncio.Lock()

    async def start(self, seconds: float) -> None:
        engine, deadline = self.blueprint.engine, time.monotonic() + seconds
        self._address = await self._host.start(self._launch, self.log)
        while not await self.is_healthy():
            if (status := await self._host.exit_status()) is not None:
                # A signal comes from outside (a lost node, say), so another try may work.
                kind = Transient if status < 0 else FailedStart
                raise kind(f"{engine} did not start: {await self.last_words()}")
            if time.monotonic() > deadline:
                raise Unavailable(f"{engine} did not start in {seconds:g} s; see {self.log}")
            await asyncio.sleep(0.05)
        if shortened := _SHORTENED.search(await self._read_log()):
            self._shortened_to = int(shortened[1])
        if self.blueprint.can_swap or self.blueprint.adapter_view():
            self._probe = await self._take_probe(self._name)

    async def swap(self, blueprint: Blueprint) -> str | None:
        """Load other weights in place. Gives any reason to doubt it; then the server must go."""
        before, logged = self._probe, len(await self._read_log())
        if before is None:
            return "it gave no logprobs by which to tell"
        try:
            path = await self._host.show(blueprint.weights_view(f"weights-{blueprint.loaded}"))
            reload = {"method": "reload_weights", "kwargs": {"weights_path": path}}
            await self._post("/pause?mode=wait")
            await self._post("/collective_rpc", reload)
            heads = await self._post("/collective_rpc", {"method": "refresh_tied_heads"})
            # Cached prefixes were computed with the old weights. A failure is also a 200.
            if re.search(r'"success":\s*false', await self._post("/reset_prefix_cache")):
                return "it kept its prefix cache"
            await self._post("/resume")
        except CALL_ERRORS as error:
            return str(error)
        self._probe = await self._take_probe(self._name)
        if self._probe is None or probe.distance(before, self._probe) <= probe.TOLERANCE:
            return "its logprobs did not change"
        for skipped in _NOT_RELOADED.findall((await self._read_log())[logged:]):
            # Position tables and tied heads have nothing of their own to load.
            if not ("Rotary" in skipped or (skipped == "ParallelLMHead" and "true" in heads)):
                return f"it left some weights as they were ({skipped})"
        self.blueprint = blueprint
        return None

    async def backend(self, blueprint: Blueprint, settings: ModelSettings, judge: bool) -> Backend:
        name = self._name
        if adapter := blueprint.adapter_view():
            name = adapter.name
            async with self._adding_adapter:
                if name not in self._adapters:
                    await self._add_adapter(adapter, blueprint)
        remote = self._remote(name, settings, judge)

        async def call(request: Request) -> Reply:
            if request.frame and blueprint.engine == "transformers":
                reply = await self._framed(request, *request.frame, settings)
            else:
                reply = await remote(request)
            length = reply.usage.input_tokens + reply.usage.output_tokens
            if reply.finish == "length" and 0 < self._shortened_to <= length:
                # That is this GPU's doing, and must not count as the model's truncated answer.
                raise Refused(
                    f"the GPU has room for only {self._shortened_to:,} tokens of context; "
                    "use a larger one, or --tensor-parallel",
                    paid=reply.usage,
                )
            return replace(reply, model="")  # The served name says nothing about the weights.

        return call

    async def is_healthy(self) -> bool:
        try:
            await self._request("GET", "/health", None, _HEALTH_SECONDS)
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

    async def _add_adapter(self, adapter: View, blueprint: Blueprint) -> None:
        try:
            body = {"lora_name": adapter.name, "lora_path": await self._host.show(adapter)}
            await self._post("/v1/load_lora_adapter", body)
        except UsageError as error:
            raise _cannot_serve_adapter(str(error)) from None
        blueprint.contents.verify()
        # vLLM skips, without a word, the matrices whose names it does not find in the base.
        # Other adapters' calls would hide that, so unfamiliar names are worth waiting for a lull.
        suspect = not adapts_only(adapter.links[0], blueprint.contents.tensor_names)
        unchanged = probe.distance(self._probe, await self._take_probe(adapter.name, suspect)) == 0
        if unchanged and not is_untrained(adapter.links[0]):
            raise _cannot_serve_adapter("it answers exactly as the base model does")
        self._adapters.add(adapter.name)

    async def _framed(
        self, request: Request, start: str, end: str, settings: ModelSettings
    ) -> Reply:
        kwargs = settings.chat_template_kwargs | {REPLY_START: start}
        remote = self._remote(self._name, replace(settings, chat_template_kwargs=kwargs), False)
        # This server ignores stop strings when it batches, so the cap ends the reply.
        reply = await remote(replace(request, max_tokens=min(request.max_tokens, _VERDICT_TOKENS)))
        middle = reply.text.partition(end[:1])[0].partition("\n")[0]
        return replace(reply, text=start + middle + end, finish="stop")

    async def _take_probe(self, name: str, alone: bool = False) -> probe.Probe | None:
        """Right after a load, when nothing is cached, equal weights give equal numbers."""
        try:
            remote = self._remote(name, ModelSettings(wait=0), False)
            async with remote.alone() if alone else nullcontext(remote.probe) as ask:
                return await probe.probe_in_turn(ask)
        except CALL_ERRORS:
            return None

    def _remote(self, name: str, settings: ModelSettings, judge: bool) -> Remote:
        return self._network.launched(
            name,
            f"{self._address.origin}/v1",
            replace(settings, key_env=None),
            socket=self._address.socket,
            engine=self.blueprint.engine,
            judge=judge,
        )

    async def _read_log(self) -> str:
        await self._host.exit_status()
        try:
            return self.log.read_text(errors="replace")
        except OSError:
            return ""

    async def _post(self, path: str, body: Any = None) -> str:
        return await self._request("POST", path, body, _LOAD_SECONDS)

    async def _request(self, method: str, path: str, body: Any, seconds: float) -> str:
        import aiohttp

        socket = self._address.socket
        connector = aiohttp.UnixConnector(str(socket)) if socket else None
        route, timeout = path.partition("?")[0], aiohttp.ClientTimeout(seconds)
        try:
            async with (
                aiohttp.ClientSession(connector=connector, timeout=timeout) as session,
                session.request(method, self._address.origin + path, json=body) as response,
            ):
                text = await response.text(errors="replace")
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Transient(f"no reply to {route} ({type(error).__name__})") from None
        if response.status != 200:
            raise UsageError(f"{route} gave {response.status}: {_message(text)}")
        return text


def _cannot_serve_adapter(reason: str) -> UsageError:
    return UsageError(
        f"vllm cannot serve this adapter: {reason}. Merge it into its base with PEFT's "
        "merge_and_unload(), or use --engine transformers."
    )


def _message(body: str) -> str:
    try:
        return str(orjson.loads(body)["error"]["message"])[:600]
    except (ValueError, TypeError, KeyError):
        return body[:600]
