"""The pool, against the simulated `vllm` and `nvidia-smi`."""

import asyncio
import json
import os
import shutil
import signal
import stat
import struct
from itertools import pairwise
from pathlib import Path

import pytest

from benchmarks.serving.machine import save_adapter, save_checkpoint, save_weights
from mtbench_backends.errors import Unavailable, UsageError
from mtbench_backends.serving import scheduler
from mtbench_backends.serving.host import SharedGpu
from tests.serving.using import (
    answer_of,
    ask,
    evaluate,
    flags,
    history,
    left_running,
    save_run,
    still_running,
    until,
    using,
)


async def test_a_run_is_swapped_through_one_server_in_order(tmp_path, machine):
    run = save_run(tmp_path / "run", "a", "b", "c", "d")
    async with using(tmp_path) as pool:
        models = pool.models(run)
        assert await asyncio.gather(*map(evaluate, models)) == list(map(answer_of, "abcd"))
        await until(lambda: not left_running(machine, 0))  # Nobody wants it any more.
    assert history(machine) == [("start", "a"), ("swap", "b"), ("swap", "c"), ("swap", "d")]
    assert pool.pool.summary().startswith("1 server start, 3 swaps of weights; ")
    assert models[0].gpu_seconds > models[1].gpu_seconds > 0


async def test_the_server_is_private_and_sees_only_what_was_hashed(tmp_path, machine, monkeypatch):
    secret = {"OPENAI_API_KEY", "VLLM_API_KEY", "HF_TOKEN", "hf_token_2"}
    needed = {"TOKENIZERS_PARALLELISM", "NCCL_IB_PKEY", "XAUTHORITY"}
    for name in secret | needed:
        monkeypatch.setenv(name, "set")
    model = save_checkpoint(tmp_path / "my model $(x)", "a")
    (model / "optimizer.pt").touch()
    async with using(tmp_path, vllm_args="--dtype=half --enforce-eager") as pool:
        await ask(pool.model(model))
        (start,) = machine.events("start")
        arguments = " ".join(start["arguments"])
        folder = Path(start["arguments"][start["arguments"].index("--uds") + 1]).parent
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert not folder.exists()
    assert "--generation-config vllm" in arguments
    assert arguments.endswith("--dtype half --enforce-eager")
    assert "optimizer.pt" not in start["files"]
    assert (secret | needed) & set(start["variables"]) == needed


async def test_a_tokenizer_and_a_template_can_be_supplied(tmp_path, machine):
    model, spare = (save_checkpoint(tmp_path / name, name) for name in ("bare", "spare"))
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        (model / name).unlink()
    (template := tmp_path / "chat.jinja").write_text("{{ messages }}")
    async with using(tmp_path, tokenizer=str(spare), chat_template=str(template)) as pool:
        assert await pool.evaluate(model) == [answer_of("bare")]
    (start,) = machine.events("start")
    assert "tokenizer.json" in start["files"]
    assert start["template"] == "{{ messages }}"


@pytest.mark.parametrize("reload", ["absent", "fails", "ignored", "partial", "keeps-cache"])
async def test_any_doubt_about_a_swap_restarts_the_server(tmp_path, machine, reload):
    machine.behave(reload=reload)
    async with using(tmp_path) as pool:
        answers = await pool.evaluate(save_run(tmp_path / "run", "a", "b"))
    assert answers == [answer_of("a"), answer_of("b")]
    assert [start["weights"] for start in machine.events("start")] == ["a", "b"]
    assert "may have failed" in pool.notices


@pytest.mark.parametrize(
    "change",
    [
        lambda f: save_checkpoint(f, f.name, hidden_size=8),
        lambda f: save_weights(f / "model.safetensors", f.name, tensor="lm_head.weight"),
        lambda f: (f / "tokenizer.json").write_text("{}"),
        lambda f: (f / "chat_template.jinja").write_text("{{ messages }}"),
        lambda f: (f / "generation_config.json").write_text('{"eos_token_id": 7}'),
    ],
)
async def test_what_a_reload_cannot_change_restarts_it(tmp_path, machine, change):
    run = save_run(tmp_path / "run", "checkpoint-1", "checkpoint-2")
    change(run / "checkpoint-2")
    async with using(tmp_path) as pool:
        await pool.evaluate(run)
    assert history(machine) == [("start", "checkpoint-1"), ("start", "checkpoint-2")]


