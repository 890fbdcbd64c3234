"""Arena-Hard's files: those of 2024, with `question_id`, and today's, with `uid`.

A row that we write has the keys of both, so that the scripts of either year read it.
"""

from collections import defaultdict
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, convert

from mtbench.formats.tool import JsonRow, StoredJudgment, StoredVerdict, Tool, folder_for
from mtbench.grading.mode import Score
from mtbench.grading.verdicts import read_five_way
from mtbench.questions.answers import StoredAnswer
from mtbench.questions.files import Rows, as_id, at_line
from mtbench.questions.types import Question
from mtbench_backends.errors import UsageError

_LABELS = {read_five_way(f"[[{label}]]"): label for label in ["A>>B", "A>B", "A=B", "B>A", "B>>A"]}
_STRONG = 3  # The battles that a strong verdict is repeated as.
_STYLE = ("token_len", "header_count", "list_count", "bold_count")
_SHARES = {"model_a": 1.0, "tie": 0.5, "model_b": 0.0}


class _PromptMessage(Struct):
    role: str
    content: str


class _JudgeOutput(Struct):
    answer: str | None = None


class _GameRow(Struct):
    score: str | None
    judgment: str | _JudgeOutput | None = None
    user_prompt: str = ""
    prompt: list[_PromptMessage] = []


class _GamesRow(Struct):
    model: str
    # First with the baseline as A.
    games: Annotated[list[_GameRow | None], Meta(max_length=2)] | None
    question_id: Any = None
    uid: Any = None
    judge: str = ""
    baseline: str = ""


class _Battle(Struct):
    question_id: Any
    model_a: str  # The baseline.
    model_b: str
    winner: Literal["model_a", "model_b", "tie"]


def _is_battle(row: JsonRow) -> bool:
    """People's votes have the same keys, and a turn or a voter besides."""
    return row.keys() >= set(_Battle.__struct_fields__) and not row.keys() & {"turn", "judge"}


def _joined(path: Path, rows: Rows) -> Rows:
    """Battles as the judgments that they were made from."""
    first = next(rows)
    if not _is_battle(first[1]):
        yield from chain([first], rows)
        return
    shares: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    lines: dict[tuple[str, str, str], int] = {}
    for line, row in chain([first], rows):
        with at_line(path, line):
            battle = convert(row, _Battle)
            key = as_id(battle.question_id), battle.model_b, battle.model_a
        lines.setdefault(key, line)
        shares[key].append(_SHARES[battle.winner])
    for key, found in shares.items():
        games = _games_of(found)
        if games is None:
            raise UsageError(
                f"{path}:{lines[key]}: the {len(found)} battles of {key[1]} on this question are "
                "not two games; the file must be as show_result.py wrote it, with a weight of 3"
            )
        yield lines[key], dict(zip(("uid", "model", "baseline"), key, strict=True), games=games)


def _games_of(shares: list[float]) -> list[JsonRow | None] | None:
    """From the baseline's share of each battle. A game that was not read left no battle."""
    for size in _STRONG, 1:
        runs = [run for run in (shares[:size], shares[size:]) if run]
        scores = [Score(run[0], len(run)) for run in runs]
        if all(len(set(run)) == 1 for run in runs) and set(scores) <= _LABELS.keys():
            second = {"score": _LABELS[scores[1].from_other_side()]} if scores[1:] else None
            return [{"score": _LABELS[scores[0]]}, second]
    return None


def _read(given: JsonRow, path: Path) -> StoredVerdict:
    row = convert(given, _GamesRow)
    if not row.model:
        raise ValueError("each model must have a name")
    first, second, *_ = *(row.games or []), None, None  # A missing game is one with no verdict.
    return StoredVerdict(
        judge=row.judge or path.stem,
        mode="five-way",
        models=(row.model, row.baseline),
        question=as_id(row.uid if row.question_id is None else row.question_id),
        orders=(_order(first).from_other_side(), _order(second)),
        against_baseline=True,
    )


def _order(game: _GameRow | None) -> StoredJudgment:
    """From the side of the answer that stood first."""
    if game is None:
        return StoredJudgment(None)
    reply = game.judgment.answer if isinstance(game.judgment, _JudgeOutput) else game.judgment
    prompt = game.user_prompt or next((m.content for m in game.prompt if m.role == "user"), "")
    return StoredJudgment(read_five_way(f"[[{game.score}]]"), prompt, reply or "")


def _answer_row(question: Question, answer: StoredAnswer, style: tuple[int, ...]) -> JsonRow:
    messages: list[JsonRow] = []
    for asked, said in zip(question.turns, answer.samples[0], strict=True):
        messages.append({"role": "user", "content": asked})
        messages.append({"role": "assistant", "content": {"answer": said}})
    choices = [
        {"index": index, "turns": [{"content": text} for text in texts]}
        for index, texts in enumerate(answer.samples)
    ]
    counts = dict(zip(_STYLE, style, strict=False))
    today = {"uid": question.id, "model": answer.model, "messages": messages, "metadata": counts}
    return today | {"model_id": answer.model, "choices": choices, "conv_metadata": counts}


def _question_row(question: Question) -> JsonRow:
    return {"question_id": question.id, "uid": question.id, "prompt": question.turns[0]}


def _verdict_row(verdict: StoredVerdict, question: Question, number: int | None) -> JsonRow:
    orders = [order.from_other_side() if order.swapped else order for order in verdict.orders]
    games = [
        {
            "score": _LABELS[order.score],
            "judgment": {"answer": order.reply},
            "prompt": [{"role": "user", "content": order.prompt}],
        }
        for order in orders
    ]
    model, baseline = verdict.models
    row = {"uid": question.id, "category": question.category, "judge": verdict.judge}
    return row | {"model": model, "baseline": baseline, "games": games}


def _verdicts_path(judge: str, models: tuple[str, ...]) -> str:
    return f"model_judgment/{folder_for(judge, models[1])}/{models[0]}.jsonl"


TOOL = Tool(
    name="Arena-Hard",
    modes=("five-way",),
    is_verdict=lambda row: "games" in row or _is_battle(row),
    read=_read,
    joined=_joined,
    question_row=_question_row,
    answer_row=_answer_row,
    verdict_row=_verdict_row,
    verdicts_path=_verdicts_path,
)
