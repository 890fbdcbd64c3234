"""MT-Bench's pairwise grading: a game in each order, and a tie where the two disagree."""

from mtbench.grading.mode import FollowUp, Mode, Order, Reading, Shown, whole_text
from mtbench.grading.templates import filled_in
from mtbench.grading.verdicts import read_winner
from mtbench.questions.prompts import NAMES

_WINNER_ALONE = (
    'Now give only your final verdict: "[[A]]" if assistant A is better, '
    '"[[B]]" if assistant B is better, or "[[C]]" for a tie.'
)


def _orders(shown: Shown) -> list[Order]:
    if shown.answers == shown.opponent:  # Both orders would be one prompt, and so a tie.
        return []
    return [
        Order(filled_in(shown.benchmark, shown.question, shown.answers, shown.opponent)),
        Order(filled_in(shown.benchmark, shown.question, shown.opponent, shown.answers), True),
    ]


def _combine(readings: list[Reading]) -> Reading:
    first, second = readings
    return first if first.value == second.value else Reading(0.5)


MODE = Mode(
    name="pairwise",
    players=2,
    orders=_orders,
    read=lambda reply: read_winner(whole_text(reply)),
    combine=_combine,
    follow_up=FollowUp(
        _WINNER_ALONE, ("[[", "]]"), lambda reply: read_winner(whole_text(reply), alone=True)
    ),
    prompts=tuple(NAMES.values()),
)
