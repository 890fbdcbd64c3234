"""Which way a model's calls are paid for."""

from typing import Literal

from mtbench_backends.activity import Activity
from mtbench_backends.errors import UsageError
from mtbench_backends.settings import CostSettings
from mtbench_backends.wire.prices import Prices
from mtbench_backends.wire.providers import Provider

Way = Literal["full price", "flex", "batch"]


def way_to_pay(
    name: str,
    provider: Provider,
    prices: Prices,
    cost: CostSettings,
    activity: Activity,
    paid: bool,
    judge: bool,
) -> Way:
    """Says which it chose, and raises if half price was asked for and there is none."""
    if not (cost.half_price or cost.wants_batches):
        return "full price"
    if not provider.url_env:
        # A key alone does not show that a server of one's own bills anybody.
        rates = prices.rates()
        if not (any(rates) if rates else paid and judge):
            if paid or judge:
                activity.tell(f"{name} is at no provider, so it is called as usual.")
            return "full price"
    flex = _has_flex(name, provider, prices)
    if flex and not cost.wants_batches:
        activity.tell(f"{name} is called at half price, on the flex tier.")
        return "flex"
    if provider.batches:
        activity.tell(f"{name} is called at half price, in batches.")
        return "batch"
    if flex:
        raise UsageError(f"{name} takes no batches from us; --half-price uses its flex tier")
    ways_on = "leave out --half-price and --batch to pay in full"
    if not provider.url_env:
        ways_on += ", or give it a price of 0 0 if it costs nothing"
    raise UsageError(f"{name} has no half price, as it has no flex tier and no batches; {ways_on}")


def takes_only_batches(provider: Provider, way: Way) -> bool:
    """An Azure deployment takes either batches or single calls, so it cannot be checked."""
    return way == "batch" and provider.batches == "azure"


def has_half_price(name: str, provider: Provider, prices: Prices) -> bool:
    return bool(provider.batches) or _has_flex(name, provider, prices)


def _has_flex(name: str, provider: Provider, prices: Prices) -> bool:
    """Only OpenAI's are all in the list. Of any other, the first tiny call tells."""
    if provider.priced_as == "openai" and (standard := prices.listed()):
        return prices.listed(tier="flex") != standard
    return name.startswith(provider.flex)
