"""The batches of OpenAI and Azure, which go through files."""

import asyncio
import os
import time
from typing import Any, ClassVar, Literal
from urllib.parse import quote

import orjson
from msgspec import Struct

from mtbench_backends.batching.api import (
    BatchApi,
    BatchStatus,
    Listing,
    SearchResult,
    WithId,
    item_route,
    journal_key_in,
)
from mtbench_backends.batching.ledger import Batch, BatchResult
from mtbench_backends.errors import Unavailable
from mtbench_backends.wire.dialects import Body


class _File(WithId):
    filename: str = ""
    status: str | None = None


class _Counts(Struct):
    completed: int | None = None


class _Problem(Struct):
    code: str | None = None
    message: str | None = None


class _Problems(Struct):
    data: list[_Problem] | None = None


class _OpenAIBatch(WithId):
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


class OpenAIBatches(BatchApi):
    route = "/batches"
    cursor = "after"
    endpoint = "/v1/chat/completions"
    _STATES: ClassVar[dict[str, Literal["validating", "cancelling", "ended"]]] = {
        "validating": "validating",
        "cancelling": "cancelling",
        **dict.fromkeys(("completed", "failed", "expired", "cancelled"), "ended"),
    }

    def request_line(self, custom_id: str, body: Body) -> Body:
        url = OpenAIBatches.endpoint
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
        while file.status in ("pending", "running"):  # Only Azure's files have these states.
            if time.monotonic() > end:
                raise Unavailable(
                    f"{self._exchange.address.shown} did not accept the batch's input file"
                )
            await asyncio.sleep(pause := min(1.5 * pause, 10))
            file = await self._get(item_route("/files", file.id), _File)
        return file.id

    async def create(self, batch: Batch, lines: list[bytes]) -> str:
        body = {
            "input_file_id": batch.search_hint,
            "endpoint": self.endpoint,
            "completion_window": "24h",
        }
        return await self._create(orjson.dumps(body))

    async def search(self, batch: Batch) -> SearchResult:
        async for listed in self._all(self.route, Listing[_OpenAIBatch]):
            if listed.input_file_id == batch.search_hint:
                return SearchResult(listed.id)
        # Another account lists other batches, and only the file shows that this is the right one.
        await self._get(item_route("/files", batch.search_hint), _File)
        return SearchResult()

    async def status(self, batch: Batch) -> BatchStatus:
        reported = await self._get(item_route(self.route, batch.id), _OpenAIBatch)
        state, problem = reported.status.lower(), ""
        if state == "failed":
            first = ((reported.errors and reported.errors.data) or [_Problem()])[0]
            problem = f"{first.message or 'no reason given'} ({first.code or state})"
        return BatchStatus(
            self._STATES.get(state, "running"),
            (reported.request_counts or _Counts()).completed or 0,
            state == "cancelled",
            self._exchange.address.quote(problem),
            [file for file in (reported.output_file_id, reported.error_file_id) if file],
        )

    async def outcomes(self, batch: Batch, status: BatchStatus) -> list[BatchResult]:
        outcomes = []
        for file in status.files:
            for line in await self._lines(item_route("/files", file, "/content"), _OpenAILine):
                key, error = journal_key_in(line.custom_id), line.error or {}
                if line.response:
                    body = line.response.body or {"error": error}
                    outcomes.append(BatchResult(key, line.response.status_code, body))
                elif error.get("code") not in ("batch_expired", "batch_cancelled"):
                    outcomes.append(BatchResult(key, 500, {"error": error}))
        return outcomes

    async def delete(self, batch: Batch) -> None:
        uploads = [batch.search_hint]
        if not batch.search_hint:  # The upload may have got through all the same.
            listed = self._all("/files", Listing[_File], purpose="batch")
            uploads = [file.id async for file in listed if file.filename == _file_name(batch)]
        for file in uploads + batch.files:
            await self._delete("/files", file)


def _file_name(batch: Batch) -> str:
    return f"mtbench-{quote(batch.name)}.jsonl"


class AzureBatches(OpenAIBatches):
    endpoint = "/chat/completions"
