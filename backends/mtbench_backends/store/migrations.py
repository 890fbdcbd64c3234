"""How calls that older releases stored are found, so that none is paid for again.

No file is ever rewritten. Instead, a call is also looked up under the keys that it used to have:
- Format 1 made the service tier part of the key, and stored no hash of a model's settings.
- Before 3.11.7, orjson wrote very large floats differently, which changed their hashes.

Format 1 also recorded revisions differently. Its result rows are in `mtbench.folder.migrations`.
"""

from collections.abc import Iterable
from typing import Any, Protocol

import msgspec
import orjson
from msgspec import Struct

Settings = dict[str, Any]

# The values of `service_tier` that providers take.
SERVICE_TIERS = (
    "flex",
    "priority",
    "fast",
    "default",
    "auto",
    "scale",
    "standard",
    "standard_only",
    "on_demand",
)

# Format 1 kept the rows of every run and name together, at the top of `revisions/`. They are read
# as one more run, the oldest, under this name.
FORMAT_1_RUN = ""


class RevisionRow(Protocol):
    """The fields of a row under `revisions/` that show its format."""

    @property
    def until(self) -> float | None: ...
    @property
    def doubt(self) -> bool: ...
    @property
    def stated(self) -> bool: ...


class _PriceFields(Struct, gc=False, omit_defaults=True):
    """Format 1 had these in the key, where the user had set them."""

    service_tier: Any = None
    prompt_cache_options: Any = None


class Format1Reply(Struct, gc=False):
    """The part of a stored reply that shows what else its key was made with."""

    sent: _PriceFields | None = None


def is_format_1(version: int) -> bool:
    return version <= 1


def format_1_name(identity: str) -> str:
    """The name in the index of all of a model's replies of format 1, whatever their settings."""
    return f"{identity} in format 1"


def format_1_names(identity: str, reply: Format1Reply | None) -> tuple[str, ...]:
    """What a reply of format 1 is indexed under, in place of the hash of its settings."""
    if reply and reply.sent and reply.sent != _PriceFields():
        return format_1_name(identity), _tier_name(identity, reply.sent.service_tier)
    return (format_1_name(identity),)


def tier_names(identity: str) -> list[str]:
    """The names in the index of a model's replies whose keys were made with price fields."""
    # The tier is None where the user had set only `prompt_cache_options`.
    return [_tier_name(identity, tier) for tier in (None, *SERVICE_TIERS)]


def former_settings(settings: Settings, replies: Iterable[Format1Reply]) -> list[Settings]:
    """What stood for `settings` in older keys. `replies` has one for each of `tier_names`."""
    priced = [_with_extra(settings, msgspec.to_builtins(reply.sent)) for reply in replies]
    usual = [settings, *priced]
    return priced + [old for old in map(as_older_orjson_wrote, usual) if old not in usual]


def with_each_service_tier(settings: Settings) -> list[Settings]:
    """What format 1 hashed in place of `settings`, for each tier that the user may have set."""
    return [_with_extra(settings, {"service_tier": tier}) for tier in SERVICE_TIERS]


def as_older_orjson_wrote(value: Any) -> Any:
    """For `digest`. Before 3.11.7, orjson wrote 1e16 where it now writes 1e+16."""
    if isinstance(value, dict):
        return {name: as_older_orjson_wrote(each) for name, each in value.items()}
    if isinstance(value, list):
        return [as_older_orjson_wrote(each) for each in value]
    if isinstance(value, float) and abs(value) >= 1e16:
        return orjson.Fragment(orjson.dumps(value).replace(b"+", b""))
    return value


def is_recognisable(row: RevisionRow) -> bool:
    """Whether a model may be taken for this row's revision, which is always so since format 2.

    Format 1 also wrote a row for each #REV that the user gave. And it had no `until`, so its doubt
    covers every reply of the revision.
    """
    return not (row.stated or (row.doubt and row.until is None))


def identity_without_id(name: str, label: str) -> str:
    """The name, except that format 1 added the label for a served judge that it could not probe."""
    served = name.startswith("server:") and "#" not in name
    return f"{name} as {label}" if served and not name.endswith(f":{label}") else name


def _tier_name(identity: str, tier: Any) -> str:
    return f"{identity} at {tier}"


def _with_extra(settings: Settings, fields: dict[str, Any]) -> Settings:
    return settings | {"extra": settings.get("extra", {}) | fields}
