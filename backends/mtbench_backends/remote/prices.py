"""Dollars for tokens: the user's price, the provider's own figure, or genai-prices' list."""

import asyncio
import time
from functools import lru_cache
from typing import NamedTuple

from mtbench_backends.model import ModelSettings
from mtbench_backends.remote.dialects import Billed, Completion


class Rates(NamedTuple):
    """Dollars for one token."""

    input: float
    output: float
    cache_read: float
    cache_write: float


class Prices:
    def __init__(self, name: str, priced_as: str, settings: ModelSettings) -> None:
        self._name = name
        self._priced_as = priced_as
        self._tier = str(settings.extra.get("service_tier") or "")
        self._loaded = False
        self._given: Rates | None = None
        if settings.price:
            prompt, output = (price / 1e6 for price in settings.price)
            self._given = Rates(prompt, output, prompt, prompt)

    async def load(self) -> None:
        """The list takes a tenth of a second to import, which other calls should not wait for."""
        if self._priced_as and not self._given and not self._loaded:
            await asyncio.to_thread(self.rates)
            self._loaded = True

    def rates(self, input_tokens: int = 0) -> Rates | None:
        if self._given or not self._priced_as:
            return self._given
        size = (input_tokens // 8000 + 1) * 8000
        return _listed(self._priced_as, self._name, self._tier, size, int(time.time() / 60))

    def of(self, completion: Completion) -> float | None:
        if completion.dollars is not None and not self._given:
            return completion.dollars
        return self.of_tokens(completion.billed) if completion.billed else None

    def of_tokens(self, billed: Billed) -> float | None:
        if (rates := self.rates(billed.input)) is None:
            return None
        return (
            max(0, billed.input - billed.cache_read - billed.cache_write) * rates.input
            + billed.cache_read * rates.cache_read
            + billed.cache_write * rates.cache_write
            + billed.output * rates.output
        )


@lru_cache(maxsize=256)
def _listed(provider: str, model: str, tier: str, size: int, minute: int) -> Rates | None:
    """Rates vary with the prompt's size and the time of day, but too little to ask for each."""
    from genai_prices import Usage, calc_price

    def per_token(**tokens: int) -> float:
        usage = Usage(input_tokens=size, **tokens)
        context = {"service_tier": tier} if tier else None
        price = calc_price(usage, model, provider_id=provider, price_context=context)
        return float(price.total_price) / size

    try:
        prompt = per_token()
        return Rates(
            prompt,
            per_token(output_tokens=size) - prompt,
            per_token(cache_read_tokens=size),
            per_token(cache_write_tokens=size),
        )
    except LookupError:
        return None
