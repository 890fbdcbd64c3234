"""The steps of one batch: it is sent, polled, collected into the run folder, and deleted.

Steps are taken under a lock that the folder's jobs share. So a batch without an id is one whose
sender has died or given up, and it is searched for, never sent.
"""

import math
import re
import time
from collections import Counter
from contextlib import suppress

import orjson
from msgspec import ValidationError

from mtbench_backends.batching.anthropic_api import AnthropicBatches
from mtbench_backends.batching.api import BatchApi, BatchStatus, NotFound, custom_id
from mtbench_backends.batching.ledger import Batch, BatchResult, Ledger
from mtbench_backends.batching.openai_api import AzureBatches, OpenAIBatches
from mtbench_backends.errors import CannotWrite, Error, Pending, Refused
from mtbench_backends.wire.exchange import Exchange
from mtbench_backends.wire.failures import Down, Garbled, RateLimited, Rejected, Retry, classify
from mtbench_backends.wire.fields import PreparedRequest

_FULL = r"(?i)token_limit_exceeded|enqueued|\bqueue\b"
# After this long, every batch that filled the queue has ended or expired.
_MAX_FULL_SECONDS = 25 * 3600

_APIS: dict[str, type[BatchApi]] = {
    "openai": OpenAIBatches,
    "azure": AzureBatches,
    "anthropic": AnthropicBatches,
}
_RUNNING = BatchStatus("running")
_MAX_REJECTIONS = 8  # Of one batch. Each overlong prompt is rejected in words of its own.


def says_queue_is_full(words: str) -> bool:
    return bool(re.search(_FULL, words))


