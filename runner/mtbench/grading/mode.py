"""The contract of a grading mode: what the judge is shown, and how replies become one verdict.

A mode is pure. It makes no call and reads no file.
"""

from collections.abc import Callable
from math import fsum
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from mtbench.questions.requests import seed_of
from mtbench.questions.types import JUDGE_MAX_TOKENS, Benchmark, Question
from mtbench_backends.calls import Message, Reply, Request


class Reading(Struct, frozen=True):
    """A score; or in a game, one side's share of it from 0 to 1."""

    value: float
    weight: float = 1.0
    conflicting: bool = False  # An earlier verdict in the same reply was different.

    def from_other_side(self) -> "Reading":
        return replace(self, value=1 - self.value)


class Shown(Struct, frozen=True):
    """One turn to be graded. Each list of answers ends with that turn's."""

    benchmark: Benchmark
    question: Question
    answers: list[str]
    opponent: list[str] = []  # Only in a game.


class Order(Struct, frozen=True):
    """One prompt for the judge."""

    messages: list[Message]
    swapped: bool = False  # The opponent's answer stands first.


class FollowUp(Struct, frozen=True):
    """What is asked after a judgment that gave no clear verdict."""

    text: str
    frame: tuple[str, str] | None  # As in Request.
    read: Callable[[Reply], Reading | None]


def weighted_mean(readings: list[Reading]) -> Reading:
    weight = fsum(reading.weight for reading in readings)
    value = fsum(reading.value * reading.weight for reading in readings) / weight
    return Reading(value, weight, any(reading.conflicting for reading in readings))


class Mode(Struct, frozen=True, kw_only=True):
    name: str  # Stored with its results, so it can never change.
    players: Literal[1, 2]
    # The judge's prompts for one turn. A game that needs none is a tie.
    orders: Callable[[Shown], list[Order]]
    # In a game, a reply is read for the answer that stands first in its prompt.
    read: Callable[[Reply], Reading | None]
    # Takes a reading for each order, all from the model's side.
    combine: Callable[[list[Reading]], Reading] = weighted_mean
    follow_up: FollowUp | None = None
    scale: tuple[float, float] = (0.0, 1.0)

    # The names of the prompts that it takes from the benchmark.
    prompts: tuple[str, ...] = ()
    one_turn_only: bool = False
    temperature: float = 0.0
    max_tokens: int = JUDGE_MAX_TOKENS
    # How many alternatives to each token it reads. Such a mode needs a judge that gives them.
    logprobs: int | None = None

    def request(
        self, order: Order, question: Question, max_tokens: int, sample: int = 0, attempt: int = 0
    ) -> Request:
        seed = seed_of(question, sample, attempt)
        return Request(
            order.messages, self.temperature, max_tokens, seed, sample, attempt, self.logprobs
        )

    def request_again(self, request: Request, judgment: str) -> Request:
        assert self.follow_up
        more: list[Message] = [
            # Some providers refuse an empty message.
            {"role": "assistant", "content": judgment.strip() or "(no reply)"},
            {"role": "user", "content": self.follow_up.text},
        ]
        return replace(request, messages=request.messages + more, frame=self.follow_up.frame)


def whole_text(reply: Reply) -> str:
    """Nothing, if the reply was cut off: it may have quoted a verdict without giving its own."""
    return reply.answer if reply.finish == "stop" else ""
