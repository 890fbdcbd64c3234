"""What the simulated judge's tokens would cost."""

from genai_prices import Usage, calc_price

from benchmarks.contenders import JUDGE


def dollars(read: float, written: float, tier: dict | None = None) -> float:
    """At list prices."""

    def rate(**tokens: int) -> float:
        """Of a short request, as a long one is priced higher."""
        price = calc_price(Usage(**tokens), JUDGE, provider_id="openai", price_context=tier or None)
        return float(price.total_price) / 1000

    reading = rate(input_tokens=1000)
    return read * reading + written * (rate(input_tokens=1000, output_tokens=1000) - reading)
