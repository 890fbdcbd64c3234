"""A machine proves its own swaps, against the simulated `vllm`."""

import pytest

from benchmarks.serving.machine import save_checkpoint, save_experts, save_weights
from mtbench_backends.serving import loader
from tests.serving.using import answer_of, evaluate, history, save_run, using


def save_hybrid(folder, weights):
    save_weights(save_checkpoint(folder, "") / "model.safetensors", weights, "linear_attn.A_log")


def save_quantised(folder, weights):
    save_checkpoint(folder, weights, quantization_config={"quant_method": "fp8"})


async def sweep(tmp_path, machine, weights, save=save_experts, **settings):
    """What the machine did, as `S` for a start and `w` for a swap; and what the user was told."""
    for step, text in enumerate(weights):
        save(tmp_path / weights / f"checkpoint-{step}", text)
    earlier = len(history(machine))
    async with using(tmp_path, **settings) as pool:
        assert await pool.evaluate(tmp_path / weights) == list(map(answer_of, weights))
    steps = (("S" if event == "start" else "w") for event, _ in history(machine)[earlier:])
    return "".join(steps), pool.notices


@pytest.mark.parametrize("save", [save_experts, save_hybrid, save_quantised])
async def test_the_first_swap_of_a_kind_is_proved_once(tmp_path, machine, save):
    assert (await sweep(tmp_path, machine, "abcd", save))[0] == "SwSww"
    assert await sweep(tmp_path, machine, "efg", save) == ("Sww", "")


async def test_a_swap_that_is_silently_wrong_gives_no_answer_now_or_later(tmp_path, machine):
    machine.behave(reload="stale")
    steps, notices = await sweep(tmp_path, machine, "abc")
    assert steps == "SwSSS"
    assert "different logprobs from a fresh start" in notices
    assert (await sweep(tmp_path, machine, "de"))[0] == "SS"


@pytest.mark.parametrize(
    ("behaviour", "settings"),
    [
        ({"release": "0.32.0"}, {}),
        ({"device": "NVIDIA B200"}, {}),
        ({}, {"vllm_args": "--dtype half"}),
    ],
)
async def test_a_proof_holds_for_one_release_gpu_and_launch(tmp_path, machine, behaviour, settings):
    await sweep(tmp_path, machine, "ab")
    machine.behave(reload="stale", **behaviour)
    assert (await sweep(tmp_path, machine, "cd", **settings))[0] == "SwSS"


async def test_a_long_run_of_dense_checkpoints_is_proved_too(tmp_path, machine, monkeypatch):
    monkeypatch.setattr(loader, "LONG_RUN", 3)
    machine.behave(reload="stale")
    assert (await sweep(tmp_path, machine, "abc", save_checkpoint))[0] == "SwSSS"
    assert (await sweep(tmp_path, machine, "de", save_checkpoint))[0] == "SS"


@pytest.mark.parametrize("reload", ["works", "stale"])
async def test_starts_that_differ_from_each_other_prove_nothing(tmp_path, machine, reload):
    machine.behave(kernels="abc", reload=reload)
    steps, notices = await sweep(tmp_path, machine, "abcd")
    assert steps == "SwSSSS"
    assert "two fresh starts gave different logprobs" in notices
    assert not list(machine.folder.glob("cache/mtbench/swaps/*"))
    machine.behave()
    assert (await sweep(tmp_path, machine, "efg"))[0] == "SwSw"


async def test_a_swap_that_equals_the_second_start_is_proved(tmp_path, machine):
    machine.behave(kernels="aba")
    assert (await sweep(tmp_path, machine, "abc"))[0] == "SwSSw"
    assert (await sweep(tmp_path, machine, "de"))[0] == "Sw"


@pytest.mark.parametrize(
    ("behaviour", "first", "later"),
    [({}, "SwS", "Sw"), ({"reload": "stale"}, "SwSS", "SS"), ({"kernels": "abc"}, "SwSS", "Sw")],
)
async def test_a_difference_from_one_start_is_checked_again_even_in_a_short_run(
    tmp_path, machine, monkeypatch, behaviour, first, later
):
    with monkeypatch.context() as long_run:
        long_run.setattr(loader, "LONG_RUN", 2)
        await sweep(tmp_path, machine, "ab", save_checkpoint)
    (proof,) = machine.folder.glob("cache/mtbench/swaps/*")
    proof.write_text("different\n")  # As 0.2.0 recorded it.
    machine.behave(**behaviour)
    assert (await sweep(tmp_path, machine, "cd", save_checkpoint))[0] == first
    assert (await sweep(tmp_path, machine, "ef", save_checkpoint))[0] == later


async def test_a_damaged_proof_is_no_proof(tmp_path, machine):
    await sweep(tmp_path, machine, "ab")
    (proof,) = machine.folder.glob("cache/mtbench/swaps/*")
    proof.write_text("")
    assert (await sweep(tmp_path, machine, "cd"))[0] == "SwS"


async def test_a_swapped_checkpoint_knows_its_engine(tmp_path, machine):
    async with using(tmp_path) as pool:
        models = pool.models(save_run(tmp_path / "run", *"ab"))
        for model in models:
            await evaluate(model)
    assert [model.engine for model in models] == ["vLLM 0.36.0"] * 2
