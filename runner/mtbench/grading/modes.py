"""The benchmarks' own grading modes, and the table of all modes.

To add one, define a `Mode` and list it in `MODES`. `one_token.py` is a whole example.
"""

from functools import partial
from random import Random

from mtbench.grading import one_token
from mtbench.grading.mode import (
    FollowUp,
    JudgePrompt,
    Mode,
    Score,
    TurnToGrade,
    text_unless_cut_off,
)
from mtbench.grading.templates import mt_bench_messages, one_turn_game
from mtbench.grading.verdicts import read_five_way, read_letter, read_rating, read_winner
from mtbench.questions.prompts import FIVE_WAY, NAMES, PREFERENCE

# MT-Bench's single grading: a rating from 1 to 10 for each answer.

# It gives no example, since a small judge would copy the placeholder or the number.
_RATING_ALONE = (
    "Now give only your rating of the response: one number from 1 to 10, in double square brackets."
)


def _single_prompts(turn: TurnToGrade) -> list[JudgePrompt]:
    return [JudgePrompt(mt_bench_messages(turn.benchmark, turn.question, turn.answers))]


_SINGLE_MODE = Mode(
    name="single",
    players=1,
    judge_prompts=_single_prompts,
    read=lambda reply: read_rating(text_unless_cut_off(reply)),
    follow_up=FollowUp(
        _RATING_ALONE,
        ("Rating: [[", "]]"),
        lambda reply: read_rating(text_unless_cut_off(reply), alone=True),
    ),
    scale=(1.0, 10.0),
    prompt_names=tuple(NAMES.values()),
)


# MT-Bench's pairwise grading: a game in each order, and a tie where the two disagree.

_WINNER_ALONE = (
    'Now give only your final verdict: "[[A]]" if assistant A is better, '
    '"[[B]]" if assistant B is better, or "[[C]]" for a tie.'
)


def _pairwise_prompts(turn: TurnToGrade) -> list[JudgePrompt]:
    if turn.answers == turn.opponent:  # Both orders would be one prompt, and so a tie.
        return []
    messages = partial(mt_bench_messages, turn.benchmark, turn.question)
    return [
        JudgePrompt(messages(turn.answers, turn.opponent)),
        JudgePrompt(messages(turn.opponent, turn.answers), swapped=True),
    ]


def _tie_unless_both_agree(scores: list[Score]) -> Score:
    first, second = scores
    return first if first.value == second.value else Score(0.5)


_PAIRWISE_MODE = Mode(
    name="pairwise",
    players=2,
    judge_prompts=_pairwise_prompts,
    read=lambda reply: read_winner(text_unless_cut_off(reply)),
    combine=_tie_unless_both_agree,
    follow_up=FollowUp(
        _WINNER_ALONE,
        ("[[", "]]"),
        lambda reply: read_winner(text_unless_cut_off(reply), alone=True),
    ),
    prompt_names=tuple(NAMES.values()),
)


# Arena-Hard's grading: a game in each order, where a strong verdict counts three times.

_VERDICT_ALONE = (
    "Now give only your final verdict, which is one of "
    "[[A>>B]], [[A>B]], [[A=B]], [[B>A]] and [[B>>A]]."
)


def _five_way_prompts(turn: TurnToGrade) -> list[JudgePrompt]:
    """The baseline stands first in the first game. Equal answers are judged like any others."""
    return [one_turn_game(turn, FIVE_WAY, swapped) for swapped in (True, False)]


_FIVE_WAY_MODE = Mode(
    name="five-way",
    players=2,
    judge_prompts=_five_way_prompts,
    read=lambda reply: read_five_way(text_unless_cut_off(reply)),
    follow_up=FollowUp(
        _VERDICT_ALONE,
        ("[[", "]]"),
        lambda reply: read_five_way(text_unless_cut_off(reply), alone=True),
    ),
    prompt_names=(FIVE_WAY,),
    one_turn_only=True,
    max_tokens=4096,
)


# AlpacaEval's grading: one game, whose verdict is how likely the judge is to say m or M.


def baseline_first(question: str) -> bool:
    """AlpacaEval's own draw, with its default seed of 0, so that the judge sees the same order."""
    return Random(f"is_switched_outputs{question}0").random() < 0.5


def _preference_prompts(turn: TurnToGrade) -> list[JudgePrompt]:
    if turn.answers == turn.opponent:
        return []
    return [one_turn_game(turn, PREFERENCE, baseline_first(turn.question.turns[0]))]


_PREFERENCE_MODE = Mode(
    name="preference",
    players=2,
    judge_prompts=_preference_prompts,
    read=lambda reply: read_letter(reply, "m", "M"),
    prompt_names=(PREFERENCE,),
    one_turn_only=True,
    temperature=1.0,
    max_tokens=1,
    logprobs=5,
)


MODES: dict[str, Mode] = {
    mode.name: mode
    for mode in [_SINGLE_MODE, _PAIRWISE_MODE, _FIVE_WAY_MODE, _PREFERENCE_MODE, one_token.MODE]
}
