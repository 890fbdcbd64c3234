"""One model behind HTTP. `_ask` is a call's loop of attempts, and `_attempt` is one of them."""

import asyncio
import itertools
import math
import os
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from enum import Enum, auto
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from mtbench_backends.calls import NOTHING, Backend, Message, Reply, Request, Usage
from mtbench_backends.errors import Error, Refused, Transient, Unavailable, UsageError
from mtbench_backends.pacing.budget import Account
from mtbench_backends.pacing.cap import SMALLEST, JudgeCap
from mtbench_backends.pacing.limits import Limits, Permit
from mtbench_backends.pacing.line import FIRST, Rank, WaitingLine
from mtbench_backends.pacing.retry import Failures, Health, Retries
from mtbench_backends.pacing.stop import Stop
from mtbench_backends.pacing.traffic import Traffic
from mtbench_backends.wire.cut_prompts import CutPrompts
from mtbench_backends.wire.exchange import Exchange
from mtbench_backends.wire.failures import Rejected, Retry
from mtbench_backends.wire.fields import Written, without_system
from mtbench_backends.wire.half_price import Way, has_half_price, takes_only_batches
from mtbench_backends.wire.seeds import NO_SEED, SeedCheck

# What an estimate assumes of a model.
SECONDS_TO_FIRST_TOKEN = 0.5
TOKENS_PER_SECOND = 70

# It needs a little thought, which a model that chooses whether to think then shows.
_CHECK = "What is 17 times 23? Reply with the number alone."
# A provider may serve a flex call at full price. After this many in a row, it serves all so.
_FULL_PRICE_IN_A_ROW = 10

_arrivals = itertools.count(1)


class Endpoint(Struct, frozen=True):
    """What the models at one address share."""

    concurrency: int
    room: asyncio.Semaphore  # For conversations and games, each of which may make several calls.
    in_flight: WaitingLine
    sockets: WaitingLine  # Shared with every other endpoint.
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
    without_system: bool = False  # To see whether it is that role which the server rejects.
    paid: Usage = NOTHING
    failures: Failures = Failures()


class Reconnected(Transient):
    """A connection was lost since `vouch`, so the call was held back. Vouch, and pass `tries`."""

    def __init__(self, tries: Tries) -> None:
        super().__init__("the server may have restarted", paid=tries.paid)
        self.tries = tries


def _options_in(request: Request) -> set[str]:
    """What only some requests have, and a model may reject."""
    has = {
        "system": request.messages[0]["role"] == "system",
        "logprobs": request.logprobs is not None,
    }
    return {name for name in has if has[name]}


def _check_request(*, system: bool) -> Request:
    messages: list[Message] = [{"role": "user", "content": _CHECK}]
    if system:
        messages.insert(0, {"role": "system", "content": "You are a helpful assistant."})
    return Request(messages, 0.0, 16, seed=0)


