"""Counting, listing and ordering names, for sentences and tables."""

import re
from collections.abc import Collection, Iterable
from datetime import UTC, datetime


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def in_points(difference: float, form: str, sign: str = "") -> str:
    """A difference between figures that are shown in `form`. Percentages differ in points."""
    return f"{100 * difference:{sign}.1f}" if "%" in form else format(difference, sign + form)


def some_of(names: Collection[str], limit: int = 3) -> str:
    """Such as "a, b, c and 4 more"."""
    shown = ", ".join(list(names)[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"


def unique_names(tables: Iterable[Iterable[str]]) -> list[str]:
    """Each name once, in the order of first appearance."""
    return list(dict.fromkeys(name for table in tables for name in table))


def natural_sort_key(name: str) -> list[str]:
    """A sort key under which checkpoint-500 comes before checkpoint-1000."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def iso_date(at: float) -> str:
    """ISO 8601, in UTC."""
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds")


def shortened(text: str, limit: int) -> str:
    """Cut in the middle, since a judge ends with its verdict."""
    if len(text) <= limit:
        return text
    head = re.sub(r"\s+\S{0,20}$", "", text[: limit // 2])
    tail = re.sub(r"^\S{0,20}\s+", "", text[-(limit // 2) :])
    return f"{head} [...] {tail}"


def set_title(stored: str) -> str:
    """A question set's title for a reader. Of a sample, the stored one ends in ", 871 of 1200"."""
    return re.sub(
        r", (\d+) of (\d+)\b",
        lambda found: f" ({int(found[1]):,} of its {int(found[2]):,} questions)",
        stored,
    )


def check_title(name: str) -> str:
    titles = {"all": "all checks", "valid_json": "valid JSON", "exact": "exact answer"}
    return titles.get(name, name.replace(":", " ", 1))