class QueueCapacity:
    """How many requests a provider's queue takes from us, which only its refusals tell."""

    def __init__(self) -> None:
        self.size = math.inf
        self._full_since: float | None = None

    @property
    def is_full(self) -> bool:
        """Whether others have filled the queue, so that not even one request fits."""
        return self._full_since is not None

    @property
    def is_full_for_too_long(self) -> bool:
        return (
            self._full_since is not None and time.monotonic() > self._full_since + _MAX_FULL_SECONDS
        )

    def record_refused(self, requests: int, ahead: int) -> None:
        """A batch did not fit behind this many requests of ours."""
        self.size = ahead or max(1, requests * 2 // 3)
        if requests == 1 and not ahead:
            self._full_since = self._full_since or time.monotonic()

    def record_accepted(self) -> None:
        """A batch got through, so the queue may take more than before."""
        self.size = math.inf if self.is_full else self.size * 1.5
        self._full_since = None


class BatchLifecycle:
    """Takes each step at the provider, and records it in the ledger."""

    def __init__(self, exchange: Exchange, ledger: Ledger, wait: float, *, cancel: bool) -> None:
        self.api = _APIS[exchange.provider.batches](exchange)
        self.capacity = QueueCapacity()
        self._exchange, self._ledger, self._wait, self._cancel = exchange, ledger, wait, cancel
        self._name, self._activity = exchange.name, exchange.activity
        # Both are keyed by a batch's name.
        self._statuses: dict[str, BatchStatus] = {}
        self._not_found_since: dict[str, float] = {}

    def last_status(self, batch: Batch) -> BatchStatus:
        """What the provider said at the latest poll."""
        return self._statuses.get(batch.name, BatchStatus("validating"))

    async def send(self, batch: Batch, requests: dict[str, PreparedRequest]) -> None:
        """Raises only if the batch surely does not exist."""
        ledger, api = self._ledger, self.api
        lines = [
            orjson.dumps(api.request_line(custom_id(batch.name, key), prepared.body))
            for key, prepared in requests.items()
        ]
        try:
            batch = ledger.record(batch, search_hint=await api.prepare(batch, lines))
            id = await api.create(batch, lines)
        except CannotWrite:
            raise
        except Error as error:
            turned_away = isinstance(error, Down | RateLimited) or not isinstance(error, Retry)
            if turned_away or not batch.search_hint:
                ledger.record(batch, ended=True)
                if not says_queue_is_full(str(error)):
                    raise
                self._record_full_queue(batch)
        else:
            ledger.record(batch, id=id)
            self._activity.tell(
                f"Submitted a batch of {len(requests):,} requests to {self._name} ({id})."
            )

    async def advance(self, batch: Batch) -> None:
        """Take a pending batch as far as it can go now."""
        try:
            if not batch.id and not (batch := await self._search(batch)).id:
                return
            status = self._statuses[batch.name] = await self.api.status(batch)
            if self._cancel and not batch.cancelled:  # Even if the cancel fails or comes too late.
                batch = self._ledger.record(batch, cancelled=True)
            if status.state == "ended":
                await self._collect(batch, status)
            elif self._cancel and status.state != "cancelling":
                with suppress(Refused):  # It has just ended.
                    await self.api.cancel(batch)
            elif status.state == "running" and self.capacity.is_full:
                self.capacity.record_accepted()
        except NotFound:
            self._statuses[batch.name] = _RUNNING
            raise NotFound(
                f"the provider no longer has the batch {batch.id or 'that was submitted'}, or this "
                "API key cannot see it. Use the key that submitted it, or the copy of this run "
                "folder that collected it. To abandon it and pay again, add --cancel-batches to "
                "the command that submitted it"
            ) from None

    async def delete_ended(self) -> None:
        for batch in [b for b in self._ledger.batches.values() if b.ended and not b.deleted]:
            try:
                await self.api.delete(batch)
            except Error as error:  # A later poll tries again.
                if not isinstance(error, Retry):
                    self._activity.tell(f"Could not delete the files of a batch: {error}")
                return
            self._ledger.record(batch, deleted=True)

    async def _search(self, batch: Batch) -> Batch:
        if not batch.search_hint:
            return self._ledger.record(batch, ended=True)
        found, now = await self.api.search(batch), time.monotonic()
        if found.id:
            return self._ledger.record(batch, id=found.id)
        if found.undecided:
            self._statuses[batch.name] = _RUNNING
            if self._cancel:
                raise Pending(
                    "a batch cannot be cancelled yet: its id is unknown, and the one that matches "
                    "it may belong to another job"
                )
        # A provider may still be at work on the call, or slow to list what it made.
        elif now - self._not_found_since.setdefault(batch.name, now) > self._wait:
            return self._ledger.record(batch, ended=True)
        return batch

    async def _collect(self, batch: Batch, status: BatchStatus) -> None:
        outcomes = [o for o in await self.api.outcomes(batch, status) if o.key in batch.requests]
        replies = [outcome for outcome in outcomes if outcome.status == 200]
        if len(replies) < status.succeeded and not self._cancel:
            raise Garbled(
                f"the results of the batch {batch.id} lack some replies that the provider has "
                "billed"
            )
        await self._exchange.prices.load()
        bills, address = [self._dollars(reply) for reply in replies], self._exchange.address
        failures = [classify(each.response, address) for each in outcomes if each.status != 200]
        rejections = Counter((f.param, f.words) for f in failures if isinstance(f, Rejected))
        if outcomes:
            self._ledger.save_outcomes(batch, outcomes)
        self._ledger.record(
            batch,
            ended=True,
            answered=len(outcomes),
            replies=len(replies),
            dollars=batch.most_dollars if None in bills else sum(filter(None, bills)),
            cancelled=status.cancelled,
            problem=status.problem,
            rejections={
                param or words: words
                for (param, words), _ in reversed(rejections.most_common(_MAX_REJECTIONS))
            },
            files=status.files,
        )
        if says_queue_is_full(status.problem):
            self._record_full_queue(batch)
        else:
            self.capacity.record_accepted()
            self._activity.tell(
                f"A batch of {self._name} {'was cancelled' if status.cancelled else 'ended'} "
                f"with {len(replies):,} of {len(batch.requests):,} replies ({batch.id})."
                + _why_incomplete(batch, status, len(outcomes), failures)
            )

    def _dollars(self, reply: BatchResult) -> float | None:
        try:
            completion = self._exchange.provider.dialect.read(reply.body)
        except ValidationError:
            return None
        return self._exchange.prices.of(completion, "batch")

    def _record_full_queue(self, batch: Batch) -> None:
        self.capacity.record_refused(len(batch.requests), self._ledger.pending_requests)
        self._activity.tell(
            f"The batch queue of {self._name} is full, so batches are submitted as earlier ones "
            "finish."
        )


def _why_incomplete(batch: Batch, status: BatchStatus, run: int, failures: list[Error]) -> str:
    if status.problem:
        return f" The provider would not run it: {status.problem}"
    text = ""
    if run < len(batch.requests) and not status.cancelled:
        text = f" {len(batch.requests) - run:,} expired."
    if failures:
        [(cause, times)] = Counter(map(str, failures)).most_common(1)
        share = "" if times == len(failures) else f", {times:,} of them with this cause"
        text += f" {len(failures):,} failed{share}: {cause}"
    return text
