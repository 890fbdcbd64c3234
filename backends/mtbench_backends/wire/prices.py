"""What calls cost, and whether they are paid in full, on the flex tier or in batches.

A price is the user's, the provider's own figure, or the one in genai-prices' list.
"""

import asyncio
import time
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from platformdirs import user_cache_path

from mtbench_backends.activity import Activity
from mtbench_backends.errors import UsageError
from mtbench_backends.settings import CostSettings, ModelSettings
from mtbench_backends.store.files import write_whole
from mtbench_backends.store.jsonl import digest
from mtbench_backends.wire.dialects import Completion
from mtbench_backends.wire.providers import Provider

HALF_PRICE_TIERS = ("flex", "batch")
_PREMIUM_TIERS = ("priority", "fast")
TIERS_WITH_OWN_PRICE = (*HALF_PRICE_TIERS, *_PREMIUM_TIERS)

PaymentMode = Literal["full price", "flex", "batch"]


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
        return self.listed(input_tokens, tier if tier in _PREMIUM_TIERS else "")

    def listed(self, input_tokens: int = 0, tier: str = "") -> Rates | None:
        size = (input_tokens // 8000 + 1) * 8000
        return _listed(self._priced_as, self._name, tier, size, int(time.time() / 60))

    def record_tier(self, tier: str) -> None:
        """Count the replies in a row that were not served at half price."""
        self.full_price_in_a_row = 0 if tier in HALF_PRICE_TIERS else self.full_price_in_a_row + 1

    def of(self, completion: Completion, tier: str | None) -> float | None:
        """`tier` is None if it is not known which one served the call."""
        if completion.dollars is not None and not self._given:
            return completion.dollars
        billed, rates = completion.billed, None
        if billed and tier is not None:
            # Open files may have run out, and that must not lose a reply that is paid for.
            with suppress(OSError, ImportError):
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
    """Importing the list costs more than a short run's calls, so lasting prices are cached."""
    library = find_spec("genai_prices")
    assert library and library.origin
    installed = Path(library.origin).stat().st_ctime_ns
    cache_file = (
        user_cache_path("mtbench") / "prices" / digest([installed, provider, model, tier, size])
    )
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.Decoder(Rates | None).decode(cache_file.read_bytes())
    rates, lasting = _look_up(provider, model, tier, size)
    if lasting:
        with suppress(OSError):  # A read-only cache only costs time.
            write_whole(cache_file, [msgspec.json.encode(rates)])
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
    prompt, both, read, write = (float(price.total_price) / size for price in prices)
    lasting = not tier and not isinstance(prices[0].model.prices, list)
    return Rates(prompt, both - prompt, read, write), lasting


def choose_payment_mode(
    name: str,
    provider: Provider,
    prices: Prices,
    cost: CostSettings,
    activity: Activity,
    paid: bool,
    judge: bool,
) -> PaymentMode:
    """Tells the user which it chose, and raises if half price was asked for and there is none."""
    if not (cost.half_price or cost.wants_batches):
        return "full price"
    if not provider.url_env:
        # A key alone does not show that a server of one's own bills anybody.
        rates = prices.rates()
        if not (any(rates) if rates else paid and judge):
            if paid or judge:
                activity.tell(
                    f"{name} is not at a known provider, so --half-price and --batch do not apply "
                    "to it."
                )
            return "full price"
    flex = _has_flex(name, provider, prices)
    if flex and not cost.wants_batches:
        activity.tell(f"{name} is called at half price, on the flex tier.")
        return "flex"
    if provider.batches:
        activity.tell(f"{name} is called at half price, in batches.")
        return "batch"
    if flex:
        raise UsageError(f"--batch is not supported for {name}; use --half-price for its flex tier")
    advice = "leave out --half-price and --batch to pay in full"
    if not provider.url_env:
        advice += ", or give it a price of 0 0 if it costs nothing"
    raise UsageError(
        f"{name} cannot be called at half price, since it has no flex tier and no batch API; "
        f"{advice}"
    )


def takes_only_batches(provider: Provider, mode: PaymentMode) -> bool:
    """An Azure deployment takes either batches or single calls, so it cannot be checked."""
    return mode == "batch" and provider.batches == "azure"


def has_half_price(name: str, provider: Provider, prices: Prices) -> bool:
    return bool(provider.batches) or _has_flex(name, provider, prices)


def _has_flex(name: str, provider: Provider, prices: Prices) -> bool:
    """The price list has all flex models only for OpenAI. Elsewhere the first tiny call tells."""
    if provider.priced_as == "openai" and (standard := prices.listed()):
        return prices.listed(tier="flex") != standard
    return name.startswith(provider.flex)
