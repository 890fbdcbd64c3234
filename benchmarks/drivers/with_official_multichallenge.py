"""MultiChallenge's own main.py, from the clone that $MULTICHALLENGE names.

A model may also be a file of answers. Each one's results go to NAME.txt and NAME.csv.
"""

import csv
import os
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from benchmarks.drivers.job import read_job, report

job = read_job()
clone = Path(os.environ["MULTICHALLENGE"]).resolve()
sys.path.insert(0, str(clone))
sys.dont_write_bytecode = True  # the clone stays as it is
# It imports these at the start, though only its huggingface provider uses them.
sys.modules |= {"torch": SimpleNamespace(), "transformers": SimpleNamespace(pipeline=None)}

from src import evaluator  # noqa: E402
from src.models.factory import ModelFactory  # noqa: E402
from src.models.openai import OpenAIModel  # noqa: E402


def judge(model: str, max_tokens: int, **settings: Any) -> OpenAIModel:
    """As published, `Evaluator` crashes here: `OpenAIModel` takes no `max_tokens`."""
    return OpenAIModel(job.judge, **settings)


def candidate(**settings: Any) -> OpenAIModel:
    """It knows only OPENAI_BASE_URL, which is the judge's."""
    provider = OpenAIModel(**settings)
    provider.client.base_url = job.server
    return provider


evaluator.OpenAIModel = judge
ModelFactory.register_provider("openai", candidate)

# It reads ./data, and ./.env, which in the clone may hold a real key.
Path(job.out, "data").mkdir(parents=True)
Path(job.out, "data/benchmark_questions.jsonl").symlink_to(job.questions)
os.chdir(job.out)

judged = 0
for model in job.models:
    name = Path(model).name.removesuffix(".jsonl")
    sys.argv = ["main.py", f"--output-file={name}.txt", f"--raw=./{name}.csv"]
    sys.argv += [f"--max-workers_{step}={job.concurrency}" for step in ("response_gen", "eval")]
    if model.endswith(".jsonl"):
        sys.argv += ["--responses-file", model]
    else:
        sys.argv += ["--model-provider=openai", "--provider-args", f"model={model}", "temp=0"]
    runpy.run_path(str(clone / "main.py"), run_name="__main__")
    with Path(f"{name}.csv").open(encoding="utf-8", newline="") as file:
        # It gives a failed call the verdict NO, so only the reasons tell the two apart.
        judged += sum(not row["reasoning"].startswith("Error") for row in csv.DictReader(file))
report(judged)
