"""The work that a driver is given, and the protocols for drivers that bring none.

Every contender's environment imports this, so it uses only the standard library.
"""

import ast
import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

Json = dict[str, Any]

MT_BENCH = "mt-bench"
MULTICHALLENGE = "multichallenge"
JUDGE_TOKENS = 2048
TEMPERATURES = {"writing": 0.7, "roleplay": 0.7, "stem": 0.1, "humanities": 0.1}


class Job(NamedTuple):
    benchmark: str
    models: list[str]
    server: str
    max_tokens: int
    judge: str  # at OPENAI_BASE_URL
    judge_max_tokens: int
    questions: str
    references: str  # on Arena-Hard, the baseline's answers
    judge_prompts: str
    out: str
    concurrency: int
    options: dict[str, str]  # of that contender alone
    question_order: tuple[int, ...] = ()  # for the bare client, which asks all models each in turn


def read_job() -> Job:
    return Job(**json.loads(sys.argv[1]))


def report(judged: int) -> None:
    """The driver's last line: how many turns got a score."""
    print(f"\n{judged}")


def read_rows(path: str | Path) -> list[Json]:
    with Path(path).open("rb") as lines:
        return [json.loads(line) for line in lines]


def read_references(job: Job) -> dict[int, list[str]]:
    return {row["question_id"]: row["choices"][0]["turns"] for row in read_rows(job.references)}


def read_baseline(job: Job) -> dict[str, str]:
    rows = read_rows(job.references)
    return {row["uid"]: row["messages"][-1]["content"]["answer"] for row in rows}


def history_and_turns(question: Json) -> tuple[list[Json], list[str]]:
    """The messages that are given, and what the user then asks."""
    if conversation := question.get("CONVERSATION"):
        return conversation[:-1], [conversation[-1]["content"]]
    return [], question.get("turns") or [question["prompt"]]


def temperature(question: Json) -> float:
    return TEMPERATURES.get(question.get("category", ""), 0.0)


class JudgePrompts:
    def __init__(self, job: Job) -> None:
        self._templates = {row["name"]: row for row in read_rows(job.judge_prompts)}
        self._references = read_references(job)

    def for_last_of(self, question: Json, answers: list[str]) -> tuple[str, str]:
        """The system and user prompts that grade the last of `answers`."""
        references = self._references.get(question["question_id"], [])
        name = "single-math-v1" if references else "single-v1"
        template = self._templates[name if len(answers) == 1 else f"{name}-multi-turn"]
        slots = {"question": question["turns"][0], "answer": answers[0]}
        for kind, texts in (
            ("question", question["turns"]),
            ("answer", answers),
            ("ref_answer", references),
        ):
            slots |= {f"{kind}_{turn}": text for turn, text in enumerate(texts, 1)}
        return template["system_prompt"], template["prompt_template"].format_map(slots)


class GamePrompts:
    def __init__(self, job: Job) -> None:
        (self._prompt,) = read_rows(job.judge_prompts)
        self._baseline = read_baseline(job)

    def both_orders(self, question: Json, answer: str) -> list[tuple[str, str]]:
        """The system and user prompts of Arena-Hard's two games."""
        baseline, fill = self._baseline[question["uid"]], self._prompt["template"].format
        return [
            (self._prompt["system"], fill(question=question["prompt"], answer_a=a, answer_b=b))
            for a, b in ((baseline, answer), (answer, baseline))
        ]


class CriterionPrompts:
    def __init__(self, job: Job) -> None:
        # Parsed and not imported, which would need the official code's packages.
        (self._template,) = (
            ast.literal_eval(node.value)
            for node in ast.parse(Path(job.judge_prompts).read_bytes()).body
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "JUDGE_PROMPT"
        )

    def for_answer(self, question: Json, answer: str) -> str:
        """MultiChallenge's user prompt. It has no system prompt."""
        return str(self._template.format(answer, question["TARGET_QUESTION"]))
