"""The contract of a grading mode: what the judge is shown, and how replies become one verdict.

A mode is pure. It makes no call and reads no file.
"""

from collections.abc import Callable
from math import fsum
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from mtbench.questions.requests import seed_of
from mtbench.questions.types import JUDGE_MAX_TOKENS, Benchmark, Question, VerdictForm
from mtbench_backends.calls import Message, Reply, Request


class Score(Struct, frozen=True):
    """What a judge's reply is parsed into: a rating, or one side's share of a game from 0 to 1."""

    value: float
    weight: float = 1.0
    conflicting: bool = False  # An earlier verdict in the same reply was different.

    def from_other_side(self) -> "Score":
        return replace(self, value=1 - self.value)


class TurnToGrade(Struct, frozen=True):
    """One turn to be graded. Each list of answers ends with that turn's."""

    benchmark: Benchmark
    question: Question
    answers: list[str]
    opponent: list[str] = []  # Only in a game.


class JudgePrompt(Struct, frozen=True):
    """One prompt for the judge."""

    messages: list[Message]
    swapped: bool = False  # The opponent's answer stands first.
    negated: bool = False  # It asks about a criterion that is met if the judge says no.
    schema: dict[str, Any] | None = None  # As in Request.


class FollowUp(Struct, frozen=True):
    """A second message that asks for the verdict alone, after a reply with no clear one."""

    text: str
    frame: tuple[str, str] | None  # As in Request.
    read: Callable[[Reply], Score | None]


def weighted_mean(scores: list[Score]) -> Score:
    weight = fsum(score.weight for score in scores)
    value = fsum(score.value * score.weight for score in scores) / weight
    return Score(value, weight, any(score.conflicting for score in scores))


class Mode(Struct, frozen=True, kw_only=True):
    name: str  # Stored with its results, so it can never change.
    players: Literal[1, 2]
    # The judge's prompts for one turn: one, or one for each criterion or each order of a game.
    judge_prompts: Callable[[TurnToGrade], list[JudgePrompt]]
    # The scores of a turn for which that gives none. A game with no scores is a tie.
    without_judge: Callable[[TurnToGrade], list[Score]] = lambda turn: []
    # Parses a reply. In a game, the score is that of the answer that stands first in the prompt.
    read: Callable[[Reply], Score | None]
    # Makes one verdict of the scores of all those prompts, each taken from the model's side.
    combine: Callable[[list[Score]], Score] = weighted_mean
    follow_up: FollowUp | None = None
    scale: tuple[float, float] = (0.0, 1.0)
    by_criteria: bool = False  # Its verdicts have a score for each of a turn's criteria.
    form: VerdictForm = VerdictForm()  # What a user's prompt has changed of `scale` and `read`.

    # The prompt templates that it takes from the benchmark. With none, it has a fixed prompt.
    prompt_names: tuple[str, ...] = ()
    one_turn_only: bool = False
    temperature: float = 0.0
    max_tokens: int = JUDGE_MAX_TOKENS
    # How many top logprobs it asks for. Such a mode needs a judge that gives them.
    logprobs: int | None = None

    def turns_graded(self, question: Question) -> list[int]:
        turns = range(1, len(question.turns) + 1)
        return [turn for turn in turns if not self.by_criteria or question.criteria_of(turn)]

    def request(
        self,
        prompt: JudgePrompt,
        question: Question,
        max_tokens: int,
        sample: int = 0,
        attempt: int = 0,
    ) -> Request:
        seed = seed_of(question, sample, attempt)
        asked = prompt.messages, self.temperature, max_tokens, seed, sample, attempt, self.logprobs
        return Request(*asked, schema=prompt.schema)

    def request_again(self, request: Request, reply: Reply) -> Request | None:
        """The follow-up to a reply with no verdict, unless it was cut off before it began."""
        if not self.follow_up or not (reply.finish == "stop" or reply.answer.strip()):
            return None
        more: list[Message] = [
            # Some providers refuse an empty message.
            {"role": "assistant", "content": reply.answer.strip() or "(no reply)"},
            {"role": "user", "content": self.follow_up.text},
        ]
        messages = request.messages + more
        return replace(request, messages=messages, frame=self.follow_up.frame, schema=None)


def text_unless_cut_off(reply: Reply) -> str:
    """Nothing, if the reply was cut off: it may have quoted a verdict without giving its own."""
    return reply.answer if reply.finish == "stop" else ""