class Remote:
    """A backend. `Network` makes them."""

    uses_batches = False  # Now, or in an earlier run in this folder.

    def __init__(
        self,
        exchange: Exchange,
        endpoint: Endpoint,
        account: Account | None,
        *,
        wait: float,
        way: Way,
        judge: bool,
        thinks: bool | None,
        official: bool,
        paid: bool,
        launched: bool,
    ) -> None:
        self.name = exchange.name
        self.where = exchange.address.shown
        self.room = endpoint.room
        self.official = official
        self.paid = paid
        self.deferred = way == "batch"
        self.only_batches = takes_only_batches(exchange.provider, way)
        # Or may: by its effort, by its name, or by a check or a probe.
        self.thinks = exchange.provider.thinks(self.name) if thinks is None else thinks
        self.overhead = NOTHING  # What checks and probes have cost.
        self.served_as = ""  # The model that the reply to its check named.
        self.vouched: int | None = None
        self._exchange, self._endpoint, self._account = exchange, endpoint, account
        self._launched, self._way = launched, way
        self._stop = Stop()
        self._checking = asyncio.Lock()
        self._checked = False
        self._options_tried: set[str] = set()  # By checks and probes.
        activity = exchange.activity
        self._retries = Retries(self.where, endpoint.health, wait, activity, launched)
        self._cap = JudgeCap(exchange, endpoint.limits, thinks=bool(thinks)) if judge else None
        # Providers, and the servers that we launch, reject a prompt that does not fit.
        self._cut_prompts = None if official or launched else CutPrompts(self.name)

    async def __call__(self, request: Request, tries: Tries | None = None) -> Reply:
        if tries is None:
            rank = (request.priority, next(_arrivals))
            tries = Tries(rank, request.max_tokens, fits_cap=bool(self._cap))
            if not self._checked and (self.paid or self._checking.locked()):
                await self.check()
            if self._cap:
                self.expect(-1)
        return await self._ask(request, tries, Purpose.WORK)

    async def check(self) -> None:
        """Make one tiny call, so that a burst meets a working key, known limits and no 400."""
        async with self._checking:
            self._stop.check()
            if self._checked:
                return
            try:
                request = _check_request(system=bool(self._cap))
                reply = await self._unrecorded(request, Purpose.CHECK)
                self.served_as = reply.model
                while self._way == "flex" and self._exchange.prices.full_price_in_a_row:
                    await self._unrecorded(request, Purpose.CHECK)
                if self._cap:
                    self._cap.notice_thinking(reply)
            except Refused as error:
                # OpenAI can answer so when a model thinks for all of its few tokens.
                if "output limit was reached" not in str(error):
                    other_way = self._way == "flex" and self._exchange.provider.batches
                    hint = " (if it takes only batches, use --batch)" if other_way else ""
                    self._stop.set(UsageError(f"{error}{hint}"))
            except Transient as error:
                if self._launched:
                    raise
                self._stop.set(Unavailable(str(error)))
            self._stop.check()
            self._checked = True

    async def _check_options_of(self, request: Request) -> None:
        """One more tiny call, if the request has an option that no check has tried."""
        options = _options_in(request)
        async with self._checking:
            if not options <= self._options_tried:
                tiny = _check_request(system="system" in options)
                with suppress(Refused, Transient):  # The request itself will then show more.
                    await self._unrecorded(replace(tiny, logprobs=request.logprobs), Purpose.CHECK)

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

    @property
    def may_give_logprobs(self) -> bool:
        """As far as is known without a call."""
        return self._exchange.fields.gives_logprobs

    def vouch(self, losses: int) -> None:
        """The weights were right at this count. Once it grows, calls raise `Reconnected`."""
        self.vouched = losses

    def expect(self, calls: int) -> None:
        """Add to the number of calls that are probably still to come."""
        if self._cap:
            self._cap.expected = max(0, self._cap.expected + calls)

    def estimate(self, usage: Usage, half_price: bool | None = None) -> Usage:
        """Fill in what these calls would cost, by default as they will be paid, and their time."""
        if not usage.calls:
            return NOTHING
        prompt, output = usage.input_tokens / usage.calls, usage.output_tokens / usage.calls
        exchange = self._exchange
        tier = "batch" if self.deferred else exchange.fields.tier
        if half_price is not None:
            tier = "batch" if half_price else ""
        rates = exchange.prices.rates(round(prompt), tier)
        if half_price and not has_half_price(self.name, exchange.provider, exchange.prices):
            rates = None
        dollars = rates and usage.input_tokens * rates.input + usage.output_tokens * rates.output
        waves = math.ceil(usage.calls / self._endpoint.concurrency)
        seconds = max(
            waves * (SECONDS_TO_FIRST_TOKEN + output / TOKENS_PER_SECOND),
            self._endpoint.limits.least_seconds(usage, max(SMALLEST, output)),
        )
        return replace(usage, dollars=dollars, seconds=seconds)

    async def _unrecorded(self, request: Request, purpose: Purpose) -> Reply:
        await self._exchange.prices.load()
        self._options_tried |= _options_in(request)
        try:
            reply = await self._ask(request, Tries(FIRST, request.max_tokens), purpose)
        except Error as error:
            self.overhead += error.paid
            raise type(error)(str(error)) from None  # Without its bill, which is counted now.
        self.overhead += reply.usage
        self.thinks = self.thinks or reply.may_have_thought
        return reply

    async def _ask(self, request: Request, tries: Tries, purpose: Purpose) -> Reply:
        """Try until there is a reply, and put the bill of every attempt on the outcome."""
        fitter = self._cap if purpose is Purpose.WORK else None
        try:
            while True:
                written, sent_at, outcome = await self._attempt(request, tries, purpose)
                earlier = tries.paid
                bill = outcome.usage if isinstance(outcome, Reply) else outcome.paid
                tries = replace(tries, paid=earlier + bill if earlier.calls else bill)
                match outcome:
                    case Reply() if (
                        fitter and fitter.cut_short(written, outcome) and tries.fits_cap
                    ):
                        tries = replace(tries, cap=fitter.full(request), fits_cap=False)
                    case Reply():
                        if tries.without_system:
                            self._exchange.fields.move_system()
                        cut = self._cut_prompts if purpose is Purpose.WORK else None
                        if cut and cut.suspects(request, bill.input_tokens):
                            await cut.refuse_if_cut(request, bill.input_tokens, self.probe)
                        return replace(outcome, usage=tries.paid) if earlier.calls else outcome
                    case Rejected():
                        tries = self._adapted(tries, written, outcome)
                    case Retry():
                        failures = await self._retries.wait_after(
                            outcome, tries.failures, sent_at, self._stop
                        )
                        tries = replace(tries, failures=failures)
                    case _:
                        raise outcome
        except Reconnected:
            raise
        except Error as error:
            if isinstance(error, UsageError | Unavailable):
                self._stop.set(error)
            raise type(error)(str(error), paid=tries.paid) from None

    async def _attempt(
        self, request: Request, tries: Tries, purpose: Purpose
    ) -> tuple[Written, float, Reply | Error]:
        """Pass the concurrency, the rate limits and the budget; send; tell each how it went."""
        exchange, endpoint, account = self._exchange, self._endpoint, self._account
        self._may_send(tries, purpose)
        # Calls that were held back for a lone probe keep their places, so it takes none.
        if in_line := purpose is not Purpose.PROBE_ALONE:
            await endpoint.in_flight.enter(tries.rank)
        try:
            cap, turn = await self._wait_turn(request, tries)
            request = without_system(request) if tries.without_system else request
            salt = "" if purpose in (Purpose.WORK, Purpose.CHECK) else os.urandom(8).hex()
            crowd = await endpoint.traffic.enter(tries.rank) if in_line else 0
            written, held = None, None
            headers: Mapping[str, str] = {}
            outcome: Reply | BaseException
            sent_at = None  # Until it has a socket.
            try:
                # Last, so that calls which wait for a rate limit keep none from other models.
                await endpoint.sockets.enter(tries.rank)
                sent_at = time.monotonic()
                written = exchange.fields.write(request, cap, salt)  # With the latest adaptations.
                if endpoint.seeds and await endpoint.seeds.would_crash(written):
                    exchange.fields.drop("seed", NO_SEED)
                    written = exchange.fields.write(request, cap, salt)
                if account:
                    held = await account.set_aside(written, tries.rank, self._stop)
                self._may_send(tries, purpose)
                response = await exchange.send(written)
                headers = response.headers
                outcome = exchange.read(written, response)
                endpoint.health.succeeded()
            except BaseException as error:
                outcome = error
            if sent_at is not None:
                endpoint.sockets.leave()
            bill = outcome.usage if isinstance(outcome, Reply) else outcome
            if account and written and held is not None:
                account.settle(held, written, bill)
            if in_line:
                endpoint.traffic.leave(crowd, bill)
            if not isinstance(outcome, Reply) and not (written and isinstance(outcome, Error)):
                raise outcome
            assert written and sent_at is not None
            await endpoint.limits.learn(turn, request, headers, bill)
            return written, sent_at, outcome
        finally:
            if in_line:
                endpoint.in_flight.leave()

    def _adapted(self, tries: Tries, written: Written, rejected: Rejected) -> Tries:
        fields = self._exchange.fields
        try:
            cap = fields.adapt(written, rejected)
        except Refused:
            if fields.may_dislike_system(written.request, rejected):
                return replace(tries, without_system=True)
            raise
        return tries if cap == written.cap else replace(tries, cap=cap, fits_cap=False)

    async def _wait_turn(self, request: Request, tries: Tries) -> tuple[int | None, Permit]:
        limits, fitter = self._endpoint.limits, self._cap if tries.fits_cap else None
        if not limits.active:
            return fitter.full(request) if fitter else tries.cap, limits.take_freely()
        await limits.line.enter(tries.rank)
        try:
            cap = fitter.fitted(request) if fitter else tries.cap
            return cap, await limits.take(request, cap or request.max_tokens, self._stop)
        finally:
            limits.line.leave()

    def _may_send(self, tries: Tries, purpose: Purpose) -> None:
        self._stop.check()
        if (
            self._way == "flex"
            and self._exchange.prices.full_price_in_a_row >= _FULL_PRICE_IN_A_ROW
        ):
            raise UsageError(
                f"{self.name} is billed at full price, although we ask for the flex tier; "
                "try --batch, or leave out --half-price"
            )
        if purpose is Purpose.WORK and self.vouched not in (None, self._endpoint.traffic.losses):
            raise Reconnected(tries)
