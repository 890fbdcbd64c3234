"""Checkpoints that cannot chat are refused, and those with unusual names are not."""

import json
import re

import pytest

from benchmarks.serving.machine import save_adapter, save_checkpoint
from mtbench_backends.errors import UsageError
from tests.serving.using import answer_of, history, save_run, using

REWARD = ["LlamaForSequenceClassification"]


async def identify(tmp_path, folder, **settings):
    async with using(tmp_path, **settings) as pool:
        return await pool.model(folder).identify()


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("LlamaForSequenceClassification", "a classifier or reward model"),
        ("Qwen3ForTokenClassification", "a classifier or reward model"),
        ("Qwen2ForProcessRewardModel", "a classifier or reward model"),
        ("LlamaForRewardModelWithGating", "a classifier or reward model"),
        ("MistralModel", "an embedding model or encoder"),
        ("BertForMaskedLM", "an embedding model or encoder"),
        ("WhisperForConditionalGeneration", "a speech recogniser"),
    ],
)
async def test_the_cause_is_its_architecture_and_not_its_missing_template(tmp_path, name, kind):
    model = save_checkpoint(tmp_path / "model", "a", architectures=[name])
    (model / "chat_template.jinja").unlink()
    with pytest.raises(UsageError) as refusal:
        await identify(tmp_path, model)
    assert str(refusal.value).startswith(f"{model} cannot chat: it is {kind} ({name}).")


@pytest.mark.parametrize(
    "config",
    [
        *({"architectures": [name]} for name in ("ChatGLMModel", "GPT2LMHeadModel", "MiniCPMV")),
        *({"architectures": [name]} for name in ("InternVLChatModel", "Qwen2_5OmniModel")),
        {"architectures": ["NewModel"], "auto_map": {"AutoModelForCausalLM": "new.NewModel"}},
        {"architectures": ["LlamaForCausalLM"], "id2label": {"0": "LABEL_0"}},
        {"architectures": None},
    ],
)
async def test_chat_models_with_unusual_names_pass(tmp_path, config):
    assert await identify(tmp_path, save_checkpoint(tmp_path / "model", "a", **config))


async def test_an_embedding_model_may_have_a_language_models_name(tmp_path):
    model = save_checkpoint(tmp_path / "model", "a", architectures=["Qwen3ForCausalLM"])
    modules = [{"type": "sentence_transformers.models.Pooling"}]
    (model / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(UsageError, match="has a pooling layer"):
        await identify(tmp_path, model)
    assert await identify(tmp_path, model, vllm_args="--runner generate")


async def test_an_adapter_is_refused_for_its_task_or_its_base(tmp_path):
    adapter = save_adapter(tmp_path / "lora", "a", "/never/looked/for", task_type="SEQ_CLS")
    with pytest.raises(UsageError, match=r"lora cannot chat: .*\(task_type SEQ_CLS\)"):
        await identify(tmp_path, adapter)
    base = save_checkpoint(tmp_path / "base", "base", architectures=REWARD)
    save_adapter(adapter, "a", base, task_type="CAUSAL_LM")
    with pytest.raises(UsageError, match="lora cannot chat: its base is a classifier"):
        await identify(tmp_path, adapter)


@pytest.mark.parametrize("words", ["--runner pooling", "--convert=embed"])
async def test_arguments_that_take_the_chat_route_away_are_refused(tmp_path, words):
    with pytest.raises(UsageError, match="no model can chat"):
        await identify(tmp_path, tmp_path, vllm_args=words)


def test_a_reward_model_among_candidates_is_named_and_the_rest_are_scored(lab, machine):
    save_checkpoint(save_run(lab.home / "sft", "a") / "checkpoint-2", "b", architectures=REWARD)
    done = lab.run("sft")
    assert done.status == 2
    assert "sft/checkpoint-2 cannot chat" in done.err
    assert done.models["sft/checkpoint-1"]["judged"] == 16
    assert history(machine) == [("start", "a")]


@pytest.mark.parametrize("command", ["run", "gate"])
def test_a_reward_model_as_the_judge_stops_the_run_before_any_start(lab, machine, command):
    save_checkpoint(lab.home / "rm", "judge", architectures=REWARD)
    models = save_run(lab.home / "sft", "a", "b").iterdir()
    done = lab.command(command, *lab.arguments(*models, "--judge", "rm")[1:])
    assert done.status == 2
    assert "cannot judge with rm: rm cannot chat" in done.err
    assert not history(machine)


async def test_a_server_that_comes_up_with_no_chat_route_says_so(tmp_path, machine):
    async with using(tmp_path) as pool:
        error, answer = await pool.evaluate(save_run(tmp_path / "run", "pooling", "a"))
    assert isinstance(error, UsageError)
    assert str(error).startswith("this checkpoint cannot chat: vLLM started it with no chat route")
    assert not re.search(r"\b404\b|localhost", str(error).partition("(log: ")[0])
    assert answer == answer_of("a")
