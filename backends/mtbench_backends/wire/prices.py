"""Dollars for tokens: the user's price, the provider's own figure, or genai-prices' list."""

import asyncio
import time
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import msgspec
from platformdirs import user_cache_path

from mtbench_backends.settings import ModelSettings
from mtbench_backends.store.files import write_whole
from mtbench_backends.store.jsonl import digest
from mtbench_backends.wire.dialects import Completion

HALF_PRICE_TIERS = ("flex", "batch")
_DEARER_TIERS = ("priority", "fast")
TIERS_WITH_OWN_PRICE = (*HALF_PRICE_TIERS, *_DEARER_TIERS)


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
        self._loaded = False
        self.full_price_in_a_row = 0
        self._given: Rates | None = None
        if settings.price:
            prompt, output = (price / 1e6 for price in settings.price)
            self._given = Rates(prompt, output, prompt, prompt)

    async def load(self) -> None:
        """The list takes a tenth of a second to import, which other calls should not wait for."""
        if self._priced_as and not self._given and not self._loaded:
            await asyncio.to_thread(self.rates)
            self._loaded = True

    def rates(self, input_tokens: int = 0, tier: str = "") -> Rates | None:
        """A price that the user gave is the standard tier's."""
        if tier in HALF_PRICE_TIERS:  # Half everywhere, though the list lacks some of them.
            standard = self.rates(input_tokens)
            return standard and Rates(*(rate / 2 for rate in standard))
        if self._given or not self._priced_as:
            return self._given
        return self.listed(input_tokens, tier if tier in _DEARER_TIERS else "")

    def listed(self, input_tokens: int = 0, tier: str = "") -> Rates | None:
        size = (input_tokens // 8000 + 1) * 8000
        return _listed(self._priced_as, self._name, tier, size, int(time.time() / 60))

    def note(self, tier: str) -> None:
        """The tier that served the latest reply."""
        self.full_price_in_a_row = 0 if tier in HALF_PRICE_TIERS else self.full_price_in_a_row + 1

    def of(self, completion: Completion, tier: str | None) -> float | None:
        """`tier` is None if it is not known which one served the call."""
        if completion.dollars is not None and not self._given:
            return completion.dollars
        billed, rates = completion.billed, None
        if billed and tier is not None:
            with suppress(
                OSError, ImportError
            ):  # No file can be opened now. The reply is paid for.
                rates = self.rates(billed.input, tier)
        if not (billed and rates):
            return None
        return (
            max(0, billed.input - billed.cache_read - billed.cache_write) * rates.input
            + billed.cache_read * rates.cache_read
            + billed.cache_write * rates.cache_write
            + billed.output * rates.output
        )


@lru_cache(maxsize=256)
def _listed(provider: str, model: str, tier: str, size: int, minute: int) -> Rates | None:
    """Importing the list costs more than a short run's calls, so what cannot change is noted."""
    library = find_spec("genai_prices")
    assert library and library.origin
    installed = Path(library.origin).stat().st_ctime_ns
    note = user_cache_path("mtbench") / "prices" / digest([installed, provider, model, tier, size])
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.Decoder(Rates | None).decode(note.read_bytes())
    rates, lasting = _look_up(provider, model, tier, size)
    if lasting:
        with suppress(OSError):  # A read-only cache only costs time.
            write_whole(note, [msgspec.json.encode(rates)])
    return rates


def _look_up(provider: str, model: str, tier: str, size: int) -> tuple[Rates | None, bool]:
    """The rates for a prompt of this size, and whether they hold at any date and time."""
    from genai_prices import Usage, calc_price

    context = {"service_tier": tier} if tier else None
    kinds = [{}, *({f"{kind}_tokens": size} for kind in ("output", "cache_read", "cache_write"))]
    try:
        prices = [
            calc_price(
                Usage(input_tokens=size, **kind), model, provider_id=provider, price_context=context
            )
            for kind in kinds
        ]
    except LookupError:
        return None, True
    prompt, both, read, written = (float(price.total_price) / size for price in prices)
    lasting = not tier and not isinstance(prices[0].model.prices, list)
    return Rates(prompt, both - prompt, read, written), lasting
