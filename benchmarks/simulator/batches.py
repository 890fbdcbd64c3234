"""The batch APIs of OpenAI, Azure and Anthropic, from their documentation and SDKs.

A batch is worked off, and billed, when it ends. That is decided whenever anyone asks about any
batch, so one that its owner has lost track of is billed all the same.
"""

import random
import re
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import count
from typing import TYPE_CHECKING, ClassVar

import orjson
from aiohttp import web

from benchmarks.simulator.calls import Json, json_response

if TYPE_CHECKING:
    from benchmarks.simulator.server import Simulator

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
_DAY = 86_400
_serials = count(1)


@dataclass
class Job:
    """One batch."""

    id: str
    bodies: dict[str, Json]  # by custom_id
    request: web.Request  # that created it
    tokens: int
    created: float = field(default_factory=time.time)
    state: str = "validating"  # in OpenAI's words
    problem: tuple[str, str] | None = None  # the code and message, if it is not valid
    # A status and a body for each request that was run, in no order.
    results: dict[str, tuple[int, Json]] = field(default_factory=dict)
    shown: Json = field(default_factory=dict)  # fields of the dialect's own
    deleted: bool = False

    @property
    def running(self) -> bool:
        return self.state in ("validating", "in_progress", "cancelling")


@dataclass(kw_only=True)
class Batches:
    """Every setting may change while the simulator runs."""

    seconds: float = 0  # that a batch takes
    listed_after: float = 0  # seconds before a new batch shows in the list
    page: int = 100  # the most in one page of a list
    queue_tokens: int | None = None  # prompt tokens in all running batches
    credit: int | None = None  # requests that the account can still pay for
    expiries: list[float] = field(default_factory=list)  # the share done, for each next batch
    done_when_cancelled: float = 0.5
    script: Callable[[Json], web.Response | None] | None = None  # a request's reply, by its body
    # Stands around every route here, so it can lose a reply after the work was done.
    intercept: Callable[[web.Request, Handler], Awaitable[web.StreamResponse]] | None = None

    def __post_init__(self) -> None:
        self.jobs: list[Job] = []
        self.files: dict[str, tuple[Json, bytes]] = {}
        self.billed: list[tuple[Json, Json]] = []  # each request's body, and its reply's usage

    def mount(self, app: web.Application, simulator: "Simulator") -> None:
        self.simulator = simulator
        if api := _APIS.get(simulator.provider):
            self._api = api(self)
            for method, path, handler in self._api.routes():
                app.router.add_route(method, path, self._guarded(handler))

    def billed_twice(self) -> list[Json]:
        self.advance()
        times = Counter(orjson.dumps(body, option=orjson.OPT_SORT_KEYS) for body, _ in self.billed)
        return [orjson.loads(body) for body, n in times.items() if n > 1]

    def leftovers(self) -> list[str]:
        """What still holds a customer's text."""
        kept = [job.id for job in self.jobs if not job.deleted and self._api.batches_hold_text]
        return [*self.files, *kept]

    def advance(self) -> None:
        for job in self.jobs:
            if job.state == "cancelling":
                self._end(job, "cancelled", self.done_when_cancelled)
            elif job.state == "validating":
                job.state = "failed" if job.problem else "in_progress"
            elif job.running and time.time() >= job.created + self.seconds:
                if self.expiries:
                    self._end(job, "expired", self.expiries.pop(0))
                else:
                    self._end(job, "completed", 1)

    def new_job(self, prefix: str, bodies: dict[str, Json], request: web.Request) -> Job:
        tokens = sum(self.simulator.dialect.read(body).prompt_tokens for body in bodies.values())
        return Job(f"{prefix}{next(_serials):024x}", bodies, request, tokens)

    def overflows(self, job: Job) -> bool:
        queued = sum(each.tokens for each in self.jobs if each.running and not each.problem)
        return self.queue_tokens is not None and queued + job.tokens > self.queue_tokens

    def _end(self, job: Job, state: str, share: float) -> None:
        ids = random.Random(len(self.jobs)).sample(list(job.bodies), int(share * len(job.bodies)))
        job.state, job.results = state, {id: self._run(job, job.bodies[id]) for id in ids}
        self._api.ended(job)

    def _run(self, job: Job, body: Json) -> tuple[int, Json]:
        if self.credit == 0:
            response = self.simulator.error(self._api.out_of_credit)
        elif not self.script or (response := self.script(body)) is None:
            response = self.simulator.complete(job.request, body)
        reply = orjson.loads(response.body)
        if response.status == 200:
            self.billed.append((body, reply["usage"]))
            self.credit = self.credit and self.credit - 1
        return response.status, reply

    def _guarded(self, handler: Handler) -> Handler:
        async def answer(request: web.Request) -> web.StreamResponse:
            if (denial := self.simulator.denial(request, None)) is not None:
                return denial
            self.advance()
            try:
                return await handler(request)
            except _Refusal as refusal:
                status = refusal.args[0]
                return json_response(self.simulator.dialect.error_body(*refusal.args), status)

        async def intercepted(request: web.Request) -> web.StreamResponse:
            return await (self.intercept(request, answer) if self.intercept else answer(request))

        return intercepted


