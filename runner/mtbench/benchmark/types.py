"""A benchmark as the rest of the program sees it, whatever files it came from."""

from typing import Any

from msgspec import Struct

MAX_TOKENS = 1024
JUDGE_MAX_TOKENS = 2048


class Check(Struct, frozen=True, omit_defaults=True):
    """What one turn's answer must be, for grading with no judge."""

    exact: str | None = None
    pattern: str | None = None
    fields: dict[str, Any] | None = None


class Question(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    category: str
    turns: list[str]
    temperature: float
    system: str = ""
    held_out: bool = False
    # One for each turn, or none.
    checks: list[Check] = []
    # Only the judge sees these.
    references: list[str] = []
    rubric: str = ""


class Prompt(Struct, frozen=True):
    system: str
    template: str


class Benchmark(Struct, frozen=True, kw_only=True):
    """Stored whole in the run folder, so that a later judging pass needs no other file."""

    questions: list[Question]
    prompts: dict[str, Prompt]
    # For reports: what the user would call each part. The keys are "questions", "references"
    # and "prompts".
    names: dict[str, str]
    # In plain words, how those parts differ from the official protocol's.
    departures: list[str]
    # Questions that the protocol grades against a reference, but that have none.
    unreferenced: int = 0
