"""One model behind HTTP. `_ask` is a call's loop of attempts, and `_attempt` is one of them."""

import asyncio
import itertools
import math
import os
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from enum import Enum, auto

from msgspec import Struct
from msgspec.structs import replace

from mtbench_backends.calls import NOTHING, Message, Reply, Request, Usage
from mtbench_backends.errors import Error, Refused, Transient, Unavailable, UsageError
from mtbench_backends.model.thinking import TEST_QUESTION, ThinkingSigns
from mtbench_backends.pacing.budget import Account
from mtbench_backends.pacing.limits import Permit, RateLimits
from mtbench_backends.pacing.max_tokens import SMALLEST_MAX_TOKENS, JudgeMaxTokens
from mtbench_backends.pacing.retry import EndpointHealth, FailedAttempts, RetryPolicy
from mtbench_backends.pacing.traffic import Traffic
from mtbench_backends.pacing.waiting import FIRST, PrioritySemaphore, Rank, StopSignal
from mtbench_backends.wire.conversation_check import (
    ConversationCheck,
    Counts,
    is_plain_chat,
    parts_of,
    probes_of_length,
    probes_of_part,
)
from mtbench_backends.wire.exchange import Exchange
from mtbench_backends.wire.failures import Rejected, Retry
from mtbench_backends.wire.fields import PreparedRequest, without_system
from mtbench_backends.wire.prices import PaymentMode, has_half_price, takes_only_batches
from mtbench_backends.wire.server_faults import NO_SEED, SeedCheck, TruncationCheck, lengthened

# What an estimate assumes of a model.
SECONDS_TO_FIRST_TOKEN = 0.5
TOKENS_PER_SECOND = 70

# A provider may serve a flex call at full price. After this many in a row, it serves all so.
_FULL_PRICE_IN_A_ROW = 10

_arrivals = itertools.count(1)


class Endpoint(Struct, frozen=True):
    """What the models at one address share."""

    concurrency: int
    slots: asyncio.Semaphore  # For conversations and games, each of which may make several calls.
    in_flight: PrioritySemaphore
    sockets: PrioritySemaphore  # Shared with every other endpoint.
    limits: RateLimits
    traffic: Traffic
    all_traffic: list[Traffic]  # At this address: the candidates', and the judge's.
    health: EndpointHealth
    seeds: SeedCheck | None


class Purpose(Enum):
    WORK = auto()
    CHECK = auto()
    PROBE = auto()
    PROBE_ALONE = auto()  # A probe while no other call of ours is at the server.


class CallState(Struct, frozen=True):
    """A call's state from one attempt to the next."""

    rank: Rank  # Its place in every line. A retry keeps it, so results arrive in order.
    max_tokens: int | None  # None lets the reply run to the end of the context.
    fits_max_tokens: bool = False  # Whether we choose `max_tokens`, just before sending.
    without_system: bool = False  # To see whether it is that role which the server rejects.
    # It is held back once `lost_connections` is another number. With None, it never is.
    lost_connections: int | None = None
    paid: Usage = NOTHING
    failures: FailedAttempts = FailedAttempts()


class _NotSent(Error):
    """The outcome of an attempt that was held back while it waited. It is never raised."""


def _options_in(request: Request) -> set[str]:
    """What only some requests have, and a model may reject."""
    has = {
        "system": request.messages[0]["role"] == "system",
        "logprobs": request.logprobs is not None,
    }
    return {name for name in has if has[name]}


