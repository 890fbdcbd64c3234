"""FastChat's single and pairwise judgment files, and those of its forks."""

import math
import re
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct, convert

from mtbench.formats.tool import JsonRow, StoredJudgment, StoredVerdict, Tool
from mtbench.grading.mode import Score
from mtbench.grading.modes import MODES
from mtbench.grading.templates import prompt_name
from mtbench.questions.answers import StoredAnswer
from mtbench.questions.files import as_id
from mtbench.questions.prompt_rules import NAMES
from mtbench.questions.types import Question
from mtbench_backends.store.jsonl import digest

_WINNERS = {"model_1": Score(1.0), "model_2": Score(0.0), "tie": Score(0.5), "error": None}


class _JudgmentRow(Struct, kw_only=True):
    question_id: Any
    judge: list[str] | str = ""
    turn: Annotated[int, Meta(gt=0)] = 1
    # Some forks keep these in place of "judge" and the prompt.
    judge_model: str = ""
    judge_prompt: Any = None
    question: Any = None


class _SingleRow(_JudgmentRow, kw_only=True):
    model: str
    score: float | None
    user_prompt: str | None = None
    judgment: str | None = None
    answer: Any = None


class _PairRow(_JudgmentRow, kw_only=True):
    model_1: str
    model_2: str
    # FastChat's "pairwise by single scores" has no winners, and is refused for it.
    g1_winner: str
    g2_winner: str
    g1_user_prompt: str | None = None
    g2_user_prompt: str | None = None
    g1_judgment: str | None = None
    g2_judgment: str | None = None
    answer_1: Any = None
    answer_2: Any = None


def _read(given: JsonRow, path: Path) -> StoredVerdict:
    row = convert(given, _PairRow if "model_1" in given else _SingleRow, strict=False)
    assert isinstance(row, _SingleRow | _PairRow)
    models: tuple[str, ...]
    answers: tuple[Any, ...]
    if isinstance(row, _SingleRow):
        mode, models, answers = "single", (row.model,), (row.answer,)
        score = Score(row.score) if row.score is not None and 0 <= row.score < math.inf else None
        orders = [StoredJudgment(score, row.user_prompt or "", row.judgment or "")]
    else:
        mode, models, answers = "pairwise", (row.model_1, row.model_2), (row.answer_1, row.answer_2)
        if not {row.g1_winner, row.g2_winner} <= _WINNERS.keys():
            raise ValueError(f"g1_winner and g2_winner must be among {', '.join(_WINNERS)}")
        orders = [
            StoredJudgment(_WINNERS[winner], prompt or "", reply or "", swapped)
            for winner, prompt, reply, swapped in [
                (row.g1_winner, row.g1_user_prompt, row.g1_judgment, False),
                (row.g2_winner, row.g2_user_prompt, row.g2_judgment, True),
            ]
        ]
    if not all(models):
        raise ValueError("each model must have a name")
    judge = row.judge if isinstance(row.judge, str) else next(iter(row.judge), "")
    return StoredVerdict(
        judge=judge or row.judge_model or re.sub(r"_(single|pair)$", "", path.stem),
        mode=mode,
        models=models,
        question=as_id(row.question_id),
        turn=row.turn,
        orders=tuple(orders),
        asked=row.question if isinstance(row.question, str) else "",
        answers=answers if all(isinstance(answer, str) for answer in answers) else (),
        other_prompt=row.judge_prompt not in (None, *NAMES.values()),
    )


def _answer_row(question: Question, answer: StoredAnswer, style: tuple[int, ...]) -> JsonRow:
    return {
        "answer_id": digest([answer.model, question.id, answer.samples]),
        "model_id": answer.model,
        "choices": [{"index": n, "turns": turns} for n, turns in enumerate(answer.samples)],
    }


def _verdict_row(verdict: StoredVerdict, question: Question, number: int | None) -> JsonRow:
    game = len(verdict.models) > 1
    scores = [order.score for order in verdict.orders if order.score]
    row: JsonRow = {"judge": [verdict.judge, prompt_name(question, verdict.turn, game)]}
    row["turn"] = verdict.turn
    if not game:
        texts = {"user_prompt": verdict.prompt, "judgment": verdict.orders[0].reply}
        return row | texts | {"model": verdict.models[0], "score": scores[0].value}
    if verdict.mode != "pairwise" or not scores:
        # FastChat takes orders that disagree for a tie, so both name the winner of the whole.
        scores = [MODES[verdict.mode].combine(scores) if scores else Score(0.5)] * 2
    for side, (model, score) in enumerate(zip(verdict.models, scores, strict=True), 1):
        winner = "model_1" if score.value > 0.5 else "model_2" if score.value < 0.5 else "tie"
        row |= {f"model_{side}": model, f"g{side}_winner": winner}
    for side, order in enumerate(verdict.orders, 1):
        row |= {f"g{side}_user_prompt": order.prompt, f"g{side}_judgment": order.reply}
    return row


def _verdicts_path(judge: str, models: tuple[str, ...]) -> str:
    return f"model_judgment/{judge}_{'pair' if len(models) > 1 else 'single'}.jsonl"


TOOL = Tool(
    name="FastChat",
    modes=("single", "pairwise"),
    is_verdict=lambda row: "model_1" in row or "score" in row,
    read=_read,
    answer_row=_answer_row,
    verdict_row=_verdict_row,
    verdicts_path=_verdicts_path,
)
