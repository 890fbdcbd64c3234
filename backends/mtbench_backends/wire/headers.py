"""What a reply's headers say about limits and waits."""

import math
import re
import time
from collections.abc import Mapping
from typing import NamedTuple

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


class RateHeaders(NamedTuple):
    remaining: float
    limit: float
    reset: str


def number(text: object) -> float | None:
    """Gateways send -1, words and worse for "unknown"."""
    try:
        value = float(str(text))
    except ValueError:
        return None
    return value if math.isfinite(value) and value >= 0 else None


def duration(text: str) -> float | None:
    """Seconds in `10`, `20ms` or `6m0.5s`."""
    if (seconds := number(text)) is not None:
        return seconds
    parts = re.findall(r"(?<![\d.-])(\d{1,9}(?:\.\d+)?) ?(ms|s|m|h)", text)
    return sum(float(amount) * _UNITS[unit] for amount, unit in parts) if parts else None


def retry_after(headers: Mapping[str, str]) -> float | None:
    if (milliseconds := number(headers.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    if (text := headers.get("retry-after")) is None:
        return None
    if (seconds := number(text)) is not None:
        return seconds
    from email.utils import mktime_tz, parsedate_tz

    try:
        date = parsedate_tz(text)
        return max(0.0, mktime_tz(date) - time.time()) if date else None
    except (ValueError, OverflowError):
        return None


def _names(pattern: str, *kinds: str) -> list[list[str]]:
    return [
        [pattern.format(kind=kind, part=part) for part in ("limit", "remaining", "reset")]
        for kind in kinds
    ]


_OPENAI, _ANTHROPIC = "x-ratelimit-{part}-{kind}", "anthropic-ratelimit-{kind}-{part}"
REQUESTS = _names(_OPENAI, "requests") + _names(_ANTHROPIC, "requests")
TOKENS = _names(_OPENAI, "tokens", "project-tokens") + _names(_ANTHROPIC, "input-tokens")
OUTPUT_TOKENS = _names(_ANTHROPIC, "output-tokens")


def reading(headers: Mapping[str, str], names: list[list[str]]) -> RateHeaders | None:
    """The tightest of the named limits that the headers report."""
    found = [
        RateHeaders(number(headers.get(remaining)) or 0, limit, headers.get(reset, ""))
        for name, remaining, reset in names
        if name in headers and (limit := number(headers[name])) and limit >= 1
    ]
    return min(found, default=None)
