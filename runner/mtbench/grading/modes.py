"""The benchmarks' own grading modes, and the table of all modes.

To add one, define a `Mode` and list it in `MODES`. `one_token.py` is a whole example.
"""

from collections.abc import Callable
from functools import cache, partial
from random import Random

from mtbench.grading import one_token, pass_fail
from mtbench.grading.mode import (
    FollowUp,
    JudgePrompt,
    Mode,
    Score,
    TurnToGrade,
    text_unless_cut_off,
)
from mtbench.grading.templates import mt_bench_messages, one_turn_game
from mtbench.grading.verdicts import (
    TextReader,
    read_five_way,
    read_in_form,
    read_letter,
    read_rating,
    read_winner,
    read_yes_or_no,
)
from mtbench.questions.prompt_rules import (
    FIVE_WAY,
    KINDS,
    NAMES,
    PASS_FAIL,
    PREFERENCE,
    USUAL_SCALE,
)
from mtbench.questions.types import Benchmark, VerdictForm
from mtbench_backends.calls import Reply

_USUAL = VerdictForm()


def _reader(read: TextReader, form: VerdictForm = _USUAL) -> Callable[[Reply], Score | None]:
    if form.verdict:
        return lambda reply: read_in_form(text_unless_cut_off(reply), form.verdict, read)
    return lambda reply: read(text_unless_cut_off(reply), False)


def _follow_up(
    text: str, read: TextReader, form: VerdictForm = _USUAL, opening: str = "[["
) -> FollowUp:
    """A judge that was trained on a form of its own may keep to it, whatever it is asked."""
    before, _, after = form.verdict.partition("{}")
    in_form = _reader(read, form) if form.verdict else lambda reply: None
    return FollowUp(
        text,
        (before.rstrip(), after or "\n") if before else (opening, "]]"),
        lambda reply: in_form(reply) or read(text_unless_cut_off(reply), True),
    )


# MT-Bench's single grading: a rating from 1 to 10 for each answer.

# It gives no example, since a small judge would copy the placeholder or the number.
_RATING_ALONE = (
    "Now give only your rating of the response: one number from {:g} to {:g}, in double square "
    "brackets."
)


def _single_prompts(turn: TurnToGrade) -> list[JudgePrompt]:
    return [JudgePrompt(mt_bench_messages(turn.benchmark, turn.question, turn.answers))]


def _single_mode(form: VerdictForm = _USUAL) -> Mode:
    scale = form.scale or USUAL_SCALE
    read = partial(read_rating, scale=scale)
    return Mode(
        name="single",
        players=1,
        judge_prompts=_single_prompts,
        read=_reader(read, form),
        follow_up=_follow_up(_RATING_ALONE.format(*scale), read, form, "Rating: [["),
        scale=scale,
        form=form,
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


def _pairwise_mode(form: VerdictForm = _USUAL) -> Mode:
    return Mode(
        name="pairwise",
        players=2,
        judge_prompts=_pairwise_prompts,
        read=_reader(read_winner, form),
        combine=_tie_unless_both_agree,
        follow_up=_follow_up(_WINNER_ALONE, read_winner, form),
        form=form,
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
    read=_reader(read_five_way),
    follow_up=_follow_up(_VERDICT_ALONE, read_five_way),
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


# MultiChallenge's grading: yes or no on each criterion. A verdict is the share that is met.

_YES_OR_NO_ALONE = "Now give only your verdict on the criterion, as one word: YES or NO."


def _pass_fail_mode(form: VerdictForm = _USUAL) -> Mode:
    return Mode(
        name=PASS_FAIL,
        players=1,
        judge_prompts=pass_fail.judge_prompts,
        without_judge=pass_fail.scores_of_empty_answer,
        read=_reader(read_yes_or_no, form),
        follow_up=_follow_up(_YES_OR_NO_ALONE, read_yes_or_no, form),
        by_criteria=True,
        form=form,
        prompt_names=(PASS_FAIL,),
        max_tokens=4096,
    )


_IN_ANY_FORM = {"single": _single_mode, "pairwise": _pairwise_mode, PASS_FAIL: _pass_fail_mode}
MODES: dict[str, Mode] = {name: make() for name, make in _IN_ANY_FORM.items()}
MODES |= {mode.name: mode for mode in [_FIVE_WAY_MODE, _PREFERENCE_MODE, one_token.MODE]}


@cache
def mode_in_form(name: str, form: VerdictForm) -> Mode:
    return MODES[name] if form == _USUAL else _IN_ANY_FORM[name](form)


def as_prompted(mode: Mode, benchmark: Benchmark) -> Mode:
    """With the scale and the form of verdict that the benchmark's prompts state."""
    for name, prompt in benchmark.prompts.items():
        if name in mode.prompt_names and KINDS[name][0] == (mode.players == 2):
            return mode_in_form(mode.name, prompt.form or _USUAL)
    return mode
