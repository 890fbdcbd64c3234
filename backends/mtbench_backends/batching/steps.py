"""One batch's way: from the intent, through the provider, to its outcomes in the run folder.

Steps are taken under a lock that the folder's jobs share. So a batch without an id is one whose
sender has died or given up, and it is searched for, never sent.
"""

import time
from collections import Counter
from contextlib import suppress

import orjson
from msgspec import ValidationError

from mtbench_backends.batching.anthropic_api import AnthropicBatches
from mtbench_backends.batching.api import BatchApi, Missing, Standing, custom_id
from mtbench_backends.batching.ledger import Batch, Ledger, Returned
from mtbench_backends.batching.openai_api import AzureBatches, OpenAIBatches
from mtbench_backends.batching.window import Window, says_queue_is_full
from mtbench_backends.errors import CannotWrite, Error, Pending, Refused
from mtbench_backends.wire.exchange import Exchange
from mtbench_backends.wire.failures import Down, Garbled, RateLimited, Rejected, Retry, classify
from mtbench_backends.wire.fields import Written

_APIS: dict[str, type[BatchApi]] = {
    "openai": OpenAIBatches,
    "azure": AzureBatches,
    "anthropic": AnthropicBatches,
}
_RUNNING = Standing("running")
_MOST_REJECTIONS = 8  # Of one batch. Each overlong prompt is rejected in words of its own.


class Steps:
    def __init__(self, exchange: Exchange, ledger: Ledger, wait: float, *, cancel: bool) -> None:
        self.api = _APIS[exchange.provider.batches](exchange)
        self.window = Window()
        self._exchange, self._ledger, self._wait, self._cancel = exchange, ledger, wait, cancel
        self._name, self._tell = exchange.name, exchange.activity.tell
        # By a batch's name.
        self._standings: dict[str, Standing] = {}
        self._unfound_since: dict[str, float] = {}

    def standing(self, batch: Batch) -> Standing:
        """As last seen."""
        return self._standings.get(batch.name, Standing("validating"))

    async def send(self, batch: Batch, requests: dict[str, Written]) -> None:
        """Raises only if the batch surely does not exist."""
        ledger, api = self._ledger, self.api
        lines = [
            orjson.dumps(api.line(custom_id(batch.name, key), written.body))
            for key, written in requests.items()
        ]
        try:
            batch = ledger.note(batch, clue=await api.prepare(batch, lines))
            id = await api.create(batch, lines)
        except CannotWrite:
            raise
        except Error as error:
            turned_away = isinstance(error, Down | RateLimited) or not isinstance(error, Retry)
            if turned_away or not batch.clue:
                ledger.note(batch, ended=True)
                if not says_queue_is_full(str(error)):
                    raise
                self._note_full_queue(batch)
        else:
            ledger.note(batch, id=id)
            self._tell(f"{self._name} was sent a batch of {len(requests):,} requests ({id}).")

    async def follow(self, batch: Batch) -> None:
        """Take a pending batch as far as it can go now."""
        try:
            if not batch.id and not (batch := await self._search(batch)).id:
                return
            standing = self._standings[batch.name] = await self.api.standing(batch)
            if self._cancel and not batch.cancelled:  # Even if we come too late, or are stopped.
                batch = self._ledger.note(batch, cancelled=True)
            if standing.state == "ended":
                await self._collect(batch, standing)
            elif self._cancel and standing.state != "cancelling":
                with suppress(Refused):  # It has just ended.
                    await self.api.cancel(batch)
            elif standing.state == "running" and self.window.shut:
                self.window.widen()
        except Missing:
            self._standings[batch.name] = _RUNNING
            raise Missing(
                f"the provider no longer has the batch {batch.id or 'that we sent'}, or not for "
                "this key. Use the key that sent it, or the copy of this folder that collected "
                "it; or give it up, and pay again, by adding --cancel-batches to the command "
                "that sent it"
            ) from None

    async def delete_ended(self) -> None:
        for batch in [b for b in self._ledger.batches.values() if b.ended and not b.deleted]:
            try:
                await self.api.delete(batch)
            except Error as error:  # A later poll tries again.
                if not isinstance(error, Retry):
                    self._tell(f"Could not delete the files of a batch: {error}")
                return
            self._ledger.note(batch, deleted=True)

    async def _search(self, batch: Batch) -> Batch:
        if not batch.clue:
            return self._ledger.note(batch, ended=True)
        found, now = await self.api.search(batch), time.monotonic()
        if found.id:
            return self._ledger.note(batch, id=found.id)
        if found.undecided:
            self._standings[batch.name] = _RUNNING
            if self._cancel:
                raise Pending("a batch cannot be cancelled, as it may be another's until it ends")
        # A provider may still be at work on the call, or slow to list what it made.
        elif now - self._unfound_since.setdefault(batch.name, now) > self._wait:
            return self._ledger.note(batch, ended=True)
        return batch

    async def _collect(self, batch: Batch, standing: Standing) -> None:
        outcomes = [o for o in await self.api.outcomes(batch, standing) if o.key in batch.requests]
        replies = [outcome for outcome in outcomes if outcome.status == 200]
        if len(replies) < standing.succeeded and not self._cancel:
            raise Garbled(f"the results of the batch {batch.id} lack replies that it has billed")
        await self._exchange.prices.load()
        bills, address = [self._dollars(reply) for reply in replies], self._exchange.address
        failures = [classify(each.response, address) for each in outcomes if each.status != 200]
        rejections = Counter((f.param, f.words) for f in failures if isinstance(f, Rejected))
        if outcomes:
            self._ledger.keep(batch, outcomes)
        self._ledger.note(
            batch,
            ended=True,
            answered=len(outcomes),
            replies=len(replies),
            dollars=batch.most_dollars if None in bills else sum(filter(None, bills)),
            cancelled=standing.cancelled,
            problem=standing.problem,
            rejections={
                param or words: words
                for (param, words), _ in reversed(rejections.most_common(_MOST_REJECTIONS))
            },
            files=standing.files,
        )
        if says_queue_is_full(standing.problem):
            self._note_full_queue(batch)
        else:
            self.window.widen()
            self._tell(
                f"A batch of {self._name} {'was cancelled' if standing.cancelled else 'ended'} "
                f"with {len(replies):,} of {len(batch.requests):,} replies ({batch.id})."
                + _why_incomplete(batch, standing, len(outcomes), failures)
            )

    def _dollars(self, reply: Returned) -> float | None:
        try:
            completion = self._exchange.provider.dialect.read(reply.body)
        except ValidationError:
            return None
        return self._exchange.prices.of(completion, "batch")

    def _note_full_queue(self, batch: Batch) -> None:
        self.window.refused(len(batch.requests), self._ledger.pending_requests)
        self._tell(f"The batch queue of {self._name} cannot take all at once, so they go in turns.")


def _why_incomplete(batch: Batch, standing: Standing, run: int, failures: list[Error]) -> str:
    if standing.problem:
        return f" The provider would not run it: {standing.problem}"
    said = ""
    if run < len(batch.requests) and not standing.cancelled:
        said = f" {len(batch.requests) - run:,} expired."
    if failures:
        [(cause, times)] = Counter(map(str, failures)).most_common(1)
        share = "" if times == len(failures) else f", {times:,} of them with this cause"
        said += f" {len(failures):,} failed{share}: {cause}"
    return said
