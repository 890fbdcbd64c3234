"""Anthropic's batches."""

import time
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any, ClassVar, Literal

from msgspec import Struct

from mtbench_backends.batching.api import (
    BatchApi,
    BatchStatus,
    Listing,
    NotFound,
    SearchResult,
    WithId,
    item_route,
    journal_key_in,
)
from mtbench_backends.batching.ledger import Batch, BatchResult
from mtbench_backends.wire.dialects import Body
from mtbench_backends.wire.exchange import Exchange


class _AnthropicBatch(WithId):
    processing_status: str
    created_at: datetime
    request_counts: dict[str, int]
    cancel_initiated_at: Any = None


class _Result(Struct):
    type: str
    message: Any = None
    error: Any = None


class _AnthropicLine(Struct):
    custom_id: str
    result: _Result


class AnthropicBatches(BatchApi):
    """Nothing shows that a batch is ours until it has ended and its custom ids can be read."""

    route = "/messages/batches"
    cursor = "after_id"
    counts_while_running = False
    _STATUSES: ClassVar[dict[str, int]] = {
        "invalid_request_error": 400,
        "authentication_error": 401,
        "billing_error": 402,
        "permission_error": 403,
        "not_found_error": 404,
        "request_too_large": 413,
    }
    # When a batch can have been created, in seconds from its `search_hint`.
    _EARLIEST, _LATEST = -60, 3600

    def __init__(self, exchange: Exchange) -> None:
        super().__init__(exchange)
        self._owners: dict[str, str] = {}  # By a batch's id, the name that begins its custom ids.

    def request_line(self, custom_id: str, body: Body) -> Body:
        return {"custom_id": custom_id, "params": body}

    async def prepare(self, batch: Batch, lines: list[bytes]) -> str:
        """The time by the provider's own clock."""
        date = (await self.check()).headers.get("Date")
        return str(parsedate_to_datetime(date).timestamp() if date else time.time())

    async def create(self, batch: Batch, lines: list[bytes]) -> str:
        return await self._create(b'{"requests":[%b]}' % b",".join(lines))

    async def search(self, batch: Batch) -> SearchResult:
        undecided = False
        async for listed in self._all(self.route, Listing[_AnthropicBatch]):
            later = listed.created_at.timestamp() - float(batch.search_hint)
            if later < self._EARLIEST:  # The newest come first.
                break
            if later > self._LATEST or sum(listed.request_counts.values()) != len(batch.requests):
                continue
            if listed.processing_status != "ended":
                undecided = True
            elif await self._owner(listed.id) == batch.name:
                return SearchResult(listed.id)
        return SearchResult(undecided=undecided)

    async def status(self, batch: Batch) -> BatchStatus:
        reported = await self._get(item_route(self.route, batch.id), _AnthropicBatch)
        cancelled = bool(reported.cancel_initiated_at)
        running: Literal["cancelling", "running"] = "cancelling" if cancelled else "running"
        state = "ended" if reported.processing_status == "ended" else running
        return BatchStatus(state, reported.request_counts.get("succeeded", 0), cancelled)

    async def outcomes(self, batch: Batch, status: BatchStatus) -> list[BatchResult]:
        outcomes = []
        for line in await self._results(batch.id):
            key = journal_key_in(line.custom_id)
            match line.result:
                case _Result(type="succeeded", message=message):
                    outcomes.append(BatchResult(key, 200, message))
                case _Result(type="errored", error={"error": {"type": str(kind)}} as error):
                    outcomes.append(BatchResult(key, self._STATUSES.get(kind, 500), error))
        return outcomes

    async def delete(self, batch: Batch) -> None:
        if batch.id:
            await self._delete(self.route, batch.id)

    async def _results(self, id: str) -> list[_AnthropicLine]:
        # Not from its `results_url`, which could take the key to another host.
        return await self._lines(item_route(self.route, id, "/results"), _AnthropicLine)

    async def _owner(self, id: str) -> str:
        if id not in self._owners:
            with suppress(NotFound):  # Its owner has just deleted it.
                for line in (await self._results(id))[:1]:
                    self._owners[id] = line.custom_id.partition("-")[0]
        return self._owners.get(id, "")
