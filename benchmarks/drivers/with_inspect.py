"""Inspect, which has no MT-Bench task, so this is one. `eval_set` resumes from its logs."""

import asyncio
import os
import re

from inspect_ai import Task, eval_set
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageSystem, ChatMessageUser, GenerateConfig, get_model
from inspect_ai.scorer import Score, Scorer, Target, mean, scorer
from inspect_ai.solver import Generate, Solver, TaskState, solver

from benchmarks.drivers.job import (
    JudgePrompts,
    read_job,
    read_rows,
    report,
    temperature,
)

job = read_job()
prompts = JudgePrompts(job)
judge = get_model(
    f"openai-api/judge/{job.judge}",
    base_url=os.environ["OPENAI_BASE_URL"],
    api_key=os.environ["OPENAI_API_KEY"],
    config=GenerateConfig(
        temperature=0,
        max_tokens=job.judge_max_tokens,
        max_connections=2 * job.concurrency * len(job.models),
    ),
)


@solver
def converse() -> Solver:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        question = state.metadata
        state = await generate(state, temperature=temperature(question))
        state.messages.append(ChatMessageUser(content=question["turns"][1]))
        return await generate(state, temperature=temperature(question))

    return solve


async def rate(system: str, user: str) -> float | None:
    reply = await judge.generate([ChatMessageSystem(content=system), ChatMessageUser(content=user)])
    rating = re.search(r"\[\[(\d+)\]\]", reply.completion)
    return float(rating[1]) if rating else None


@scorer(metrics={"*": [mean()]})
def grade() -> Scorer:
    async def score(state: TaskState, target: Target) -> Score:
        answers = [message.text for message in state.messages if message.role == "assistant"]
        both = (rate(*prompts.for_last_of(state.metadata, answers[:turn])) for turn in (1, 2))
        ratings = [rating for rating in await asyncio.gather(*both) if rating is not None]
        return Score(value={"rating": sum(ratings) / (len(ratings) or 1), "judged": len(ratings)})

    return score


samples = [
    Sample(input=question["turns"][0], id=question["question_id"], metadata=question)
    for question in read_rows(job.questions)
]
_, logs = eval_set(
    Task(dataset=samples, solver=converse(), scorer=grade(), name="mt_bench"),
    log_dir=job.out,
    model=[
        get_model(f"openai-api/server/{name}", base_url=job.server, api_key="none")
        for name in job.models
    ],
    max_tokens=job.max_tokens,
    max_connections=job.concurrency,
    max_samples=job.concurrency,
    max_tasks=len(job.models),
    display="none",
    log_realtime=False,
    log_model_api=False,
    log_buffer=len(samples),
    ctl_server=False,
)
means = [
    score.metrics["mean"].value
    for log in logs
    for score in log.results.scores
    if score.name == "judged"
]
report(round(sum(means) * len(samples)))
