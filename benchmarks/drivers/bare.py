"""The floor: makes the calls in the best order, and stores, retries and parses nothing."""

import asyncio
import itertools
import os
from collections.abc import Iterator

import aiohttp
import orjson

from benchmarks.drivers.job import (
    MT_BENCH,
    MULTICHALLENGE,
    CriterionPrompts,
    GamePrompts,
    Job,
    Json,
    JudgePrompts,
    history_and_turns,
    read_job,
    read_rows,
    report,
    temperature,
)

PROMPTS = {MT_BENCH: JudgePrompts, MULTICHALLENGE: CriterionPrompts}
YES_OR_NO = {
    "type": "json_schema",
    "json_schema": {
        "name": "verdict",
        "schema": {
            "type": "object",
            "properties": {"reasoning": {"type": "string"}, "verdict": {"enum": ["YES", "NO"]}},
        },
    },
}


async def run(job: Job) -> int:
    prompts = PROMPTS.get(job.benchmark, GamePrompts)(job)
    questions = read_rows(job.questions)
    conversations: Iterator[tuple[str, Json]] = itertools.product(job.models, questions)
    if job.question_order:
        conversations = ((model, questions[n]) for n in job.question_order for model in job.models)
    answer_url = f"{job.server}/chat/completions"
    judge_url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
    judged = 0

    async def call(url: str, **body: object) -> str:
        async with session.post(url, data=orjson.dumps(body)) as response:
            text: str = orjson.loads(await response.read())["choices"][0]["message"]["content"]
            return text

    async def judge(system: str, user: str, **more: object) -> None:
        nonlocal judged
        messages = [{"role": "system", "content": system}] if system else []
        await call(
            judge_url,
            model=job.judge,
            messages=[*messages, {"role": "user", "content": user}],
            temperature=0,
            max_tokens=job.judge_max_tokens,
            **more,
        )
        judged += 1

    async def converse() -> None:
        for model, question in conversations:
            messages, turns = history_and_turns(question)
            answers: list[str] = []
            for turn in turns:
                messages.append({"role": "user", "content": turn})
                answer = await call(
                    answer_url,
                    model=model,
                    messages=messages,
                    temperature=temperature(question),
                    max_tokens=job.max_tokens,
                )
                answers.append(answer)
                messages.append({"role": "assistant", "content": answer})
                if isinstance(prompts, JudgePrompts):
                    tasks.create_task(judge(*prompts.for_last_of(question, answers)))
                elif isinstance(prompts, CriterionPrompts):
                    prompt = prompts.for_answer(question, answer)
                    tasks.create_task(judge("", prompt, response_format=YES_OR_NO))
                else:
                    for game in prompts.both_orders(question, answer):
                        tasks.create_task(judge(*game))

    async with (
        aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={"Content-Type": "application/json"},
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
        ) as session,
        asyncio.TaskGroup() as tasks,
    ):
        for _ in range(job.concurrency):
            tasks.create_task(converse())
    return judged // 2 if isinstance(prompts, GamePrompts) else judged


if __name__ == "__main__":
    report(asyncio.run(run(read_job())))
