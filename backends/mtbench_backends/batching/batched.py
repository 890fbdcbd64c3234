"""A provider's model whose calls go in batches, or went in them on an earlier run."""

import asyncio
from contextlib import suppress
from typing import Any

import orjson
from msgspec.structs import replace

from mtbench_backends.batching.courier import Courier, Parcel
from mtbench_backends.batching.ledger import Batch
from mtbench_backends.batching.window import says_queue_is_full
from mtbench_backends.calls import NOTHING, Reply, Request, Usage
from mtbench_backends.errors import Error, Refused, Transient, Unavailable, UsageError
from mtbench_backends.remote import Remote, Tries
from mtbench_backends.store.jsonl import digest
from mtbench_backends.wire.failures import Rejected, Response, classify
from mtbench_backends.wire.fields import Written, is_one_token_verdict

# A request that this many batches leave unanswered is left to the next command.
MOST_BATCHES = 4
_DAY = 86_400.0


class _Again(Transient):
    """Nothing is wrong with the request, or nothing that we have not mended."""


class Batched(Remote):
    """Unless it is `deferred` it sends no new batch, and only collects."""

    uses_batches = True

    def __init__(self, *parts: Any, courier: Courier, **options: Any) -> None:
        super().__init__(*parts, **options)
        self._courier, self._ledger = courier, courier.ledger
        self._heeded: set[tuple[str, str]] = set()  # Of the rejections in the ledger.
        if self.deferred:
            self.room = asyncio.Semaphore(2**31)

    async def __call__(self, request: Request, tries: Tries | None = None) -> Reply:
        # What the journal will not keep is a tiny check, which nobody should wait hours for.
        key = request.key
        if tries or not key or not (self.deferred or self._ledger.latest(key)):
            return await super().__call__(request, tries)
        paid, seen, failed = NOTHING, "", 0
        try:
            while True:
                batch = self._ledger.latest(key)
                if batch and batch.pending:
                    await self._courier.wait_for(batch)
                elif batch and batch.name != seen:
                    await self._exchange.prices.load()
                    seen, outcome = batch.name, self._outcome(request, key, batch)
                    if isinstance(outcome, Reply):
                        return replace(outcome, usage=paid + outcome.usage)
                    paid += outcome.paid if self._ledger.seen_pending(batch) else NOTHING
                    if not isinstance(outcome, _Again):
                        failed += self._failures_shown_by(batch, key)
                    if self._is_final(outcome, batch, failed):
                        raise type(outcome)(str(outcome))
                elif self.deferred:
                    await self.check()
                    if not self.only_batches:
                        await self._check_options_of(request)
                    await self._courier.submit(self._parcel(request, key, seen))
                else:
                    reply = await super().__call__(request)
                    return replace(reply, usage=paid + reply.usage)
        except Error as error:
            raise type(error)(str(error), paid=paid + error.paid) from None

    async def check(self) -> None:
        if not self.only_batches:
            return await super().check()
        async with self._checking:
            self._stop.check()
            try:
                if not self._checked:
                    with suppress(Transient, Refused):  # Sending a batch will show more.
                        await self._courier.steps.api.check()
            except (UsageError, Unavailable) as error:
                self._stop.set(error)
                raise
            self._checked = True
        return None

    async def cancel(self, batches: list[Batch], *, give_up: bool) -> None:
        await self._courier.cancel(batches, give_up=give_up)

    def estimate(self, usage: Usage, half_price: bool | None = None) -> Usage:
        estimate = super().estimate(usage, half_price)
        slow = usage.calls and self.deferred and half_price is not False
        return replace(estimate, seconds=_DAY) if slow else estimate

    def _write(self, request: Request) -> Written:
        fields = self._exchange.fields
        cap = self._cap.full(request) if self._cap else request.max_tokens
        # Each run would otherwise spend a whole batch on being told the same.
        for param, words in self._ledger.rejections(self._courier.settings):
            if (param, words) not in self._heeded:
                with suppress(Refused, UsageError):
                    fields.adapt(fields.write(request, cap), Rejected(words, param, words))
                    self._heeded.add((param, words))
        return fields.write(request, cap)

    def _parcel(self, request: Request, key: str, after: str) -> Parcel:
        written = self._write(request)
        try:
            size = len(orjson.dumps(written.body))
        except TypeError as error:
            raise Refused(f"the request to {self.name} cannot be sent: {error}") from None
        return Parcel(key, written, size, after)

    def _outcome(self, request: Request, key: str, batch: Batch) -> Reply | Error:
        sent = batch.requests[key]
        if not (outcome := self._ledger.outcome(batch, key)):
            return self._why_unanswered(batch)
        try:
            reply = self._exchange.read(
                Written(request, sent.cap, sent.fields, {}), outcome.response, "batch"
            )
        except Rejected as rejected:
            return self._after_rejection(self._write(request), sent.body, rejected)
        except Error as error:
            return error
        if self._cap:
            self._cap.notice_thinking(reply)
        cut_off = reply.finish == "length" and not is_one_token_verdict(request)
        if cut_off and sent.cap < self._write(request).cap:
            return _Again("it was cut off, and may now be longer", paid=reply.usage)
        return reply

    def _after_rejection(self, written: Written, body_sent: str, rejected: Rejected) -> Error:
        if digest(written.body) != body_sent:
            return _Again(str(rejected))
        try:
            self._exchange.fields.adapt(written, rejected)
        except Error as error:
            return error
        mended = self._write(written.request).body != written.body
        return _Again(str(rejected)) if mended else Refused(str(rejected))

    def _why_unanswered(self, batch: Batch) -> Error:
        if batch.cancelled:
            return Unavailable("its batch was cancelled, and what that finished is kept")
        if says_queue_is_full(batch.problem):
            return _Again(batch.problem)
        if not batch.problem:
            return Transient(f"{MOST_BATCHES} batches to {self.name} expired or were lost")
        kind = classify(Response(400, {}, batch.problem.encode()), self._exchange.address)
        hint = "; batches need a Global-Batch deployment" if self.only_batches else ""
        said = f"the provider would not run its batch: {batch.problem}"
        return Unavailable(said) if isinstance(kind, Unavailable) else UsageError(said + hint)

    def _failures_shown_by(self, batch: Batch, key: str) -> int:
        """A command that collects goes on counting, or --submit-only would send it for ever."""
        if batch.name in self._courier.submitted:
            return 1
        return self._ledger.times_run(key, batch.requests[key]) if self._collects(batch) else 0

    def _collects(self, batch: Batch) -> bool:
        """Whether this command has this batch, or others of earlier ones, to collect."""
        return self._ledger.seen_pending(batch) or self._ledger.resumed

    def _is_final(self, failure: Error, batch: Batch, failed: int) -> bool:
        """Whether the caller gets this failure, or the request is sent again."""
        if isinstance(failure, Transient):
            return failed >= MOST_BATCHES
        if isinstance(failure, Refused):
            # While there is more to collect, asking again would hold up every later round.
            return self._collects(batch)
        if batch.cancelled and self._ledger.seen_pending(batch):
            return True
        ours = batch.name in self._courier.submitted
        if not ours and self._ledger.seen_pending(batch):  # It may have been put right since.
            self._exchange.activity.tell(f"An earlier batch of {self.name} fell short: {failure}")
        return ours
