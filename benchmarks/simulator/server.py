"""The simulator's HTTP server."""

import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import asdict, dataclass, field
from typing import Literal, Self

import orjson
from aiohttp import web
from anyio.from_thread import start_blocking_portal

from benchmarks.simulator import writing
from benchmarks.simulator.batches import Batches
from benchmarks.simulator.calls import Call, Json, Reply, json_response
from benchmarks.simulator.limits import Limits
from benchmarks.simulator.pace import Instant, Pace
from benchmarks.simulator.providers import PROVIDERS

HOST = "127.0.0.1"
Intercept = Callable[[web.Request, Json], Awaitable[web.StreamResponse | None]]


@dataclass(frozen=True)
class Seen:
    """A request as it arrived."""

    path: str
    headers: Mapping[str, str]  # in any letter case
    body: Json  # empty for a GET
    time: float  # on the monotonic clock


@dataclass
class Stats:
    requests: int = 0  # chat requests, whatever became of them
    refused: int = 0  # by a rate limit
    answers: int = 0
    judgments: int = 0
    probes: int = 0  # replies that were asked for logprobs; not counted as answers or judgments
    cut_off: int = 0  # judgments that reached their cap
    cut_off_input_tokens: int = 0
    cut_off_output_tokens: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    flex: int = 0  # replies on that tier
    cache_write_tokens: int = 0
    peak_in_flight: int = 0


