"""One attempt: write the body, send it, and turn what comes back into a reply or an error."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

import orjson
from msgspec import Struct, ValidationError

from mtbench_backends.activity import Activity
from mtbench_backends.calls import Reply, Usage
from mtbench_backends.errors import Refused
from mtbench_backends.wire.address import Address
from mtbench_backends.wire.call import Call
from mtbench_backends.wire.decoding import decode
from mtbench_backends.wire.dialects import Completion, Dialect
from mtbench_backends.wire.failures import Lost, Rejected, Retry, classify
from mtbench_backends.wire.fields import Fields
from mtbench_backends.wire.prices import Prices

if TYPE_CHECKING:
    from mtbench_backends.wire.transport import Transport

_WHOLE = {None, "", "stop", "eos", "eos_token", "end_turn", "stop_sequence", "tool_calls"}
_CUT = {"length", "max_tokens", "model_length", "model_context_window_exceeded", "repetition"}
_FAILED = {"error", "aborted", "insufficient_system_resource", "pause_turn"}


class Exchange(Struct):
    name: str
    address: Address
    dialect: Dialect
    fields: Fields
    prices: Prices
    timeout: float
    transport: Callable[[], "Transport"]
    activity: Activity

    async def send(self, call: Call) -> Reply:
        call.stop.check()
        fields, messages = self.fields.write(call)
        body = messages | fields
        try:
            encoded = orjson.dumps(body)
        except TypeError as error:
            raise Refused(f"the request to {self.name} cannot be sent: {error}") from None
        transport = self.transport()
        started = time.monotonic()
        with self.activity.waiting_for(f"a reply from {self.name}"):
            status, call.headers, raw = await transport.send(
                self.address, encoded, self.timeout, _most_bytes(call)
            )
        seconds = time.monotonic() - started

        try:
            completion = self.dialect.read(decode(raw)) if status == 200 else None
        except ValidationError:
            completion = None
        if completion is None:
            failure = classify(status, call.headers, raw, self.address)
            if isinstance(failure, Rejected):
                failure.body = body
            raise failure

        billed = completion.billed
        tokens = (billed.input, billed.output) if billed else (0, 0)
        usage = Usage(1, *tokens, self.prices.of(completion), seconds)
        call.paid += usage
        call.thought = completion.thought
        finish, scrub = self._finish(completion, call.cap), self.address.scrub
        text = scrub(completion.text or "")
        if call.request.frame and fields.get("continue_final_message"):
            text, finish = text.join(call.request.frame), "stop"
        return Reply(
            text,
            finish,
            usage,
            reasoning=scrub(completion.reasoning),
            model=scrub(completion.model),
            sent=fields,
            tokens=completion.tokens,
        )

    def _finish(self, completion: Completion, cap: int) -> Literal["stop", "length"]:
        reason = completion.finish and completion.finish.lower()
        if reason in _CUT or (not reason and completion.billed and completion.billed.output >= cap):
            return "length"
        if reason in _WHOLE:
            if completion.text is None or not (reason or completion.text):
                raise Retry(f"{self.address.shown} sent a reply with no message")
            return "stop"
        # vLLM aborts when it is paused or shut down, which is how its weights get changed.
        kind = Lost if reason == "abort" else Retry if reason in _FAILED else Refused
        raise kind(f"{self.address.shown} ended its reply with {self.address.quote(str(reason))}")


def _most_bytes(call: Call) -> int:
    """Far more than an honest reply takes."""
    logprobs = call.request.logprobs
    return 2**20 + call.cap * 256 * (1 if logprobs is None else 2 + logprobs)