class _Refusal(Exception):
    """A status, a code and a message."""


class _Api:
    batches_hold_text = False
    out_of_credit = "no_credit"
    not_found: str | None = None
    cursor = "after"

    def __init__(self, batches: Batches) -> None:
        self.batches = batches

    def routes(self) -> list[tuple[str, str, Handler]]:
        raise NotImplementedError

    def show(self, job: Job) -> Json:
        raise NotImplementedError

    def ended(self, job: Job) -> None:
        pass

    def job(self, request: web.Request) -> Job:
        for job in self.batches.jobs:
            if job.id == request.match_info["id"] and not job.deleted:
                return job
        raise _Refusal(404, self.not_found, "No batch was found with this id.")

    async def retrieve(self, request: web.Request) -> web.Response:
        return json_response(self.show(self.job(request)))

    async def cancel(self, request: web.Request) -> web.Response:
        if not (job := self.job(request)).running:
            raise _Refusal(409, None, f"Cannot cancel a batch with status '{job.state}'.")
        job.state = "cancelling"
        return json_response(self.show(job))

    async def list_batches(self, request: web.Request) -> web.Response:
        by = time.time() - self.batches.listed_after
        jobs = [job for job in self.batches.jobs if job.created <= by and not job.deleted]
        return self.page(request, [self.show(job) for job in jobs])

    def page(self, request: web.Request, oldest_first: list[Json]) -> web.Response:
        rest = oldest_first[::-1]
        if after := request.query.get(self.cursor):
            rest = rest[[each["id"] for each in rest].index(after) + 1 :]
        data = rest[: min(int(request.query.get("limit", 20)), self.batches.page)]
        first, last = (data[0]["id"], data[-1]["id"]) if data else (None, None)
        ends = {"first_id": first, "last_id": last, "has_more": len(rest) > len(data)}
        return json_response({"object": "list", "data": data, **ends})