async def test_a_tied_head_that_stops_being_a_copy_restarts_it(tmp_path, machine):
    for step, (embeddings, head) in enumerate(["aa", "bb", "cx"], 1):
        folder = save_checkpoint(tmp_path / f"run/checkpoint-{step}", "", tie_word_embeddings=True)
        (folder / "model.safetensors").unlink()
        save_weights(folder / "model-1.safetensors", embeddings, "model.embed_tokens.weight")
        save_weights(folder / "model-2.safetensors", head, "lm_head.weight")
        index = '{"weight_map": {"1": "model-1.safetensors", "2": "model-2.safetensors"}}'
        (folder / "model.safetensors.index.json").write_text(index)
    async with using(tmp_path) as pool:
        await pool.evaluate(tmp_path / "run")
    assert history(machine) == [("start", "aa"), ("swap", "bb"), ("start", "cx")]


async def test_adapters_share_a_server_at_the_same_time(tmp_path, machine):
    base = save_checkpoint(tmp_path / "base", "base")
    for step in range(1, 5):
        save_adapter(
            tmp_path / f"run/checkpoint-{step}", f"a{step}", base, r=24, use_dora=step == 1
        )
    async with using(tmp_path) as pool:
        dora, *models = pool.models(tmp_path / "run")
        answers = await asyncio.gather(*map(ask, [dora, *models]), return_exceptions=True)
    assert "no support for DoRA" in str(answers[0])
    assert answers[1:] == [answer_of(f"base+a{step}") for step in (2, 3, 4)]
    assert history(machine) == [("start", "base")]


async def test_an_adapter_that_has_no_effect_gives_no_answers(tmp_path, machine):
    base = save_checkpoint(tmp_path / "base", "base")
    save_adapter(tmp_path / "run/checkpoint-0", "\0" * 64, base)
    save_adapter(tmp_path / "run/checkpoint-1", "misnamed", base)
    async with using(tmp_path) as pool:
        untrained, error = await pool.evaluate(tmp_path / "run")
    assert untrained == answer_of("base")
    assert "would leave out model.layers.0.q_proj" in str(error)


@pytest.mark.parametrize("release", ["0.32.0", "0.36.0"])
async def test_an_adapters_matrices_for_the_embeddings_are_applied(tmp_path, machine, release):
    machine.behave(release=release)
    adapter = save_adapter(tmp_path / "lora", "", save_checkpoint(tmp_path / "base", "base"))
    save_weights(adapter / "adapter_model.safetensors", "a", "embed_tokens.lora_embedding_A")
    async with using(tmp_path) as pool:
        assert await pool.evaluate(adapter) == [answer_of("base+a")]


@pytest.mark.parametrize(
    ("saved", "refused"), [([1.001, -2.0], False), ([1.0, -2.1], True), ([1.0, -2.0, 3.0], True)]
)
async def test_embeddings_that_come_with_an_adapter_must_be_the_bases(
    tmp_path, machine, saved, refused
):
    def save(file, name, dtype, count, data):
        entry = {"dtype": dtype, "shape": [count], "data_offsets": [0, len(data)]}
        rest = {"dtype": "U8", "shape": [64], "data_offsets": [len(data), len(data) + 64]}
        header = json.dumps({name: entry, "rest": rest}).encode()
        file.write_bytes(len(header).to_bytes(8, "little") + header + data + b"w" * 64)

    base = save_checkpoint(tmp_path / "base", "")
    save(base / "model.safetensors", "lm_head.weight", "BF16", 2, b"\x80\x3f\x00\xc0")  # 1 and -2.
    adapter, name = save_adapter(tmp_path / "lora", "", base), "lm_head.base_layer.weight"
    values = struct.pack(f"<{len(saved)}f", *saved)
    save(
        adapter / "adapter_model.safetensors", f"base_model.model.{name}", "F32", len(saved), values
    )
    async with using(tmp_path) as pool:
        (outcome,) = await pool.evaluate(adapter)
    assert isinstance(outcome, UsageError) == ("it has its own lm_head" in str(outcome)) == refused


