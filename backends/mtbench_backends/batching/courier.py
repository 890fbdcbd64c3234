"""Gathers one model's requests into batches, and wakes their callers when those have ended."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from mtbench_backends.batching.api import MOST_BYTES, MOST_REQUESTS, Missing
from mtbench_backends.batching.ledger import Batch, Ledger, Sent
from mtbench_backends.batching.steps import Steps
from mtbench_backends.errors import Error, Pending, Refused, Unavailable, UsageError
from mtbench_backends.pacing.budget import Account, Budget
from mtbench_backends.settings import CostSettings, ModelSettings
from mtbench_backends.store.jsonl import digest
from mtbench_backends.wire.exchange import Exchange
from mtbench_backends.wire.failures import Retry
from mtbench_backends.wire.fields import Written

# Seconds.
_QUIET = 0.15  # With no new request, after which those that have come are sent.
_LONGEST_GATHERING = 30
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 60

_LINE_BYTES = 160  # Around a request's body.


class Parcel(NamedTuple):
    """A request that waits for a batch."""

    key: str
    written: Written
    size: int  # In bytes.
    after: str  # The name of the latest batch that held it in vain.


class Courier:
    def __init__(
        self,
        exchange: Exchange,
        ledger: Ledger,
        account: Account | None,
        cost: CostSettings,
        settings: ModelSettings,
        wait: float,
        candidates: Callable[[], Mapping[str, str]],
    ) -> None:
        self.ledger, self._candidates = ledger, candidates
        self.steps = Steps(exchange, ledger, wait, cancel=cost.cancel_batches)
        self.settings = digest(settings.affecting_replies())
        self.submitted: set[str] = set()  # The names of this command's batches.
        self._exchange, self._cost, self._wait = exchange, cost, wait
        # A later command may have a cap, so what a batch can cost is recorded without one too.
        self._account = account or Account(Budget(math.inf), exchange.prices)
        self._name, self._activity = exchange.name, exchange.activity
        self._window = self.steps.window
        self._pause = _FIRST_PAUSE
        self._serving: asyncio.Task[None] | None = None
        self._parcels: dict[asyncio.Future[None], Parcel] = {}
        self._waiting: dict[str, list[asyncio.Future[None]]] = defaultdict(list)  # By batch.

    async def submit(self, parcel: Parcel) -> None:
        """Returns when a newer batch holds it, which may be another job's."""
        self._parcels[future := self._expect()] = parcel
        await future

    async def wait_for(self, batch: Batch) -> None:
        """Returns when it has ended."""
        self._waiting[batch.name].append(future := self._expect())
        await future

    async def cancel(self, batches: list[Batch], *, give_up: bool) -> None:
        """Needs `cancel_batches`. With `give_up`, no run waits for one that the provider lacks."""
        ends = await asyncio.gather(*map(self.wait_for, batches), return_exceptions=True)
        failure = None
        for batch, end in zip(batches, ends, strict=True):
            if (give_up or batch.given_up) and isinstance(end, Missing):
                async with self.ledger.locked():
                    self.ledger.note(batch, given_up=True, cancelled=True)
                self._activity.tell(
                    f"The provider does not know the batch {batch.id or 'that we sent'} of "
                    f"{self._name}, so it was given up. If another key or base URL sent it, it "
                    "may still be running and billed: cancel again with that one."
                )
            else:
                failure = failure or end
        if failure:
            raise failure

    async def close(self, *, tidy: bool) -> None:
        """Batches run on without us. To `tidy` is to fetch and delete what no call waited for."""
        if self._serving:
            self._serving.cancel()
            await asyncio.wait([self._serving])
        if tidy and not all(batch.deleted for batch in self.ledger.batches.values()):
            with suppress(Error):
                await self._poll()
        if requests := self.ledger.pending_requests:
            ways_on = " Run the same command again to collect them, or add --cancel-batches."
            self._activity.tell(
                f"{self._name} has {requests:,} requests in batches that run on, and are billed."
                + ("" if self._cost.cancel_batches else ways_on)
            )

    def _expect(self) -> asyncio.Future[None]:
        if not self._serving or self._serving.done():
            self._serving = asyncio.create_task(self._serve())
        return asyncio.get_running_loop().create_future()

    async def _serve(self) -> None:
        try:
            await self._keep_polling()
        except Exception as error:
            self._fail_parcels(error)
            for name in list(self._waiting):
                _settle(self._waiting.pop(name), error)

    async def _keep_polling(self) -> None:
        failing_since = math.inf
        with (wait := self._activity.waiting_for(f"batches of {self._name}")):
            while self._parcels or self._waiting:
                await self._gather()
                least_pause, gathered = 0.0, set(self._parcels)
                try:
                    any_ended = await self._poll()
                except Retry as failure:
                    failing_since = min(failing_since, now := time.monotonic())
                    if now - failing_since > self._wait:
                        raise Unavailable(f"{failure}; gave up (see --wait)") from None
                    wait.what, least_pause = f"another try ({failure})", failure.after or 0
                else:
                    wait.what, failing_since = self._progress(), math.inf
                    if any_ended and not self._window.shut:
                        self._pause = _FIRST_PAUSE
                    no_news = not any_ended and self._parcels.keys() <= gathered
                    if self._cost.submit_only and no_news and self._at_rest():
                        raise Pending("its replies are still to come, in a batch")
                self._pause = min(1.5 * self._pause, _LONGEST_PAUSE)
                await asyncio.sleep(max(self._pause, least_pause))

    async def _gather(self) -> None:
        end, seen = time.monotonic() + _LONGEST_GATHERING, 0
        while len(self._parcels) > seen and time.monotonic() < end:
            seen = len(self._parcels)
            await asyncio.sleep(_QUIET)

    async def _poll(self) -> bool:
        """Take every step that can be taken now, and say whether a batch has ended."""
        ledger, pending = self.ledger, {batch.name for batch in self.ledger.pending}
        async with ledger.locked():
            unended = [batch for batch in ledger.batches.values() if not batch.ended]
            for batch in [b for b in unended if b.pending or b.name in self._waiting]:
                try:
                    await self.steps.follow(batch)
                except (UsageError, Unavailable, Refused) as error:
                    _settle(self._waiting.pop(batch.name, []), error)
            self._wake()
            # After an end, callers have more to ask, which should go with what is waiting.
            if not (any_ended := any(ledger.batches[name].ended for name in pending)):
                await self._send_parcels()
            await self.steps.delete_ended()
        return any_ended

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
        states = [self.steps.standing(batch).state for batch in self.ledger.pending]
        return bool(states) and "validating" not in states

    def _progress(self) -> str:
        pending = self.ledger.pending
        if self._window.shut:
            return f"room in the batch queue of {self._name}"
        if not all(batch.id for batch in pending):
            return f"a batch of {self._name} whose receipt was lost"
        state = f"{self.ledger.pending_requests:,} requests"
        if self.steps.api.counts_while_running:
            done = sum(self.steps.standing(batch).succeeded for batch in pending)
            state = f"{done:,} of {self.ledger.pending_requests:,} done"
        more = f", {len(self._parcels):,} more to send" if self._parcels else ""
        return f"batches of {self._name} ({state}{more})"

    async def _send_parcels(self) -> None:
        if self._window.shut and (self._cost.submit_only or self._window.hopeless):
            self._fail_parcels(Unavailable("its batch queue has no room; run again later"))
        while requests := self._next_batch():
            try:
                await self._send(requests)
            except (UsageError, Unavailable) as error:
                self._fail_parcels(error)
            except Refused as error:
                self._fail_parcels(UsageError(f"a batch was refused: {error}"))
            self._wake()
            if self._window.shut:
                return
        if self._parcels and not self.ledger.pending:
            first = next(iter(self._parcels.values()))
            self._fail_parcels(self._account.budget.used_up(self._most_dollars(first.written)))

    def _next_batch(self) -> dict[str, Written]:
        """As many as the provider and the spending cap allow, in the order in which they came."""
        room = min(MOST_REQUESTS, self._window.size - self.ledger.pending_requests)
        chosen: dict[str, Written] = {}
        dollars = size = 0.0
        for parcel in self._parcels.values():
            dollars += self._most_dollars(parcel.written)
            size += parcel.size + _LINE_BYTES
            too_dear = dollars > self._account.budget.left
            if too_dear or len(chosen) + 1 > room or (chosen and size > MOST_BYTES):
                break
            chosen[parcel.key] = parcel.written
        return chosen

    def _most_dollars(self, written: Written) -> float:
        if not self._exchange.prices.rates():
            return 0.0
        return self._account.most(written.request, written.cap, "batch")

    async def _send(self, requests: dict[str, Written]) -> None:
        sent = {key: Sent(w.cap, w.fields, digest(w.body)) for key, w in requests.items()}
        most_dollars = sum(map(self._most_dollars, requests.values()))
        batch = self.ledger.intend(sent, self.settings, most_dollars, self._candidates())
        self.submitted.add(batch.name)
        try:
            await self.steps.send(batch, requests)
        finally:
            if self.ledger.batches[batch.name].ended:  # It was turned away, so they wait on.
                for future, parcel in self._parcels.items():
                    if parcel.key in requests:
                        self._parcels[future] = parcel._replace(after=batch.name)


def _settle(futures: list[asyncio.Future[None]], error: Exception | None = None) -> None:
    for future in futures:
        if future.done():  # Its caller was cancelled.
            continue
        if error is None:
            future.set_result(None)
        else:  # One exception for all would gather every caller's traceback.
            future.set_exception(type(error)(str(error)) if isinstance(error, Error) else error)