class _OpenAIApi(_Api):
    root = "/v1"
    endpoints: tuple[str, ...] = ("/v1/chat/completions",)
    new_file = "processed"

    def routes(self) -> list[tuple[str, str, Handler]]:
        routes = [
            ("POST", "/files", self.upload),
            ("GET", "/files", self.list_files),
            ("GET", "/files/{id}", self.retrieve_file),
            ("GET", "/files/{id}/content", self.content),
            ("DELETE", "/files/{id}", self.delete_file),
            ("POST", "/batches", self.create),
            ("GET", "/batches", self.list_batches),
            ("GET", "/batches/{id}", self.retrieve),
            ("POST", "/batches/{id}/cancel", self.cancel),
        ]
        return [(method, self.root + path, handler) for method, path, handler in routes]

    async def upload(self, request: web.Request) -> web.Response:
        form = await request.post()
        file = form.get("file")
        if not isinstance(file, web.FileField) or form.get("purpose") != "batch":
            raise _Refusal(400, None, "A file and its purpose are required.")
        with file.file:
            if not file.filename.endswith(".jsonl"):
                raise _Refusal(400, None, "Invalid file format for Batch API. Must be .jsonl")
            return json_response(self.keep(file.filename, "batch", file.file.read(), self.new_file))

    def keep(self, name: str, purpose: str, content: bytes, status: str = "processed") -> Json:
        id = f"file-{next(_serials):024x}"
        about = {"id": id, "object": "file", "bytes": len(content), "created_at": int(time.time())}
        about |= {"filename": name, "purpose": purpose, "status": status}
        self.batches.files[id] = about, content
        return about

    def file(self, id: str) -> tuple[Json, bytes]:
        if id not in self.batches.files:
            raise _Refusal(404, None, f"No such File object: {id}")
        return self.batches.files[id]

    async def list_files(self, request: web.Request) -> web.Response:
        files, purpose = self.batches.files.values(), request.query.get("purpose")
        return self.page(request, [f for f, _ in files if purpose in (None, f["purpose"])])

    async def retrieve_file(self, request: web.Request) -> web.Response:
        about, _ = self.file(request.match_info["id"])
        about["status"] = "processed"
        return json_response(about)

    async def content(self, request: web.Request) -> web.Response:
        return web.Response(body=self.file(request.match_info["id"])[1])

    async def delete_file(self, request: web.Request) -> web.Response:
        about, _ = self.file(request.match_info["id"])
        del self.batches.files[about["id"]]
        return json_response({"id": about["id"], "object": "file", "deleted": True})

    async def create(self, request: web.Request) -> web.Response:
        asked = orjson.loads(await request.read())
        about, content = self.file(asked["input_file_id"])
        if asked.get("endpoint") not in self.endpoints or asked.get("completion_window") != "24h":
            raise _Refusal(400, "invalid_value", "Invalid endpoint or completion window.")
        if about["status"] != "processed":
            raise _Refusal(400, "invalidPayload", "The file has not been processed yet.")
        if self.batches.credit == 0:
            raise _Refusal(400, "billing_hard_limit_reached", "Billing hard limit has been reached")
        lines = [orjson.loads(line) for line in content.splitlines()]
        bodies = {line["custom_id"]: line["body"] for line in lines}
        job = self.batches.new_job("batch_", bodies, request)
        job.shown = {name: asked.get(name) for name in ("input_file_id", "endpoint", "metadata")}
        job.problem = self.problem(job, lines)
        self.batches.jobs.append(job)
        return json_response(self.show(job))

    def problem(self, job: Job, lines: list[Json]) -> tuple[str, str] | None:
        models = {body["model"] for body in job.bodies.values()}
        served = self.batches.simulator.models
        if len(job.bodies) < len(lines):
            return "duplicate_custom_id", "The custom_id for this request is a duplicate."
        if any(line["url"] not in self.endpoints or line["method"] != "POST" for line in lines):
            return "invalid_url", "The URL provided for this request does not match the batch's."
        if len(models) != 1:
            return "mismatched_model", "Each batch must contain requests for a single model."
        if served is not None and not models <= set(served):
            return "model_not_found", "The provided model is not supported by the Batch API."
        return self.queue_full() if self.batches.overflows(job) else None

    def queue_full(self) -> tuple[str, str]:
        limit = f"Limit: {self.batches.queue_tokens:,} enqueued tokens."
        return "token_limit_exceeded", f"Enqueued token limit reached for this model. {limit}"

    def answered(self, status: int, body: Json) -> Json:
        return {"response": {"status_code": status, "request_id": "req_1", "body": body}}

    def ended(self, job: Job) -> None:
        files: dict[str, list[Json]] = {"output": [], "error": []}
        for id in [*job.results, *(id for id in job.bodies if id not in job.results)]:
            line: Json = {"id": f"batch_req_{id}", "custom_id": id, "response": None, "error": None}
            status, body = job.results.get(id, (0, None))
            if status:
                line |= self.answered(status, body)
            else:
                line["error"] = {"code": f"batch_{job.state}", "message": "It was not executed."}
            files["output" if status == 200 else "error"].append(line)
        for kind, lines in files.items():
            if lines:
                kept = self.keep(f"{job.id}_{kind}.jsonl", "batch_output", _jsonl(lines))
                job.shown[f"{kind}_file_id"] = kept["id"]

    def show(self, job: Job) -> Json:
        done = sum(status == 200 for status, _ in job.results.values())
        errors = None
        if job.state == "failed" and job.problem:
            code, message = job.problem
            errors = {"object": "list", "data": [{"code": code, "message": message, "line": None}]}
        failed = len(job.results) - done
        return {
            "id": job.id,
            "object": "batch",
            "completion_window": "24h",
            "created_at": int(job.created),
            "status": job.state,
            "errors": errors,
            "output_file_id": None,
            "error_file_id": None,
            "request_counts": {"total": len(job.bodies), "completed": done, "failed": failed},
            **job.shown,
        }


