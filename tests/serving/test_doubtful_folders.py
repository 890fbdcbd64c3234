"""Folders and machines where a guess would score the wrong weights, or waste the GPUs."""

import asyncio

import pytest

from benchmarks.serving.machine import save_adapter, save_checkpoint
from mtbench_backends.errors import Refused, UsageError
from tests.lab import rows
from tests.serving.using import answer_of, evaluate, save_run, until, using


async def test_verls_adapter_is_the_model_and_not_the_base_beside_it(tmp_path, machine):
    for step in (1, 2):
        actor = tmp_path / f"grpo/global_step_{step}/actor"
        base = save_checkpoint(actor / "huggingface", "base")
        save_adapter(actor / "lora_adapter", f"step {step}", base)
    async with using(tmp_path) as pool:
        assert len({*await pool.evaluate(tmp_path / "grpo"), answer_of("base")}) == 3


@pytest.mark.parametrize("inside", [".", "lora_adapter"])
async def test_full_weights_beside_an_adapter_are_refused(tmp_path, machine, inside):
    folder = save_checkpoint(tmp_path / "out", "old")
    save_adapter(folder / inside, "new", folder)
    async with using(tmp_path) as pool:
        with pytest.raises(UsageError, match="both full weights and an adapter"):
            await pool.models(folder)[-1].identify()


async def test_a_base_that_could_be_two_folders_is_refused(tmp_path, machine, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for place in ("base", "project/base"):
        save_checkpoint(tmp_path / place, place)
    async with using(tmp_path) as pool:
        with pytest.raises(UsageError, match="could be"):
            await pool.model(save_adapter(tmp_path / "project/lora", "a", "base")).identify()


async def test_a_gpu_that_has_become_busy_is_left_alone(tmp_path, machine):
    machine.set_memory_used([0, 0])
    async with using(tmp_path) as pool:
        await evaluate(pool.model(save_checkpoint(tmp_path / "first", "a")))
        machine.set_memory_used([0, 70_000])
        answers = await pool.evaluate(save_run(tmp_path / "run", *"bcd"))
    assert answers == [answer_of(weights) for weights in "bcd"]
    assert {start["gpus"] for start in machine.events("start")} == {"0"}


async def test_a_start_that_cannot_work_is_not_tried_for_every_checkpoint(tmp_path, machine):
    run = save_run(tmp_path / "run", *(f"too-large {n}" for n in range(5)))
    for n in range(5):
        save_adapter(tmp_path / f"lora/checkpoint-{n}", str(n), run / "checkpoint-1")
    async with using(tmp_path) as pool:
        errors = await pool.evaluate(run) + await pool.evaluate(tmp_path / "lora")
    assert all(isinstance(error, UsageError) and "out of memory" in str(error) for error in errors)
    assert len(machine.events("start")) == 3


async def test_a_long_context_is_fitted_and_a_reply_that_it_cuts_is_no_answer(tmp_path, machine):
    folder = save_checkpoint(tmp_path / "big", "long-context", max_position_embeddings=131072)
    async with using(tmp_path) as pool:
        with pytest.raises(Refused, match="context is only 8 tokens"):
            await evaluate(pool.model(folder))


async def test_a_context_that_the_user_shortened_cuts_no_answer_either(tmp_path, machine):
    folder = save_checkpoint(tmp_path / "small", "a", max_position_embeddings=4096)
    async with using(tmp_path, vllm_args="--max-model-len 70") as pool:
        with pytest.raises(Refused, match="context is only 70 tokens"):
            await evaluate(pool.model(folder))


def test_watched_runs_cannot_share_a_label(lab, machine):
    runs = [save_run(lab.home / team / "sft", team) for team in "AB"]
    done = lab.run(*runs, "--watch", "--watch-idle=0")
    assert (done.status, lab.calls()[1]) == (2, 16)
    assert "two models are labelled sft/checkpoint-1" in done.err


def test_a_watched_baseline_does_not_play_itself(lab, machine):
    save_run(lab.home / "sft", *"ab")
    done = lab.run("sft", "--watch", "--watch-idle=0", "--baseline=sft/checkpoint-1")
    assert (done.status, done.models["sft/checkpoint-1"]["games_expected"]) == (0, 16)


@pytest.mark.slow
async def test_a_checkpoint_that_is_saved_over_is_scored_again(lab, machine):
    run = save_run(lab.home / "sft", "a")
    process = lab.start(*lab.arguments("sft", "--watch", "--watch-idle=10"))
    await until(lambda: len(rows(lab.out, "calls")) == 32)
    await asyncio.sleep(0.5)
    save_checkpoint(run / "checkpoint-1", "b")
    watched = await asyncio.to_thread(lab.finish, process)
    assert (watched.status, lab.calls()[1]) == (0, 32)
    fresh = lab.run("sft").models["sft/checkpoint-1"]
    assert watched.models["sft/checkpoint-1"]["identity"] == fresh["identity"]
