"""What the user may choose about the benchmark. Each field is a flag and a config key."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta


@dataclass(frozen=True, kw_only=True)
class BenchmarkSettings:
    questions: Annotated[
        str | None,
        Meta(description="your own questions: a CSV, or FastChat's or Arena-Hard's JSONL"),
    ] = None
    references: Annotated[
        str | None,
        Meta(
            description="reference answers for the judge: official, nvidia (corrected), none, "
            "a file, or a model that writes them"
        ),
    ] = None
    judge_prompts: Annotated[
        str | None, Meta(description="judge prompts, as in FastChat's judge_prompts.jsonl")
    ] = None
    limit: Annotated[
        int | None, Meta(description="use only this many questions, spread over the categories")
    ] = None
    held_out: Annotated[
        bool, Meta(description="run only the held-out questions, which are otherwise left out")
    ] = False
    data_dir: Annotated[
        str | None,
        Meta(
            description="the folder for MT-Bench's own files "
            "(default: $MTBENCH_DATA_DIR, or your cache folder)"
        ),
    ] = None
