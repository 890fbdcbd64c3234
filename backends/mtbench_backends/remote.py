"""One model behind HTTP: the layers, stacked."""

import asyncio
import copy
import itertools
import math
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from mtbench_backends.calls import NOTHING, Backend, Message, Reply, Request, Usage
from mtbench_backends.errors import Error, Refused, Transient, Unavailable, UsageError
from mtbench_backends.pacing.budget import Budget
from mtbench_backends.pacing.cap import SMALLEST, JudgeCap
from mtbench_backends.pacing.limits import Limits
from mtbench_backends.pacing.line import FIRST
from mtbench_backends.pacing.retry import Health, Retrying
from mtbench_backends.pacing.traffic import Reconnection, Traffic
from mtbench_backends.wire.call import Call, Send, Stop
from mtbench_backends.wire.exchange import Exchange
from mtbench_backends.wire.seeds import SeedCheck

# What an estimate assumes of a model.
SECONDS_TO_FIRST_TOKEN = 0.5
TOKENS_PER_SECOND = 70

_arrivals = itertools.count(1)


class Endpoint(Struct):
    """What the models at one address share."""

    concurrency: int
    room: asyncio.Semaphore
    limits: Limits
    traffic: Traffic
    all_traffic: list[Traffic]  # At this address: the candidates', and the judge's.
    health: Health
    seeds: SeedCheck | None


class Remote:
    """A backend. `Network` makes them."""

    def __init__(
        self,
        exchange: Exchange,
        endpoint: Endpoint,
        budget: Budget | None,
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
        self._endpoint = endpoint
        self._prices = exchange.prices
        self._launched = launched
        self._stop = Stop()
        self._checking = asyncio.Lock()
        self._checked = False

        activity, where = exchange.activity, exchange.address.shown
        send: Send = budget.guarding(exchange.send, exchange.prices) if budget else exchange.send
        if endpoint.seeds:
            send = endpoint.seeds.guarding(send, exchange.fields)
        self._reconnection = Reconnection(endpoint.traffic, send)
        send = endpoint.limits.limiting(self._reconnection.send)
        send = Retrying(send, where, endpoint.health, wait, activity, launched).send
        self._send = send = exchange.fields.adapting(send)
        self._cap = (
            JudgeCap(send, self.name, endpoint.limits, activity, thinks=thinks) if judge else None
        )

    async def __call__(self, request: Request) -> Reply:
        call = Call(request, self._stop, (request.priority, next(_arrivals)), request.max_tokens)
        if not self._checked and (self.paid or self._checking.locked()):
            await self.check()
        return await self._settle(self._cap.send if self._cap else self._send, call)

    async def check(self) -> None:
        """Make one tiny call, so that a burst meets a working key, known limits and no 400."""
        async with self._checking:
            self._stop.check()
            if self._checked:
                return
            messages: list[Message] = [{"role": "user", "content": "Reply with the word OK."}]
            if self._cap:
                messages.insert(0, {"role": "system", "content": "You are a helpful assistant."})
            call = Call(Request(messages, 0.0, 16, seed=0), self._stop, FIRST, 16)
            try:
                reply = await self._unrecorded(call)
                if self._cap:
                    self._cap.notice_thinking(call, reply)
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

    async def probe(self, request: Request, *, alone: bool = False) -> Reply:
        """Call ahead of every line, without waiting for `on_reconnect`."""
        call = Call(request, self._stop, FIRST, request.max_tokens, probe=True, alone=alone)
        call.salt = os.urandom(8).hex()
        return await self._unrecorded(call)

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[Backend]:
        """Gives a way to probe, and meanwhile lets no other call of ours reach the server."""
        async with AsyncExitStack() as stack:
            for traffic in self._endpoint.all_traffic:
                await stack.enter_async_context(traffic.alone())
            yield partial(self.probe, alone=True)

    @property
    def on_reconnect(self) -> Callable[[], Awaitable[None]] | None:
        """Awaited after a lost connection, before anything but a probe is sent again."""
        return self._reconnection.hook

    @on_reconnect.setter
    def on_reconnect(self, hook: Callable[[], Awaitable[None]] | None) -> None:
        self._reconnection.hook = hook

    def expect(self, calls: int) -> None:
        """Add to the number of calls that are probably still to come."""
        if self._cap:
            self._cap.expected = max(0, self._cap.expected + calls)

    def estimate(self, usage: Usage) -> Usage:
        """Fill in what these calls would cost, and how long they would take in all."""
        if not usage.calls:
            return NOTHING
        prompt, output = usage.input_tokens / usage.calls, usage.output_tokens / usage.calls
        rates = self._prices.rates(round(prompt))
        dollars = rates and usage.input_tokens * rates.input + usage.output_tokens * rates.output
        waves = math.ceil(usage.calls / self._endpoint.concurrency)
        seconds = max(
            waves * (SECONDS_TO_FIRST_TOKEN + output / TOKENS_PER_SECOND),
            self._endpoint.limits.least_seconds(usage, max(SMALLEST, output)),
        )
        return replace(usage, dollars=dollars, seconds=seconds)

    async def _unrecorded(self, call: Call) -> Reply:
        await self._prices.load()
        try:
            return await self._settle(self._send, call)
        except Error as error:
            error.paid = NOTHING  # It is in the overhead, and must not be counted twice.
            raise
        finally:
            self.overhead += call.paid

    async def _settle(self, send: Send, call: Call) -> Reply:
        """Put the cost of every attempt on the outcome, and stop for good if that is called for."""
        self._stop.check()
        try:
            reply = await send(call)
        except Error as error:
            if isinstance(error, UsageError | Unavailable):
                self._stop.set(error)
            if not call.paid.calls:
                raise
            billed = copy.copy(error)  # Several calls may be raising this one.
            billed.paid = call.paid
            raise billed from None
        return reply if call.paid.calls == 1 else replace(reply, usage=call.paid)
