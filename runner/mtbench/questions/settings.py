"""What the user may choose about the benchmark. Each field is a flag and a config key."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta


@dataclass(frozen=True, kw_only=True)
class BenchmarkSettings:
    questions: Annotated[
        str | None,
        Meta(
            description="Your own questions: a CSV, or a FastChat, Arena-Hard or AlpacaEval file."
        ),
    ] = None
    references: Annotated[
        str | None,
        Meta(
            description="Reference answers for the judge: official, nvidia (corrected), none, "
            "a file, or a model that writes them."
        ),
    ] = None
    judge_prompts: Annotated[
        str | None,
        Meta(
            description="Judge prompts, as in FastChat's judge_prompts.jsonl or AlpacaEval's .txt."
        ),
    ] = None
    limit: Annotated[
        int | None, Meta(description="Use only this many questions, spread over the categories.")
    ] = None
    held_out: Annotated[
        bool, Meta(description="Run only the held-out questions, which are otherwise left out.")
    ] = False
    data_dir: Annotated[
        str | None,
        Meta(
            description="The folder for the benchmarks' own files. "
            "Default: $MTBENCH_DATA_DIR, or your cache folder."
        ),
    ] = None
