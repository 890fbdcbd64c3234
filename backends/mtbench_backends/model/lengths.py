"""How long a model's replies will be, by its stored ones or else by typical ones."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from mtbench_backends.store.journal import CallRow


class Spread(NamedTuple):
    """A mean, with the least and the most that it is likely to be."""

    least: float
    likely: float
    most: float

    def times(self, factor: float) -> "Spread":
        return Spread(*(each * factor for each in self))

    def at_most(self, limit: float) -> "Spread":
        return Spread(*(min(each, limit) for each in self))


class Lengths(NamedTuple):
    answer: Spread  # Tokens.
    thinking: Spread
    tokens_per_byte: Spread  # Of a prompt.
    learned_from: int = 0


NO_THINKING = Spread(0, 0, 0)
# Assumed, not measured: providers do not say how long their models think.
SOME_THINKING = Spread(100, 1500, 6000)
PERHAPS_THINKING = Spread(0, 0, SOME_THINKING.most)
_TOKENS_PER_BYTE = Spread(0.18, 0.25, 0.35)
_FEWEST_REPLIES = 5
_OTHER_QUESTIONS = 0.15  # What is still to ask differs from what was asked, by about this share.


def typical(answer_tokens: int, thinking: Spread) -> Lengths:
    return Lengths(Spread(0.5, 1, 2).times(answer_tokens), thinking, _TOKENS_PER_BYTE)


def learned(rows: Sequence[CallRow], otherwise: Lengths) -> Lengths:
    answers, thinking, density, starved = [], [], [], 0
    for row in rows:
        reply = row.reply
        if reply is None or reply.usage.calls != 1 or not reply.usage.input_tokens:
            continue
        if reply.finish == "length" and reply.thought and not row.request.thinking_tokens:
            starved += 1  # It only says that thinking takes more than the cap.
            continue
        thought = reply.reasoning_tokens
        if not thought and reply.thought:
            share = len(reply.thinking) / (len(reply.thinking) + len(reply.answer) or 1)
            thought = round(reply.usage.output_tokens * share)
        thinking.append(thought)
        answers.append(max(0, reply.usage.output_tokens - thought))
        density.append(reply.usage.input_tokens / max(1, row.request.size))
    if len(answers) < _FEWEST_REPLIES or starved > len(answers) / 4:
        return otherwise._replace(thinking=SOME_THINKING) if starved or any(thinking) else otherwise
    return Lengths(_spread(answers), _spread(thinking), _spread(density), len(answers))


def _spread(values: Sequence[float]) -> Spread:
    mean = fmean(values)
    margin = 2 * stdev(values) / math.sqrt(len(values)) + _OTHER_QUESTIONS * mean
    return Spread(max(0, mean - margin), mean, mean + margin)
