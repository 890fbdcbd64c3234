"""Writing text: making it safe to show, formatting numbers, and saving it to a file.

All text from users and models passes through `plain`.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from mtbench.statistics.types import Interval
from mtbench_backends.errors import UsageError
from mtbench_backends.store.files import write_whole

# Control characters, line separators, marks that reorder text, and what XML or UTF-8 cannot hold.
_UNSAFE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def plain(text: str, *, lines: bool = False) -> str:
    """`text` with every control character spelt out, and on one line unless `lines` is set."""
    text = text.replace("\r\n", "\n")
    text = text.expandtabs(4) if lines else text.replace("\n", " ").replace("\t", " ")
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def number(value: float | None, form: str = ".2f") -> str:
    return "-" if value is None else format(value, form)


def span(interval: Interval | None, form: str = ".2f") -> str:
    return "-" if interval is None else f"{interval[0]:{form}} to {interval[1]:{form}}"


def dollars(amount: float | None) -> str:
    """To the cent, unless it is less than a cent, as one call often is."""
    if amount is None:
        return "unknown"
    if 0 < amount < 0.0001:
        return "<$0.0001"
    return f"${amount:.4f}" if 0 < amount < 0.01 else f"${amount:,.2f}"


def save(path: Path, text: str | Iterable[str]) -> None:
    """Whole or not at all, so that a full disk leaves the last good report."""
    parts = (part.encode(errors="replace") for part in ([text] if isinstance(text, str) else text))
    try:
        if path.exists() and not path.is_file():  # Such as /dev/stdout, which cannot be replaced.
            path.write_bytes(b"".join(parts))
        else:
            write_whole(path.resolve(), parts)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error


def short_weights(identity: str) -> str:
    """The path is often the same in every run, so the end of the identity tells them apart."""
    return identity.rpartition("#")[2].rpartition(":")[2][:12]
