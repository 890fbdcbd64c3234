"""EvalScope's own tasks on the official files. Its Arena-Hard task is given either version's."""

import json
import os
import sys
from pathlib import Path

from evalscope import TaskConfig, run_task

from benchmarks.drivers.job import (
    MT_BENCH,
    Job,
    Json,
    read_baseline,
    read_job,
    read_references,
    read_rows,
    report,
)


def dataset_rows(job: Job) -> list[Json]:
    questions = read_rows(job.questions)
    if job.benchmark != MT_BENCH:
        baseline = read_baseline(job)
        return [{"question": q["prompt"], "prediction": baseline[q["uid"]]} for q in questions]
    references = read_references(job)
    return [
        {
            "prompt_id": question["question_id"],
            "category": question["category"],
            "prompt": question["turns"],
            "reference": references.get(question["question_id"], []),
        }
        for question in questions
    ]


def write_dataset(job: Job) -> Path:
    """The questions in the task's format. They are kept, as a download of them would be."""
    folder = Path(sys.prefix) / job.benchmark
    path = folder / ("train.jsonl" if job.benchmark == MT_BENCH else "test.jsonl")
    if not path.exists():
        folder.mkdir(exist_ok=True)
        draft = folder.with_name(f"draft-{os.getpid()}")
        draft.write_text("".join(f"{json.dumps(row)}\n" for row in dataset_rows(job)))
        draft.replace(path)
    return folder


def evaluate(job: Job, model: str) -> int:
    out = Path(job.out) / model
    task = "mt_bench" if job.benchmark == MT_BENCH else "arena_hard"
    sampling = {"temperature": 0, "max_tokens": job.max_tokens}  # its MT-Bench task has its own
    judge = {
        "model_id": job.judge,
        "api_url": os.environ["OPENAI_BASE_URL"],
        "api_key": os.environ["OPENAI_API_KEY"],
        # With the default five attempts, it gives up on items under a rate limit. With no
        # interval of its own it waits only as long as it is told to, which finishes soonest.
        "generation_config": {
            "temperature": 0,
            "max_tokens": job.judge_max_tokens,
            "retries": 100,
            "retry_interval": 0,
        },
    }
    run_task(
        TaskConfig(
            model=model,
            api_url=job.server,
            eval_type="openai_api",
            generation_config={} if job.benchmark == MT_BENCH else sampling,
            datasets=[task],
            dataset_args={task: {"dataset_id": str(write_dataset(job))}},
            dataset_dir=str(Path(sys.prefix) / "datasets"),
            eval_batch_size=job.concurrency,
            judge={"models": [judge]},
            collect_perf=False,
            work_dir=str(out),
            no_timestamp=True,
            use_cache=str(out) if out.exists() else None,
        )
    )
    reviews = [row for path in out.glob("reviews/*/*.jsonl") for row in read_rows(path)]
    # One failed verdict drops both of a question's turns.
    turns = 2 if job.benchmark == MT_BENCH else 1
    return turns * sum(bool(row["sample_score"]["score"]["value"]) for row in reviews)


if __name__ == "__main__":
    job = read_job()
    report(sum(evaluate(job, model) for model in job.models))
