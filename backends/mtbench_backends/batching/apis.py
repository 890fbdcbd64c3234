"""The providers' batch APIs, behind one set of steps."""

import asyncio
import os
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any, ClassVar, Generic, Literal, TypeVar
from urllib.parse import quote

import orjson
from msgspec import Struct, ValidationError, convert

from mtbench_backends.batching.ledger import Batch, Outcome
from mtbench_backends.errors import Unavailable, UsageError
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


class _Page(Struct, Generic[Shape]):
    data: list[Shape]
    has_more: bool = False


class _Named(Struct):
    id: str


_Listed = TypeVar("_Listed", bound=_Named)


class BatchApi(ABC):
    route: ClassVar[str]
    cursor: ClassVar[str]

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
    async def outcomes(self, batch: Batch, standing: Standing) -> list[Outcome]:
        """A request that was never run has none."""

    @abstractmethod
    async def delete(self, batch: Batch) -> None:
        """All that holds its text."""

    async def check(self) -> Response:
        """Raises if the key or the address is wrong, and costs nothing."""
        return await self._send("GET", self.route, limit="1")

    async def cancel(self, batch: Batch) -> None:
        await self._send("POST", _under(self.route, batch.id, "/cancel"))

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
        self, route: str, shape: type[_Page[_Listed]], **query: str
    ) -> AsyncIterator[_Listed]:
        while True:
            page = await self._get(route, shape, limit="100", **query)
            for each in page.data:
                yield each
            if not (page.has_more and page.data):
                return
            query[self.cursor] = page.data[-1].id

    async def _create(self, body: bytes) -> str:
        return self._read((await self._send("POST", self.route, body)).body, _Named).id

    async def _delete(self, route: str, id: str) -> None:
        with suppress(Missing):
            await self._send("DELETE", _under(route, id))


def custom_id(batch_name: str, key: str) -> str:
    """Another folder may ask the very same, and its batch must not pass for ours."""
    return f"{batch_name}-{key}"


def _key_in(custom_id: str) -> str:
    return custom_id.partition("-")[2]


def _under(route: str, id: str, more: str = "") -> str:
    return f"{route}/{quote(id, safe='')}{more}"


class _File(_Named):
    filename: str = ""
    status: str | None = None


class _Counts(Struct):
    completed: int | None = None


class _Problem(Struct):
    code: str | None = None
    message: str | None = None


class _Problems(Struct):
    data: list[_Problem] | None = None


class _OpenAIBatch(_Named):
    status: str
    input_file_id: str | None = None
    output_file_id: str | None = None
    error_file_id: str | None = None
    request_counts: _Counts | None = None
    errors: _Problems | None = None


class _Answered(Struct):
    status_code: int
    body: Any = None


class _OpenAILine(Struct):
    custom_id: str
    response: _Answered | None = None
    error: dict[str, Any] | None = None