class _AzureApi(_OpenAIApi):
    """A file takes a moment to process, a full queue refuses at once, and metadata is dropped."""

    root = "/openai/v1"
    endpoints = ("/chat/completions", "/v1/chat/completions")
    new_file = "pending"

    def queue_full(self) -> tuple[str, str]:
        message = "The number of enqueued tokens has surpassed the configured limit."
        raise _Refusal(400, "token_limit_exceeded", message)

    def answered(self, status: int, body: Json) -> Json:
        if status == 200:
            return super().answered(status, body)
        response = {"status_code": status, "request_id": ""}
        return {"response": response, "error": {"code": None, "message": body}}

    def show(self, job: Job) -> Json:
        shown = super().show(job) | {"metadata": None}
        if job.state == "validating":  # as in the documentation's examples
            shown["request_counts"] = dict.fromkeys(shown["request_counts"])
            shown |= {"status": "Validating", "created_at": _timestamp(job.created)}
        return shown


class _AnthropicApi(_Api):
    batches_hold_text = True
    out_of_credit = "billing"
    not_found = "not_found_error"
    cursor = "after_id"
    _UNRUN: ClassVar[dict[str, str]] = {"expired": "expired", "cancelled": "canceled"}

    def routes(self) -> list[tuple[str, str, Handler]]:
        routes = [
            ("POST", "", self.create),
            ("GET", "", self.list_batches),
            ("GET", "/{id}", self.retrieve),
            ("GET", "/{id}/results", self.results),
            ("POST", "/{id}/cancel", self.cancel),
            ("DELETE", "/{id}", self.delete),
        ]
        return [
            (method, f"/v1/messages/batches{path}", handler) for method, path, handler in routes
        ]

    async def create(self, request: web.Request) -> web.Response:
        asked = orjson.loads(await request.read())["requests"]
        bodies = {each["custom_id"]: each["params"] for each in asked}
        if len(bodies) < len(asked) or not all(re.fullmatch(r"[\w-]{1,64}", id) for id in bodies):
            raise _Refusal(400, "invalid_request_error", "custom_id is invalid or not unique")
        if self.batches.credit == 0:
            return self.batches.simulator.error("no_credit")
        job = self.batches.new_job("msgbatch_", bodies, request)
        if self.batches.overflows(job):
            message = "This would exceed your limit of batch requests in the processing queue."
            raise _Refusal(429, "rate_limit_error", message)
        self.batches.jobs.append(job)
        return json_response(self.show(job))

    async def results(self, request: web.Request) -> web.Response:
        job = self.finished(request)
        ids = [*job.results, *(id for id in job.bodies if id not in job.results)]
        lines = [{"custom_id": id, "result": self.result(job, id)} for id in ids]
        return web.Response(body=_jsonl(lines), content_type="application/x-jsonl")

    async def delete(self, request: web.Request) -> web.Response:
        job = self.finished(request)
        job.deleted = True
        ids = dict.fromkeys(("id", "message_batch_id"), job.id)
        return json_response({"type": "message_batch_deleted", **ids})

    def finished(self, request: web.Request) -> Job:
        if (job := self.job(request)).running:
            raise _Refusal(400, "invalid_request_error", "The batch is still processing.")
        return job

    def result(self, job: Job, id: str) -> Json:
        if id not in job.results:
            return {"type": self._UNRUN[job.state]}
        status, body = job.results[id]
        if status == 200:
            return {"type": "succeeded", "message": body}
        return {"type": "errored", "error": body}

    def show(self, job: Job) -> Json:
        counts = Counter(
            "processing" if job.running else self.result(job, id)["type"] for id in job.bodies
        )
        kinds = ("processing", "succeeded", "errored", "canceled", "expired")
        running = "canceling" if job.state == "cancelling" else "in_progress"
        results = f"{self.batches.simulator.url}/messages/batches/{job.id}/results"
        cancelled = job.state in ("cancelling", "cancelled")
        return {
            "id": job.id,
            "type": "message_batch",
            "processing_status": running if job.running else "ended",
            "request_counts": {kind: counts[kind] for kind in kinds},
            "created_at": _timestamp(job.created),
            "expires_at": _timestamp(job.created + _DAY),
            "cancel_initiated_at": _timestamp(job.created) if cancelled else None,
            "results_url": None if job.running else results,
        }


_APIS = {"openai": _OpenAIApi, "azure": _AzureApi, "anthropic": _AnthropicApi}


def _jsonl(lines: list[Json]) -> bytes:
    return b"".join(orjson.dumps(line) + b"\n" for line in lines)


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()
