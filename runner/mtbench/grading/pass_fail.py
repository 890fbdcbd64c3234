"""The pass-fail mode's prompts: one for each criterion of an answer."""

import re
from functools import lru_cache

from mtbench.grading.mode import JudgePrompt, Score, TurnToGrade
from mtbench.grading.templates import filled, without_markers
from mtbench.questions.benchmarks import MULTICHALLENGE
from mtbench.questions.prompt_rules import PASS_FAIL, slots_of
from mtbench.questions.prompts import OFFICIAL
from mtbench.questions.transcript import ABOUT_CALLS, as_text, parts_after, parts_before
from mtbench.questions.types import Prompt

# What MultiChallenge's code has OpenAI's client ask for. The reasons come before the verdict.
_REASONS_AND_VERDICT = {
    "name": "JudgeResponse",
    "strict": True,
    "schema": {
        "title": "JudgeResponse",
        "type": "object",
        "properties": {
            "reasoning": {"title": "Reasoning", "type": "string"},
            "verdict": {"title": "Verdict", "type": "string", "enum": ["YES", "NO"]},
        },
        "required": ["reasoning", "verdict"],
        "additionalProperties": False,
    },
}


def judge_prompts(turn: TurnToGrade) -> list[JudgePrompt]:
    if not turn.answers[-1].strip():
        return []
    benchmark, question = turn.benchmark, turn.question
    prompt = benchmark.prompts[PASS_FAIL]
    slots = {"answer": _escaped(prompt, turn.answers[-1])}
    if "question" in slots_of(prompt.template):
        slots["question"] = _escaped(prompt, _conversation(turn))
    official = benchmark.name == MULTICHALLENGE.name and benchmark.names["prompts"] == OFFICIAL
    return [
        JudgePrompt(
            filled(prompt, slots | {"criterion": each.text}, question, len(turn.answers)),
            negated=not each.expected,
            schema=_REASONS_AND_VERDICT if official else None,
        )
        for each in question.criteria_of(len(turn.answers))
    ]


def scores_of_empty_answer(turn: TurnToGrade) -> list[Score]:
    """It meets none. A judge would pass it on every criterion that only forbids something."""
    return [Score(0.0)] * len(turn.question.criteria_of(len(turn.answers)))


def _conversation(turn: TurnToGrade) -> str:
    """Up to the answer that is graded."""
    question = turn.question
    parts = [("System", question.system)] if question.system else []
    parts += parts_before(question)
    for asked, answer in zip(question.turns, turn.answers, strict=False):
        parts += [("User", asked), *parts_after(question), ("Assistant", answer)]
    return as_text(parts[:-1]) + f"\n\n{ABOUT_CALLS}" * bool(question.tools)


def _escaped(prompt: Prompt, text: str) -> str:
    """It must not be able to end its own part of the prompt, or to begin another."""
    if tags := _tags_in(prompt.template):
        text = tags.sub("&lt;", text)
    return without_markers(text) if "The Start of" in prompt.template else text


@lru_cache(maxsize=8)
def _tags_in(template: str) -> re.Pattern[str] | None:
    names = "|".join(sorted(set(re.findall(r"</(\w+)>", template))))
    return re.compile(rf"<(?=[\s/]{{0,9}}(?:{names})\b)", re.IGNORECASE) if names else None
