"""The rows under `results/`. They hold numbers and places in the journal, never a reply's text."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from msgspec import Struct

from mtbench.grading.mode import Mode
from mtbench.grading.modes import MODES, mode_in_form
from mtbench.questions.types import MT_BENCH, VerdictForm
from mtbench_backends.calls import NOTHING, Amount, CallRef, Moment, Usage, Whole
from mtbench_backends.errors import Status, UsageError
from mtbench_backends.store.jsonl import digest

# Named parts, so that a message can say which one differs. Equal protocols can be compared.
EvalProtocol = dict[str, str]
MarkState = Literal["doubt", "dropped", "failed", "clear"]
Winner = Literal["model", "opponent", "tie"]
# "unparsed" and "truncated" are replies that gave no verdict.
VerdictState = Literal["scored", "failed", "refused", "unparsed", "truncated"]
POINTS: dict[Winner, float] = {"model": 1.0, "tie": 0.5, "opponent": 0.0}
# The prefixes of two kinds of identity: answers from a file, and a model known only from imported
# judgments. No live model's identity has them, so nothing imported can pass for its reply.
FILE, JUDGMENTS_ONLY = "file:", "judgments-only:"
AnswerItem = tuple[str, int, int]  # The question, the turn and the sample.
VerdictItem = tuple[str, int, int, int]  # Those three, and the judge's sample.
NOT_BEGUN = "its run ended, or is still going, before it gave any answer"  # A mark's reason.
NOT_DECIDED = "the gate was stopped, or is still running"  # A gate run's cause.
ALWAYS_READ = ""  # The index's name for all rows but answers and verdicts.

_OUTCOMES: dict[int, str] = {
    Status.DONE: "passed",
    Status.WORSE: "worse",
    Status.WORK_REMAINS: "unfinished",
}
_SETTINGS_IN_WORDS = {
    "system": "a system prompt",
    "effort": "reasoning effort {}",
    "extra": "extra request fields ({})",
    "chat_template_kwargs": "chat template arguments ({})",
    "max_tokens": "a limit of {} tokens",
    "temperature": "temperature {}",
    "max_thinking_tokens": "a thinking budget of {} tokens",
}


class Row(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind", tag=str.lower):
    v: int

    def index_names(self) -> tuple[str, ...]:
        return (ALWAYS_READ,)


class Origin(Struct, frozen=True, omit_defaults=True):
    """Where a result came from. It holds no key or login."""

    source: str = ""  # A path, a served name with its address, or a provider's model.
    command: str = ""
    engine: str = ""


class Plan(Row, frozen=True, kw_only=True):
    """From now on, `label` means these weights answering these questions."""

    id: str  # The label is no part of it, so renaming costs nothing.
    label: str
    at: Moment
    identity: str
    # The model's own settings that change its replies: effort, extra, chat_template_kwargs,
    # system, max_tokens, temperature (a number, or "own") and max_thinking_tokens.
    settings: dict[str, object] = {}
    protocol: EvalProtocol  # questions, max_tokens, samples
    inputs: str  # The Benchmark under `inputs/`.
    questions: str  # What the user would call them.
    expected: Whole
    held_out: bool = False
    step: Whole | None = None
    version: str
    benchmark: str = MT_BENCH
    trial: bool = False  # --limit left some questions out.
    weights: str = ""  # A fingerprint that equal weights share, even under another identity.
    origin: Origin = Origin()

    @property
    def max_tokens(self) -> int:
        """The most tokens of an answer."""
        return int(str(self.settings.get("max_tokens", self.protocol["max_tokens"])))

    @property
    def samples(self) -> int:
        return int(self.protocol["samples"])

    @property
    def weights_id(self) -> str:
        return self.weights or self.identity

    @property
    def player(self) -> str:
        """The key under which it is ranked: one model on one protocol, whatever its labels."""
        return digest([self.weights_id, self.settings, self.protocol])


def same_weights(a: Plan, b: Plan) -> bool:
    """By their rows. `comparing.unify_identity` adds what only the stored probes can show."""
    return a.identity == b.identity or a.weights_id == b.weights_id


def same_model(a: Plan, b: Plan) -> bool:
    """The same weights with the same settings of their own, whatever they were asked."""
    return same_weights(a, b) and a.settings == b.settings


def share_answers(a: Plan, b: Plan) -> bool:
    """Equal questions get them the same journal rows, so one may stand in for the other.

    A fingerprint is not enough for that: a close checkpoint can pass the same probes.
    """
    return (a.identity, a.settings) == (b.identity, b.settings)


class Grading(Row, frozen=True, kw_only=True):
    """A judge is to grade a plan's answers: alone, or against an opponent's."""

    id: str
    at: Moment
    plan: str
    label: str
    opponent: str = ""  # A plan's id.
    opponent_label: str = ""
    baseline: str = ""  # The id of whichever of the two plans was the run's baseline.
    judge: str  # Its label.
    # The plan's parts, and mode, judge, judge_settings, judge_max_tokens, judge_samples, prompts
    # and references; and where there are any, system, criteria, scale and verdict.
    protocol: EvalProtocol
    system: str = ""  # The system prompt that both players had, if the judge is shown it.
    inputs: str
    names: dict[str, str]  # As in Benchmark.
    departures: list[str] = []  # Every way in which this is not the official protocol.
    unreferenced: Whole = 0
    # Neither takes the place of another grading in a report. The first is the id of the candidate's
    # plan, if a gate opened it. The second says that its judge was not its run's first.
    gated_candidate: str = ""
    later_judge: bool = False
    expected: Whole
    version: str

    @property
    def mode(self) -> Mode:
        """With its prompts' own scale and form of verdict."""
        if (name := self.protocol["mode"]) not in MODES:
            raise UsageError(
                f"{self.label} was graded in the {name} mode, which needs a newer mtbench"
            )
        low, _, high = self.protocol.get("scale", "").partition(" to ")
        scale = (float(low), float(high)) if high else None
        return mode_in_form(name, VerdictForm(scale, self.protocol.get("verdict", "")))


