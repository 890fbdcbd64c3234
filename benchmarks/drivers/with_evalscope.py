"""EvalScope's own MT-Bench task, on the official questions and references."""

import json
import os
import sys
from pathlib import Path

from evalscope import TaskConfig, run_task

from benchmarks.drivers.job import Job, read_job, read_references, read_rows, report


def write_dataset(job: Job) -> Path:
    """The questions in the task's format. They are kept, as a download of them would be."""
    folder = Path(sys.prefix) / "mt_bench_prompts"
    if not (folder / "train.jsonl").exists():
        references = read_references(job)
        rows = [
            {
                "prompt_id": question["question_id"],
                "category": question["category"],
                "prompt": question["turns"],
                "reference": references.get(question["question_id"], []),
            }
            for question in read_rows(job.questions)
        ]
        folder.mkdir(exist_ok=True)
        draft = folder.with_name(f"draft-{os.getpid()}")
        draft.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        draft.replace(folder / "train.jsonl")
    return folder


def evaluate(job: Job, model: str) -> int:
    out = Path(job.out) / model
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
            datasets=["mt_bench"],
            dataset_args={"mt_bench": {"dataset_id": str(write_dataset(job))}},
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
    return 2 * sum(bool(row["sample_score"]["score"]["value"]) for row in reviews)


if __name__ == "__main__":
    job = read_job()
    report(sum(evaluate(job, model) for model in job.models))
