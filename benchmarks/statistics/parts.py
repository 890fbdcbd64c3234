"""What each part of the gate gains, and what a gate run costs, on the real data that has that part.

A gain is the factor by which the smallest drop that a test catches shrinks: the ratio of two
methods' mean difference over its spread, on the same pairs of models.
"""

from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.statistics.judgments import answers, rows, table
from mtbench.grading.mode import TurnToGrade
from mtbench.grading.modes import MODES
from mtbench.questions.types import Benchmark, Prompt, Question

OUTPUT_PRICE = 4  # Times that of input, as for GPT-4.1.


def _signal(differences) -> float:
    return float(np.mean(differences) / np.std(differences, ddof=1))


def _gain(pairs: list[tuple[float, float]]) -> float:
    """Of the first method. Both together say which model is the better, so neither is favoured."""
    signs = np.sign(np.sum(pairs, axis=1))
    new, old = signs @ np.array(pairs)
    return float(new / old)


def of_games_over_ratings(data: Path) -> tuple[float, list[float]]:
    """On six models: over six judges, and for each of them."""
    ratings = {
        (row["judge"], row["model"], row["question_id"]): fmean(map(float, turns))
        for row in table(data / "six_judges/single.csv")
        if all(turns := (row["turn_1"], row["turn_2"]))
    }
    found = defaultdict(list)
    for row in table(data / "six_judges/pairwise.csv"):
        judge, a, b, question = (row[k] for k in ("judge", "model_a", "model_b", "question_id"))
        orders, rated = (row["winner_ab"], row["winner_ba"]), [(judge, m, question) for m in (a, b)]
        if "error" not in orders and all(key in ratings for key in rated):
            game = {("A", "B"): 0.5, ("B", "A"): -0.5}.get(orders, 0.0)
            found[judge, a, b].append((game, ratings[rated[0]] - ratings[rated[1]]))
    by_judge = defaultdict(list)
    for (judge, *_), both in found.items():
        by_judge[judge].append(tuple(map(_signal, np.array(both).T)))
    every = [pair for pairs in by_judge.values() for pair in pairs]
    return _gain(every), [_gain(pairs) for pairs in by_judge.values()]


def price_of_games(data: Path, mode: str) -> float:
    """Of all games between sibling checkpoints, over that of rating one of them. By characters."""
    prompts = {
        row["name"]: Prompt(row["system_prompt"], row["prompt_template"])
        for row in rows(data / "mt_bench/judge_prompts.jsonl")
    }
    references = answers(data / "mt_bench/reference_answer/gpt-4.jsonl")
    questions = [
        Question(
            id=str(row["question_id"]),
            category=row["category"],
            turns=row["turns"],
            temperature=0,
            references=references.get(str(row["question_id"]), []),
        )
        for row in rows(data / "mt_bench/question.jsonl")
    ]
    benchmark = Benchmark(questions=questions, prompts=prompts, names={}, departures=[])
    models = [answers(path) for path in sorted(data.glob("judged/mamba/model_answer/*"))]
    rated = rows(data / "judged/mamba/model_judgment/gpt-4_single.jsonl")
    explained = rows(data / "judged/stefanstud/model_judgment/gpt-4_pair.jsonl")
    replies = {
        "single": fmean(len(row["judgment"]) for row in rated),
        "pairwise": fmean(len(row["g1_judgment"]) for row in explained),
        "one-token": 4,
    }

    def price(name: str) -> float:
        return sum(
            sum(len(message["content"]) for message in order.messages)
            + OUTPUT_PRICE * replies[name]
            for ours, theirs in pairwise(models)
            for q in questions
            for turn in (1, 2)
            for order in MODES[name].judge_prompts(
                TurnToGrade(benchmark, q, ours[q.id][:turn], theirs[q.id][:turn])
            )
        )

    return price(mode) / price("single")
