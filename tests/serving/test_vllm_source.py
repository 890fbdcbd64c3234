"""All that we rely on in vLLM, looked up in the source of the newest release that we allow.

pip download --no-deps vllm==0.36.0
VLLM_WHEEL=vllm-0.36.0-*.whl pytest tests/serving/test_vllm_source.py
"""

import ast
import os
import re
import tomllib
import zipfile
from functools import cache
from pathlib import Path

import pytest

from benchmarks.serving.machine import save_adapter, save_checkpoint, save_weights
from mtbench_backends.serving import server, spec, template, vllm_args, vllm_worker
from mtbench_backends.serving.can_chat import why_it_cannot_chat
from tests.serving.test_thinking import OPENS, save_thinker
from tests.serving.using import using

WHEEL = os.environ.get("VLLM_WHEEL", "")
pytestmark = pytest.mark.skipif(not WHEEL, reason="VLLM_WHEEL does not name vLLM's wheel")


@cache
def source(*places):
    """The Python files at these places in the package, as one text."""
    starts = tuple(f"vllm/{place}" for place in places)
    with zipfile.ZipFile(WHEEL) as wheel:
        names = [n for n in wheel.namelist() if n.startswith(starts) and n.endswith(".py")]
        assert names, f"vLLM has no {places}"
        return "\n".join(wheel.read(name).decode() for name in names)


def has_flag(flag):
    # The front end's flags are the fields of a class.
    field = flag.removeprefix("--").replace("-", "_")
    return f'"{flag}"' in source("engine/arg_utils.py") or (
        f"\n    {field}: " in source("entrypoints/common/cli_args.py")
    )


def test_the_extra_allows_no_later_release_than_this():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    major, minor = re.match(r"vllm-(\d+)\.(\d+)", Path(WHEEL).name).groups()
    assert project["optional-dependencies"]["vllm"][0].endswith(f",<{major}.{int(minor) + 1}")


async def test_every_flag_and_variable_of_a_launch_exists(tmp_path, machine, monkeypatch):
    for name in [name for name in os.environ if name.startswith("VLLM_")]:
        monkeypatch.delenv(name)
    machine.set_memory_used([30_000])
    base = save_thinker(tmp_path / "base", OPENS, "a")
    (base / "config.json").write_text('{"max_position_embeddings": 131072}')
    adapter = save_adapter(tmp_path / "lora", "", base)
    save_weights(adapter / "adapter_model.safetensors", "a", "embed_tokens.lora_embedding_A")
    async with using(tmp_path, gpus="0") as pool:
        await pool.evaluate(adapter)
    (start,) = machine.events("start")
    flags = {word for word in start["arguments"] if word.startswith("--")}
    assert flags >= set(re.findall(r'"(--(?!cb-|continuous)[\w-]+)"', text_of(spec)))
    assert [flag for flag in flags if not has_flag(flag)] == []
    variables = [name for name in start["variables"] if name.startswith("VLLM_")]
    assert [name for name in variables if f'"{name}": ' not in source("envs.py")] == []


def text_of(module):
    return Path(module.__file__).read_text()


def test_the_flags_that_we_look_for_in_the_users_arguments_exist():
    named = re.findall(r"sets\((\".*?\")\)", text_of(spec))
    flags = [name for names in named for name in re.findall(r'"(.*?)"', names)]
    flags += re.findall(r'_options\["(.*?)"\]', text_of(vllm_args))
    assert len(flags) >= 4
    assert [flag for flag in flags if not has_flag(f"--{flag}")] == []


def test_every_route_exists():
    routes = set(re.findall(r'"(/[\w/]+)[?"]', text_of(server)))
    served = re.findall(r'@router\.(?:get|post)\(\s*"(.*?)"', source("entrypoints/"))
    assert len(routes) >= 9
    assert routes <= set(served)


def test_every_parser_exists():
    parsers = [markers.parser for markers in template.TEMPLATE_MARKERS if markers.parser]
    assert parsers
    assert all(f'"{name}": (' in source("reasoning/__init__.py") for name in parsers)


