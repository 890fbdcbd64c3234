"""Everything behind one question's numbers, read from the journal: only that question's calls."""

from difflib import get_close_matches
from typing import Any

from msgspec import Struct

from mtbench.folder.migrations import matches_text
from mtbench.folder.results import Graded, Result
from mtbench.folder.rows import Answer, Verdict, Winner
from mtbench.folder.store import RunFolder
from mtbench.questions.types import Question
from mtbench_backends.calls import CallRef, Message, Usage
from mtbench_backends.errors import UsageError
from mtbench_backends.model.thinking import ThinkingDetector


class ShownCall(Struct, frozen=True):
    """One call from the journal, as `show` and the reports print it."""

    messages: list[Message]
    sent: dict[str, Any]  # The request's other fields, as they were really sent.
    text: str  # Without the thinking.
    thinking: str
    finish: str
    served_as: str
    usage: Usage
    stage: str
    parts: list["ShownCall"]  # The calls behind a cascade's reply.


class Judgment(Struct, frozen=True):
    judge: str
    opponent: str  # Empty in single grading.
    judge_sample: int
    state: str
    error: str
    score: float | None
    winner: Winner | None
    orders: list[Winner]
    # For each order: the judgment, and then any request for the verdict alone.
    exchanges: list[list[ShownCall]]
    swapped: list[bool]  # For each order, whether this model's answer stood second.
    share: float | None = None  # Of a game that is more than won, tied or lost.
    # In the pass-fail mode, the criterion of each of `exchanges`; and if scored, whether it is met.
    criteria: list[str] = []
    met: list[bool] = []

    @property
    def outcome(self) -> str:
        if self.winner:
            verb = {"model": "beat", "tie": "tied with", "opponent": "lost to"}[self.winner]
            share = "" if self.share is None else f" (judge's preference for it: {self.share:.0%})"
            return f"{verb} {self.opponent}{share}"
        if self.met:
            return f"met {sum(self.met)} of {len(self.met)} criteria"
        if self.score is not None:
            return f"rated {self.score:g}"
        return f"no verdict ({self.error or self.state})"

    @property
    def reasons(self) -> str:
        """The judge's words, each after its note."""
        orders = zip(self.notes, self.exchanges, strict=False)
        return "\n\n".join(
            f"({note}) " * bool(note) + order[0].text for note, order in orders if order
        )

    @property
    def notes(self) -> list[str]:
        """For each of `exchanges`: its criterion, or which assistant this model was."""
        if self.criteria:
            states = [("NOT MET: ", "Met: ")[each] for each in self.met] or [""] * len(
                self.criteria
            )
            return [state + name for state, name in zip(states, self.criteria, strict=True)]
        return [f"As Assistant {'AB'[each]}" if self.opponent else "" for each in self.swapped]


class Turn(Struct, frozen=True):
    turn: int
    sample: int
    state: str  # An answer's state, or "missing".
    error: str
    answer: ShownCall | None
    checks: dict[str, bool]
    judgments: list[Judgment]


class Evidence(Struct, frozen=True):
    label: str
    question: Question
    doubt: str
    turns: list[Turn]  # By sample, and then by turn.
    failed: str = ""  # As in Result.


def evidence(folder: RunFolder, result: Result, question_id: str) -> Evidence:
    questions = questions_of(folder, result)
    if question_id not in questions:
        nearest = ", ".join(get_close_matches(question_id, questions, n=5, cutoff=0))
        raise UsageError(
            f"{result.label} has no question {question_id}; the closest ids are: {nearest}"
        )
    question = questions[question_id]
    answers = {(a.turn, a.sample): a for a in result.answers if a.question == question_id}
    judgments: dict[tuple[int, int], list[Judgment]] = {}
    for graded in result.gradings:
        for verdict in graded.verdicts:
            if verdict.question == question_id:
                item = verdict.turn, verdict.sample
                judgments.setdefault(item, []).append(judgment_of(folder, graded, verdict))
    turns = [
        _turn(folder, turn, sample, answers.get((turn, sample)), judgments.get((turn, sample), []))
        for sample in range(result.plan.samples)
        for turn in range(1, len(question.turns) + 1)
    ]
    return Evidence(result.label, question, result.doubt, turns, result.failed)


def answers_so_far(folder: RunFolder, answer: Answer) -> list[str]:
    """Its conversation's answers up to its own. The earlier ones are as the model saw them."""
    assert answer.call
    request, reply = folder.journal.read(answer.call)
    said = [m["content"] for m in request.messages if m["role"] == "assistant"] + [reply.answer]
    return said[-answer.turn :]  # Any before those are of a logged conversation.


def has_misread_answers(folder: RunFolder, plan: str) -> bool:
    """Whether an earlier release took text for thinking that we now read as part of an answer."""
    rows, detector = folder.answers[plan].values(), ThinkingDetector(None)
    unseen = (row.call for row in rows if row.call)
    for row in rows:
        if not (row.thinking and row.call):
            continue
        if not matches_text(row, answers_so_far(folder, row)):
            return True
        request, reply = folder.journal.read(row.call)
        if reply.has_ambiguous_marker and reply.split.thinking:
            while not detector.is_settled and (ref := next(unseen, None)):
                detector.see(*folder.journal.read(ref))
            if detector.marker_ends_thinking(request, reply) is False:
                return True
    return False


def questions_of(folder: RunFolder, result: Result) -> dict[str, Question]:
    return {question.id: question for question in folder.benchmark(result.inputs).questions}


def read_call(folder: RunFolder, ref: CallRef) -> ShownCall:
    request, reply = folder.journal.read(ref)
    return ShownCall(
        messages=request.messages,
        sent=reply.sent,
        text=reply.answer,
        thinking=reply.thinking.strip(),
        finish=reply.finish,
        served_as=reply.model,
        usage=reply.usage,
        stage=reply.stage,
        parts=[read_call(folder, part) for part in reply.parts if reply.stage],
    )


def _turn(
    folder: RunFolder, turn: int, sample: int, answer: Answer | None, judgments: list[Judgment]
) -> Turn:
    if answer is None:
        return Turn(turn, sample, "missing", "", None, {}, judgments)
    call = read_call(folder, answer.call) if answer.call else None
    return Turn(turn, sample, answer.state, answer.error, call, answer.checks, judgments)


def judgment_of(folder: RunFolder, graded: Graded, verdict: Verdict) -> Judgment:
    criteria = graded.criteria.get((verdict.question, verdict.turn), [])
    return Judgment(
        judge=graded.grading.judge,
        opponent=graded.grading.opponent_label,
        judge_sample=verdict.judge_sample,
        state=verdict.state,
        error=verdict.error,
        score=verdict.score,
        winner=verdict.winner,
        orders=verdict.orders,
        exchanges=[[read_call(folder, ref) for ref in order] for order in verdict.calls],
        swapped=verdict.swapped,
        share=verdict.share,
        criteria=[each.name for each in criteria],
        met=[bool(value) for value, _ in verdict.readings if criteria],
    )
