"""One attempt: a request becomes a body, and a response becomes a reply or an error."""

import math
import sys
from typing import Literal

import orjson
from msgspec import Struct, ValidationError

from mtbench_backends.activity import Activity
from mtbench_backends.calls import FunctionCall, Reply, Request, Usage, with_calls
from mtbench_backends.errors import Refused
from mtbench_backends.raw_calls import split_calls
from mtbench_backends.wire.address import Address
from mtbench_backends.wire.dialects import Completion, decode
from mtbench_backends.wire.failures import Lost, Response, Retry, classify
from mtbench_backends.wire.fields import (
    PreparedRequest,
    RequestWriter,
    characters,
    is_one_token_verdict,
)
from mtbench_backends.wire.prices import TIERS_WITH_OWN_PRICE, Prices
from mtbench_backends.wire.providers import Provider
from mtbench_backends.wire.transport import Transport

_CALLED = {"tool_calls", "tool_use"}
_FINISHED = {None, "", "stop", "eos", "eos_token", "end_turn", "stop_sequence", *_CALLED}
_TRUNCATED = {"length", "max_tokens", "model_length", "model_context_window_exceeded", "repetition"}
_FAILED = {"error", "aborted", "insufficient_system_resource", "pause_turn"}
_CHARACTERS_PER_TOKEN = 4
_SECONDS = 600.0
FLEX_SECONDS = 900.0  # For one flex call, and for the tier to have capacity for it.
_SLOWEST_TOKENS_PER_SECOND = 15


class Exchange(Struct, frozen=True):
    """All that it takes to send one model a request and to read its response."""

    name: str  # For messages.
    address: Address
    provider: Provider
    writer: RequestWriter
    prices: Prices
    timeout: float | None  # From --timeout.
    transport: Transport
    activity: Activity

    async def send(self, prepared: PreparedRequest) -> Response:
        try:
            encoded = orjson.dumps(prepared.body)
        except TypeError as error:
            raise Refused(f"the request to {self.name} cannot be sent: {error}") from None
        usual = FLEX_SECONDS if self.writer.tier == "flex" else _SECONDS
        seconds = self.timeout or max(usual, prepared.max_tokens / _SLOWEST_TOKENS_PER_SECOND)
        with self.activity.waiting_for(f"a reply from {self.name}"):
            return await self.transport.send(
                "POST", self.address, encoded, seconds, _max_reply_bytes(prepared)
            )

    def receive(self, prepared: PreparedRequest, response: Response, tier: str = "") -> Reply:
        """Raises what a failure means, with its bill. `tier` overrides the one that a reply names.

        It also tells `prices` the tier, and `writer` that the request was accepted.
        """
        request, fields, asked = prepared.request, prepared.fields, self.writer.tier
        try:
            ok = response.status == 200
            completion = self.provider.dialect.read(decode(response.body)) if ok else None
        except ValidationError:
            completion = None
        if completion is None:
            raise classify(response, self.address, flex=asked == "flex")

        tier = tier or completion.tier or response.headers.get("x-gemini-service-tier", "")
        self.prices.record_tier(tier or asked)
        self.writer.record_reply(request)
        unknown_tier = not tier and asked in TIERS_WITH_OWN_PRICE
        dollars = self.prices.of(completion, None if unknown_tier else tier)
        if unknown_tier and dollars is None:
            self.activity.tell(
                f"{self.name} does not say whether the {asked} tier served a call, "
                "so its cost is unknown."
            )
        usage = Usage(1, *_tokens(request, completion), dollars, response.seconds)
        finish, scrub = self._finish(completion, prepared.max_tokens, usage), self.address.scrub
        text, tokens, first = (
            scrub(completion.text or ""),
            completion.tokens,
            completion.first_token,
        )
        if is_one_token_verdict(request) and first and text.startswith(first):
            text, tokens = first, tokens[:1]  # The provider may have needed a larger max_tokens.
        if request.frame and fields.get("continue_final_message"):
            text, finish = text.join(request.frame), "stop"
        calls: list[FunctionCall] = [
            {"name": scrub(call["name"]), "arguments": scrub(call["arguments"])}
            for call in completion.tool_calls
        ]
        # In a reply that was cut off, a call may be a draft in thinking that never ended.
        if request.tools and not calls and finish == "stop":
            text, calls = split_calls(text, request.tools)
        return Reply(
            text,
            finish,
            usage,
            reasoning=scrub(completion.reasoning),
            model=sys.intern(scrub(completion.model)),  # Every row keeps it.
            sent=fields,
            tokens=tokens,
            reasoning_tokens=completion.reasoning_tokens,
            tool_calls=calls,
        )

    def _finish(
        self, completion: Completion, max_tokens: int, paid: Usage
    ) -> Literal["stop", "length"]:
        reason, where = completion.finish and completion.finish.lower(), self.address.shown
        if reason in _TRUNCATED or (
            not reason and completion.billed and completion.billed.output >= max_tokens
        ):
            return "length"
        if reason in _FINISHED:
            said = completion.text or completion.tool_calls
            if completion.text is None or not (said or (reason and reason not in _CALLED)):
                raise Retry(f"{where} sent a reply with no message", paid=paid)
            return "stop"
        # vLLM aborts when it is paused or shut down, which is how its weights get changed.
        kind = Lost if reason == "abort" else Retry if reason in _FAILED else Refused
        raise kind(f"{where} ended its reply with {self.address.quote(str(reason))}", paid=paid)


def _tokens(request: Request, completion: Completion) -> tuple[int, int]:
    """Without a bill the price is unknown, and lengths are judged from the text, never as zero."""
    if billed := completion.billed:
        return billed.input, billed.output
    said = with_calls(completion.text or "", completion.tool_calls)
    lengths = characters(request), len(said) + len(completion.reasoning)
    prompt, output = (math.ceil(length / _CHARACTERS_PER_TOKEN) for length in lengths)
    return prompt, output


def _max_reply_bytes(prepared: PreparedRequest) -> int:
    """A bound on the body's size, far above what a real reply takes."""
    logprobs = prepared.request.logprobs
    return 2**18 + prepared.max_tokens * 256 * (1 if logprobs is None else 2 + logprobs)
