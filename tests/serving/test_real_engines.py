"""A real vLLM and a real `transformers serve`, on copies of a small model. These take minutes."""

import asyncio
import importlib.util
import json
import shutil

import psutil
import pytest

from benchmarks.serving.real_models import SMALL_MODEL, load, save_perturbed
from mtbench_backends.calls import Request
from tests.runs.lab import rows
from tests.serving.using import still_running, until, using

MESSAGES = [{"role": "user", "content": "Begin a story about a lighthouse."}]
EAGER = "--enforce-eager --max-model-len 2048"  # Halves the time that a start takes.

needs_vllm = pytest.mark.skipif(not shutil.which("vllm"), reason="vllm is not on PATH")


@pytest.fixture(scope="module", autouse=True)
def small_model():
    if not all(map(importlib.util.find_spec, ("transformers", "torch", "peft", "fastapi"))):
        pytest.skip("needs the local extra")
    try:
        load()
    except OSError:
        pytest.skip(f"{SMALL_MODEL} cannot be downloaded")


def descendants(pid=None):
    return [child.pid for child in psutil.Process(pid).children(recursive=True)]


def save_lora(folder, seed):
    """Returns the adapter's own greedy text and first logprob, as PEFT computes them."""
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoTokenizer

    torch.manual_seed(seed)
    config = LoraConfig(r=8, lora_alpha=64, init_lora_weights=False, target_modules="all-linear")
    model, tokenizer = get_peft_model(load(), config), AutoTokenizer.from_pretrained(SMALL_MODEL)
    model.save_pretrained(folder)
    prompt = tokenizer.apply_chat_template(
        MESSAGES, add_generation_prompt=True, return_tensors="pt"
    )
    with torch.no_grad():
        logprobs = model(**prompt).logits[0, -1].float().log_softmax(-1)
    return lambda text: logprobs[tokenizer.encode(text, add_special_tokens=False)[0]].item()


async def greedy(model, tokens=16):
    await model.identify()
    reply = await model(Request(MESSAGES, 0.0, tokens, logprobs=5))
    await model.finish()
    return reply.text, reply.tokens


@needs_vllm
async def test_a_swap_equals_a_fresh_start_and_another_shape_restarts(tmp_path):
    run, before = tmp_path / "run", set(descendants())
    save_perturbed(run / "checkpoint-1", 1)
    save_perturbed(run / "checkpoint-2", 2)
    save_perturbed(run / "checkpoint-3", 3, num_hidden_layers=2)
    async with using(tmp_path, vllm_args=EAGER) as pool:
        first, swapped, shallow = await asyncio.gather(*map(greedy, pool.models(run)))
        started = set(descendants()) - before
    assert pool.pool.summary().startswith("2 server starts, 1 swap of weights")
    assert not pool.notices
    assert len(started) >= 3  # The server, its engine and the watchdog.
    assert not still_running(started)

    async with using(tmp_path, vllm_args=EAGER) as pool:
        fresh = await greedy(pool.model(run / "checkpoint-2"))
    assert swapped == fresh
    assert first[1] != swapped[1] != shallow[1]


@needs_vllm
async def test_real_adapters_share_a_server_and_agree_with_peft(tmp_path):
    expected = [save_lora(tmp_path / f"run/checkpoint-{step}", step) for step in (1, 2)]
    async with using(tmp_path, vllm_args=EAGER) as pool:
        replies = await asyncio.gather(*(greedy(each, 1) for each in pool.models(tmp_path / "run")))
    assert pool.pool.summary().startswith("1 server start, 0 swaps")

    def distance(top, logprob_of):
        return sum(abs(value - logprob_of(text)) for text, value in top.items()) / len(top)

    for (_, (token,)), own, other in zip(replies, expected, reversed(expected), strict=True):
        assert distance(token.top, own) < 0.2 < distance(token.top, other)


@needs_vllm
async def test_sigkill_leaves_no_real_engine_running(lab):
    model = save_perturbed(lab.home / "model", 1, num_hidden_layers=2)
    command = lab.start(*lab.arguments(model, f"--vllm-args={EAGER}", "--max-tokens=900"))
    await until(lambda: rows(lab.out, "calls") or command.poll() is not None, 400)
    started = descendants(command.pid)
    command.kill()
    assert lab.finish(command).status == -9
    assert len(started) >= 3
    assert not still_running(started)


async def test_transformers_lets_a_small_model_score_its_own_answers(lab):
    caps = ["--limit=2", "--max-tokens=16", "--judge-max-tokens=8", "--engine=transformers"]
    prompts = lab.questions.with_name("judge_prompts.jsonl")
    prompts.write_text(prompts.read_text().replace("[[n]]", "from 1 to 10, as in Rating: [[5]]"))
    command = lab.start(*lab.arguments(SMALL_MODEL, "--judge", SMALL_MODEL, *caps, judge=False))
    await until(lambda: command.poll() is not None, 400)
    finished = lab.finish(command)
    assert finished.status == 0, finished.err
    assert finished.models[SMALL_MODEL]["judged"] == 4
    assert "1 server start" in finished.err


async def test_transformers_applies_an_adapter_and_the_protocols_sampling(tmp_path):
    logprob_of = save_lora(adapter := tmp_path / "adapter", 1)
    (adapter / "generation_config.json").write_text(json.dumps({"top_k": 1, "do_sample": False}))
    async with using(tmp_path, engine="transformers") as pool:
        model = pool.model(adapter)

        async def texts(temperature, tokens):
            requests = (Request(MESSAGES, temperature, tokens, seed) for seed in range(6))
            return {reply.text for reply in await asyncio.gather(*map(model, requests))}

        (first_word,) = await texts(0.0, 1)
        assert len(await texts(0.7, 8)) > 1
        framed = await model(Request(MESSAGES, 0.0, 50, frame=("Rating: [[", "]]")))
    assert logprob_of(first_word) > logprob_of("The") and first_word != "The"
    assert (framed.text[:10], framed.text[-2:], framed.finish) == ("Rating: [[", "]]", "stop")
