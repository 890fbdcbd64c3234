"""arena-hard-auto's own scripts, from the clone that $ARENA_HARD_AUTO names."""

import json
import os
import runpy
import shutil
import sys
from pathlib import Path
from unittest.mock import MagicMock

import certifi

from benchmarks.drivers.job import Json, read_job, read_rows, report

job = read_job()
clone = Path(os.environ["ARENA_HARD_AUTO"]).resolve()
sys.path.insert(0, str(clone))
sys.dont_write_bytecode = True  # the clone stays as it is
# Only style control uses these, and it is not timed. tiktoken would download its vocabulary.
sys.modules["tiktoken"] = MagicMock(
    **{"encoding_for_model.return_value.encode": lambda *_, **__: []}
)
sys.modules |= {f"torch{part}": MagicMock() for part in ("", ".nn", ".nn.functional", ".optim")}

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

# It makes a client for each call, which spends 17 ms of CPU on reading every root certificate.
# With one, that takes 0.4 ms, so the number of cores does not decide the comparison.
Path("root.pem").write_text("".join(certifi.contents().partition("-----END CERTIFICATE-----")[:2]))
os.environ["SSL_CERT_FILE"] = str(Path("root.pem").resolve())

# These can be changed only in its source. Three attempts lose games under a rate limit, and with
# no sleep of its own it waits only as long as it is told to.
completion.API_MAX_RETRY, completion.API_RETRY_SLEEP = 100, 0

wanted = {"bench_name": job.benchmark, "model_list": job.models}
run_script("gen_answer.py", "--config-file", wanted)
judging = completion.make_config(str(clone / "config" / f"{job.benchmark}.yaml")) | wanted
judging |= {"judge_model": job.judge, "max_tokens": job.judge_max_tokens}
run_script("gen_judgment.py", "--setting-file", judging)
if category := job.options.get("show_result"):
    sys.argv = ["show_result.py", "-b", job.benchmark, "-j", job.judge, "-c", category]
    runpy.run_path(str(clone / "show_result.py"), run_name="__main__")

rows = [row for path in data.glob("model_judgment/*/*.jsonl") for row in read_rows(path)]
report(sum(all(game and game["score"] for game in row["games"]) for row in rows))
