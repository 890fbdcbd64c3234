"""A checkpoint as a model: it leases a server when called, and replaces one that dies."""

import asyncio
import json
from typing import Any, NamedTuple, cast

from msgspec.structs import replace

from mtbench_backends.activity import Activity
from mtbench_backends.calls import Message, Reply, Request
from mtbench_backends.errors import CALL_ERRORS, Error, Refused, Transient, Unavailable, UsageError
from mtbench_backends.model.contract import Model, VerdictReader
from mtbench_backends.network import Network
from mtbench_backends.remote import Remote
from mtbench_backends.serving.checkpoints import Checkpoint
from mtbench_backends.serving.scheduler import GpuClient, GpuScheduler, Lease
from mtbench_backends.serving.server import EngineServer, FailedStart
from mtbench_backends.serving.spec import BESIDE_CALLS, REPLY_START, ServerSpec
from mtbench_backends.serving.spec_builder import EngineSettings, SpecBuilder
from mtbench_backends.settings import DEFAULT_CONCURRENCY, ModelSettings
from mtbench_backends.store.jsonl import digest
from mtbench_backends.wire.conversation_check import TOOLS, ignored

_VERDICT_TOKENS = 8
RESTARTS = 2


class Connection:
    """One model's calls to a running engine, with what that engine needs changed in each."""

    def __init__(
        self,
        network: Network,
        server: EngineServer,
        spec: ServerSpec,
        settings: ModelSettings,
        *,
        label: str,
        judge: bool,
    ) -> None:
        self.server, self._label = server, label
        self._network, self._name, self._spec = network, server.model_name(spec), spec
        self._settings, self._judge = replace(settings, key_env=None), judge
        self._remotes: dict[tuple[bool, str, bool], Remote] = {}

    async def __call__(self, request: Request) -> Reply:
        if own := request.temperature is None:
            request = replace(request, temperature=self._spec.contents.sampling["temperature"])
        vllm = self._spec.engine == "vllm"
        if not vllm:
            request = replace(request, messages=_with_calls_apart(request.messages))
        if request.frame and not vllm:
            reply = await self._ask_with_prefill(request, *request.frame)
        else:
            raw_calls = vllm and bool(request.tools) and not self._spec.parses_calls
            reply = await self._remote(own, raw_calls=raw_calls)(request)
        length = reply.usage.input_tokens + reply.usage.output_tokens
        if reply.finish == "length" and 0 < self.server.shortened_context <= length:
            # The server's short context ended the reply, which is no fault of the model's.
            raise Refused(
                "the prompt is too long, because the server's context is only "
                f"{self.server.shortened_context:,} tokens. Use a larger or idle GPU, "
                "--tensor-parallel, or a higher --max-model-len.",
                paid=reply.usage,
            )
        if reply.reasoning and request.frame and reply.text == "".join(request.frame):
            # A reasoning parser that starts inside the thinking mistakes the verdict for thinking.
            reply = replace(reply, text=reply.reasoning.join(request.frame), reasoning="")
        elif reply.reasoning:  # A parser leaves the blank lines that followed the thinking.
            reply = replace(reply, text=reply.text.lstrip())
        return replace(reply, model="")  # The served name says nothing about the weights.

    async def _ask_with_prefill(self, request: Request, start: str, end: str) -> Reply:
        markers, opened = self._spec.thinking.markers, self._spec.thinking.opened
        prefill = f"{markers.closing}\n\n{start}" if markers and opened else start
        # This server ignores stop strings when it batches, so max_tokens ends the reply.
        short = replace(request, max_tokens=min(request.max_tokens, _VERDICT_TOKENS))
        reply = await self._remote(False, prefill)(short)
        middle = reply.text.removeprefix(start).partition(end[:1])[0].partition("\n")[0]
        return replace(reply, text=start + middle + end, finish="stop")

    def _remote(self, own_sampling: bool, prefill: str = "", raw_calls: bool = False) -> Remote:
        if (key := (own_sampling, prefill, raw_calls)) not in self._remotes:
            settings, (origin, socket) = self._settings, self.server.process.address
            # So vLLM needs no parser. The model still sees the tools, and its calls come as text.
            unparsed = {"tool_choice": "none"} if raw_calls else {}
            extra = (self._sampling() if own_sampling else {}) | unparsed | settings.extra
            variables = settings.chat_template_kwargs | ({REPLY_START: prefill} if prefill else {})
            self._remotes[key] = self._network.launched(
                self._name,
                f"{origin}/v1",
                replace(settings, extra=extra, chat_template_kwargs=variables),
                socket=socket,
                engine=self._spec.engine,
                judge=self._judge and not prefill,
                label=self._label,
            )
        return self._remotes[key]

    def _sampling(self) -> dict[str, Any]:
        """The checkpoint's sampling fields but temperature. The server was started without them."""
        sampling = self._spec.contents.sampling
        if self._spec.engine == "vllm":
            return {name: value for name, value in sampling.items() if name != "temperature"}
        cuts = {name: sampling[name] for name in ("top_k", "top_p") if sampling.get(name, 0) > 0}
        return {"generation_config": json.dumps(cuts)}


def _with_calls_apart(messages: list[Message]) -> list[Message]:
    sent = []
    for message in messages:
        if message.get("tool_calls") and message["content"]:
            sent.append(cast(Message, {"role": BESIDE_CALLS, "content": message["content"]}))
        sent.append(message)
    return sent