class Answer(Row, frozen=True, kw_only=True):
    plan: str
    question: str
    category: str
    turn: Whole  # From 1.
    sample: Whole = 0
    # "failed" may succeed on the next run, and "refused" will not.
    state: Literal["answered", "failed", "refused"]
    error: str = ""
    call: CallRef | None = None
    usage: Usage = NOTHING
    served_as: str = ""
    empty: bool = False
    truncated: bool = False
    thinking: bool = False
    # Its length, and its numbers of headings, list items and bold spans.
    style: tuple[Whole, Whole, Whole, Whole] = (0, 0, 0, 0)
    checks: dict[str, bool] = {}  # "exact", "pattern", "valid_json" and "field:NAME".
    stage: str = ""  # Of a cascade.
    official_style: tuple[Whole, ...] = ()  # What its benchmark's controlled figure counts.
    own_temperature: bool = False  # The server would not take the one that was asked for.
    text: str = ""  # The `text_hash` of the answers so far. See `migrations.py` if it is empty.
    generation: Whole = 0  # One more whenever a success is withdrawn.
    edition: Whole = 0  # One more than that of the row that it corrects.

    def index_names(self) -> tuple[str, ...]:
        return (self.plan,)

    @property
    def item(self) -> AnswerItem:
        return self.question, self.turn, self.sample


class Verdict(Row, frozen=True, kw_only=True):
    grading: str
    question: str
    category: str
    turn: Whole
    sample: Whole = 0
    judge_sample: Whole = 0
    state: VerdictState
    error: str = ""
    score: Amount | None = None
    winner: Winner | None = None
    orders: list[Winner] = []  # In the mode's order. None, if equal answers tied with no call.
    asked_again: bool = False
    conflicting: bool = False  # The reply held several different ratings; the last was taken.
    # The last attempt's calls: for each order or criterion, the judgment and any follow-up.
    calls: list[list[CallRef]] = []
    usage: Usage = NOTHING  # Of every attempt.
    served_as: list[str] = []
    # Where a game is more than won, tied or lost: the model's share of it, and each order's share
    # and weight, from the model's side. In the pass-fail mode, `readings` are its criteria's.
    share: Amount | None = None
    readings: list[tuple[Amount, Amount]] = []
    weight: Amount = 1.0
    # Whether the first order showed the opponent first. The second order is the reverse.
    first_swapped: bool = False
    text: str = ""  # The `text` of the answers that it judged. It stands for no others.
    generation: Whole = 0
    edition: Whole = 0

    def index_names(self) -> tuple[str, ...]:
        return (self.grading,)

    @property
    def item(self) -> VerdictItem:
        return self.question, self.turn, self.sample, self.judge_sample

    @property
    def swapped(self) -> list[bool]:
        """For each order of `calls`, whether the opponent's answer stood first."""
        return [self.first_swapped != bool(at) for at in range(len(self.calls))]

    @property
    def value(self) -> float | None:
        """The score, or the model's share of the game. A failure has none."""
        if self.share is not None:
            return self.share
        return POINTS[self.winner] if self.winner else self.score


