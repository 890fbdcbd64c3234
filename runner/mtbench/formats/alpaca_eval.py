"""AlpacaEval's `model_outputs.json` and `annotations.json`, of both its versions."""

from pathlib import Path

from msgspec import Struct, convert

from mtbench.formats.tool import JsonRow, StoredJudgment, StoredVerdict, Tool, folder_for
from mtbench.grading.mode import Score
from mtbench.grading.modes import baseline_first
from mtbench.questions.answers import StoredAnswer
from mtbench.questions.files import as_id
from mtbench.questions.types import Question

# An annotator is a judge and a prompt. Only this one has the prompt of AlpacaEval 2.0.
_ANNOTATOR, _ITS_JUDGE = "weighted_alpaca_eval_gpt4_turbo", "gpt-4-1106-preview"


class _Annotation(Struct):
    instruction: str
    output_1: str | None  # The baseline's.
    output_2: str | None
    preference: float | None
    annotator: str = ""
    # Both are named only if both files of outputs had a generator. If one had, it keeps that key.
    generator_1: str | None = None
    generator_2: str | None = None
    generator: str | None = None
    # Only our export has these.
    question_id: int | str | None = None
    user_prompt: str = ""
    judgment: str = ""


def _read(given: JsonRow, path: Path) -> StoredVerdict:
    row = convert(given, _Annotation, strict=False)
    preference = 1.5 if row.preference == 0 else row.preference or 0  # Version 1 wrote 0 for a tie.
    share = Score(preference - 1) if 1 <= preference <= 2 else None
    order = StoredJudgment(share, row.user_prompt, row.judgment, baseline_first(row.instruction))
    no_call = row.output_1 == row.output_2 and preference == 1.5
    return StoredVerdict(
        judge=_ITS_JUDGE if row.annotator == _ANNOTATOR else row.annotator or path.stem,
        mode="preference",
        models=(row.generator_2 or "", row.generator_1 or ""),
        question=row.instruction if row.question_id is None else as_id(row.question_id),
        orders=() if no_call else (order,),
        asked=row.instruction,
        answers=(row.output_2 or "", row.output_1 or ""),
        against_baseline=True,
        other_prompt=row.annotator != _ANNOTATOR and row.question_id is None,
        generator=row.generator or "",
        annotator=row.annotator,
    )


def _about(question: Question) -> JsonRow:
    return {"instruction": question.turns[0], "dataset": question.category}


def _answer_row(question: Question, answer: StoredAnswer, style: tuple[int, ...]) -> JsonRow:
    return _about(question) | {"output": answer.samples[0][0], "generator": answer.model}


def _verdict_row(verdict: StoredVerdict, question: Question, number: int | None) -> JsonRow:
    (order,) = verdict.orders or [StoredJudgment(Score(0.5))]
    assert order.score
    return _about(question) | {
        "index": number,  # By which its length control looks up a question's difficulty.
        "generator_1": verdict.models[1],
        "output_1": verdict.answers[1],
        "generator_2": verdict.models[0],
        "output_2": verdict.answers[0],
        "annotator": verdict.judge,
        "preference": 1 + order.score.value,
        "user_prompt": order.prompt,
        "judgment": order.reply,
    }


def _verdicts_path(judge: str, models: tuple[str, ...]) -> str:
    return f"results/{models[0]}/{folder_for(judge, models[1])}/annotations.json"


TOOL = Tool(
    name="AlpacaEval",
    modes=("preference",),
    is_verdict=lambda row: "preference" in row and "instruction" in row,
    read=_read,
    answer_row=_answer_row,
    verdict_row=_verdict_row,
    keeps_answers=True,
    answers_path="results/{}/model_outputs.json".format,
    verdicts_path=_verdicts_path,
)
