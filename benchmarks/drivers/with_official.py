"""arena-hard-auto's own two scripts, from the clone that $ARENA_HARD_AUTO names."""

import json
import os
import runpy
import shutil
import sys
from pathlib import Path

from benchmarks.drivers.job import Json, read_job, read_rows, report

job = read_job()
clone = Path(os.environ["ARENA_HARD_AUTO"]).resolve()
sys.path.insert(0, str(clone))

from utils import completion  # noqa: E402


def run_script(name: str, option: str, config: Json) -> None:
    Path("config.yaml").write_text(json.dumps(config))
    sys.argv = [name, option, "config.yaml", "--endpoint-file", "endpoints.yaml"]
    runpy.run_path(str(clone / name), run_name="__main__")


def endpoint(model: str, url: str) -> Json:
    return {
        "model": model,
        "endpoints": [{"api_base": url, "api_key": os.environ["OPENAI_API_KEY"]}],
        "api_type": "openai",
        "parallel": job.concurrency,
        "temperature": 0,
        "max_tokens": job.max_tokens,
    }


data = Path(job.out, "data", job.benchmark)
(data / "model_answer").mkdir(parents=True)
shutil.copy(job.questions, data / "question.jsonl")
shutil.copy(job.references, data / "model_answer")
os.chdir(job.out)
endpoints = {model: endpoint(model, job.server) for model in job.models}
endpoints[job.judge] = endpoint(job.judge, os.environ["OPENAI_BASE_URL"])
Path("endpoints.yaml").write_text(json.dumps(endpoints))

# These can be changed only in its source. Three attempts lose games under a rate limit, and with
# no sleep of its own it waits only as long as it is told to.
completion.API_MAX_RETRY, completion.API_RETRY_SLEEP = 100, 0

wanted = {"bench_name": job.benchmark, "model_list": job.models}
run_script("gen_answer.py", "--config-file", wanted)
judging = completion.make_config(str(clone / "config" / f"{job.benchmark}.yaml")) | wanted
judging |= {"judge_model": job.judge, "max_tokens": job.judge_max_tokens}
run_script("gen_judgment.py", "--setting-file", judging)

rows = [row for path in data.glob("model_judgment/*/*.jsonl") for row in read_rows(path)]
report(sum(all(game and game["score"] for game in row["games"]) for row in rows))
