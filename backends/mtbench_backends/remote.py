"""One model behind HTTP. `_ask` is a call's loop of attempts, and `_attempt` is one of them."""

import asyncio
import itertools
import math
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from enum import Enum, auto
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from mtbench_backends.calls import NOTHING, Backend, Message, Reply, Request, Usage
from mtbench_backends.errors import Error, Refused, Transient, Unavailable, UsageError
from mtbench_backends.pacing.budget import Account
from mtbench_backends.pacing.cap import SMALLEST, JudgeCap
from mtbench_backends.pacing.limits import Limits, Turn
from mtbench_backends.pacing.line import FIRST, Line, Rank
from mtbench_backends.pacing.retry import Failures, Health, Retries
from mtbench_backends.pacing.stop import Stop
from mtbench_backends.pacing.traffic import Traffic
from mtbench_backends.wire.exchange import Exchange, Received
from mtbench_backends.wire.failures import Rejected, Retry
from mtbench_backends.wire.fields import Written
from mtbench_backends.wire.seeds import SeedCheck

# What an estimate assumes of a model.
SECONDS_TO_FIRST_TOKEN = 0.5
TOKENS_PER_SECOND = 70

_arrivals = itertools.count(1)


class Endpoint(Struct, frozen=True):
    """What the models at one address share."""

    concurrency: int
    room: asyncio.Semaphore  # For conversations and games, each of which may make several calls.
    in_flight: Line
    limits: Limits
    traffic: Traffic
    all_traffic: list[Traffic]  # At this address: the candidates', and the judge's.
    health: Health
    seeds: SeedCheck | None


class Purpose(Enum):
    WORK = auto()
    CHECK = auto()
    PROBE = auto()
    PROBE_ALONE = auto()  # The server has been cleared for it.


class Tries(Struct, frozen=True):
    """How far a call has come."""

    rank: Rank  # Its place in every line. A retry keeps it, so results arrive in order.
    cap: int | None  # None lets the reply run to the end of the context.
    fits_cap: bool = False  # Whether the cap is ours to choose, at the last moment.
    paid: Usage = NOTHING
    failures: Failures = Failures()


class Reconnected(Transient):
    """A connection was lost since `vouch`, so the call was held back. Vouch, and pass `tries`."""

    def __init__(self, tries: Tries) -> None:
        super().__init__("the server may have restarted", paid=tries.paid)
        self.tries = tries


class _Outcome(Struct, frozen=True):
    written: Written
    started: float
    result: Received | Error


