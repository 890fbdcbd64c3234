"""Anthropic's batches."""

import time
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any, ClassVar, Literal

from msgspec import Struct

from mtbench_backends.batching.api import (
    BatchApi,
    Identified,
    Listing,
    Missing,
    Search,
    Standing,
    key_in,
    under,
)
from mtbench_backends.batching.ledger import Batch, Returned
from mtbench_backends.wire.dialects import Body
from mtbench_backends.wire.exchange import Exchange


class _AnthropicBatch(Identified):
    processing_status: str
    created_at: datetime
    request_counts: dict[str, int]
    cancel_initiated_at: Any = None


class _Ending(Struct):
    type: str
    message: Any = None
    error: Any = None


class _AnthropicLine(Struct):
    custom_id: str
    result: _Ending


class AnthropicBatches(BatchApi):
    """A batch bears no mark of ours until its results can be read."""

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
    # When a batch can have been created, in seconds from its clue.
    _EARLIEST, _LATEST = -60, 3600

    def __init__(self, exchange: Exchange) -> None:
        super().__init__(exchange)
        self._owners: dict[str, str] = {}  # What begins the custom ids of each batch seen.

    def line(self, custom_id: str, body: Body) -> Body:
        return {"custom_id": custom_id, "params": body}

    async def prepare(self, batch: Batch, lines: list[bytes]) -> str:
        """The time by the provider's own clock."""
        date = (await self.check()).headers.get("Date")
        return str(parsedate_to_datetime(date).timestamp() if date else time.time())

    async def create(self, batch: Batch, lines: list[bytes]) -> str:
        return await self._create(b'{"requests":[%b]}' % b",".join(lines))

    async def search(self, batch: Batch) -> Search:
        undecided = False
        async for listed in self._all(self.route, Listing[_AnthropicBatch]):
            later = listed.created_at.timestamp() - float(batch.clue)
            if later < self._EARLIEST:  # The newest come first.
                break
            if later > self._LATEST or sum(listed.request_counts.values()) != len(batch.requests):
                continue
            if listed.processing_status != "ended":
                undecided = True
            elif await self._owner(listed.id) == batch.name:
                return Search(listed.id)
        return Search(undecided=undecided)

    async def standing(self, batch: Batch) -> Standing:
        said = await self._get(under(self.route, batch.id), _AnthropicBatch)
        cancelled = bool(said.cancel_initiated_at)
        running: Literal["cancelling", "running"] = "cancelling" if cancelled else "running"
        state = "ended" if said.processing_status == "ended" else running
        return Standing(state, said.request_counts.get("succeeded", 0), cancelled)

    async def outcomes(self, batch: Batch, standing: Standing) -> list[Returned]:
        outcomes = []
        for line in await self._results(batch.id):
            key = key_in(line.custom_id)
            match line.result:
                case _Ending(type="succeeded", message=message):
                    outcomes.append(Returned(key, 200, message))
                case _Ending(type="errored", error={"error": {"type": str(kind)}} as error):
                    outcomes.append(Returned(key, self._STATUSES.get(kind, 500), error))
        return outcomes

    async def delete(self, batch: Batch) -> None:
        if batch.id:
            await self._delete(self.route, batch.id)

    async def _results(self, id: str) -> list[_AnthropicLine]:
        # Not from its `results_url`, which could take the key to another host.
        return await self._lines(under(self.route, id, "/results"), _AnthropicLine)

    async def _owner(self, id: str) -> str:
        if id not in self._owners:
            with suppress(Missing):  # Its owner has just deleted it.
                for line in (await self._results(id))[:1]:
                    self._owners[id] = line.custom_id.partition("-")[0]
        return self._owners.get(id, "")
