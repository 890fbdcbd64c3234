"""A stand-in for --dry-run: it counts the calls that a model would get, and makes none."""

import math
import os
from collections.abc import Callable, Sequence

from mtbench_backends.calls import NOTHING, Place, Reply, Request, Token, Usage
from mtbench_backends.identity.hosted import Hosted
from mtbench_backends.model.contract import ANY_LOGPROBS, LogprobsCheck, Model
from mtbench_backends.model.lengths import (
    NO_THINKING,
    PERHAPS_THINKING,
    SOME_THINKING,
    Lengths,
    Spread,
    learned,
    typical,
)
from mtbench_backends.store.journal import CallRow

_FILLER = "~"
_FILLER_SHARE = Spread(0.6, 1, 1.8)  # How long the answers that it stands for may turn out.
_LONG_CAP = 4096
# A judge gives the tie that its prompt offers, or else a rating, so that it is not asked again.
_TIES, _RATING = ("[[A=B]]", "[[C]]"), "Rating: [[5]]"
# Never confident, so that a cascade is costed at its dearest.
_LETTERS = Token(-100.0, dict.fromkeys("ABmM", math.log(1 / 4)))


class Rehearsal(Model):
    def __init__(
        self,
        model: Model,
        stored: Callable[[str], Sequence[CallRow]],
        typical_tokens: tuple[int, int],
        effort: str | None,
    ) -> None:
        """`stored` gives an identity's replies. The typical tokens are for short and long caps."""
        self.room, self.deferred = model.room, model.deferred
        self.least = self.most = NOTHING  # Of the calls so far.
        self.lengths: dict[int, Lengths] = {}  # By the cap.
        self._model, self._stored, self._rows = model, stored, list[CallRow]()
        self._typical_tokens, self._effort = typical_tokens, effort

    async def identify(self) -> str:
        model = self._model
        identity = await model.likely_identity()
        self.weights, self.opens_thinking = model.weights, model.opens_thinking
        self._rows = list(self._stored(identity))
        return identity

    def trusts(self, place: Place, at: float) -> bool:
        return self._model.trusts(place, at)

    async def gives_logprobs(self, check: LogprobsCheck = ANY_LOGPROBS) -> bool:
        """Only where asking costs nothing is it more than a guess."""
        if self._model.free:
            return await self._model.gives_logprobs(check)
        return not isinstance(self._model, Hosted) or self._model.remote.may_give_logprobs

    async def __call__(self, request: Request) -> Reply:
        cap = request.max_tokens - request.thinking_tokens
        lengths = self.lengths.get(cap) or self.lengths.setdefault(cap, self._lengths_at(cap))
        answer, thinking = lengths.answer.at_most(cap), lengths.thinking
        prompt = "".join(message["content"] for message in request.messages)
        unknown = prompt.count(_FILLER)
        known = request.size - unknown
        least, likely, most = (
            Usage(1, round((known + unknown * share) * density), round(said + thought))
            for share, density, said, thought in zip(
                _FILLER_SHARE, lengths.tokens_per_byte, answer, thinking, strict=True
            )
        )
        self.least, self.most = self.least + least, self.most + most
        # No two are alike, or their judgments would be counted once.
        size = round(answer.likely / lengths.tokens_per_byte.likely)
        verdict = next((tie for tie in _TIES if tie in prompt), _RATING)
        text = f"{os.urandom(8).hex().ljust(size - len(verdict), _FILLER)}\n{verdict}"
        tokens = [] if request.logprobs is None else [_LETTERS]
        return Reply(text, usage=likely, tokens=tokens, reasoning_tokens=round(thinking.likely))

    def estimate(self, usage: Usage, half_price: bool | None = None) -> Usage:
        return self._model.estimate(usage, half_price)

    def _lengths_at(self, cap: int) -> Lengths:
        """The cap tells benchmarks and modes apart."""
        model, thinking = self._model, NO_THINKING
        if cap > 1 and self._effort != "none":
            if self._effort or model.thinks or model.opens_thinking:
                thinking = SOME_THINKING
            elif model.opens_thinking is None:
                thinking = PERHAPS_THINKING
        usual = typical(self._typical_tokens[cap >= _LONG_CAP], thinking)
        alike = [row for row in self._rows if row.request.with_room(0).max_tokens == cap]
        if alike or cap == 1:
            return learned(alike, usual)
        # Other work still shows whether it thinks.
        others = learned([row for row in self._rows if not row.request.logprobs], usual)
        return usual._replace(thinking=others.thinking)
