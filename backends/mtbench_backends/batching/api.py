"""What every provider's batch API must do, and the HTTP that they share."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import ClassVar, Generic, Literal, TypeVar
from urllib.parse import quote

from msgspec import Struct, ValidationError, convert

from mtbench_backends.batching.ledger import Batch, BatchResult
from mtbench_backends.errors import UsageError
from mtbench_backends.wire.dialects import Body, decode
from mtbench_backends.wire.exchange import Exchange
from mtbench_backends.wire.failures import Garbled, Response, classify

Shape = TypeVar("Shape")
# The size of one batch, within every provider's limits.
MAX_REQUESTS = 50_000
MAX_BYTES = 190_000_000
_MAX_DOWNLOAD_BYTES = 2**32
_SECONDS = 900  # For one upload or download.


class NotFound(UsageError):
    """The provider has no such batch or file, or no such route."""


class BatchStatus(Struct, frozen=True):
    """What a provider says of a batch."""

    state: Literal["validating", "running", "cancelling", "ended"]
    succeeded: int = 0
    cancelled: bool = False
    problem: str = ""
    files: list[str] = []


class SearchResult(Struct, frozen=True):
    """What a search found for a batch whose id we never learnt."""

    id: str = ""
    undecided: bool = False  # A batch that is still running may be ours, but cannot be read yet.


class Listing(Struct, Generic[Shape]):
    data: list[Shape]
    has_more: bool = False


class WithId(Struct):
    id: str


_Listed = TypeVar("_Listed", bound=WithId)


class BatchApi(ABC):
    route: ClassVar[str]
    cursor: ClassVar[str]
    counts_while_running: ClassVar[bool] = True  # If not, `succeeded` is 0 until the end.

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._seconds = exchange.timeout or _SECONDS

    @abstractmethod
    def request_line(self, custom_id: str, body: Body) -> Body: ...

    @abstractmethod
    async def prepare(self, batch: Batch, lines: list[bytes]) -> str:
        """Take the steps that cost nothing, and give the batch's `search_hint`."""

    @abstractmethod
    async def create(self, batch: Batch, lines: list[bytes]) -> str:
        """Give the new batch's id. Never retry this: a provider would bill a repeat as well."""

    @abstractmethod
    async def search(self, batch: Batch) -> SearchResult: ...

    @abstractmethod
    async def status(self, batch: Batch) -> BatchStatus: ...

    @abstractmethod
    async def outcomes(self, batch: Batch, status: BatchStatus) -> list[BatchResult]:
        """The result of each request. One that was never run is left out."""

    @abstractmethod
    async def delete(self, batch: Batch) -> None:
        """Delete everything at the provider that holds the batch's text."""

    async def check(self) -> Response:
        """Raises if the key or the address is wrong, and costs nothing."""
        return await self._send("GET", self.route, limit="1")

    async def cancel(self, batch: Batch) -> None:
        await self._send("POST", item_route(self.route, batch.id, "/cancel"))

    async def _send(
        self, method: str, route: str, body: bytes | None = None, kind: str = "", **query: str
    ) -> Response:
        exchange, address = self._exchange, self._exchange.address.at(route, **query)
        response = await exchange.transport.send(
            method, address, body, self._seconds, _MAX_DOWNLOAD_BYTES, kind
        )
        if 200 <= response.status < 300:
            return response
        failure = classify(response, address)
        raise NotFound(str(failure)) if response.status in (404, 410) else failure

    def _read(self, raw: bytes, shape: type[Shape]) -> Shape:
        address = self._exchange.address
        try:
            # What we read here is stored, and an error may quote the key.
            text = address.scrub(raw.decode(errors="replace"))
            return convert(decode(text.encode()), shape)
        except ValidationError:
            raise Garbled(
                f"{address.shown} sent a response about a batch that cannot be parsed"
            ) from None

    async def _get(self, route: str, shape: type[Shape], **query: str) -> Shape:
        return self._read((await self._send("GET", route, None, "", **query)).body, shape)

    async def _lines(self, route: str, shape: type[Shape]) -> list[Shape]:
        lines = (await self._send("GET", route)).body.split(b"\n")
        return [self._read(line, shape) for line in lines if line.strip()]

    async def _all(
        self, route: str, shape: type[Listing[_Listed]], **query: str
    ) -> AsyncIterator[_Listed]:
        while True:
            page = await self._get(route, shape, limit="100", **query)
            for each in page.data:
                yield each
            if not (page.has_more and page.data):
                return
            query[self.cursor] = page.data[-1].id

    async def _create(self, body: bytes) -> str:
        return self._read((await self._send("POST", self.route, body)).body, WithId).id

    async def _delete(self, route: str, id: str) -> None:
        with suppress(NotFound):
            await self._send("DELETE", item_route(route, id))


def custom_id(batch_name: str, key: str) -> str:
    """Another folder may ask the very same, and its batch must not pass for ours."""
    return f"{batch_name}-{key}"


def journal_key_in(custom_id: str) -> str:
    return custom_id.partition("-")[2]


def item_route(route: str, id: str, more: str = "") -> str:
    return f"{route}/{quote(id, safe='')}{more}"
