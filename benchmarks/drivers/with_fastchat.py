"""FastChat's own two scripts, in one process so that PyTorch is imported only once."""

import io
import os
import runpy
import shutil
import sys
from pathlib import Path

import openai
from fastchat.model import model_adapter

from benchmarks.drivers.job import read_job, read_rows, report

job = read_job()
# Its users edit this list; any other name is refused as a judge and given a one-shot prompt.
model_adapter.OPENAI_MODEL_LIST += (job.judge, *job.models)

from fastchat.llm_judge import common  # noqa: E402


def run_script(name: str, *arguments: str) -> None:
    sys.argv = [name, *arguments]
    runpy.run_module(f"fastchat.llm_judge.{name}", run_name="__main__")


data = Path(job.out) / "data"
(data / "mt_bench/reference_answer").mkdir(parents=True, exist_ok=True)
shutil.copy(job.questions, data / "mt_bench/question.jsonl")
shutil.copy(job.references, data / f"mt_bench/reference_answer/{job.judge}.jsonl")
shutil.copy(job.judge_prompts, data / "judge_prompts.jsonl")
os.chdir(job.out)

openai.api_base = job.server
for model in job.models:
    run_script("gen_api_answer", "--model", model, "--parallel", str(job.concurrency))

# The judge's cap and the number of attempts can be changed only in its source.
chat = common.chat_completion_openai
common.chat_completion_openai = lambda model, conv, temperature, max_tokens: chat(
    model, conv, temperature, job.judge_max_tokens
)
common.API_MAX_RETRY = 100
openai.api_base = os.environ["OPENAI_BASE_URL"]
sys.stdin = io.StringIO("\n")  # it waits for Enter
run_script("gen_judgment", "--judge-model", job.judge, "--parallel", str(2 * job.concurrency))

judgments = read_rows(data / f"mt_bench/model_judgment/{job.judge}_single.jsonl")
report(sum(row["score"] != -1 for row in judgments))
