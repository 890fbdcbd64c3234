"""Takes one model's requests to its provider in batches, and brings the outcomes back.

All of it happens in rounds, under a lock that the folder's jobs share. So a batch that has no id
when a round begins is one whose sender has died or given up, and it is searched for, never sent.
"""

import asyncio
import math
import time
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

import orjson
from filelock import AsyncFileLock

from mtbench_backends.batching.apis import (
    APIS,
    MOST_BYTES,
    MOST_REQUESTS,
    Missing,
    Standing,
    custom_id,
)
from mtbench_backends.batching.ledger import Batch, Ledger, Outcome, Sent
from mtbench_backends.batching.window import Window, says_queue_is_full
from mtbench_backends.calls import Reply, Request, Usage
from mtbench_backends.errors import CannotWrite, Error, Pending, Refused, Unavailable, UsageError
from mtbench_backends.jsonl import digest
from mtbench_backends.pacing.budget import Account, Budget
from mtbench_backends.settings import CostSettings, ModelSettings
from mtbench_backends.wire.exchange import Exchange
from mtbench_backends.wire.failures import Down, Garbled, RateLimited, Rejected, Response, Retry
from mtbench_backends.wire.fields import Written

# Seconds.
_QUIET = 0.15  # With no new request, after which those that have come are sent.
_LONGEST_GATHERING = 30
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 60
_LINE_BYTES = 160  # Around a request's body.
_AGAIN = "Run the same command again to collect"


class Parcel(NamedTuple):
    """A request that waits for a batch."""

    key: str
    written: Written
    size: int  # In bytes.
    after: str  # The name of the latest batch that held it in vain.


def read(exchange: Exchange, request: Request, sent: Sent, outcome: Outcome) -> Reply:
    response = Response(outcome.status, {}, orjson.dumps(outcome.body))
    return exchange.read(Written(request, sent.cap, sent.fields, {}), response, "batch")