class _OpenAIBatches(BatchApi):
    route = "/batches"
    cursor = "after"
    endpoint = "/v1/chat/completions"
    _STATES: ClassVar[dict[str, Literal["validating", "cancelling", "ended"]]] = {
        "validating": "validating",
        "cancelling": "cancelling",
        **dict.fromkeys(("completed", "failed", "expired", "cancelled"), "ended"),
    }

    def line(self, custom_id: str, body: Body) -> Body:
        url = _OpenAIBatches.endpoint
        body = {field: value for field, value in body.items() if field != "service_tier"}
        return {"custom_id": custom_id, "method": "POST", "url": url, "body": body}

    async def prepare(self, batch: Batch, lines: list[bytes]) -> str:
        boundary = os.urandom(16).hex()
        part = f"--{boundary}\r\nContent-Disposition: form-data; name="
        head = (
            f'{part}"purpose"\r\n\r\nbatch\r\n'
            f'{part}"file"; filename="{_file_name(batch)}"\r\n'
            "Content-Type: application/json\r\n\r\n"
        )
        form = b"".join([head.encode(), b"\n".join(lines), f"\n\r\n--{boundary}--\r\n".encode()])
        kind = f"multipart/form-data; boundary={boundary}"
        file = self._read((await self._send("POST", "/files", form, kind)).body, _File)
        pause, end = 0.1, time.monotonic() + self._seconds
        while file.status in ("pending", "running"):  # Only Azure's are.
            if time.monotonic() > end:
                raise Unavailable(f"{self._exchange.address.shown} did not take in our file")
            await asyncio.sleep(pause := min(1.5 * pause, 10))
            file = await self._get(_under("/files", file.id), _File)
        return file.id

    async def create(self, batch: Batch, lines: list[bytes]) -> str:
        body = {"input_file_id": batch.clue, "endpoint": self.endpoint, "completion_window": "24h"}
        return await self._create(orjson.dumps(body))

    async def search(self, batch: Batch) -> Search:
        async for listed in self._all(self.route, _Page[_OpenAIBatch]):
            if listed.input_file_id == batch.clue:
                return Search(listed.id)
        # Another account lists other batches, and only the file shows that this is the right one.
        await self._get(_under("/files", batch.clue), _File)
        return Search()

    async def standing(self, batch: Batch) -> Standing:
        said = await self._get(_under(self.route, batch.id), _OpenAIBatch)
        status, problem = said.status.lower(), ""
        if status == "failed":
            first = ((said.errors and said.errors.data) or [_Problem()])[0]
            problem = f"{first.message or 'no reason given'} ({first.code or status})"
        return Standing(
            self._STATES.get(status, "running"),
            (said.request_counts or _Counts()).completed or 0,
            status == "cancelled",
            self._exchange.address.quote(problem),
            [file for file in (said.output_file_id, said.error_file_id) if file],
        )

    async def outcomes(self, batch: Batch, standing: Standing) -> list[Outcome]:
        outcomes = []
        for file in standing.files:
            for line in await self._lines(_under("/files", file, "/content"), _OpenAILine):
                key, error = _key_in(line.custom_id), line.error or {}
                if line.response:
                    body = line.response.body or {"error": error}
                    outcomes.append(Outcome(key, line.response.status_code, body))
                elif error.get("code") not in ("batch_expired", "batch_cancelled"):
                    outcomes.append(Outcome(key, 500, {"error": error}))
        return outcomes

    async def delete(self, batch: Batch) -> None:
        uploads = [batch.clue]
        if not batch.clue:  # The upload may have got through all the same.
            listed = self._all("/files", _Page[_File], purpose="batch")
            uploads = [file.id async for file in listed if file.filename == _file_name(batch)]
        for file in uploads + batch.files:
            await self._delete("/files", file)


def _file_name(batch: Batch) -> str:
    return f"mtbench-{quote(batch.name)}.jsonl"


class _AzureBatches(_OpenAIBatches):
    endpoint = "/chat/completions"


class _AnthropicBatch(_Named):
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


class _AnthropicBatches(BatchApi):
    """A batch bears no mark of ours until its results can be read."""

    route = "/messages/batches"
    cursor = "after_id"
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
        async for listed in self._all(self.route, _Page[_AnthropicBatch]):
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
        said = await self._get(_under(self.route, batch.id), _AnthropicBatch)
        cancelled = bool(said.cancel_initiated_at)
        running: Literal["cancelling", "running"] = "cancelling" if cancelled else "running"
        state = "ended" if said.processing_status == "ended" else running
        return Standing(state, said.request_counts.get("succeeded", 0), cancelled)

    async def outcomes(self, batch: Batch, standing: Standing) -> list[Outcome]:
        outcomes = []
        for line in await self._results(batch.id):
            key = _key_in(line.custom_id)
            match line.result:
                case _Ending(type="succeeded", message=message):
                    outcomes.append(Outcome(key, 200, message))
                case _Ending(type="errored", error={"error": {"type": str(kind)}} as error):
                    outcomes.append(Outcome(key, self._STATUSES.get(kind, 500), error))
        return outcomes

    async def delete(self, batch: Batch) -> None:
        if batch.id:
            await self._delete(self.route, batch.id)

    async def _results(self, id: str) -> list[_AnthropicLine]:
        # Not from its `results_url`, which could take the key to another host.
        return await self._lines(_under(self.route, id, "/results"), _AnthropicLine)

    async def _owner(self, id: str) -> str:
        if id not in self._owners:
            with suppress(Missing):  # Its owner has just deleted it.
                for line in (await self._results(id))[:1]:
                    self._owners[id] = line.custom_id.partition("-")[0]
        return self._owners.get(id, "")


APIS: Mapping[str, type[BatchApi]] = {
    "openai": _OpenAIBatches,
    "azure": _AzureBatches,
    "anthropic": _AnthropicBatches,
}