def _require_tools(spec: ServerSpec, label: str) -> None:
    """What shows without a server. `ConversationCheck` tests the rest on the running one."""
    if "tools" not in spec.contents.template:
        raise ignored(label, TOOLS)
    if not spec.can_call_tools:
        raise UsageError(
            f"the chat template of {label} writes tool calls in a form that mtbench cannot read; "
            'name vLLM\'s parser: --vllm-args="--enable-auto-tool-choice --tool-call-parser NAME"'
        )


class ServedOptions(NamedTuple):
    checkpoint: Checkpoint
    revision: str | None
    settings: ModelSettings
    engine: EngineSettings
    own_sampling: bool


class Served(Model):
    """Its first call leases a server. A call whose server dies is sent again to a new one."""

    def __init__(
        self,
        options: ServedOptions,
        client: GpuClient,
        spec_builder: SpecBuilder,
        scheduler: GpuScheduler,
        network: Network,
        activity: Activity,
    ) -> None:
        self._checkpoint, self._revision, self._settings, self._engine, self._own_sampling = options
        self.slots = asyncio.Semaphore(self._settings.concurrency or DEFAULT_CONCURRENCY)
        self._client, self._spec_builder, self._scheduler = client, spec_builder, scheduler
        self._network, self._activity = network, activity
        self._spec: ServerSpec | None = None
        self._identifying = asyncio.Lock()
        self._connecting = asyncio.Lock()
        self._connected: tuple[Lease, Connection] | None = None
        self._lost_leases: set[Lease] = set()
        self._failure: Error | None = None

    async def identify(self, reader: VerdictReader | None = None) -> str:
        spec = await self._prepare()
        self.thinks, self.opens_thinking = spec.thinking.possible, spec.thinking.opened
        if self._own_sampling:
            return f"{spec.identity}:{digest(sorted(spec.contents.sampling.items()))}"
        return spec.identity

    async def try_logprobs(self, request: Request) -> Reply | bool:
        spec = await self._prepare()
        return spec.engine == "vllm" and not spec.thinking.certain

    async def check(self) -> None:
        await self._spec_builder.check_machine(self._engine)
        await self._spec_builder.read(self._checkpoint, self._engine)

    async def __call__(self, request: Request) -> Reply:
        if request.tools:
            _require_tools(await self._prepare(), self._client.label)
        with self._client.calling():
            while True:
                lease, connection = await self._connect()
                try:
                    async with lease.host.generating():
                        return await connection(request)
                except (Transient, Unavailable):
                    async with self._connecting:
                        process = connection.server.process
                        if not lease.host.broken and await process.is_healthy():
                            raise
                        if lease not in self._lost_leases:
                            self._record_lost_server(lease, await process.exit_reason())

    async def finish(self) -> None:
        self._scheduler.release(self._client)
        self.gpu_seconds = self._scheduler.gpu_seconds.get(self._client, 0.0)
        self._connected = None
        if self._spec:
            self._spec.contents.check_unchanged(loaded=True)

    async def _prepare(self) -> ServerSpec:
        async with self._identifying:
            if self._spec is None:
                self._spec = await self._spec_builder.build(
                    self._checkpoint, self._revision, self._settings, self._engine, self._client
                )
        return self._spec

    async def _connect(self) -> tuple[Lease, Connection]:
        async with self._connecting:
            while self._failure is None:
                try:
                    spec = await self._prepare()
                    lease = await self._scheduler.lease(self._client, spec)
                    if self._connected and self._connected[0] is lease:
                        return self._connected
                    if connection := await self._open(lease, spec):
                        self._connected, self.engine = (lease, connection), connection.server.engine
                        return self._connected
                except CALL_ERRORS as error:
                    self._failure = error
            self._scheduler.release(self._client)
            raise type(self._failure)(str(self._failure))

    async def _open(self, lease: Lease, spec: ServerSpec) -> Connection | None:
        """None if the server was lost, and another is worth a try."""
        await asyncio.wait([lease.server])
        stopped = Transient("the server was stopped while it was loading")
        server = stopped if lease.server.cancelled() else lease.server.result()
        if isinstance(server, Error):
            error = server
        else:
            try:
                await server.load_adapter(spec)
                return Connection(
                    self._network,
                    server,
                    spec,
                    self._settings,
                    label=self._client.label,
                    judge=self._client.judge,
                )
            except CALL_ERRORS:
                spec.contents.check_unchanged()
                if await server.process.is_healthy():
                    raise
                error = Transient(await server.process.exit_reason())
        # Another model's load may have failed for a reason that says nothing about this one.
        own = lease.loaded_for is self._client or isinstance(error, FailedStart)
        if own and not isinstance(error, Transient):
            raise error
        self._record_lost_server(lease, str(error))
        return None

    def _record_lost_server(self, lease: Lease, cause: str) -> None:
        lease.host.give_up()
        self._lost_leases.add(lease)
        if len(self._lost_leases) > RESTARTS:
            self._failure = Unavailable(
                f"its server died {len(self._lost_leases)} times, and is not restarted again: "
                f"{cause}"
            )
        else:
            self._activity.tell(
                f"Restarting the server of {self._client.label}, which died: {cause}"
            )
