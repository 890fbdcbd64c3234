"""What a user can set about calling one model, and about what calls may cost."""

from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta, Struct

Count = Annotated[int, Meta(gt=0, le=10**12)]
Dollars = Annotated[float, Meta(ge=0, le=1e9)]

# The most sequences that vLLM batches by default, on its largest GPUs.
DEFAULT_CONCURRENCY = 1024


class ModelSettings(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a user can set for one model."""

    # These change replies, so they are part of the journal's key.
    effort: str | None = None
    extra: dict[str, Any] = {}
    chat_template_kwargs: dict[str, Any] = {}

    # These do not.
    key_env: str | None = None
    concurrency: Count | None = None
    timeout: Annotated[float, Meta(gt=0, le=1e9)] | None = None  # Seconds for one attempt.
    wait: Annotated[float, Meta(ge=0, le=1e9)] | None = None  # For a server to come up.
    rpm: Count | None = None
    tpm: Count | None = None
    output_tpm: Count | None = None
    price: tuple[Dollars, Dollars] | None = None  # Per million input and output tokens.

    def affecting_replies(self) -> dict[str, Any]:
        names = ("effort", "extra", "chat_template_kwargs")
        return {name: value for name in names if (value := getattr(self, name))}


@dataclass(frozen=True, kw_only=True)
class CostSettings:
    """Each field is a flag and a config key."""

    max_cost: Annotated[
        Dollars | None, Meta(description="The most dollars that this command may spend.")
    ] = None
