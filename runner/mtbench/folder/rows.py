"""The rows under `results/`. They hold numbers and places in the journal, never a reply's text."""

from typing import Literal

from msgspec import Struct

from mtbench_backends.calls import NOTHING, Place, Usage

# Named parts, so that a message can say which one differs. Equal protocols can be compared.
Protocol = dict[str, str]
Standing = Literal["doubt", "dropped", "failed", "clear"]
Winner = Literal["model", "opponent", "tie"]
# "unparsed" and "truncated" are replies that gave no verdict.
VerdictState = Literal["scored", "failed", "refused", "unparsed", "truncated"]


class Row(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind", tag=str.lower):
    v: int


class Plan(Row, frozen=True, kw_only=True):
    """From now on, `label` means these weights answering these questions."""

    id: str  # The label is no part of it, so renaming costs nothing.
    label: str
    at: float
    identity: str
    settings: dict[str, object] = {}  # The model's own settings that change its replies.
    protocol: Protocol  # questions, max_tokens, samples
    inputs: str  # The Benchmark under `inputs/`.
    questions: str  # What the user would call them.
    expected: int
    held_out: bool = False
    step: int | None = None
    version: str


class Grading(Row, frozen=True, kw_only=True):
    """A judge is to grade a plan's answers: alone, or against an opponent's."""

    id: str
    at: float
    plan: str
    label: str
    opponent: str = ""  # A plan's id.
    opponent_label: str = ""
    judge: str  # Its label.
    # The plan's parts, and mode, judge, judge_settings, judge_max_tokens, judge_samples, prompts
    # and references.
    protocol: Protocol
    inputs: str
    names: dict[str, str]  # As in Benchmark.
    departures: list[str] = []  # Every way in which this is not the official protocol.
    unreferenced: int = 0
    expected: int
    version: str


class Answer(Row, frozen=True, kw_only=True):
    plan: str
    question: str
    category: str
    turn: int  # From 1.
    sample: int = 0
    # "failed" may succeed on the next run, and "refused" will not.
    state: Literal["answered", "failed", "refused"]
    error: str = ""
    call: Place | None = None
    usage: Usage = NOTHING
    served_as: str = ""
    empty: bool = False
    truncated: bool = False
    thinking: bool = False
    style: tuple[int, int, int, int] = (0, 0, 0, 0)  # Length, headings, list items, bold spans.
    checks: dict[str, bool] = {}  # "exact", "pattern", "valid_json" and "field:NAME".
    stage: str = ""  # Of a cascade.
    edition: int = 0  # One more than that of the row that it corrects.

    @property
    def item(self) -> tuple[str, int, int]:
        return self.question, self.turn, self.sample


class Verdict(Row, frozen=True, kw_only=True):
    grading: str
    question: str
    category: str
    turn: int
    sample: int = 0
    judge_sample: int = 0
    state: VerdictState
    error: str = ""
    score: float | None = None
    winner: Winner | None = None
    orders: list[Winner] = []  # With the model shown first, and then second.
    asked_again: bool = False
    conflicting: bool = False  # The reply held several different ratings; the last was taken.
    # The last attempt's calls: for each order, the judgment and then any request for the verdict.
    calls: list[list[Place]] = []
    usage: Usage = NOTHING  # Of every attempt.
    served_as: list[str] = []
    edition: int = 0

    @property
    def item(self) -> tuple[str, int, int, int]:
        return self.question, self.turn, self.sample, self.judge_sample


class Mark(Row, frozen=True, kw_only=True):
    """The standing of a plan, a grading or a label. The latest mark holds."""

    target: str  # An id, or "label:LABEL".
    at: float
    # "doubt": the weights may have changed meanwhile. "dropped": --best stopped judging it.
    # "failed": the label's last run ended before it had a plan.
    state: Standing
    reason: str = ""


class GpuTime(Row, frozen=True, kw_only=True):
    """Time on GPUs that we leased for a plan. The rows of its runs add up."""

    plan: str
    at: float
    seconds: float
    dollars: float | None = None


def label_target(label: str) -> str:
    return f"label:{label}"


def winner_of(orders: list[Winner]) -> Winner:
    """Orders that disagree are a tie."""
    first, second = orders
    return first if first == second else "tie"


AnyRow = Plan | Grading | Answer | Verdict | Mark | GpuTime