class Mark(Row, frozen=True, kw_only=True):
    """The state of a plan, a grading or a label. The latest mark holds."""

    target: str  # An id, or what one of the `_target` functions below gives.
    at: Moment
    # "doubt": the weights may have changed meanwhile. "dropped": --best stopped judging it.
    # "failed": the label's last run ended before it had a plan, or before its judge began.
    state: MarkState
    reason: str = ""
    beside: list[str] = []  # For a label that has never had a plan: some that ran with it.


class GpuTime(Row, frozen=True, kw_only=True):
    """Time on GPUs that we leased for a plan. The rows of its runs add up."""

    plan: str
    at: Moment
    seconds: Amount
    dollars: Amount | None = None


class GateRun(Row, frozen=True, kw_only=True, tag="night"):
    """What the gate decided about a label."""

    label: str
    at: Moment
    benchmark: str = MT_BENCH
    held_out: bool = False
    plan: str  # Empty, if it failed before the candidate's weights were known.
    identity: str
    source: str = ""
    baseline: str
    judge: str
    conditions: str = ""  # A hash of the baseline's plan and the protocol.
    status: Whole
    win_rate: Amount | None = None
    interval: tuple[Amount, Amount] | None = None
    cause: str = ""  # Why it passed, failed or could not decide.
    baseline_plan: str = ""
    gradings: list[str] = []  # Their ids.
    trial: bool = False  # It ran with --limit.
    decision: dict[str, Any] = {}  # As `--json` has it, without the texts of the journal.

    @property
    def outcome(self) -> str:
        return _OUTCOMES.get(self.status, "not compared")

    @property
    def tolerance(self) -> float:
        """Of its first test, as a share. Release 0.3.0 stored none."""
        match self.decision:
            case {"tests": [{"tolerance": float() as tolerance}, *_]}:
                return tolerance
        return 0.0


def label_target(label: str, benchmark: str = MT_BENCH) -> str:
    return f"label:{label}" if benchmark == MT_BENCH else f"{benchmark}:{label}"


def label_in(target: str, benchmark: str) -> str:
    """The reverse of `label_target`. It is empty for any other target."""
    prefix = label_target("", benchmark)
    return target.removeprefix(prefix) if target.startswith(prefix) else ""


def gate_target(label: str, held_out: bool, benchmark: str) -> str:
    """In progress from the start of a gate run until its row is written."""
    return f"{'held-out ' * held_out}gate of {label_target(label, benchmark)}"


def rival_target(label: str, held_out: bool, benchmark: str) -> str:
    """Failed from when a run names the label beside others, until a whole run of it begins."""
    return f"{'held-out ' * held_out}rival {label_target(label, benchmark)}"


def unjudged_target(plan: str) -> str:
    return f"unjudged:{plan}"


def winner_by(share: float) -> Winner:
    return "model" if share > 0.5 else "opponent" if share < 0.5 else "tie"


def text_hash(answers: list[str]) -> str:
    return digest(answers)[:12]


def sample_in_game(game: int, samples: int) -> int:
    """Which of a side's `samples` plays in the games of sample number `game`.

    A side that has too few, such as a stock baseline with one, plays the others with its first.
    Stored verdicts carry the hash of the answers that this chose, so it must not change.
    """
    return game if game < samples else 0


def games_of_sample(sample: int, samples: int, games: int) -> list[int]:
    """The reverse: of `games` sample numbers, those in whose games a side's `sample` plays."""
    own = [sample] if sample < games else []
    return own if sample else [*own, *range(samples, games)]


def settings_in_words(settings: Mapping[str, object]) -> Iterator[str]:
    """A model's own settings, as in `Plan.settings`."""
    for name, value in settings.items():
        if (name, value) == ("temperature", "own"):
            yield "the model's own sampling"
        else:
            shown = ", ".join(value) if isinstance(value, dict) else value
            yield _SETTINGS_IN_WORDS.get(name, name).format(shown)


AnyRow = Plan | Grading | Answer | Verdict | Mark | GpuTime | GateRun