def _check_request(*, system: bool) -> Request:
    messages: list[Message] = [{"role": "user", "content": TEST_QUESTION}]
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
        payment: PaymentMode,
        judge: bool,
        thinks: bool | None,
        official: bool,
        paid: bool,
        launched: bool,
    ) -> None:
        self.name = exchange.name
        self.where = exchange.address.shown
        self.slots = endpoint.slots
        self.official = official
        self.paid = paid
        self.deferred = payment == "batch"
        self.only_batches = takes_only_batches(exchange.provider, payment)
        self.overhead = NOTHING  # What checks and probes have cost.
        self.served_as = ""  # The model that the reply to its check named.
        self._exchange, self._endpoint, self._account = exchange, endpoint, account
        self._launched, self._payment, self._judge = launched, payment, judge
        self._stop = StopSignal()
        self._checking = asyncio.Lock()
        self._checked = False
        self._options_tried: set[str] = set()  # By checks and probes.
        activity = exchange.activity
        self._retries = RetryPolicy(self.where, endpoint.health, wait, activity, launched)
        by_name = exchange.provider.thinks(self.name)
        self._thinking = ThinkingSigns(self.name, activity, by_effort=thinks, by_name=by_name)
        self._max_tokens = (
            JudgeMaxTokens(exchange.writer, endpoint.limits, self._thinking) if judge else None
        )
        # Providers, and the servers that we launch, reject a prompt that does not fit.
        self._truncation_check = None if official or launched else TruncationCheck(self.name)
        self._checking_truncation = asyncio.Lock()
        may_cut = not (official or launched or judge)
        self._conversation_check = ConversationCheck(self.name, may_cut=may_cut)
        self._checking_conversation = asyncio.Lock()

    async def __call__(self, request: Request) -> Reply:
        reply = await self._ask(request, await self._begin_call(request), Purpose.WORK)
        assert isinstance(reply, Reply)  # Only `call_unless_disconnected` holds a call back.
        return reply

    async def call_unless_disconnected(
        self, request: Request, lost_connections: int, state: CallState | None = None
    ) -> Reply | CallState:
        """Gives `CallState` in place of a reply once more than `lost_connections` have been lost.

        The server may have restarted with other weights. Probe it, and call again with the new
        count and that `state`.
        """
        state = replace(state or await self._begin_call(request), lost_connections=lost_connections)
        return await self._ask(request, state, Purpose.WORK)

    async def _begin_call(self, request: Request) -> CallState:
        rank = (request.priority, next(_arrivals))
        if not self._checked and (self.paid or self._checking.locked()):
            await self.check()
        self.expect(-1)
        if not is_plain_chat(request):
            # First, or a rejection of this one's roles would be blamed on the system role.
            await self._check_options_of(request)
            await self._refuse_ignored_parts(request)
        if not self._conversation_check.fits(request):  # Now, so that no paid reply waits for it.
            await self._refuse_dropped_turns(request)
        return CallState(rank, request.max_tokens, fits_max_tokens=self._judge)

    async def check(self) -> None:
        """Make one tiny call, so that a burst meets a working key, known limits and no 400."""
        async with self._checking:
            self._stop.check()
            if self._checked:
                return
            try:
                request = _check_request(system=self._judge)
                reply = await self._unrecorded(request, Purpose.CHECK)
                self.served_as = reply.model
                while self._payment == "flex" and self._exchange.prices.full_price_in_a_row:
                    await self._unrecorded(request, Purpose.CHECK)
                if self._judge:
                    self._thinking.see_judge_reply(reply)
            except Refused as error:
                # OpenAI can answer so when a model thinks for all of its few tokens.
                if "output limit was reached" not in str(error):
                    has_batches = self._payment == "flex" and self._exchange.provider.batches
                    hint = " (if it takes only batches, use --batch)" if has_batches else ""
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

    async def _refuse_ignored_parts(self, request: Request) -> None:
        check = self._conversation_check
        for part in parts_of(request):
            if not check.knows(part):
                async with self._checking_conversation:
                    if not check.knows(part):
                        check.learn_part(part, await self._count_tokens(*probes_of_part(part)))
            check.refuse_if_ignored(part)

    async def _refuse_dropped_turns(self, request: Request) -> None:
        check = self._conversation_check
        async with self._checking_conversation:
            if not check.fits(request):
                check.learn_length(request, await self._count_tokens(*probes_of_length(request)))

    async def _count_tokens(self, first: Request, second: Request) -> Counts:
        try:
            one, other = await self.probe(first), await self.probe(second)
        except (Refused, Transient) as error:
            return error
        return one.usage.input_tokens, other.usage.input_tokens

    async def probe(self, request: Request, *, alone: bool = False) -> Reply:
        """Call ahead of every line. Within `alone()`, only a probe with `alone` is sent."""
        return await self._unrecorded(request, Purpose.PROBE_ALONE if alone else Purpose.PROBE)

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        """Wait for our calls at this address to end, and hold new ones back meanwhile."""
        async with AsyncExitStack() as stack:
            for traffic in self._endpoint.all_traffic:
                await stack.enter_async_context(traffic.alone())
            yield

    async def get(self, route: str) -> bytes | None:
        """Such as /version or /v1/models. None unless it gives 200; `Down` if it is not up."""
        return await self._exchange.transport.get(self._exchange.address.on_server(route))

    @property
    def lost_connections(self) -> int:
        """The connections lost at this address, after each of which the weights may differ."""
        return self._endpoint.traffic.lost_connections

    @property
    def thinks(self) -> bool:
        """Whether it may think first: by its effort, by its name, or by a check or a probe."""
        return self._thinking.may_think

    @property
    def may_give_logprobs(self) -> bool:
        """As far as is known without a call."""
        return self._exchange.writer.gives_logprobs

    def expect(self, calls: int) -> None:
        """Add to the number of calls that are probably still to come."""
        if self._max_tokens:
            self._max_tokens.expect(calls)

    def estimate(self, usage: Usage, half_price: bool | None = None) -> Usage:
        """Fill in what these calls would cost, by default as they will be paid, and their time."""
        if not usage.calls:
            return NOTHING
        prompt, output = usage.input_tokens / usage.calls, usage.output_tokens / usage.calls
        exchange = self._exchange
        tier = "batch" if self.deferred else exchange.writer.tier
        if half_price is not None:
            tier = "batch" if half_price else ""
        rates = exchange.prices.rates(round(prompt), tier)
        if half_price and not has_half_price(self.name, exchange.provider, exchange.prices):
            rates = None
        dollars = rates and usage.input_tokens * rates.input + usage.output_tokens * rates.output
        waves = math.ceil(usage.calls / self._endpoint.concurrency)
        seconds = max(
            waves * (SECONDS_TO_FIRST_TOKEN + output / TOKENS_PER_SECOND),
            self._endpoint.limits.least_seconds(usage, max(SMALLEST_MAX_TOKENS, output)),
        )
        return replace(usage, dollars=dollars, seconds=seconds)

    async def _unrecorded(self, request: Request, purpose: Purpose) -> Reply:
        """A check or a probe, which is billed as overhead and is not stored in the journal."""
        await self._exchange.prices.load()
        self._options_tried |= _options_in(request)
        try:
            reply = await self._ask(request, CallState(FIRST, request.max_tokens), purpose)
        except Error as error:
            self.overhead += error.paid
            raise type(error)(str(error)) from None  # Without its bill, which is counted now.
        assert isinstance(reply, Reply)  # Checks and probes are never held back.
        self.overhead += reply.usage
        self._thinking.see_probe(reply)
        return reply

    async def _ask(self, request: Request, state: CallState, purpose: Purpose) -> Reply | CallState:
        """Try until there is a reply or the call is held back. The outcome has every try's bill."""
        try:
            while self._may_send(state):
                if not (attempt := await self._attempt(request, state, purpose)):
                    break
                prepared, sent_at, outcome = attempt
                earlier = state.paid
                bill = outcome.usage if isinstance(outcome, Reply) else outcome.paid
                state = replace(state, paid=earlier + bill if earlier.calls else bill)
                if isinstance(outcome, Reply) and purpose is Purpose.WORK:
                    self._record_judge_reply(prepared, outcome)
                match outcome:
                    case Reply() if state.fits_max_tokens and (
                        more := self._more_tokens_for(prepared, outcome)
                    ):
                        state = replace(state, max_tokens=more, fits_max_tokens=False)
                    case Reply():
                        if state.without_system:
                            self._exchange.writer.move_system()
                        cut = self._truncation_check if purpose is Purpose.WORK else None
                        if cut and cut.suspects(request, bill.input_tokens):
                            await self._refuse_if_cut(cut, request, bill.input_tokens)
                        return replace(outcome, usage=state.paid) if earlier.calls else outcome
                    case Rejected():
                        state = self._adapted(state, prepared, outcome)
                    case Retry():
                        failures = await self._retries.wait_after(
                            outcome, state.failures, sent_at, self._stop
                        )
                        state = replace(state, failures=failures)
                    case _:
                        raise outcome
        except Error as error:
            if isinstance(error, UsageError | Unavailable):
                self._stop.set(error)
            raise type(error)(str(error), paid=state.paid) from None
        return state

    async def _attempt(
        self, request: Request, state: CallState, purpose: Purpose
    ) -> tuple[PreparedRequest, float, Reply | Error] | None:
        """Pass the concurrency, the rate limits and the budget; send; tell each how it went.

        Gives None if the call was held back while it waited.
        """
        exchange, endpoint, account = self._exchange, self._endpoint, self._account
        # Calls that were held back for a lone probe keep their places, so it takes none.
        if in_line := purpose is not Purpose.PROBE_ALONE:
            await endpoint.in_flight.enter(state.rank)
        try:
            if not (permitted := await self._wait_for_permit(request, state)):
                return None
            max_tokens, permit = permitted
            request = without_system(request) if state.without_system else request
            salt = "" if purpose in (Purpose.WORK, Purpose.CHECK) else os.urandom(8).hex()
            in_flight = await endpoint.traffic.enter(state.rank) if in_line else 0
            prepared, held = None, None
            headers: Mapping[str, str] = {}
            outcome: Reply | BaseException
            sent_at = None  # Until it has a socket.
            try:
                # Last, so that calls which wait for a rate limit keep none from other models.
                await endpoint.sockets.enter(state.rank)
                sent_at = time.monotonic()
                # Written only now, so that it has the latest adaptations.
                prepared = exchange.writer.write(request, max_tokens, salt)
                if endpoint.seeds and await endpoint.seeds.would_crash(prepared):
                    exchange.writer.drop("seed", NO_SEED)
                    prepared = exchange.writer.write(request, max_tokens, salt)
                if account:
                    held = await account.set_aside(prepared, state.rank, self._stop)
                if self._may_send(state):
                    response = await exchange.send(prepared)
                    headers = response.headers
                    outcome = exchange.receive(prepared, response)
                    endpoint.health.succeeded()
                else:
                    outcome = _NotSent("the server may have restarted")
            except BaseException as error:
                outcome = error
            if sent_at is not None:
                endpoint.sockets.leave()
            bill = outcome.usage if isinstance(outcome, Reply) else outcome
            if account and prepared and held is not None:
                account.settle(held, prepared, bill)
            if in_line:
                endpoint.traffic.leave(in_flight, bill)
            if not isinstance(outcome, Reply) and not (prepared and isinstance(outcome, Error)):
                raise outcome
            assert prepared and sent_at is not None
            # This never suspends, so no cancellation can lose the reply here.
            await endpoint.limits.learn(permit, request, headers, bill)
            return None if isinstance(outcome, _NotSent) else (prepared, sent_at, outcome)
        finally:
            if in_line:
                endpoint.in_flight.leave()

    async def _refuse_if_cut(self, check: TruncationCheck, request: Request, tokens: int) -> None:
        async with self._checking_truncation:
            if not check.knows(tokens):
                try:
                    longer = (await self.probe(lengthened(request))).usage.input_tokens
                except Refused:  # This server rejects a prompt that does not fit, so it cuts none.
                    longer = 0
                check.learn(tokens, longer)
        check.refuse_if_cut(tokens)

    def _record_judge_reply(self, prepared: PreparedRequest, reply: Reply) -> None:
        if not self._max_tokens:
            return
        # Only these are quick to see, and a finished reply with inline thinking had enough tokens.
        if reply.finish == "length" or reply.reasoning_tokens or reply.reasoning:
            self._thinking.see_judge_reply(reply)
        self._max_tokens.record_length(prepared, reply)

    def _more_tokens_for(self, prepared: PreparedRequest, reply: Reply) -> int | None:
        """All that a judge may have, if we gave it too few."""
        fitter = self._max_tokens
        return (
            fitter.full(prepared.request) if fitter and fitter.cut_short(prepared, reply) else None
        )

    def _adapted(
        self, state: CallState, prepared: PreparedRequest, rejected: Rejected
    ) -> CallState:
        fields = self._exchange.writer
        try:
            max_tokens = fields.adapt(prepared, rejected)
        except Refused:
            if fields.may_dislike_system(prepared.request, rejected):
                return replace(state, without_system=True)
            raise
        if max_tokens == prepared.max_tokens:
            return state
        return replace(state, max_tokens=max_tokens, fits_max_tokens=False)

    async def _wait_for_permit(
        self, request: Request, state: CallState
    ) -> tuple[int | None, Permit] | None:
        """Wait for the rate limits. Gives the `max_tokens` that they were charged for."""
        limits, fitter = self._endpoint.limits, self._max_tokens if state.fits_max_tokens else None
        if not limits.active:
            return fitter.full(request) if fitter else state.max_tokens, limits.take_freely()
        await limits.line.enter(state.rank)
        try:
            if self._is_held_back(state):  # It will not be sent, so it must use up no limit.
                return None
            tokens = fitter.fitted(request) if fitter else state.max_tokens
            return tokens, await limits.take(request, tokens or request.max_tokens, self._stop)
        finally:
            limits.line.leave()

    def _may_send(self, state: CallState) -> bool:
        """False if this call is held back. Raises if no call may be sent any more."""
        self._stop.check()
        if (
            self._payment == "flex"
            and self._exchange.prices.full_price_in_a_row >= _FULL_PRICE_IN_A_ROW
        ):
            raise UsageError(
                f"{self.name} is billed at full price, although the flex tier was requested; try "
                "--batch, or leave out --half-price"
            )
        return not self._is_held_back(state)

    def _is_held_back(self, state: CallState) -> bool:
        return state.lost_connections not in (None, self.lost_connections)
