"""A model behind the journal: it is only called for what the journal lacks.

A request's cap is for the answer. A model that is known to think gets room for that on top, and
one that turns out to is asked again. Either way the key is that of the plain request.
"""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Any

from msgspec.structs import replace

from mtbench_backends.calls import NOTHING, Reply, Request
from mtbench_backends.errors import CALL_ERRORS, Refused
from mtbench_backends.model.contract import Model
from mtbench_backends.model.thinking import Habit, checks_like, within_cap
from mtbench_backends.store.journal import Call, Journal, hash_of, key_of

_LEAST_ROOM = 256
_MOST_RECALLED = 500  # Stored replies, in search of some that show the model's habit.


class Remembered:
    def __init__(
        self, journal: Journal, model: Model, settings: dict[str, Any], thinking_tokens: int = 0
    ) -> None:
        self.thinking_tokens = thinking_tokens  # The room that a model gets for thinking.
        self.model = model
        self.settings = settings  # Those that can change a reply.
        self._hash = hash_of(settings)
        self.identity = ""
        # What this run paid for, and what it found in the journal.
        self.new = NOTHING
        self.cached = NOTHING
        self.journal = journal
        self._former_settings: list[dict[str, Any]] = []
        self._habit, self._learning = Habit(None), asyncio.Lock()
        self._has_looked = self._has_recalled = False
        self._asking, self._replied = 0, asyncio.Event()

    async def identify(self) -> str:
        self.identity = await self.model.identify()
        self._habit = Habit(self.model.opens_thinking)
        self._has_looked = self._has_recalled = False
        self._former_settings = self.journal.former_settings(self.identity, self.settings)
        return self.identity

    async def __call__(self, request: Request) -> Call:
        key = key_of(self.identity, self.settings, request)
        await self.journal.claim(key)
        try:
            call = stored = self._find(key, request)
            if call:
                self._habit.see(request, call.reply)
                call = stored = await self._read(key, request, call)
            else:
                await self.before_asking()
                if self.thinking_tokens and not self._has_looked:
                    await self._look_for_thinking(request)
                room = self.thinking_tokens if self._habit.thinks else 0
                call = await self._ask(key, request.with_room(room) if room else request)
                call = await self._read(key, request, call)
            if call.reply.finish == "length" and not (call.reply.kept or request.logprobs):
                call = await self._after_cut(key, request, call)
            if call is stored:
                self.cached += call.usage
            return call
        finally:
            self.journal.release(key)

    async def before_asking(self) -> None:
        """Awaited for each call that the journal lacks."""

    def _find(self, key: str, request: Request) -> Call | None:
        """The earliest reply, unless it was cut off or amended and a later one took its place."""
        calls = self.journal.find_all(key, self.model.trusts)
        for settings in self._former_settings:
            former = key_of(self.identity, settings, request)
            calls = self.journal.find_all(former, self.model.trusts) + calls
        found, room = None, self.thinking_tokens
        for call in calls:
            used = call.reply.usage.output_tokens
            if found and call.reply.parts == [found.place]:
                found = _in_place_of(found, call)
            elif call.thinking_tokens > room and not 0 < used <= request.max_tokens + room:
                continue  # It needed more room than there is now.
            elif found is None:
                found = call
            elif (
                found.reply.finish == "length"
                and not found.reply.kept
                and call.thinking_tokens > found.thinking_tokens
            ):
                found = _in_place_of(found, call)
        return found

    async def _read(self, key: str, request: Request, call: Call) -> Call:
        """With its answer as the model's habit shows it, and within its cap."""
        reply = call.reply
        if reply.depends_on_habit and not (request.frame or request.logprobs):
            if not (reply.reasoning or self.model.opens_thinking):
                await self._see_other_questions(request, may_ask=not call.old)
            reply = self._habit.read(request, reply)
        # An answer escaped its cap if part of it was taken for thinking when it was stored.
        if call.thinking_tokens and reply.kept is None and not reply.parts:
            reply = within_cap(request, reply)
        return call if reply is call.reply else self._amend(key, request, call, reply)

    def _amend(self, key: str, request: Request, call: Call, reply: Reply) -> Call:
        """Store another reading of a reply, so that whoever opens the folder sees the same."""
        asked = request.with_room(call.thinking_tokens)
        free = replace(reply, usage=NOTHING, parts=[call.place])
        return _in_place_of(call, self.journal.write(key, self.identity, asked, free, self._hash))

    async def _after_cut(self, key: str, request: Request, call: Call) -> Call:
        reply = call.reply
        thought = self._habit.thought_in(reply)
        if not thought and not await self._leaves_thinking_unopened(request):
            return call
        if call.thinking_tokens < self.thinking_tokens:
            await self.before_asking()
            again = await self._ask(key, request.with_room(self.thinking_tokens))
            return await self._read(key, request, _in_place_of(call, again))
        return call if thought else self._amend(key, request, call, replace(reply, kept=0))

    async def _look_for_thinking(self, request: Request) -> None:
        """Before the first calls leave, or they would all be paid for twice."""
        async with self._learning:
            if not self._has_looked:
                self._recall()
                if not (self.model.thinks or self.model.free or self._habit.is_known):
                    await self.model.check()  # Its first call would make this one anyway.
                if self.model.thinks and not self._habit.is_known:
                    await self._try_a_sum(request, lambda: self._habit.is_known)
                # A provider's model may think only on harder questions, where a second try is dear.
                if self.model.thinks and not self.model.free and self.model.opens_thinking is None:
                    self._habit.count(Reply("", reasoning_tokens=1))
                self._has_looked = True

    async def _leaves_thinking_unopened(self, request: Request) -> bool:
        """A reply that was cut off cannot say, but any of the model's that ended can."""
        if self.model.opens_thinking is not None:
            return self._habit.unopened
        async with self._learning:
            await self._see_replies(lambda: self._habit.is_known)
            if not self._habit.is_known:
                await self._try_a_sum(request, lambda: self._habit.is_known)
        return self._habit.unopened

    async def _see_other_questions(self, request: Request, *, may_ask: bool) -> None:
        """The first reply to arrive must be read as it would be if it were the last."""
        async with self._learning:
            await self._see_replies(lambda: self._habit.is_settled)
            if may_ask and not self._habit.evidence_beside(request):
                await self._try_a_sum(request, lambda: bool(self._habit.evidence_beside(request)))

    async def _see_replies(self, enough: Callable[[], bool]) -> None:
        """The stored ones, and then those in flight."""
        self._recall()
        while self._asking and not enough():
            self._replied.clear()
            await self._replied.wait()

    def _recall(self) -> None:
        if not self._has_recalled:
            self._has_recalled = True
            stored = self.journal.replies_of(self.identity, self.settings)
            for _, row in islice(stored, _MOST_RECALLED):
                if self._habit.is_settled:
                    break
                assert row.reply
                self._habit.see(row.request, row.reply)

    async def _try_a_sum(self, request: Request, enough: Callable[[], bool]) -> None:
        if self.model.deferred:  # It would take hours, and providers mark all thinking.
            return
        await self.before_asking()
        reply = Reply("")
        with suppress(Refused):
            for check in checks_like(request):
                key = key_of(self.identity, self.settings, check)
                reply = (self._find(key, check) or await self._ask(key, check)).reply
                if enough():
                    return
        if not self._habit.is_known:
            self._habit.count_endless(reply)

    async def _ask(self, key: str, request: Request) -> Call:
        self.journal.open()
        self._asking += 1
        try:
            keyed = replace(request, key=key)
            reply = await (self._fitting(keyed) if keyed.thinking_tokens else self.model(keyed))
        except CALL_ERRORS as error:
            if not (error.paid.input_tokens or error.paid.output_tokens):
                raise
            self.new += error.paid
            paid = self.journal.write_failure(key, self.identity, request, error)
            raise type(error)(str(error), paid=paid) from error
        finally:
            self._asking -= 1
            self._replied.set()
        self._habit.see(request, reply)
        if not reply.parts:  # A cascade's calls were counted, and held, where they were made.
            self.new += reply.usage
            if request.thinking_tokens:
                reply = self._habit.held(request, reply)
        return self.journal.write(key, self.identity, request, reply, self._hash)

    async def _fitting(self, request: Request) -> Reply:
        """A server with a small context may refuse the room in words that give no size."""
        while True:
            try:
                return await self.model(request)
            except Refused as error:
                too_long = re.search(r"(?i)token|context|length", str(error))
                if error.paid.input_tokens or not (too_long and request.thinking_tokens):
                    raise
            half = request.thinking_tokens // 2
            request = request.with_room(half if half >= _LEAST_ROOM else 0)


def _in_place_of(cut: Call, call: Call) -> Call:
    """What was cut off was paid for too. A cascade's usage has that from its parts."""
    return call if call.reply.stage else replace(call, usage=cut.usage + call.reply.usage)
