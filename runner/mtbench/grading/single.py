"""MT-Bench's single grading: a rating from 1 to 10 for each answer."""

from mtbench.grading.mode import FollowUp, Mode, Order, Shown, whole_text
from mtbench.grading.templates import filled_in
from mtbench.grading.verdicts import read_rating
from mtbench.questions.prompts import NAMES

# With no example: a small judge would copy its placeholder, or its number.
_RATING_ALONE = (
    "Now give only your rating of the response: one number from 1 to 10, in double square brackets."
)


def _orders(shown: Shown) -> list[Order]:
    return [Order(filled_in(shown.benchmark, shown.question, shown.answers))]


MODE = Mode(
    name="single",
    players=1,
    orders=_orders,
    read=lambda reply: read_rating(whole_text(reply)),
    follow_up=FollowUp(
        _RATING_ALONE,
        ("Rating: [[", "]]"),
        lambda reply: read_rating(whole_text(reply), alone=True),
    ),
    scale=(1.0, 10.0),
    prompts=tuple(NAMES.values()),
)
