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
    assert steps == "SwSS"
    assert "differed from a fresh start" in notices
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
    assert (await sweep(tmp_path, machine, "cd", **settings))[0] == "SwS"


async def test_a_long_run_of_dense_checkpoints_is_proved_too(tmp_path, machine, monkeypatch):
    monkeypatch.setattr(loader, "LONG_RUN", 3)
    machine.behave(reload="stale")
    assert (await sweep(tmp_path, machine, "abc", save_checkpoint))[0] == "SwSS"
    assert (await sweep(tmp_path, machine, "de", save_checkpoint))[0] == "SS"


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
