"""Rows as other tools write them, for the stand-in benchmarks."""

from statistics import mean

from mtbench.grading.templates import mt_bench_messages

ASKED = {f"u{n}": f"Hard question {n}?" for n in range(4)}


def answers(benchmark, model):
    return [
        {"question_id": int(q.id), "model_id": model, "choices": [{"turns": said(model, q)}]}
        for q in benchmark.questions
    ]


def said(model, question):
    return [f"{model} on {turn}" for turn in question.turns]


def prompt(benchmark, question, turn, *models):
    texts = [said(model, question)[:turn] for model in models]
    return mt_bench_messages(benchmark, question, *texts)[-1]["content"]


def singles(benchmark, model, score, judged=None):
    """Judgments under the name `model`, of the answers of `judged`."""
    return [
        {
            "question_id": int(question.id),
            "model": model,
            "judge": ["gpt-4", "single-v1"],
            "user_prompt": prompt(benchmark, question, turn, judged or model),
            "judgment": f"Rating: [[{score}]]",
            "score": score,
            "turn": turn,
        }
        for question in benchmark.questions
        for turn in (1, 2)
    ]


def pairs(benchmark, winner, loser):
    return [
        {
            "question_id": int(question.id),
            "model_1": winner,
            "model_2": loser,
            "g1_winner": "model_1",
            "g2_winner": "model_1",
            "judge": ["gpt-4", "pair-v2"],
            "g1_user_prompt": prompt(benchmark, question, turn, winner, loser),
            "g2_user_prompt": prompt(benchmark, question, turn, loser, winner),
            "g1_judgment": "[[A]]",
            "g2_judgment": "[[B]]",
            "turn": turn,
        }
        for question in benchmark.questions
        for turn in (1, 2)
    ]


def arena_answers(model):
    return [
        {
            "uid": uid,
            "model": model,
            "messages": [
                {"role": "user", "content": text},
                {"role": "assistant", "content": {"answer": f"{model} on {text}"}},
            ],
        }
        for uid, text in ASKED.items()
    ]


def outputs(model):
    return [
        {
            "dataset": "koala",
            "instruction": text,
            "output": f"{model} on {text}",
            "generator": model,
        }
        for text in ASKED.values()
    ]


def score(result):
    scores = [verdict.score for verdict in result.single.verdicts if verdict.state == "scored"]
    return round(mean(scores), 6), len(scores)


def winners(result):
    return [verdict.winner for graded in result.pairs for verdict in graded.verdicts]