class Courier:
    def __init__(
        self,
        exchange: Exchange,
        ledger: Ledger,
        account: Account | None,
        cost: CostSettings,
        settings: ModelSettings,
        wait: float,
    ) -> None:
        self.submitted: set[str] = set()  # By this command.
        self.api, self.ledger = APIS[exchange.provider.batches](exchange), ledger
        self.settings = digest(settings.affecting_replies())
        self._exchange, self._cost, self._wait = exchange, cost, wait
        # A later command may have a cap, so what a batch can cost is recorded without one too.
        self._account = account or Account(Budget(math.inf), exchange.prices)
        self._name, self._activity = exchange.name, exchange.activity
        self._lock = AsyncFileLock(ledger.lock_path, run_in_executor=False)
        self._window = Window()
        self._pause = _FIRST_PAUSE
        self._rounds: asyncio.Task[None] | None = None
        self._parcels: dict[asyncio.Future[None], Parcel] = {}
        # These three are by a batch's name.
        self._waiting: dict[str, list[asyncio.Future[None]]] = defaultdict(list)
        self._standings: dict[str, Standing] = {}
        self._unfound_since: dict[str, float] = {}

    async def submit(self, parcel: Parcel) -> None:
        """Returns when a newer batch holds it, which may be another job's."""
        if self._cost.cancel_batches:
            raise Unavailable("its batches were cancelled; run without --cancel-batches to go on")
        self._parcels[future := self._expect()] = parcel
        await future

    async def wait_for(self, batch: Batch) -> None:
        """Returns when it has ended."""
        self._waiting[batch.name].append(future := self._expect())
        await future

    async def close(self, *, tidy: bool) -> None:
        """Batches run on without us. To `tidy` is to fetch and delete what no call waited for."""
        if self._rounds:
            self._rounds.cancel()
            await asyncio.wait([self._rounds])
        self._parcels.clear()
        self._waiting.clear()
        if tidy and self._cost.cancel_batches:
            await asyncio.gather(*map(self.wait_for, self.ledger.pending), return_exceptions=True)
        if tidy and not all(batch.deleted for batch in self.ledger.batches.values()):
            with suppress(Error):
                await self._round()
        if self.ledger.pending:
            self._activity.tell(
                f"{self._name} has {self._pending_requests:,} requests in batches that run on, "
                f"and are billed. {_AGAIN} them, or add --cancel-batches."
            )

    @property
    def _pending_requests(self) -> int:
        return sum(len(batch.requests) for batch in self.ledger.pending)

    def _expect(self) -> asyncio.Future[None]:
        if not self._rounds or self._rounds.done():
            self._rounds = asyncio.create_task(self._serve())
        return asyncio.get_running_loop().create_future()

    async def _serve(self) -> None:
        try:
            await self._make_rounds()
        except Exception as error:
            self._fail_parcels(error)
            for name in list(self._waiting):
                _settle(self._waiting.pop(name), error)

    async def _make_rounds(self) -> None:
        last_success = time.monotonic()
        with (wait := self._activity.waiting_for(f"batches of {self._name}")):
            while self._parcels or self._waiting:
                await self._gather()
                least_pause, ended = 0.0, self._count_ended()
                try:
                    await self._round()
                except Retry as failure:
                    if time.monotonic() - last_success > self._wait + self._pause:
                        raise Unavailable(f"{failure}; gave up (see --wait)") from None
                    wait.what, least_pause = f"another try ({failure})", failure.after or 0
                else:
                    wait.what, last_success = self._progress(), time.monotonic()
                    if self._cost.submit_only and self._count_ended() == ended and self._at_rest():
                        raise Pending(f"its batches are submitted. {_AGAIN} them")
                self._pause = min(1.5 * self._pause, _LONGEST_PAUSE)
                await asyncio.sleep(max(self._pause, least_pause))

    async def _gather(self) -> None:
        end, seen = time.monotonic() + _LONGEST_GATHERING, 0
        while len(self._parcels) > seen and time.monotonic() < end:
            seen = len(self._parcels)
            await asyncio.sleep(_QUIET)

    async def _round(self) -> None:
        try:
            await self._lock.acquire()
        except OSError as error:
            raise CannotWrite(f"cannot lock {self.ledger.lock_path}: {error.strerror}") from error
        try:
            self.ledger.refresh()
            ended = self._count_ended()
            for batch in self.ledger.pending:
                try:
                    await self._follow(batch)
                except (UsageError, Unavailable, Refused) as error:
                    self._standings[batch.name] = Standing("running")
                    _settle(self._waiting.pop(batch.name, []), error)
            self._wake()
            if self._count_ended() == ended:  # Or else their follow-ups are about to come.
                await self._send_parcels()
            await self._delete_ended()
        finally:
            self._wake()
            await self._lock.release()

    def _count_ended(self) -> int:
        return len(self.ledger.batches) - len(self.ledger.pending)

    def _wake(self) -> None:
        for name in [name for name in self._waiting if self.ledger.batches[name].ended]:
            _settle(self._waiting.pop(name))
        for future, parcel in list(self._parcels.items()):
            latest = self.ledger.latest(parcel.key)
            if future.done() or (latest and latest.name != parcel.after):
                del self._parcels[future]
                _settle([future])

    def _fail_parcels(self, error: Exception) -> None:
        _settle(list(self._parcels), error)
        self._parcels.clear()

    def _at_rest(self) -> bool:
        """Whether all that is left to do is to wait for hours."""
        standings = [self._standings.get(batch.name) for batch in self.ledger.pending]
        return bool(standings) and all(each and each.state != "validating" for each in standings)

    def _progress(self) -> str:
        if self._window.shut:
            return f"room in the batch queue of {self._name}"
        pending = self.ledger.pending
        if not all(batch.id for batch in pending):
            return f"a batch of {self._name} whose receipt was lost"
        done = sum(self._standings[b.name].succeeded for b in pending if b.name in self._standings)
        unsent = f", {len(self._parcels):,} more to send" if self._parcels else ""
        return f"batches of {self._name} ({done:,} of {self._pending_requests:,} done{unsent})"

    async def _send_parcels(self) -> None:
        if self._window.shut and (self._cost.submit_only or self._window.hopeless):
            self._fail_parcels(Unavailable("its batch queue has no room; run again later"))
        while parcels := self._next_batch():
            try:
                await self._send(parcels)
            except (UsageError, Unavailable) as error:
                self._fail_parcels(error)
            except Refused as error:
                self._fail_parcels(UsageError(f"a batch was refused: {error}"))
            self._wake()
            if self._window.shut:
                return
        if self._parcels and not self.ledger.pending:
            self._fail_parcels(self._account.budget.used_up())

    def _next_batch(self) -> list[Parcel]:
        """As many as the provider and the spending cap allow, in the order in which they came."""
        room = min(MOST_REQUESTS, self._window.size - self._pending_requests)
        chosen: dict[str, Parcel] = {}
        dollars = size = 0.0
        for parcel in self._parcels.values():
            dollars += self._most_dollars(parcel.written)
            size += parcel.size + _LINE_BYTES
            too_dear = dollars > self._account.budget.left
            if too_dear or len(chosen) + 1 > room or (chosen and size > MOST_BYTES):
                break
            chosen[parcel.key] = parcel
        return list(chosen.values())

    def _most_dollars(self, written: Written) -> float:
        if not self._exchange.prices.rates():
            return 0.0
        return self._account.most(written.request, written.cap, "batch")

    async def _send(self, parcels: list[Parcel]) -> None:
        ledger, api, ahead = self.ledger, self.api, self._pending_requests
        requests = {key: Sent(w.cap, w.fields, digest(w.body)) for key, w, *_ in parcels}
        most_dollars = sum(self._most_dollars(parcel.written) for parcel in parcels)
        batch = ledger.intend(requests, self.settings, most_dollars)
        self.submitted.add(batch.name)
        lines = [
            orjson.dumps(api.line(custom_id(batch.name, key), written.body))
            for key, written, *_ in parcels
        ]
        try:
            batch = ledger.note(batch, clue=await api.prepare(batch, lines))
            id = await api.create(batch, lines)
        except CannotWrite:
            raise
        except Error as error:
            turned_away = isinstance(error, Down | RateLimited) or not isinstance(error, Retry)
            if batch.clue and not turned_away:
                return  # It may exist.
            ledger.note(batch, ended=True)
            for future, parcel in self._parcels.items():
                if parcel.key in requests:
                    self._parcels[future] = parcel._replace(after=batch.name)
            if not says_queue_is_full(str(error)):
                raise
            self._note_full_queue(len(requests), ahead)
        else:
            ledger.note(batch, id=id)
            self._activity.tell(f"Sent {self._name} a batch of {len(requests):,} requests ({id}).")

    def _note_full_queue(self, requests: int, ahead: int) -> None:
        self._window.refused(requests, ahead)
        self._activity.tell(
            f"The batch queue of {self._name} cannot take all at once, so they go in turns."
        )

    async def _follow(self, batch: Batch) -> None:
        """Take a pending batch as far as it can go now."""
        try:
            if not batch.id and not (batch := await self._search(batch)).id:
                return
            standing = self._standings[batch.name] = await self.api.standing(batch)
            if standing.state == "ended":
                await self._collect(batch, standing)
            elif self._cost.cancel_batches and standing.state != "cancelling":
                with suppress(Refused):  # It has just ended.
                    await self.api.cancel(batch)
            elif standing.state == "running" and self._window.shut:
                self._window.widen()
        except Missing:
            if not self._cost.cancel_batches:
                raise UsageError(
                    f"the provider no longer has the batch {batch.id or 'that we sent'}, or not "
                    "for this key. Use the key that sent it, or the copy of this folder that "
                    "collected it; or give it up with --cancel-batches, and pay again"
                ) from None
            self.ledger.note(batch, ended=True, cancelled=True)

    async def _search(self, batch: Batch) -> Batch:
        if not batch.clue:
            return self.ledger.note(batch, ended=True)
        found, now = await self.api.search(batch), time.monotonic()
        if found.id:
            return self.ledger.note(batch, id=found.id)
        if found.undecided:
            self._standings[batch.name] = Standing("running")
            if self._cost.cancel_batches:
                raise Pending("a batch cannot be cancelled, as it may be another's until it ends")
        # A provider may still be at work on the call, or slow to list what it made.
        elif now - self._unfound_since.setdefault(batch.name, now) > self._wait:
            return self.ledger.note(batch, ended=True)
        return batch

    async def _collect(self, batch: Batch, standing: Standing) -> None:
        outcomes = [o for o in await self.api.outcomes(batch, standing) if o.key in batch.requests]
        succeeded = sum(outcome.status == 200 for outcome in outcomes)
        if succeeded < standing.succeeded and not self._cost.cancel_batches:
            raise Garbled(f"the results of the batch {batch.id} lack replies that it has billed")
        await self._exchange.prices.load()
        paid, rejections = Usage(), dict[str, str]()
        for outcome in outcomes:
            sent = batch.requests[outcome.key]
            try:
                paid += read(self._exchange, Request([], None, 0), sent, outcome).usage
            except Error as error:
                paid += error.paid
                if isinstance(error, Rejected):
                    rejections[error.param] = error.words
        if outcomes:
            self.ledger.keep(batch, outcomes)
        self.ledger.note(
            batch,
            ended=True,
            answered=len(outcomes),
            dollars=batch.most_dollars if paid.dollars is None else paid.dollars,
            cancelled=standing.cancelled,
            problem=standing.problem,
            rejections=rejections,
            files=standing.files,
        )
        if says_queue_is_full(standing.problem):
            self._note_full_queue(len(batch.requests), self._pending_requests)
        else:
            self._window.widen()
            self._activity.tell(
                f"A batch of {self._name} {'was cancelled' if standing.cancelled else 'ended'} "
                f"with {succeeded:,} of {len(batch.requests):,} replies ({batch.id})."
            )
        if not self._window.shut:
            self._pause = _FIRST_PAUSE

    async def _delete_ended(self) -> None:
        for batch in [b for b in self.ledger.batches.values() if b.ended and not b.deleted]:
            try:
                await self.api.delete(batch)
            except Error as error:
                if not isinstance(error, Retry):
                    self._activity.tell(f"Could not delete the files of a batch: {error}")
                return
            self.ledger.note(batch, deleted=True)


def _settle(futures: list[asyncio.Future[None]], error: Exception | None = None) -> None:
    for future in futures:
        if future.done():  # Its caller was cancelled.
            continue
        if error is None:
            future.set_result(None)
        else:  # One exception for all would gather every caller's traceback.
            future.set_exception(type(error)(str(error)) if isinstance(error, Error) else error)
