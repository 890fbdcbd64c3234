"""The path of one call: from the cache or else from the model, with a budget for its thinking.

A request's `max_tokens` is for the answer. A model that is known to think gets its thinking budget
on top, and one that turns out to think is asked again. The key is always the plain request's.
"""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from msgspec.structs import replace

from mtbench_backends.calls import NOTHING, Reply, Request
from mtbench_backends.errors import CALL_ERRORS, Refused
from mtbench_backends.model.cache import Cache
from mtbench_backends.model.contract import Model, VerdictReader
from mtbench_backends.model.judge_check import JudgeCheck
from mtbench_backends.model.thinking import ThinkingDetector, detection_requests, truncated
from mtbench_backends.store.journal import Call

_LEAST_BUDGET = 256
_MOST_STORED_REPLIES = 500  # That are read in search of some that show whether the model thinks.


class CachedModel:
    def __init__(
        self,
        model: Model,
        cache: Cache,
        thinking_budget: int = 0,
        judge_checks: Sequence[JudgeCheck] = (),
    ) -> None:
        """Only a cache miss runs the `judge_checks`, so a finished run needs none of them."""
        self.model, self.cache = model, cache
        self._budget, self._judge_checks = thinking_budget, tuple(judge_checks)
        self._detector, self._detecting = ThinkingDetector(None), asyncio.Lock()
        self._has_detected = self._has_seen_stored = False
        self._in_flight, self._call_ended = 0, asyncio.Event()

    async def identify(self, reader: VerdictReader | None = None) -> str:
        """The weights may be new, so what was known of their thinking is forgotten."""
        identity = await self.cache.identify(reader)
        self._detector = ThinkingDetector(self.model.opens_thinking)
        self._has_detected = self._has_seen_stored = False
        return identity

    async def __call__(self, request: Request) -> Call:
        key = self.cache.key(request)
        await self.cache.claim(key)
        try:
            if stored := self._find(key, request):
                if not stored.from_earlier_run:
                    self.model.count_reused(stored.at)
                self._detector.see(request, stored.reply)
                call = stored = await self._separate_thinking(key, request, stored)
            else:
                await self._require_judge_checks()
                if self._budget and not self._has_detected:
                    await self._detect_thinking(request)
                budget = self._budget if self._detector.thinks else 0
                call = await self._ask(key, request.with_thinking(budget) if budget else request)
                call = await self._separate_thinking(key, request, call)
            if call.reply.finish == "length" and not (call.reply.kept or request.logprobs):
                call = await self._retry_if_cut_by_thinking(key, request, call)
            if call is stored:
                self.cache.count_hit(call)
            return call
        finally:
            self.cache.release(key)

    def _find(self, key: str, request: Request) -> Call | None:
        """The earliest reply, unless it was cut off or amended and a later one took its place."""
        found, budget = None, self._budget
        for call in self.cache.find(key, request):
            used = call.reply.usage.output_tokens
            if found and call.reply.parts == [found.ref]:
                found = _in_place_of(found, call)
            elif call.thinking_tokens > budget and not 0 < used <= request.max_tokens + budget:
                continue  # This reply needed a larger thinking budget than there is now.
            elif found is None:
                found = call
            elif (
                found.reply.finish == "length"
                and not found.reply.kept
                and call.thinking_tokens > found.thinking_tokens
            ):
                found = _in_place_of(found, call)
        return found

    async def _require_judge_checks(self) -> None:
        for check in self._judge_checks:
            await check.require()

    async def _ask(self, key: str, request: Request) -> Call:
        """Call the model, and store its reply or its billed failure with no `await` between."""
        self.cache.prepare_to_write()
        self._in_flight += 1
        try:
            keyed = replace(request, key=key)
            reply = await (self._fit_budget(keyed) if keyed.thinking_tokens else self.model(keyed))
        except CALL_ERRORS as error:
            if not (error.paid.input_tokens or error.paid.output_tokens):
                raise
            paid = self.cache.write_failure(key, request, error)
            raise type(error)(str(error), paid=paid) from error
        finally:
            self._in_flight -= 1
            self._call_ended.set()
        self._detector.see(request, reply)
        # A cascade's reply was truncated where its parts were called.
        if request.thinking_tokens and not reply.parts:
            reply = self._detector.as_stored(request, reply)
        return self.cache.write(key, request, reply)

    async def _fit_budget(self, request: Request) -> Reply:
        """Halve the budget until it fits, since a server's refusal may not state its context."""
        while True:
            try:
                return await self.model(request)
            except Refused as error:
                too_long = re.search(r"(?i)token|context|length", str(error))
                if error.paid.input_tokens or not (too_long and request.thinking_tokens):
                    raise
            half = request.thinking_tokens // 2
            request = request.with_thinking(half if half >= _LEAST_BUDGET else 0)

    async def _separate_thinking(self, key: str, request: Request, call: Call) -> Call:
        """The call with the end of its thinking settled, and its answer within the token limit."""
        reply = call.reply
        if reply.has_ambiguous_marker and not (request.frame or request.logprobs):
            if not (reply.reasoning or self.model.opens_thinking):
                await self._see_other_questions(request, may_ask=not call.from_earlier_run)
            reply = self._detector.resolve_marker(request, reply)
        # An answer escaped its limit if part of it was taken for thinking when it was stored.
        if call.thinking_tokens and reply.kept is None and not reply.parts:
            reply = truncated(request, reply)
        return call if reply is call.reply else self._amend(key, request, call, reply)

    async def _retry_if_cut_by_thinking(self, key: str, request: Request, call: Call) -> Call:
        """Ask again with the whole budget. If it had that, the cut reply is all thinking."""
        reply = call.reply
        thought = self._detector.shows_thinking(reply)
        if not thought and not await self._leaves_thinking_unopened(request):
            return call
        if call.thinking_tokens < self._budget:
            await self._require_judge_checks()
            again = await self._ask(key, request.with_thinking(self._budget))
            return await self._separate_thinking(key, request, _in_place_of(call, again))
        return call if thought else self._amend(key, request, call, replace(reply, kept=0))

    def _amend(self, key: str, request: Request, call: Call, reply: Reply) -> Call:
        """Store another reading of a reply, so that whoever opens the folder sees the same."""
        asked = request.with_thinking(call.thinking_tokens)
        free = replace(reply, usage=NOTHING, parts=[call.ref])
        return _in_place_of(call, self.cache.write(key, asked, free))

    async def _detect_thinking(self, request: Request) -> None:
        """Runs before the first calls leave, which would otherwise all be paid for twice."""
        model = self.model
        async with self._detecting:
            if self._has_detected:
                return
            self._see_stored_replies()
            if not (model.thinks or model.free or self._detector.is_known):
                await model.check()  # A paid model's first call would make this check anyway.
            if model.thinks and not self._detector.is_known:
                await self._ask_test_question(request)
            # A provider's model may think only on hard questions, where a retry is expensive.
            if model.thinks and not model.free and model.opens_thinking is None:
                self._detector.assume_thinking()
            self._has_detected = True

    async def _leaves_thinking_unopened(self, request: Request) -> bool:
        """A reply that was cut off cannot show this, but any finished reply of the model can."""
        if self.model.opens_thinking is not None:
            return self._detector.unopened
        async with self._detecting:
            self._see_stored_replies()
            while self._in_flight and not self._detector.is_known:
                await self._wait_for_a_call()
            if not self._detector.is_known:
                await self._ask_test_question(request)
        return self._detector.unopened

    async def _see_other_questions(self, request: Request, *, may_ask: bool) -> None:
        """Wait for evidence, so that a reply is read the same whether it comes first or last."""
        async with self._detecting:
            self._see_stored_replies()
            while self._in_flight and not self._detector.is_settled:
                await self._wait_for_a_call()
            if may_ask and not self._detector.other_questions(request):
                await self._ask_test_question(request, as_other_question=True)

    def _see_stored_replies(self) -> None:
        if self._has_seen_stored:
            return
        self._has_seen_stored = True
        for row in islice(self.cache.rows(), _MOST_STORED_REPLIES):
            if self._detector.is_settled:
                break
            assert row.reply
            self._detector.see(row.request, row.reply)

    async def _wait_for_a_call(self) -> None:
        self._call_ended.clear()
        await self._call_ended.wait()

    async def _ask_test_question(self, request: Request, as_other_question: bool = False) -> None:
        """Until it shows whether the model thinks, or else counts among `other_questions`."""
        if self.model.deferred:  # A batch would take hours, and providers mark all thinking.
            return
        await self._require_judge_checks()
        reply = Reply("")
        with suppress(Refused):
            for test in detection_requests(request):
                key = self.cache.key(test)
                reply = (self._find(key, test) or await self._ask(key, test)).reply
                detector = self._detector
                if detector.other_questions(request) if as_other_question else detector.is_known:
                    return
        if not self._detector.is_known:
            self._detector.guess_from_unfinished(reply)


def _in_place_of(earlier: Call, call: Call) -> Call:
    """The earlier call was paid for too. A cascade's usage already has that from its parts."""
    return call if call.reply.stage else replace(call, usage=earlier.usage + call.reply.usage)
