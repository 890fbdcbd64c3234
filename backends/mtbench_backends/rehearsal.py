"""A stand-in for --dry-run: it counts the calls that a model would get, and makes none."""

import os

from mtbench_backends.calls import Reply, Request, Token, Usage
from mtbench_backends.identity.hosted import Probed
from mtbench_backends.model import Model

CHARACTERS_PER_TOKEN = 4


class Rehearsal(Model):
    def __init__(self, model: Model, reply_tokens: int, ending: str) -> None:
        self._model, self._reply_tokens, self._ending = model, reply_tokens, ending
        self.room = model.room

    async def identify(self) -> str:
        if isinstance(self._model, Probed) and self._model.remote.paid:
            return self._model.likely_identity()
        return await self._model.identify()

    async def __call__(self, request: Request) -> Reply:
        prompt = sum(len(message["content"]) for message in request.messages)
        tokens = min(self._reply_tokens, request.max_tokens)
        # No two are alike, or their judgments would be counted once.
        filler = os.urandom(8).hex().ljust(tokens * CHARACTERS_PER_TOKEN, ".")
        return Reply(
            f"{filler}\n{self._ending}",
            usage=Usage(1, prompt // CHARACTERS_PER_TOKEN, tokens),
            # Never confident, so that a cascade is costed at its dearest.
            tokens=[Token(-100.0)],
        )

    def estimate(self, usage: Usage) -> Usage:
        return self._model.estimate(usage)