async def test_an_adapter_that_is_deleted_does_not_take_the_others_along(tmp_path, machine):
    base = save_checkpoint(tmp_path / "base", "base")
    for step in (1, 2):
        folder = save_adapter(tmp_path / f"run/checkpoint-{step}", f"a{step}", base)
        shutil.copy(base / "tokenizer.json", folder)
    async with using(tmp_path) as pool:
        models = pool.models(tmp_path / "run")
        await asyncio.gather(*(model.identify() for model in models))
        shutil.rmtree(tmp_path / "run/checkpoint-1")
        gone, kept = await asyncio.gather(*map(evaluate, models), return_exceptions=True)
    assert "deleted before it could be loaded" in str(gone)
    assert kept == answer_of("base+a2")


@pytest.mark.parametrize(
    ("visible", "settings", "used"),
    [
        (None, {}, {"0", "2", "3"}),
        ("1,3", {}, {"3"}),
        ("GPU-1abc,GPU-2a", {}, {"GPU-2a"}),
        (None, {"gpus": "1"}, {"1"}),
        (None, {"tensor_parallel": 2}, {"0,2"}),
    ],
)
async def test_only_idle_visible_gpus_are_taken(
    tmp_path, machine, monkeypatch, visible, settings, used
):
    machine.set_memory_used([3, 40_000, 400, 0])
    machine.behave(start_seconds=0.5)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    async with using(tmp_path, **settings) as pool:
        assert await pool.evaluate(save_run(tmp_path / "run", *"abcd")) == [*map(answer_of, "abcd")]
    assert sorted(start["gpus"] for start in machine.events("start")) == sorted(used)


@pytest.mark.parametrize(
    ("used", "given", "share"),
    [
        (0, "", None),
        (30_000, "", "0.15"),  # 4 GiB to work in, and 8 GiB for 65,536 tokens of cache.
        (66_560, "", "0.087"),  # All but a tenth of the GPU.
        (80_000, "--gpu-memory-utilization 0.02", "0.02"),
    ],
)
async def test_of_a_busy_gpu_only_what_is_needed_is_taken(tmp_path, machine, used, given, share):
    machine.set_memory_used([used])
    model = save_checkpoint(tmp_path / "model", "a", num_key_value_heads=8)
    async with using(tmp_path, gpus="0", vllm_args=given) as pool:
        assert await pool.evaluate(model) == [answer_of("a")]
    assert flags(machine).get("--gpu-memory-utilization") == share


async def test_transformers_also_takes_only_what_it_needs_of_a_busy_gpu(tmp_path):
    async with using(tmp_path, engine="transformers") as pool:
        model = pool.model(save_checkpoint(tmp_path / "model", "a", num_key_value_heads=8))
        spec = await model._prepare()

    def percent(free_gib):
        shared = free_gib and SharedGpu("0", 80 << 30, free_gib << 30)
        return dict(pairwise(spec.launch(1, shared).arguments)).get("--cb-max-memory-percent")

    assert percent(None) is None
    assert percent(56) == "0.200"  # 12 GiB in all, of which CUDA's context has taken one by then.
    assert percent(17) == "0.500"  # All but a tenth of the GPU.
    with pytest.raises(Unavailable, match="GPU 0 is busy: this model needs 5 GiB"):
        percent(12)


async def test_a_gpu_with_too_little_to_spare_is_left_to_the_trainer(tmp_path, machine):
    machine.set_memory_used([70_000])
    async with using(tmp_path, gpus="0") as pool:
        (error,) = await pool.evaluate(save_checkpoint(tmp_path / "model", "a"))
    assert isinstance(error, Unavailable)
    assert "GPU 0 is busy: this model needs 8 GiB, and only 4 can be spared" in str(error)
    assert not history(machine)


