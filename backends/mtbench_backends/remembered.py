"""A model behind the journal: it is only called for what the journal lacks."""

import asyncio
from typing import Any

from mtbench_backends.calls import NOTHING, Request
from mtbench_backends.errors import CALL_ERRORS
from mtbench_backends.journal import Call, Journal, key_of
from mtbench_backends.model import Model


class Remembered:
    def __init__(
        self, journal: Journal, model: Model, settings: dict[str, Any], thinking_tokens: int = 0
    ) -> None:
        self.thinking_tokens = thinking_tokens  # The room that a model gets for thinking.
        self.model = model
        self.settings = settings  # Those that can change a reply.
        self.identity = ""
        # What this run paid for, and what it found in the journal.
        self.new = NOTHING
        self.cached = NOTHING
        self._journal = journal

    async def identify(self) -> str:
        self.identity = await self.model.identify()
        return self.identity

    async def __call__(self, request: Request) -> Call:
        key = key_of(self.identity, self.settings, request)
        in_flight = self._journal.in_flight
        # Two checkpoints often give one answer, whose judgment is then paid for once.
        while key in in_flight:
            landed = in_flight[key] = in_flight[key] or asyncio.Event()
            await landed.wait()
        if call := self._journal.find(key, self.model.trusts):
            self.cached += call.usage
            return call
        in_flight[key] = None
        try:
            return await self._ask(key, request)
        finally:
            if waiting := in_flight.pop(key):
                waiting.set()

    async def before_asking(self) -> None:
        """Awaited for each call that the journal lacks."""

    async def _ask(self, key: str, request: Request) -> Call:
        await self.before_asking()
        try:
            reply = await self.model(request)
        except CALL_ERRORS as error:
            if error.paid.input_tokens or error.paid.output_tokens:
                self.new += error.paid
                self._journal.write_failure(key, self.identity, request, error)
            raise
        if not reply.parts:  # A cascade's calls were counted where they were made.
            self.new += reply.usage
        return self._journal.write(key, self.identity, request, reply)