@dataclass(kw_only=True)
class Simulator:
    """A model server or a provider. All settings but the first three may change while it runs."""

    provider: str = "vllm"
    limits: Limits = field(default_factory=Limits)
    port: int = 0  # once chosen it is kept, so a restart comes back at the same address
    pace: Pace = field(default_factory=Instant)
    judge: bool = False  # otherwise only models whose name starts with "judge" do
    key: str | None = None  # None takes any key, or none
    models: Collection[str] | None = None  # None serves any name
    weights: dict[str, str] = field(default_factory=dict)  # by model name; the default is the name
    quality: dict[str, float] = field(default_factory=dict)  # by weights, from 1 to 10
    lengths: str = "mt-bench"  # of answers: a key of `writing.ANSWER_TOKENS`
    published: writing.Lengths | None = None  # in place of `lengths`, for the questions in it
    logprobs: bool = True
    # LMDeploy leaves the chosen token out, and OpenAI's newer models may list nothing else.
    top_logprobs: Literal["all", "without chosen", "only chosen"] = "all"
    null_logprobs: bool = False  # the least likely alternative's, as minus infinity in strict JSON
    rejects: Collection[str] = ()  # request fields, or "system" for that role
    thinking_tokens: int = 0  # spent out of the cap before any text
    context_tokens: int | None = None
    cuts_prompts: bool = False  # to half the context, in silence, as Ollama does
    drops_turns: bool = False  # the earliest, until the rest fit, which Ollama tries first
    # How a model's tool calls come. vLLM with no parser takes tools only under `tool_choice: none`.
    tool_parser: Literal["on", "off", "required"] = "on"
    template_ignores: Collection[
        str
    ] = ()  # "tools", "tool_calls" or a role, after the first message
    flex_refusals: float = 0.0  # the share of flex calls that find no capacity
    names_tier: bool = True  # whether a reply says which tier served it
    headers: Mapping[str, str] = field(default_factory=dict)  # that every request must carry
    intercept: Intercept | None = None  # sees each chat request first; None lets it through
    record: bool = True
    batches: Batches = field(default_factory=Batches)

    def __post_init__(self) -> None:
        self.dialect = PROVIDERS[self.provider](self.limits)
        self.stats = Stats()
        self.requests: list[Seen] = []  # chat requests
        self.lookups: list[Seen] = []  # requests to the models routes
        self._in_flight = 0
        self._luck = random.Random(0)
        self._first_admitted = self._last_admitted = self._busy_seconds = 0.0
        self._busy_so_far = self._counted_at = 0.0  # in-flight requests, integrated over time

    @property
    def origin(self) -> str:
        return f"http://{HOST}:{self.port}"

    @property
    def url(self) -> str:
        return f"{self.origin}/v1"

    @property
    def environment(self) -> dict[str, str]:
        """The provider's conventional variables, set to reach this simulator."""
        return self.dialect.environment(self.origin, self.key or "sk-simulated")

    def error(self, fault: str) -> web.Response:
        """The provider's response for a fault that `providers.py` names, for `intercept`."""
        return self.dialect.error(fault)

    def app(self) -> web.Application:
        app = web.Application(client_max_size=2**28)
        for path in self.dialect.chat_paths:
            app.router.add_post(path, self.chat)
        for path in self.dialect.models_paths:
            app.router.add_get(path, self._models)
            app.router.add_get(path + "/{model:.+}", self._models)
        app.router.add_get("/health", self._health)
        app.router.add_get("/stats", self._stats)
        self.batches.mount(app, self)
        return app

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[Self]:
        """Serve on the running loop. Leaving drops the requests in flight, as a crash would."""
        runner = web.AppRunner(
            self.app(), access_log=None, handler_cancellation=True, shutdown_timeout=0.01
        )
        await runner.setup()
        try:
            await web.TCPSite(runner, HOST, self.port, backlog=8192).start()
            self.port = runner.addresses[0][1]
            yield self
        finally:
            await runner.cleanup()

    @contextmanager
    def running(self) -> Iterator[Self]:
        """Serve from a thread."""
        with start_blocking_portal() as portal, portal.wrap_async_context_manager(self.serving()):
            yield self

    async def chat(self, request: web.Request) -> web.StreamResponse:
        self.stats.requests += 1
        try:
            body = orjson.loads(await request.read())
            body.update(request.match_info)  # Azure's older path names the model
            call = self.dialect.read(self._as_shown(body))
        except (ValueError, KeyError, TypeError, AttributeError):
            return self.error("bad_request")
        if self.record:
            self.requests.append(Seen(request.path, request.headers, body, time.monotonic()))
        if self.intercept and (scripted := await self.intercept(request, body)) is not None:
            return scripted
        if (rejection := self._rejection(request, body, call)) is not None:
            return rejection
        if call.flex and self._luck.random() < self.flex_refusals:
            return self.error("no_capacity")
        refusal = self.dialect.admit(call, self._in_flight)
        headers = self.dialect.headers()  # as of arrival, so they are stale by the reply
        if refusal is not None:
            self.stats.refused += 1
            refusal.headers.update(headers)
            return refusal
        reply = self._write(call, body)
        await self._generate(reply)
        self._bill(call, reply, body)
        return self._respond(call, reply, headers)

    def complete(self, request: web.Request, body: Json) -> web.Response:
        """One request of a batch, which meets no limit and takes no time."""
        call = self.dialect.read(body)
        if (rejection := self._rejection(request, body, call)) is not None:
            return rejection
        reply = self._write(call, body)
        self._bill(call, reply, body)
        return self._respond(call, reply, {})

    def allowance_used(self) -> float:
        """The share used of the tightest limit, from the first admitted request to the last."""
        seconds = self._last_admitted - self._first_admitted
        shares = [meter.used(seconds) for meter in self.dialect.meters.values()]
        if self.limits.concurrency and seconds:
            shares.append(self._busy_seconds / (seconds * self.limits.concurrency))
        return min(max(shares, default=0), 1)

    def _as_shown(self, body: Json) -> Json:
        """What of a request reaches the model."""
        if not (ignored := self.template_ignores) and not self.drops_turns:
            return body
        first, *rest = body["messages"]
        messages = [first] + [
            {key: value or "" for key, value in message.items() if key not in ignored}
            for message in rest
            if message["role"] not in ignored
        ]
        shown = {key: body[key] for key in body if key not in ignored} | {"messages": messages}
        start = int(first["role"] == "system")
        while self.drops_turns and self.context_tokens and len(messages) > start + 1:
            if self.dialect.read(shown).prompt_tokens < self.context_tokens:
                break
            del messages[start]
        return shown

    def _rejection(self, request: web.Request, body: Json, call: Call) -> web.Response | None:
        if (denial := self.denial(request, call.model)) is not None:
            return denial
        if (invalid := self.dialect.invalid(request, body)) is not None:
            return invalid
        if fault := self.dialect.tool_fault(body):
            return self.dialect.bad_request(fault)
        if self.tool_parser == "required" and "tools" in body and body.get("tool_choice") != "none":
            return self.dialect.bad_request(
                '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to '
                "be set"
            )
        for name in self.rejects:
            if name in body or any(role == name for role, _ in call.messages):
                return self.dialect.rejected(name)
        if self.context_tokens and call.prompt_tokens >= self.context_tokens:
            if not self.cuts_prompts:
                return self.error("context")
            call.prompt_tokens = self.context_tokens // 2 + 2
        return None

    def denial(self, request: web.Request, model: str | None) -> web.Response | None:
        if self.key:
            sent = request.headers.get
            bearer = sent("Authorization") == f"Bearer {self.key}"
            if not bearer and sent(self.dialect.key_header) != self.key:
                return self.error("bad_key")
        if any(request.headers.get(name) != value for name, value in self.headers.items()):
            return self.error("bad_key")
        if model and self.models is not None and model not in self.models:
            return self.error("unknown_model")
        return None

    def _judges(self, model: str) -> bool:
        return self.judge or model.startswith("judge")

    def _write(self, call: Call, body: Json) -> Reply:
        weights, made = self.weights.get(call.model, call.model), None
        if self._judges(call.model):
            in_json = "response_format" in body
            text = writing.judgment(weights, call.messages, body.get("seed"), in_json)
        else:
            quality = self.quality.get(weights) or writing.default_quality(weights)
            text = writing.answer(
                weights, quality, call.messages, body.get("seed"), self.lengths, self.published
            )
            if made := writing.tool_call([t["name"] for t in call.tools], call.messages, text):
                text = f"<tool_call>{orjson.dumps(made).decode()}</tool_call>"
        wanted = self.thinking_tokens + writing.count_tokens(len(text))
        tokens = min(wanted, call.cap or wanted)
        if self.context_tokens:
            tokens = min(tokens, self.context_tokens - call.prompt_tokens)
        thinking = min(self.thinking_tokens, tokens)
        text = text[: (tokens - thinking) * writing.CHARS_PER_TOKEN]
        logprobs = None
        if self.logprobs and body.get("logprobs"):
            logprobs = writing.logprobs(weights, call.messages, text, body.get("top_logprobs") or 0)
            for token in logprobs:
                token["top_logprobs"] = self._listed(token["top_logprobs"])
        parses = self.tool_parser == "on" and body.get("tool_choice") != "none"
        if made and parses and tokens == wanted:
            return Reply("", tokens, thinking, False, logprobs, made)
        return Reply(text, tokens, thinking, tokens < wanted, logprobs)

    def _listed(self, top: list[Json]) -> list[Json]:
        """`top` begins with the chosen token."""
        if self.null_logprobs and len(top) > 1:
            top = [*top[:-1], top[-1] | {"logprob": None}]
        return {"all": top, "without chosen": top[1:], "only chosen": top[:1]}[self.top_logprobs]

    def _respond(self, call: Call, reply: Reply, headers: dict[str, str]) -> web.Response:
        body, header = self.dialect.write(call, reply), self.dialect.tier_header
        if header or not self.names_tier:
            body.pop("service_tier", None)
        if header and self.names_tier:
            headers[header] = "flex" if call.flex else "standard"
        return json_response(body, headers=headers)

    async def _generate(self, reply: Reply) -> None:
        self._last_admitted = self._count_in_flight(+1)
        self._first_admitted = self._first_admitted or self._last_admitted
        self._busy_seconds = self._busy_so_far
        self.stats.peak_in_flight = max(self.stats.peak_in_flight, self._in_flight)
        try:
            await self.pace.generate(reply.tokens)
        finally:
            self._count_in_flight(-1)

    def _count_in_flight(self, change: int) -> float:
        now = time.monotonic()
        self._busy_so_far += self._in_flight * (now - self._counted_at)
        self._counted_at = now
        self._in_flight += change
        return now

    def _bill(self, call: Call, reply: Reply, body: Json) -> None:
        self.dialect.settle(reply)
        stats = self.stats
        stats.input_tokens += call.prompt_tokens
        stats.output_tokens += reply.tokens
        stats.flex += call.flex
        stats.cache_write_tokens += call.cache_write_tokens
        if body.get("logprobs") and reply.text not in ("A", "B", "m", "M"):  # not a verdict
            stats.probes += 1
        elif not self._judges(call.model):
            stats.answers += 1
        else:
            stats.judgments += 1
            if reply.cut_off:
                stats.cut_off += 1
                stats.cut_off_input_tokens += call.prompt_tokens
                stats.cut_off_output_tokens += reply.tokens

    async def _models(self, request: web.Request) -> web.Response:
        if self.record:
            self.lookups.append(Seen(request.path, request.headers, {}, time.monotonic()))
        name = request.match_info.get("model")
        if (denial := self.denial(request, name)) is not None:
            return denial
        if name:
            return json_response(self.dialect.model(name))
        listed = [self.dialect.model(name) for name in self.models or self.weights]
        return json_response({"object": "list", "data": listed})

    async def _health(self, request: web.Request) -> web.Response:
        return web.Response()

    async def _stats(self, request: web.Request) -> web.Response:
        extra = {"allowance_used": self.allowance_used(), "cpu_seconds": time.process_time()}
        return json_response(asdict(self.stats) | extra)
