"""What every provider's batch API must do, and the HTTP that they share."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import ClassVar, Generic, Literal, TypeVar
from urllib.parse import quote

from msgspec import Struct, ValidationError, convert

from mtbench_backends.batching.ledger import Batch, Returned
from mtbench_backends.errors import UsageError
from mtbench_backends.wire.decoding import decode
from mtbench_backends.wire.dialects import Body
from mtbench_backends.wire.exchange import Exchange
from mtbench_backends.wire.failures import Garbled, Response, classify

Shape = TypeVar("Shape")
# Within every provider's limits.
MOST_REQUESTS = 50_000
MOST_BYTES = 190_000_000
_MOST_DOWNLOADED = 2**32
_SECONDS = 900  # For one upload or download.


class Missing(UsageError):
    """The provider has no such batch or file, or no such route."""


class Standing(Struct, frozen=True):
    """What a provider says of a batch."""

    state: Literal["validating", "running", "cancelling", "ended"]
    succeeded: int = 0
    cancelled: bool = False
    problem: str = ""
    files: list[str] = []


class Search(Struct, frozen=True):
    """For a batch whose id we never learnt."""

    id: str = ""
    undecided: bool = False  # One that is still running may be it.


class Listing(Struct, Generic[Shape]):
    data: list[Shape]
    has_more: bool = False


class Identified(Struct):
    id: str


_Listed = TypeVar("_Listed", bound=Identified)


class BatchApi(ABC):
    route: ClassVar[str]
    cursor: ClassVar[str]
    counts_while_running: ClassVar[bool] = True  # If not, `succeeded` is 0 until the end.

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._seconds = exchange.timeout or _SECONDS

    @abstractmethod
    def line(self, custom_id: str, body: Body) -> Body: ...

    @abstractmethod
    async def prepare(self, batch: Batch, lines: list[bytes]) -> str:
        """Do all that costs nothing, and give the batch's clue."""

    @abstractmethod
    async def create(self, batch: Batch, lines: list[bytes]) -> str:
        """Give its id. No provider can tell a repeat from a new batch, so it is never retried."""

    @abstractmethod
    async def search(self, batch: Batch) -> Search: ...

    @abstractmethod
    async def standing(self, batch: Batch) -> Standing: ...

    @abstractmethod
    async def outcomes(self, batch: Batch, standing: Standing) -> list[Returned]:
        """A request that was never run has none."""

    @abstractmethod
    async def delete(self, batch: Batch) -> None:
        """All that holds its text."""

    async def check(self) -> Response:
        """Raises if the key or the address is wrong, and costs nothing."""
        return await self._send("GET", self.route, limit="1")

    async def cancel(self, batch: Batch) -> None:
        await self._send("POST", under(self.route, batch.id, "/cancel"))

    async def _send(
        self, method: str, route: str, body: bytes | None = None, kind: str = "", **query: str
    ) -> Response:
        exchange, address = self._exchange, self._exchange.address.at(route, **query)
        response = await exchange.transport.send(
            method, address, body, self._seconds, _MOST_DOWNLOADED, kind
        )
        if 200 <= response.status < 300:
            return response
        failure = classify(response, address)
        raise Missing(str(failure)) if response.status in (404, 410) else failure

    def _read(self, raw: bytes, shape: type[Shape]) -> Shape:
        address = self._exchange.address
        try:
            # What we read here is stored, and an error may quote the key.
            text = address.scrub(raw.decode(errors="replace"))
            return convert(decode(text.encode()), shape)
        except ValidationError:
            raise Garbled(f"{address.shown} sent something unreadable about a batch") from None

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
        return self._read((await self._send("POST", self.route, body)).body, Identified).id

    async def _delete(self, route: str, id: str) -> None:
        with suppress(Missing):
            await self._send("DELETE", under(route, id))


def custom_id(batch_name: str, key: str) -> str:
    """Another folder may ask the very same, and its batch must not pass for ours."""
    return f"{batch_name}-{key}"


def key_in(custom_id: str) -> str:
    return custom_id.partition("-")[2]


def under(route: str, id: str, more: str = "") -> str:
    return f"{route}/{quote(id, safe='')}{more}"