@pytest.mark.parametrize(
    ("settings", "kind", "words"),
    [
        ({}, Unavailable, "too few idle GPUs"),
        ({"gpus": "5"}, UsageError, "not among the visible GPUs"),
        ({"tensor_parallel": 2}, UsageError, "needs more GPUs"),
    ],
)
async def test_without_a_gpu_to_take_nothing_starts(tmp_path, machine, settings, kind, words):
    machine.set_memory_used([40_000])
    async with using(tmp_path, **settings) as pool:
        errors = await pool.evaluate(save_run(tmp_path / "run", "a", "b"))
    assert all(isinstance(error, kind) and words in str(error) for error in errors)
    assert not history(machine)


async def test_a_gpu_that_was_given_back_is_not_taken_from_another_job(tmp_path, machine):
    async with using(tmp_path) as pool:
        first, second = pool.models(save_run(tmp_path / "run", "a", "b"))
        await evaluate(first)
        await until(lambda: not left_running(machine, 0))
        machine.set_memory_used([40_000])
        waiting = asyncio.create_task(evaluate(second))
        await asyncio.sleep(0.5)
        assert pool.activity.longest_wait()[0] == "a GPU"
        machine.set_memory_used([0])
        assert await waiting == answer_of("b")


async def test_a_gpu_that_never_comes_is_awaited_once(tmp_path, machine, monkeypatch):
    monkeypatch.setattr(scheduler, "NO_GPU_SECONDS", 0.5)
    async with using(tmp_path) as pool:
        first, second, third = pool.models(save_run(tmp_path / "run", *"abc"))
        await evaluate(first)
        await until(lambda: not left_running(machine, 0))
        machine.set_memory_used([40_000])
        for model in (second, third):
            with pytest.raises(Unavailable, match="no GPU became free"):
                await evaluate(model)
            monkeypatch.setattr(scheduler, "NO_GPU_SECONDS", 900)


@pytest.mark.parametrize(
    "settings",
    [
        *({"vllm_args": text} for text in ("--host 0.0.0.0", "-tp 2", "'open", "half")),
        {"engine": "transformers", "vllm_args": "--dtype half"},
    ],
)
async def test_settings_that_cannot_work_are_refused_at_once(tmp_path, settings):
    with pytest.raises(UsageError, match="--vllm-args"):
        async with using(tmp_path, **settings):
            pass


async def test_a_missing_engine_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("sys.executable", str(tmp_path / "python"))
    async with using(tmp_path, engine="vllm") as pool:
        with pytest.raises(UsageError, match=r"pip install .*\[vllm\]"):
            await pool.model(save_checkpoint(tmp_path / "model", "a")).check()


async def test_bad_checkpoints_show_their_cause_and_do_not_stop_the_others(tmp_path, machine):
    run = save_run(tmp_path / "run", "too-large", "a", "crashing", "b")
    async with using(tmp_path) as pool:
        large, a, crashing, b = await pool.evaluate(run)
    assert (a, b) == (answer_of("a"), answer_of("b"))
    assert "did not start: torch.OutOfMemoryError: CUDA out of memory" in str(large)
    assert str(tmp_path / "logs") in str(large)
    assert isinstance(crashing, Unavailable)
    assert "died 3 times, and is not restarted again: RuntimeError: CUDA error: an illegal" in str(
        crashing
    )


async def test_a_server_that_is_killed_is_replaced(tmp_path, machine):
    machine.behave(time_scale=0.5)
    async with using(tmp_path) as pool:
        model = pool.model(save_checkpoint(tmp_path / "model", "a"))
        await ask(model)
        calls = asyncio.gather(*(ask(model) for _ in range(20)))
        await asyncio.sleep(0.02)
        os.kill(machine.events("start")[0]["pid"], signal.SIGKILL)
        assert set(await calls) == {answer_of("a")}
    assert len(history(machine)) == 2
    assert (
        "Restarting the server of model, which died: the server was ended by signal 9"
        in pool.notices
    )


