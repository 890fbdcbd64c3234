"""A real NVIDIA GPU that no other job uses, with small models that are trained here."""

import asyncio
import copy
import json
import os
import signal
import subprocess
import sys

import pytest
from aiohttp import web

import mtbench
from benchmarks.serving.real_models import BatchingModel, docstring_chats, train, train_from_scratch
from mtbench_backends.calls import Request
from tests.identity.engines import serving
from tests.lab import reply, rows
from tests.serving.using import until

pytestmark = pytest.mark.engine

DEVICE = "cuda"
GREEDY = {"max_tokens": 32, "temperature": 0}
TRANSFORMERS = ["--engine=transformers", "--temperature=0"]


def nvidia_smi(column):
    command = ["nvidia-smi", "--id=0", f"--query-gpu={column}", "--format=csv,noheader,nounits"]
    return subprocess.check_output(command, text=True).strip()


def used_mib():
    return int(nvidia_smi("memory.used"))


@pytest.fixture(scope="module")
def trained():
    """A model and its tokenizer, and the same model ten small steps later."""
    torch = pytest.importorskip("torch", reason="needs the local extra")
    if not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    model, tokenizer = train_from_scratch(DEVICE, layers=4, steps=400)
    train(later := copy.deepcopy(model), tokenizer, 10, 5e-6)
    return model.cpu(), tokenizer, later.cpu()


@pytest.fixture(autouse=True)
def first_gpu(trained, monkeypatch):
    import torch

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    torch.cuda.empty_cache()


