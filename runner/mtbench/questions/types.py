"""A benchmark as the rest of the program sees it, whatever files it came from."""

from typing import Any

from msgspec import UNSET, Struct, UnsetType, field

from mtbench_backends.calls import Message

MT_BENCH = "mt-bench"
MAX_TOKENS = 1024
JUDGE_MAX_TOKENS = 2048
TEMPERATURES = {
    "writing": 0.7,
    "roleplay": 0.7,
    "reasoning": 0.0,
    "math": 0.0,
    "coding": 0.0,
    "extraction": 0.0,
    "stem": 0.1,
    "humanities": 0.1,
}
OTHER_TEMPERATURE = 0.7
REFERENCED_CATEGORIES = ("math", "reasoning", "coding")


class Check(Struct, frozen=True, omit_defaults=True):
    """What one turn's answer must be, for grading with no judge."""

    exact: str | None = None
    pattern: str | None = None
    fields: dict[str, Any] | None = None


class Criterion(Struct, frozen=True, omit_defaults=True, order=True):
    """A yes-or-no question about an answer, for the judge."""

    text: str = field(name="criterion")  # As users write it.
    expected: bool = True  # False, if the answer meets it when the judge says no.

    @property
    def name(self) -> str:
        """What reports call it. Questions that share a criterion give it one name."""
        return " ".join(self.text.split()) + ("" if self.expected else " (expects no)")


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
    references: list[str] = []  # One for each turn ("" where a turn has none), or none.
    rubric: str = ""
    criteria: list[list[Criterion]] = []  # A list for each turn, or none.
    # MT-Bench grades it without a reference, even if a file of references has one.
    open_ended: bool = False
    # A logged conversation has one turn, its last user message. The rest is sent as it was logged.
    history: list[Message] = []  # Between the system prompt and that turn.
    speaker: str = ""  # The `name` of that turn's message.
    tool_steps: list[Message] = []  # Tool calls and their results, after that turn.
    tools: list[dict[str, Any]] = []
    seed_id: str = ""  # Seeds come from this in place of an id, which may change as a log grows.
    logged: Message | None = None  # The reply in the log, where those replies are a model.

    @property
    def context(self) -> list[object]:
        """What else the model is sent, for hashes. It is empty for a plain question."""
        parts: list[object] = [self.history, self.tool_steps, self.tools]
        parts += [self.speaker] if self.speaker else []
        return parts if any(parts) else []

    def criteria_of(self, turn: int) -> list[Criterion]:
        return self.criteria[turn - 1] if self.criteria else []


class VerdictForm(Struct, frozen=True, omit_defaults=True):
    """How a user's prompt has the judge write its verdict, where that is not the mode's own way."""

    scale: tuple[float, float] | None = None
    verdict: str = ""  # Such as "[RESULT] {}".


class Prompt(Struct, frozen=True, omit_defaults=True):
    system: str
    template: str
    form: VerdictForm | None = None  # None keeps the hashes of prompts that state none.


class LengthTable(Struct, frozen=True):
    """What AlpacaEval's length control takes from its df_gamed.csv."""

    difficulty: dict[str, float]  # By question id, in the official order.
    # Games of the baseline when it was told to be brief or wordy: its own lead in length (in
    # standard deviations), the difficulty, and the gamed answer's share.
    gamed: list[tuple[float, float, float]]
    is_official: bool  # Its hash is the known one.


class Benchmark(Struct, frozen=True, kw_only=True):
    """Stored whole in the run folder, so that a later judging pass needs no other file."""

    questions: list[Question]
    prompts: dict[str, Prompt]
    # For reports: what the user would call each part. The keys are "questions", "references"
    # and "prompts". The last two may be absent until there is a judge.
    names: dict[str, str]
    # Each way in which those parts deviate from the official protocol, in plain words.
    departures: list[str]
    # Questions that the protocol grades against a reference, but that have none.
    unreferenced: int = 0
    trial: bool = False  # --limit left some questions out.
    name: str = MT_BENCH  # Its row in BENCHMARKS.
    length_table: LengthTable | None = None
    # The token limit that a log's replies call for. Unset, it is left out of the stored form.
    logged_limit: int | UnsetType = UNSET