async def test_a_call_that_a_dead_server_left_open_is_sent_again(tmp_path, machine):
    async with using(tmp_path) as pool:
        model = pool.model(save_checkpoint(tmp_path / "model", "a"))
        hanging = asyncio.create_task(ask(model, "Hang"))
        await until(lambda: machine.events("hang"))
        (hang,) = machine.events("hang")
        os.kill(hang["pid"], signal.SIGKILL)
        assert await ask(model) == answer_of("a")
        assert await hanging
        assert still_running([hang["holder"]], 0)
        os.kill(hang["holder"], signal.SIGKILL)


async def test_files_that_change_give_no_answers_and_no_clean_finish(tmp_path, machine):
    machine.behave(reload_seconds=0.5)
    run = save_run(tmp_path / "run", "a", "b", "c")
    async with using(tmp_path) as pool:
        a, b, c = pool.models(run)
        await ask(a)
        save_checkpoint(run / "checkpoint-1", "overwritten")
        with pytest.raises(UsageError, match="changed while in use"):
            await a.finish()

        await b.identify()
        loading = asyncio.create_task(ask(b))
        await until(lambda: "to load" in str(pool.activity.longest_wait()))
        save_checkpoint(run / "checkpoint-2", "overwritten")
        with pytest.raises(UsageError, match="changed while in use"):
            await loading

        await ask(c)
        shutil.rmtree(run / "checkpoint-3")  # It is loaded, so the trainer may have the disk back.
        assert await evaluate(c) == answer_of("c")


async def test_hashing_stays_just_ahead_of_the_gpu(tmp_path, machine):
    async with using(tmp_path) as pool:
        first, *rest = pool.models(save_run(tmp_path / "run", *"abcde"))
        hashed, done = [], asyncio.Event()

        async def keep_busy():
            await first.identify()
            while not done.is_set():
                await ask(first)
            await first.finish()

        async def follow(model):
            hashed.append(await model.identify())
            await evaluate(model)

        everything = asyncio.gather(keep_busy(), *map(follow, rest))
        await until(lambda: machine.events("ready") and hashed)
        await asyncio.sleep(0.7)
        assert len(hashed) == 1
        done.set()
        await everything
    assert len(hashed) == 4


async def judged(pool, run, judge_folder):
    judge = pool.model(save_checkpoint(judge_folder, "judge"), judge=True)

    async def answer_then_judge(model):
        await ask(judge, await evaluate(model))

    await asyncio.gather(*map(answer_then_judge, pool.models(run)))


async def test_on_one_gpu_the_judge_takes_its_turn_after_the_answers(tmp_path, machine):
    async with using(tmp_path) as pool:
        await judged(pool, save_run(tmp_path / "run", *"abcd"), tmp_path / "judge")
    assert [weights for _, weights in history(machine)] == [*"abcd", "judge"]


async def test_on_several_the_judge_keeps_one_to_itself(tmp_path, machine):
    machine.set_memory_used([0, 0])
    machine.behave(reload_seconds=0.7)  # Longer than a holder may otherwise stand idle.
    async with using(tmp_path) as pool:
        await judged(pool, save_run(tmp_path / "run", *"abcde"), tmp_path / "judge")
    loads = machine.events("start", "swap")
    (judge,) = [row for row in loads if row["weights"] == "judge"]
    assert [row for row in loads if row["gpus"] == judge["gpus"]][-1] == judge
    assert loads[-1] != judge


async def test_two_models_can_call_each_other_on_one_gpu(tmp_path, machine):
    async with using(tmp_path) as pool:
        small, large = pool.models(save_run(tmp_path / "run", "small", "large"))

        async def converse():
            return [await ask(model) for model in (small, large, small)]

        for answers in await asyncio.gather(*(converse() for _ in range(10))):
            assert answers == [answer_of("small"), answer_of("large"), answer_of("small")]
    assert len(history(machine)) == 3


async def test_an_idle_holder_frees_the_gpu_and_takes_it_again(tmp_path, machine, monkeypatch):
    monkeypatch.setattr(scheduler, "IDLE_SECONDS", 0.1)
    async with using(tmp_path) as pool:
        model = pool.model(save_checkpoint(tmp_path / "model", "a"))
        await ask(model)
        await until(lambda: not left_running(machine, 0))
        assert await ask(model) == answer_of("a")
