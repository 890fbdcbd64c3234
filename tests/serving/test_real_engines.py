"""A real vLLM and a real `transformers serve`, on copies of a small model. These take minutes."""

import asyncio
import importlib.util
import itertools
import json
import shutil
from pathlib import Path

import psutil
import pytest

import mtbench
from benchmarks.serving.machine import TEMPLATE_WITH_TOOLS
from benchmarks.serving.real_models import SMALL_MODEL, load, save_perturbed, save_random
from mtbench_backends.calls import Request
from mtbench_backends.errors import says_too_long
from tests.lab import rows
from tests.serving.using import still_running, until, using
from tests.tool_use import WEATHER, calling, conversation, said, write_log

pytestmark = pytest.mark.engine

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


def save_lora(folder, seed, layers="all-linear"):
    """Returns the adapter's own greedy text and first logprob, as PEFT computes them."""
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoTokenizer

    torch.manual_seed(seed)
    config = LoraConfig(r=8, lora_alpha=64, init_lora_weights=False, target_modules=layers)
    model, tokenizer = get_peft_model(load(), config), AutoTokenizer.from_pretrained(SMALL_MODEL)
    model.save_pretrained(folder)
    prompt = tokenizer.apply_chat_template(
        MESSAGES, add_generation_prompt=True, return_tensors="pt"
    )
    with torch.no_grad():
        logprobs = model(**prompt).logits[0, -1].float().log_softmax(-1)
    return lambda text: logprobs[tokenizer.encode(text, add_special_tokens=False)[0]].item()


def save_reciter(
    folder, words, template="{{ messages[-1].content }}", special=("<think>", "</think>")
):
    """A model for which each of these tokens leads to the next. Its prompt ends with the first."""
    import torch
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SMALL_MODEL)
    tokenizer.add_special_tokens({"extra_special_tokens": list(special)})
    tokenizer.add_tokens([word for word in words if len(tokenizer.tokenize(word)) > 1])
    tokenizer.chat_template = template + words[0]
    ids = [tokenizer.encode(word, add_special_tokens=False)[-1] for word in words]
    model = load(num_hidden_layers=1, tie_word_embeddings=False)
    model.resize_token_embeddings(len(tokenizer), pad_to_multiple_of=64, mean_resizing=False)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.fill_("norm" in name)
        for n, (token, following) in enumerate(itertools.pairwise(ids)):
            model.model.embed_tokens.weight[token, n] = model.lm_head.weight[following, n] = 1
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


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
@pytest.mark.parametrize("kind", ["experts", "hybrid"])
async def test_other_kinds_answer_as_a_fresh_start_does_whatever_their_proof_shows(tmp_path, kind):
    """On a CPU, vLLM 0.32 reloads experts without packing them again, and says nothing."""
    *_, last = [save_random(tmp_path / f"run/checkpoint-{n}", n, kind) for n in (1, 2, 3)]
    async with using(tmp_path, vllm_args=EAGER) as pool:
        *_, in_run = await asyncio.gather(*map(greedy, pool.models(tmp_path / "run")))
    (proof,) = tmp_path.glob("cache/mtbench/swaps/*")
    if proof.read_text().startswith("different"):
        assert pool.pool.summary().startswith("4 server starts, 0 swaps")
        return
    assert pool.pool.summary().startswith("2 server starts, 1 swap")
    async with using(tmp_path, vllm_args=EAGER) as pool:
        assert await greedy(pool.model(last)) == in_run


@needs_vllm
async def test_real_adapters_share_a_server_and_agree_with_peft(tmp_path):
    from safetensors.torch import load_file, save_file

    run, layers = tmp_path / "run", ["embed_tokens", "q_proj", "v_proj", "down_proj"]
    expected = [save_lora(run / f"checkpoint-{step}", step, layers) for step in (1, 2)]
    # Only some of this one's matrices name a layer that the base has, so it does change logprobs.
    file = shutil.copytree(run / "checkpoint-1", run / "checkpoint-3") / "adapter_model.safetensors"
    tensors = load_file(run / "checkpoint-1" / file.name)
    save_file({name.replace(".layers.7.", ".blocks.7."): t for name, t in tensors.items()}, file)
    async with using(tmp_path, vllm_args=EAGER) as pool:
        calls = (greedy(each, 1) for each in pool.models(run))
        *replies, error = await asyncio.gather(*calls, return_exceptions=True)
    assert "would leave out model.blocks.7." in str(error)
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
    maps = [entry.path for pid in started for entry in psutil.Process(pid).memory_maps()]
    shared = [Path(path) for path in maps if path.startswith("/dev/shm/psm_")]
    command.kill()
    assert lab.finish(command).status == -9
    assert len(started) >= 3
    assert not still_running(started)
    assert shared and not any(path.exists() for path in shared)


@pytest.mark.parametrize("engine", [pytest.param("vllm", marks=needs_vllm), "transformers"])
async def test_thinking_that_the_template_opens_is_no_answer(tmp_path, engine):
    """The model is wired to say " Hmm", to close its thinking with a special token, and " Yes"."""
    folder = save_reciter(tmp_path / "model", ["<think>", " Hmm", "</think>", " Yes", "<|im_end|>"])
    (folder / "generation_config.json").write_text('{"temperature": 0.6, "top_k": 1}')
    async with using(tmp_path, engine=engine, vllm_args=EAGER * (engine == "vllm")) as pool:
        model = pool.model(folder, own_sampling=True)
        await model.identify()
        whole, cut = [await model(Request(MESSAGES, None, tokens)) for tokens in (9, 1)]
    assert (whole.answer, whole.finish, cut.finish) == ("Yes", "stop", "length")
    assert cut.answer == "" or engine == "transformers"
    assert model.opens_thinking  # By which a cut reply that shows no marker is known for thinking.
    assert bool(whole.reasoning) == (engine == "vllm")


@pytest.mark.parametrize("engine", [pytest.param("vllm", marks=needs_vllm), "transformers"])
async def test_a_checkpoint_sees_a_whole_history_and_calls_a_tool(lab, engine):
    tags, call = ("<tool_call>", "</tool_call>"), '{"name":"weather","arguments":{"city":"Oslo"}}'
    words = ["Go", tags[0], call, tags[1], "<|im_end|>"]
    save_reciter(lab.home / "model", words, TEMPLATE_WITH_TOOLS, tags)
    *asked, _, result = conversation(0)
    logs = {
        "wordless": [*asked, calling("call00001"), result],
        "long": [said("user", "Well. " * 5000), *asked[2:]],
    }
    more = [{"id": id, "messages": messages, "tools": [WEATHER]} for id, messages in logs.items()]
    write_log(lab.questions, 1, more)
    options = f"--vllm-args={EAGER}" if engine == "vllm" else "--engine=transformers"
    command = lab.start(*lab.arguments("model", "--max-tokens=16", "--temperature=0", options))
    await until(lambda: command.poll() is not None, 600)
    finished = lab.finish(command)
    assert (finished.status, finished.models["model"]["judged"]) == (4, 2), finished.err
    items = {item["question"]: item for item in mtbench.items(lab.out, text=True)}
    assert items["0"]["answer"] == (
        '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>'
    )
    # "Let me look." stands beside the logged call.
    assert items["0"]["answer_input_tokens"] - items["wordless"]["answer_input_tokens"] == 4
    assert items["long"]["answer_state"] == "refused"
    assert says_too_long(items["long"]["error"])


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