class Remote:
    """A backend. `Network` makes them."""

    deferred = False

    def __init__(
        self,
        exchange: Exchange,
        endpoint: Endpoint,
        account: Account | None,
        *,
        wait: float,
        judge: bool,
        thinks: bool,
        official: bool,
        paid: bool,
        launched: bool,
    ) -> None:
        self.name = exchange.name
        self.room = endpoint.room
        self.official = official
        self.paid = paid
        self.overhead = NOTHING  # What checks and probes have cost.
        self.vouched: int | None = None
        self.on_reconnect: Callable[[], Awaitable[None]] | None = None
        self._exchange, self._endpoint, self._account = exchange, endpoint, account
        self._launched = launched
        self._stop = Stop()
        self._checking = asyncio.Lock()
        self._checked = False
        activity, where = exchange.activity, exchange.address.shown
        self._retries = Retries(where, endpoint.health, wait, activity, launched)
        self._cap = JudgeCap(self.name, endpoint.limits, activity, thinks=thinks) if judge else None

    async def __call__(self, request: Request, tries: Tries | None = None) -> Reply:
        if tries is None:
            rank = (request.priority, next(_arrivals))
            tries = Tries(rank, request.max_tokens, fits_cap=bool(self._cap))
            if not self._checked and (self.paid or self._checking.locked()):
                await self.check()
            if self._cap:
                self.expect(-1)
        while self.on_reconnect:
            if self.vouched is None:
                self.vouch(self.losses)
            try:
                return await self._ask(request, tries, Purpose.WORK)
            except Reconnected as lost:
                tries = lost.tries
                async with self._checking:
                    if (losses := self.losses) != self.vouched:
                        await self.on_reconnect()
                        self.vouch(losses)
        return await self._ask(request, tries, Purpose.WORK)

    async def check(self) -> None:
        """Make one tiny call, so that a burst meets a working key, known limits and no 400."""
        async with self._checking:
            self._stop.check()
            if self._checked:
                return
            messages: list[Message] = [{"role": "user", "content": "Reply with the word OK."}]
            if self._cap:
                messages.insert(0, {"role": "system", "content": "You are a helpful assistant."})
            try:
                await self._unrecorded(Request(messages, 0.0, 16, seed=0), Purpose.CHECK)
            except Refused as error:
                # OpenAI can answer so when a model thinks for all of its few tokens.
                if "output limit was reached" not in str(error):
                    self._stop.set(UsageError(str(error)))
            except Transient as error:
                if self._launched:
                    raise
                self._stop.set(Unavailable(str(error)))
            self._stop.check()
            self._checked = True

    async def probe(self, request: Request) -> Reply:
        """Call ahead of every line, whether or not the weights are vouched for."""
        return await self._unrecorded(request, Purpose.PROBE)

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[Backend]:
        """Gives a way to probe, and meanwhile lets no other call of ours reach the server."""
        async with AsyncExitStack() as stack:
            for traffic in self._endpoint.all_traffic:
                await stack.enter_async_context(traffic.alone())
            yield partial(self._unrecorded, purpose=Purpose.PROBE_ALONE)

    async def get(self, route: str) -> bytes | None:
        """Such as /version or /v1/models. None unless it gives 200; `Down` if it is not up."""
        return await self._exchange.transport.get(self._exchange.address.on_server(route))

    @property
    def losses(self) -> int:
        """The connections lost at this address, after each of which the weights may differ."""
        return self._endpoint.traffic.losses

    def vouch(self, losses: int) -> None:
        """The weights were right at this count. Once it grows, calls raise `Reconnected`."""
        self.vouched = losses

    def expect(self, calls: int) -> None:
        """Add to the number of calls that are probably still to come."""
        if self._cap:
            self._cap.expected = max(0, self._cap.expected + calls)

    def estimate(self, usage: Usage, tier: str | None = None) -> Usage:
        """What these calls would cost and how long they would take, by default on our own tier."""
        if not usage.calls:
            return NOTHING
        prompt, output = usage.input_tokens / usage.calls, usage.output_tokens / usage.calls
        tier = self._exchange.fields.tier if tier is None else tier
        rates = self._exchange.prices.rates(round(prompt), tier)
        dollars = rates and usage.input_tokens * rates.input + usage.output_tokens * rates.output
        waves = math.ceil(usage.calls / self._endpoint.concurrency)
        seconds = max(
            waves * (SECONDS_TO_FIRST_TOKEN + output / TOKENS_PER_SECOND),
            self._endpoint.limits.least_seconds(usage, max(SMALLEST, output)),
        )
        return replace(usage, dollars=dollars, seconds=seconds)

    async def _unrecorded(self, request: Request, purpose: Purpose) -> Reply:
        await self._exchange.prices.load()
        try:
            reply = await self._ask(request, Tries(FIRST, request.max_tokens), purpose)
        except Error as error:
            self.overhead += error.paid
            raise type(error)(str(error)) from None  # Without its bill, which is counted now.
        self.overhead += reply.usage
        return reply

    async def _ask(self, request: Request, tries: Tries, purpose: Purpose) -> Reply:
        """Try until there is a reply, and put the bill of every attempt on the outcome."""
        try:
            while True:
                outcome = await self._attempt(request, tries, purpose)
                written, result = outcome.written, outcome.result
                if isinstance(result, Received):
                    reply = result.reply
                    self._endpoint.health.succeeded()
                    if self._cap and purpose is Purpose.CHECK:
                        self._cap.notice_thinking(result)
                    if not (
                        tries.fits_cap
                        and self._cap
                        and self._cap.cut_short(request, written.cap, result)
                    ):
                        return (
                            replace(reply, usage=tries.paid + reply.usage)
                            if tries.paid.calls
                            else reply
                        )
                    cap, paid = self._cap.full(request), tries.paid + reply.usage
                    tries = replace(tries, cap=cap, fits_cap=False, paid=paid)
                    continue
                tries = replace(tries, paid=tries.paid + result.paid)
                if isinstance(result, Rejected):
                    if (adapted := self._exchange.fields.adapt(written, result)) != written.cap:
                        tries = replace(tries, cap=adapted, fits_cap=False)
                elif isinstance(result, Retry):
                    failures = await self._retries.wait_after(
                        result, tries.failures, outcome.started, self._stop
                    )
                    tries = replace(tries, failures=failures)
                else:
                    raise result
        except Reconnected:
            raise
        except Error as error:
            if isinstance(error, UsageError | Unavailable):
                self._stop.set(error)
            raise type(error)(str(error), paid=tries.paid) from None

    async def _attempt(self, request: Request, tries: Tries, purpose: Purpose) -> _Outcome:
        """Wait for a place in flight and for the rate limits, send, and tell them how it went."""
        endpoint, limits = self._endpoint, self._endpoint.limits
        self._may_send(tries, purpose)
        # Calls that were held back for a lone probe keep their places.
        if crowded := purpose is not Purpose.PROBE_ALONE:
            await endpoint.in_flight.enter(tries.rank)
        try:
            cap, turn = await self._wait_turn(request, tries)
            salt = "" if purpose in (Purpose.WORK, Purpose.CHECK) else os.urandom(8).hex()
            crowd = await endpoint.traffic.enter(tries.rank) if crowded else 0
            written, started = self._exchange.fields.write(request, cap, salt), time.monotonic()
            headers: Mapping[str, str] = {}
            result: Received | BaseException
            held = None
            try:
                if await self._drops_seed(request):
                    written = self._exchange.fields.write(request, cap, salt)
                if self._account:
                    held = await self._account.set_aside(written, tries.rank, self._stop)
                self._may_send(tries, purpose)
                response = await self._exchange.send(written)
                headers = response.headers
                result = self._exchange.read(written, response)
            except BaseException as error:
                result = error
            bill = result.reply.usage if isinstance(result, Received) else result
            if self._account and held is not None:
                self._account.settle(held, written, bill)
            if crowded:
                endpoint.traffic.leave(crowd, None if isinstance(result, Received) else result)
            if not isinstance(result, Received | Error):
                raise result
            await limits.learn(turn, request, headers, bill)
            return _Outcome(written, started, result)
        finally:
            if crowded:
                endpoint.in_flight.leave()

    async def _wait_turn(self, request: Request, tries: Tries) -> tuple[int | None, Turn]:
        limits, fitter = self._endpoint.limits, self._cap if tries.fits_cap else None
        if not limits.active:
            return fitter.full(request) if fitter else tries.cap, Turn(time.monotonic())
        await limits.line.enter(tries.rank)
        try:
            cap = fitter.fitted(request) if fitter else tries.cap
            return cap, await limits.take(request, cap or request.max_tokens, self._stop)
        finally:
            limits.line.leave()

    def _may_send(self, tries: Tries, purpose: Purpose) -> None:
        self._stop.check()
        if purpose is Purpose.WORK and self.vouched not in (None, self._endpoint.traffic.losses):
            raise Reconnected(tries)

    async def _drops_seed(self, request: Request) -> bool:
        seeds = self._endpoint.seeds
        if not seeds or seeds.harmless or request.temperature == 0 or not await seeds.would_crash():
            return False
        self._exchange.fields.drop(
            "seed", "vLLM's CPU engine gets no seed, since one can crash it."
        )
        return True
