"""Arena-Hard's grading: a game in each order, where a strong verdict counts three times."""

from mtbench.grading.mode import FollowUp, Mode, Order, Shown, whole_text
from mtbench.grading.templates import one_turn_game
from mtbench.grading.verdicts import read_five_way
from mtbench.questions.prompts import FIVE_WAY

_VERDICT_ALONE = (
    "Now give only your final verdict, which is one of "
    "[[A>>B]], [[A>B]], [[A=B]], [[B>A]] and [[B>>A]]."
)


def _orders(shown: Shown) -> list[Order]:
    """The baseline stands first in the first game. Equal answers are judged like any others."""
    return [one_turn_game(shown, FIVE_WAY, swapped) for swapped in (True, False)]


MODE = Mode(
    name="five-way",
    players=2,
    orders=_orders,
    read=lambda reply: read_five_way(whole_text(reply)),
    follow_up=FollowUp(
        _VERDICT_ALONE, ("[[", "]]"), lambda reply: read_five_way(whole_text(reply), alone=True)
    ),
    prompts=(FIVE_WAY,),
    one_turn_only=True,
    max_tokens=4096,
)
