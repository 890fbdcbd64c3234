"""A simulated GPU machine: `vllm` and `nvidia-smi` to put on PATH, and checkpoints for them."""

import json
import os
import shlex
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

SETTINGS_VARIABLE = "SIMULATED_VLLM"
TEMPLATE = "{% for message in messages %}{{ message.content }}\n{% endfor %}"
# ChatML, with tools and calls in Hermes' form. Real models can take it too.
TEMPLATE_WITH_TOOLS = """\
{% if tools %}<|im_start|>system
Call a tool as <tool_call>{"name": ..., "arguments": ...}</tool_call>. Tools: {{ tools | tojson }}\
<|im_end|>
{% endif %}{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or "" }}{% for call in message.tool_calls or [] %}\
<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
GPU_MIB = 81_920
_SERVER_MIB = 12_288
_WEIGHT_BYTES = 64


@dataclass
class Behaviour:
    start_seconds: float = 0.0
    reload_seconds: float = 0.0
    time_scale: float = 0.0  # Of the engine's steps; 0 replies at once.
    # A stale reload keeps some of the old weights, and neither its reply nor its log says so.
    reload: Literal["works", "absent", "fails", "ignored", "partial", "keeps-cache", "stale"] = (
        "works"
    )
    # vLLM picks kernels by timing them, and each rounds its own way. Starts take these in turn.
    kernels: str = "a"
    release: Literal["0.32.0", "0.36.0"] = "0.36.0"
    device: str = "NVIDIA H100 80GB HBM3"
    shared_memory: str = ""  # The name of a block for the server to make.
    # If set, a server shows in nvidia-smi, and its memory comes free this long after its end.
    release_seconds: float = 0.0
    record_load: bool = False


class Machine:
    def __init__(self, folder: Path, gpus: int = 1, **behaviour: Any) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        python, root = shlex.quote(sys.executable), shlex.quote(str(Path(__file__).parents[2]))
        self._script(
            "vllm", f'PYTHONPATH={root} exec {python} -m benchmarks.serving.simulated_vllm "$@"'
        )
        self.set_memory_used([0] * gpus)
        self.behave(**behaviour)

    @property
    def environment(self) -> dict[str, str]:
        path = f"{self.folder}{os.pathsep}{os.environ['PATH']}"
        # What is proved of simulated swaps must stay with the simulated machine.
        cache = str(self.folder / "cache")
        return {"PATH": path, SETTINGS_VARIABLE: str(self.folder), "XDG_CACHE_HOME": cache}

    def behave(self, **behaviour: Any) -> None:
        (self.folder / "behaviour.json").write_text(json.dumps(asdict(Behaviour(**behaviour))))

    def set_memory_used(self, mib: list[int]) -> None:
        """By other jobs."""
        rows = (
            f"ours=0; [ -e {shlex.quote(str(self.folder))}/memory-{index} ] && ours={_SERVER_MIB}\n"
            f'echo "{index}, GPU-{index}abc, $(({used} + ours)), {GPU_MIB}"'
            for index, used in enumerate(mib)
        )
        self._script("nvidia-smi", "\n".join(rows))

    def events(self, *kinds: str) -> list[dict[str, Any]]:
        file = self.folder / "events.jsonl"
        rows = map(json.loads, file.read_text().splitlines() if file.exists() else [])
        return [row for row in rows if row["event"] in kinds]

    def _script(self, name: str, body: str) -> None:
        (draft := self.folder / "draft").write_text(f"#!/bin/sh\n{body}\n")
        draft.chmod(0o755)
        draft.replace(self.folder / name)


def save_checkpoint(folder: Path, weights: str, **config: Any) -> Path:
    """As Transformers' `save_pretrained` lays out a model and its tokenizer."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps({"model_type": "llama", **config}))
    (folder / "generation_config.json").write_text('{"eos_token_id": 2, "top_k": 1}')
    save_weights(folder / "model.safetensors", weights)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    (folder / "tokenizer_config.json").write_text("{}")
    (folder / "tokenizer.json").write_text('{"added_tokens": []}')
    return folder


def save_experts(folder: Path, weights: str) -> Path:
    """A mixture of experts."""
    save_checkpoint(folder, weights, model_type="qwen3_moe")
    save_weights(folder / "model.safetensors", weights, "model.layers.0.mlp.experts.0.up.weight")
    return folder


def save_adapter(folder: Path, weights: str, base: Path | str, **config: Any) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    config = {"peft_type": "LORA", "r": 8, "base_model_name_or_path": str(base), **config}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    save_weights(folder / "adapter_model.safetensors", weights, "q_proj.lora_B.weight")
    return folder


def save_weights(file: Path, weights: str, tensor: str = "model.norm.weight") -> None:
    entry = {"dtype": "U8", "shape": [_WEIGHT_BYTES], "data_offsets": [0, _WEIGHT_BYTES]}
    header = json.dumps({"__metadata__": {"format": "pt"}, tensor: entry}).encode()
    data = weights.encode().ljust(_WEIGHT_BYTES)
    file.write_bytes(len(header).to_bytes(8, "little") + header + data)


def weights_in(folder: Path) -> str:
    files = sorted(folder.glob("*.safetensors"))
    return "".join(file.read_bytes()[-_WEIGHT_BYTES:].decode().strip() for file in files)
