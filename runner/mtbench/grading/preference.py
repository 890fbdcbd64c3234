"""AlpacaEval's grading: one game, whose verdict is how likely the judge is to say m or M."""

from random import Random

from mtbench.grading.mode import Mode, Order, Shown
from mtbench.grading.templates import one_turn_game
from mtbench.grading.verdicts import read_letter
from mtbench.questions.prompts import PREFERENCE


def baseline_first(question: str) -> bool:
    """AlpacaEval's own draw, with its default seed of 0, so that the judge sees the same order."""
    return Random(f"is_switched_outputs{question}0").random() < 0.5


def _orders(shown: Shown) -> list[Order]:
    if shown.answers == shown.opponent:
        return []
    return [one_turn_game(shown, PREFERENCE, baseline_first(shown.question.turns[0]))]


MODE = Mode(
    name="preference",
    players=2,
    orders=_orders,
    read=lambda reply: read_letter(reply, "m", "M"),
    prompts=(PREFERENCE,),
    one_turn_only=True,
    temperature=1.0,
    max_tokens=1,
    logprobs=5,
)