@pytest.fixture(scope="module")
def run(trained, tmp_path_factory):
    """Two checkpoints in bf16, and a LoRA adapter that was trained to say one thing."""
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    (model, tokenizer, later), run = trained, tmp_path_factory.mktemp("run")
    for step, each in ((1, model), (2, later)):
        copy.deepcopy(each).to(torch.bfloat16).save_pretrained(run / f"checkpoint-{step}")
        tokenizer.save_pretrained(run / f"checkpoint-{step}")
    base = AutoModelForCausalLM.from_pretrained(run / "checkpoint-1").to(DEVICE)
    adapter = get_peft_model(base, LoraConfig(r=8, target_modules="all-linear"))
    optimizer = torch.optim.AdamW(adapter.parameters(), lr=3e-3)
    for step in range(100):
        chat = f"<user>Describe {step % 8 + 1}.</s><assistant>An adapter wrote this.</s>"
        ids = tokenizer(chat, return_tensors="pt").input_ids.to(DEVICE)
        adapter(ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    adapter.save_pretrained(run / "checkpoint-3")
    return run


async def finish_with_peak(lab, command):
    """How the command ended, and the most memory that it added to the GPU, in MiB."""
    before = peak = used_mib()
    async with asyncio.timeout(600):
        while command.poll() is None:
            peak = max(peak, used_mib())
            await asyncio.sleep(0.1)
    return lab.finish(command), peak - before


async def test_a_sweep_is_scored_frees_the_gpu_and_is_not_repeated(lab, run, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", nvidia_smi("uuid"))
    before, arguments = used_mib(), lab.arguments(run, *TRANSFORMERS, "--max-tokens=32")
    # This process holds a CUDA context, which may make the GPU look busy.
    done, taken = await finish_with_peak(lab, lab.start(*arguments, "--gpus=0"))
    assert done.status == 0, done.err
    assert [model["judged"] for model in done.models.values()] == [16] * 3
    assert len({model["identity"] for model in done.models.values()}) == 3
    assert taken > 256
    await until(lambda: used_mib() <= before + 64, 5)
    first_turns = [item for item in mtbench.items(lab.out, text=True) if item["turn"] == 1]
    by_adapter = [item["answer"] == "An adapter wrote this." for item in first_turns]
    assert by_adapter == [item["label"].endswith("checkpoint-3") for item in first_turns]

    calls, logs = len(rows(lab.out, "calls")), list(lab.out.glob("logs/*"))
    assert lab.command(*arguments).status == 0
    assert (len(rows(lab.out, "calls")), list(lab.out.glob("logs/*"))) == (calls, logs)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
async def test_a_stopped_run_frees_the_gpu_and_resumes(lab, run, number):
    before, options = used_mib(), [*TRANSFORMERS, "--max-tokens=64", "--gpus=0"]
    arguments = lab.arguments(run / "checkpoint-1", *options, "--concurrency=1")
    command = lab.start(*arguments)
    await until(lambda: len(rows(lab.out, "calls")) > 4 or command.poll() is not None, 300)
    assert used_mib() > before + 256
    command.send_signal(number)
    assert lab.finish(command).status != 0
    await until(lambda: used_mib() <= before + 64, 10)
    if number == signal.SIGKILL:
        done, _ = await finish_with_peak(lab, lab.start(*arguments))
        assert done.status == 0, done.err
        keys = [row["key"] for row in rows(lab.out, "calls")]
        assert len(keys) == len(set(keys))


async def test_a_busy_gpu_is_shared_only_when_named_and_then_sparingly(lab, run):
    import torch

    other_job = torch.empty(torch.cuda.mem_get_info()[0] // 4, dtype=torch.uint8, device=DEVICE)
    arguments = lab.arguments(run / "checkpoint-1", *TRANSFORMERS, "--max-tokens=32")
    refused = lab.command(*arguments)
    assert refused.status == 3 and "too few idle GPUs" in refused.err
    hidden = lab.command(*arguments, "--gpus=0", env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert hidden.status == 2 and "not among the visible GPUs" in hidden.err
    done, taken = await finish_with_peak(lab, lab.start(*arguments, "--gpus=0"))
    del other_job
    assert done.status == 0, done.err
    assert 256 < taken < 5 * 1024


def test_a_trainer_in_bf16_is_scored_on_its_own_gpu(lab, trained):
    from transformers import DataCollatorForLanguageModeling, Trainer, TrainingArguments

    from mtbench.trainer import MTBenchCallback

    model, tokenizer, _ = trained
    arguments = TrainingArguments(
        lab.home / "run",
        bf16=True,
        max_steps=4,
        save_steps=2,
        save_total_limit=1,
        metric_for_best_model="mtbench_score",
    )
    trainer = Trainer(
        model=copy.deepcopy(model),
        args=arguments,
        train_dataset=[tokenizer.apply_chat_template(chat) for chat in docstring_chats()[:64]],
        data_collator=DataCollatorForLanguageModeling(tokenizer, mlm=False),
        processing_class=tokenizer,
    )
    trainer.add_callback(MTBenchCallback(trainer, engine="transformers", **lab.options, **GREEDY))
    trainer.train()
    state, metric = trainer.state, "eval_mtbench_score"
    scores = {row["step"]: row[metric] for row in state.log_history if metric in row}
    assert list(scores) == [2, 4]
    assert state.best_global_step == max(scores, key=scores.get)


def new_answers(lab, model, **options):
    report = mtbench.run(model, **lab.options, **GREEDY, **options)
    assert report.complete, report.problems
    return report.spending["model"].new.calls


def identities(lab):
    return [row["identity"] for row in rows(lab.out, "results") if row["kind"] == "plan"]


def test_a_server_without_logprobs_is_recognised_by_its_answers(lab, run):
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", "model"]
    for step in (1, 2):
        (lab.home / "model").unlink(missing_ok=True)
        (lab.home / "model").symlink_to(run / f"checkpoint-{step}")
        with serving(command, lab.home / "server.log", lab.home) as url:
            assert new_answers(lab, f"model@{url}", concurrency=1) >= 16
            assert new_answers(lab, f"model@{url}", concurrency=1) == 0
    assert len(set(identities(lab))) == 2


def serve_with_logprobs(lab, model, tokenizer, crowd):
    batching = BatchingModel(copy.deepcopy(model).to(DEVICE), tokenizer, crowd)

    async def intercept(request, body):
        limit = body.get("max_tokens") or body["max_completion_tokens"]
        asked = Request(body["messages"], 0.0, limit, logprobs=body.get("top_logprobs"))
        said = await batching.probe(asked)
        content = [
            {
                "token": next(iter(token.top)),
                "logprob": token.logprob,
                "top_logprobs": [{"token": t, "logprob": p} for t, p in token.top.items()],
            }
            for token in said.tokens
        ]
        whole = json.loads(reply(said.text).body)
        whole["choices"][0]["logprobs"] = {"content": content}
        return web.json_response(whole)

    lab.server.intercept = intercept


@pytest.mark.parametrize("crowd", [0, 64])
def test_rounding_is_no_change_of_weights_and_ten_steps_are(lab, trained, crowd):
    model, tokenizer, later = trained
    serve_with_logprobs(lab, model, tokenizer, crowd)
    assert new_answers(lab, lab.model("model")) >= 16
    # A busy server may reword its answers, which then count as new.
    assert new_answers(lab, lab.model("model")) == 0 or crowd
    earlier = identities(lab)
    serve_with_logprobs(lab, later, tokenizer, crowd)
    new_answers(lab, lab.model("model"))
    assert identities(lab)[-1] not in earlier
