"""Getting one opinion out of the judge."""

from collections.abc import Callable
from itertools import count
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from mtbench.benchmark.requests import ask_again
from mtbench.benchmark.verdicts import Reading, read_rating, read_winner
from mtbench_backends.calls import NOTHING, Request, Usage
from mtbench_backends.errors import CALL_ERRORS
from mtbench_backends.journal import Call
from mtbench_backends.remembered import Remembered


class Opinion(Struct, frozen=True):
    reading: Reading[Any] | None
    calls: list[Call]  # Of the last attempt: the judgment, and any request for the verdict alone.
    usage: Usage  # Of every attempt.

    @property
    def failure(self) -> tuple[Literal["truncated", "unparsed"], str]:
        if self.calls[0].reply.finish == "length":
            return "truncated", "the judge hit its cap before a verdict; raise --judge-max-tokens"
        return "unparsed", "the judge gave no verdict, even when asked for that alone"


async def ask_for_opinion(
    judge: Remembered, request_for: Callable[[int], Request], *, pairwise: bool, priority: int
) -> Opinion:
    """Each run makes at most one new attempt. Those of earlier runs come from the journal."""
    read = read_winner if pairwise else read_rating
    usage = NOTHING

    async def ask(request: Request, *, alone: bool) -> tuple[Call, Reading[Any] | None]:
        nonlocal usage
        try:
            call = await judge(replace(request, priority=priority))
        except CALL_ERRORS as error:
            raise type(error)(str(error), paid=error.paid + usage) from error
        usage += call.usage
        # A reply that was cut off may have quoted a rating without giving its own.
        return call, read(call.reply.answer, alone=alone) if call.reply.finish == "stop" else None

    for attempt in count():
        request = request_for(attempt)
        call, reading = await ask(request, alone=False)
        calls, judgment = [call], call.reply.answer
        only_thought = call.reply.finish == "length" and not judgment.strip()
        if reading is None and not only_thought:
            call, reading = await ask(ask_again(request, judgment, pairwise=pairwise), alone=True)
            calls.append(call)
        if reading is not None or not call.old:
            break
    return Opinion(reading, calls, usage)