def test_every_parser_of_tool_calls_exists_with_its_flags():
    for parser in template.CALL_PARSERS.values():
        *flags, name = vllm_args.call_arguments(parser)
        assert all(map(has_flag, flags))
        assert f'"{name}": (' in source("tool_parsers/__init__.py")


def test_the_fields_of_our_own_requests_exist():
    protocol = source("entrypoints/openai/chat_completion/protocol.py", "entrypoints/generate/base")
    assert [f for f in server.FINGERPRINT_REQUEST if f"\n    {f}: " not in protocol] == []


def test_the_log_names_a_layer_that_a_reload_left_out_as_we_expect():
    calls = re.findall(r'logger\.warning\(\s*(".*?")', source("model_executor/model_loader/reload"))
    lines = [ast.literal_eval(text).replace("%s", "Layer") for text in calls]
    assert set(server.NOT_RELOADED.findall("\n".join(lines))) == {
        "Layer",
        "weights were not loaded",
    }


def test_the_names_that_our_worker_extension_uses_exist():
    used = {
        n.attr for n in ast.walk(ast.parse(text_of(vllm_worker))) if isinstance(n, ast.Attribute)
    }
    used -= {"__name__", "data_ptr", "endswith", "items"}  # Python's and PyTorch's.
    places = "lora/", "v1/worker/", "platforms/interface.py", "model_executor/layers/vocab_parallel"
    defined = set(re.findall(r"(?:def |self\.)(\w+)", source(*places)))
    assert used - {"weight"} <= defined


@pytest.mark.parametrize(
    ("place", "words"),
    [
        ("model_executor/layers/vocab_parallel", "class ParallelLMHead("),
        ("model_executor/layers/vocab_parallel", "class VocabParallelEmbedding("),
        ("v1/worker/gpu_worker.py", "def reload_weights("),
        ("model_executor/model_loader/reload/inplace.py", "weights_path: str | None"),
        ("entrypoints/rl/online/api_router.py", '"wait"'),
        ("entrypoints/serve/dev/cache/api_router.py", '"success"'),
        ("entrypoints/serve/dev/rpc/api_router.py", '{"results": '),
        ("entrypoints/serve/lora/protocol.py", "lora_path: str"),
        ("entrypoints/serve/instrumentator/basic.py", '{"version": '),
        ("entrypoints/openai/models/serving.py", "max_model_len=max_model_len"),
        # The front end learns the context as it was finally fitted.
        ("v1/engine/core_client.py", "response.max_model_len"),
        # An adapter is applied through this lookup, which our extension repeats.
        ("lora/model_manager.py", "self._get_lora_layer_weights(lora_model, module_name)"),
        ("config/lora.py", "MaxLoRARanks = Literal[1, 8, 16, 32, 64, 128, 256, 320, 512]"),
        # Tools reach the template under `tool_choice: none`, unless a flag says otherwise.
        ("entrypoints/common/cli_args.py", "exclude_tools_when_tool_choice_none: bool = False"),
        ("renderers/base.py", '"enable_thinking", effort != "none"'),
        ("distributed/device_communicators/shm_broadcast.py", "shared_memory.SharedMemory("),
    ],
)
def test_what_we_take_for_granted(place, words):
    assert words in source(place)


def test_only_architectures_that_vllm_gives_no_chat_route_are_refused(tmp_path):
    def registered(*kinds):
        names = {f"_{kind}_MODELS" for kind in kinds}
        return {
            key.value
            for node in ast.parse(source("model_executor/models/registry.py")).body
            if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "") in names
            for key in node.value.keys
            if key
        }

    def is_refused(name):
        return why_it_cannot_chat(save_checkpoint(tmp_path, "", architectures=[name]))

    generating = registered("TEXT_GENERATION", "MULTIMODAL")
    speech = {name for name in generating if re.search("Whisper|Asr|ASR|Transcribe", name)}
    assert len(generating) > 100
    assert set(filter(is_refused, generating - speech)) == set()
    heads = ("REWARD", "TOKEN_CLASSIFICATION", "SEQUENCE_CLASSIFICATION")
    pooling = registered("EMBEDDING", "LATE_INTERACTION", *heads) - generating
    # Terratorch's folders hold no model that we could read.
    assert {name for name in pooling if not is_refused(name)} <= {"Terratorch"}
