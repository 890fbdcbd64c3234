"""How one checkpoint is served: its identity, its launch, and which servers it can take over."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mtbench_backends.serving.contents import Contents, read_json
from mtbench_backends.serving.host import Engine, EngineFolder, Launch, SharedGpu
from mtbench_backends.serving.template import (
    CALL_PARSERS,
    TemplateThinking,
    has_readable_calls,
    has_response_template,
    tokenizer_with_visible_markers,
)
from mtbench_backends.serving.vllm_args import (
    VllmArgs,
    call_arguments,
    memory_arguments,
    transformers_memory_arguments,
)
from mtbench_backends.store.jsonl import digest

SERVED_NAME = "checkpoint"
REPLY_START = "mtbench_reply_start"
# `transformers serve` drops an assistant's text beside its tool calls. So that text is sent before
# them in a message with this role, and the chat template first puts the two together again.
BESIDE_CALLS = "mtbench_beside_calls"
_REJOIN = (
    "{% set mtbench = namespace(messages=[]) %}{% for m in messages %}"
    "{% set split = not loop.first and loop.previtem.role == 'ROLE' %}"
    "{% set whole = dict(m, content=loop.previtem.content) if split else m %}"
    "{% set mtbench.messages = mtbench.messages + ([] if m.role == 'ROLE' else [whole]) %}"
    "{% endfor %}{% set messages = mtbench.messages %}\n"
).replace("ROLE", BESIDE_CALLS)
# vLLM 0.36 skips an adapter's matrices for the embeddings without this.
EMBEDDINGS_FLAG = "--enable-lora-embedding-modules"

_LORA_RANKS = (16, 32, 64, 128, 256, 320, 512)  # Those that vLLM accepts.
_MAX_ADAPTERS = 16
_LONG_CONTEXT = 8192
# Latent attention, experts, and layers that keep a state: vLLM has had bugs in reloading each.
_RISKY_TENSORS = re.compile(r"kv_a_proj|kv_b_proj|experts|mamba|A_log|conv")
_VLLM_ENVIRONMENT = {
    "VLLM_SERVER_DEV_MODE": "1",  # For the routes that swap weights.
    "VLLM_LOGGING_LEVEL": "INFO",  # The log is part of the proof of a swap.
    "VLLM_USE_RUST_FRONTEND": "0",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HTTP_TIMEOUT_KEEP_ALIVE": "600",
}
# `transformers serve` lets a request set only what the model's own config uses, and samples only
# if that says so. Each request replaces the temperature; this top_k cuts nothing off.
_NEUTRAL_SAMPLING = {"do_sample": True, "temperature": 0.7, "top_k": 10**7, "top_p": 1.0}
# By default it fills 60% of the machine's memory with cache before its first reply, and each
# token of a batch attends to the whole batch's cache under a mask.
_WITHOUT_GPU = ("--cb-num-blocks", "128", "--cb-max-batch-tokens", "256")


@dataclass(frozen=True)
class ServerSpec:
    """A checkpoint that has been read and hashed, with the settings of its engine."""

    contents: Contents
    hashes: dict[Path, str]
    engine: Engine
    vllm_args: VllmArgs
    tensor_parallel: int
    thinking: TemplateThinking

    @cached_property
    def identity(self) -> str:
        """Journal keys hold this, so its formula can never change. The engine is no part of it."""
        adapter = {
            name: sorted(value, key=str) if name.endswith("_modules") and is_list else value
            for name, value in self.contents.adapter_config.items()
            if name not in ("base_model_name_or_path", "revision", "peft_version")
            for is_list in [isinstance(value, list)]  # PEFT writes sets, in any order.
        }
        weights = self._hashes_of(self.contents.weights + self.contents.adapter_weights)
        return f"checkpoint:{digest([self._fixed_at_launch, weights, adapter])}"

    @cached_property
    def swap_key(self) -> str:
        """Equal for checkpoints whose servers differ in nothing but the values of the weights."""
        return digest([self._fixed_at_launch, self.launch_key, self.thinking.opened])

    @cached_property
    def launch_key(self) -> str:
        """A hash of all that decides a server's layers and kernels. Stored proofs depend on it."""
        contents = self.contents
        adapters = [self._lora_rank, contents.adapts_embeddings]
        launch = [self.tensor_parallel, self.vllm_args.words]
        return digest([contents.config, contents.layout, adapters, launch])

    @cached_property
    def server_key(self) -> str:
        """Equal for checkpoints that one server can serve with no swap or restart."""
        if self._lora_rank:
            return digest([self.swap_key, self._hashes_of(self.contents.weights)])
        return digest([self.swap_key, self.identity])

    @property
    def can_swap(self) -> bool:
        # Only safetensors files show their shapes.
        return self.engine == "vllm" and not self._lora_rank and bool(self.contents.tensor_names)

    @cached_property
    def is_low_risk_to_swap(self) -> bool:
        """Whether it is dense and not quantised, and has no risky vLLM argument."""
        contents = self.contents
        names = (*contents.config, *contents.text_config, *(f.name for f in contents.support_files))
        return not (
            self.vllm_args.risky_for_swaps
            or any("quant" in name for name in names)
            or any(map(_RISKY_TENSORS.search, contents.tensor_names))
        )

    @cached_property
    def parses_calls(self) -> bool:
        """Whether the engine is known to find the tool calls in this model's replies."""
        if self.engine == "vllm":
            return bool(self._call_parser) or self.vllm_args.sets("tool-call-parser")
        gemma = self.contents.config.get("model_type") == "gemma4"  # It has one built in.
        return gemma or has_response_template(self.contents.support_files)

    @cached_property
    def can_call_tools(self) -> bool:
        """Whether the engine or we can tell a call from other text."""
        return self.parses_calls or has_readable_calls(self.contents.template)

    def is_context_shortened(self, context: int) -> bool:
        """Whether a server with this context was given less than the model's own."""
        chosen = self._own_context > _LONG_CONTEXT or self.vllm_args.sets("max-model-len")
        return chosen and context != self._own_context

    @property
    def models_per_server(self) -> int:
        """How many such checkpoints answer on one server at once. Each adapter takes GPU memory."""
        return min(_MAX_ADAPTERS, _LORA_RANKS[-1] // self._lora_rank) if self._lora_rank else 1

    def launch(self, gpus: int, shared: SharedGpu | None) -> Launch:
        """The engine's files, arguments and environment. It blocks to read the tokenizer."""
        contents, given = self.contents, self.vllm_args
        # vLLM's compile cache is keyed by the path, so swappable checkpoints share one name.
        weights = self.weights_folder(
            f"model-{self.swap_key if self.engine == 'vllm' else self.server_key}"
        )
        model = EngineFolder(
            weights.name,
            weights.links,
            weights.texts | tokenizer_with_visible_markers(contents.support_files),
        )
        if self.engine == "transformers":
            return self._transformers_launch(model, gpus, shared)
        arguments = [
            *("--served-model-name", SERVED_NAME),
            *("--generation-config", "vllm"),
            *("--chat-template", f"{model.name}/chat_template.jinja"),
            *("--tensor-parallel-size", str(self.tensor_parallel)),
            *("--worker-extension-cls", "mtbench_worker.Extension"),
        ]
        if self._own_context > _LONG_CONTEXT:
            # vLLM would not start without memory for one request of the full length.
            arguments += ["--max-model-len", "auto"]
        if shared and not given.sets("gpu-memory-utilization", "kv-cache-memory-bytes"):
            arguments += memory_arguments(contents, shared, gpus)
        if parser := self.thinking.parser(contents.support_files):
            arguments += ["--reasoning-parser", parser]
        if self._call_parser:
            arguments += call_arguments(self._call_parser)
        environment = _VLLM_ENVIRONMENT
        if self._lora_rank:
            arguments += ["--enable-lora", "--max-loras", str(self.models_per_server)]
            arguments += ["--max-lora-rank", str(self._lora_rank)]
            arguments += [EMBEDDINGS_FLAG] if contents.adapts_embeddings else []
            environment = environment | {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"}
        source = Path(__file__).with_name("vllm_worker.py").read_text()
        modules = EngineFolder("modules", [], {"mtbench_worker.py": source})
        # The user's arguments come last, where they win.
        return Launch("vllm", model, arguments + given.words, environment, modules)

    def weights_folder(self, name: str) -> EngineFolder:
        contents = self.contents
        texts = {
            "config.json": json.dumps(contents.config),
            "generation_config.json": json.dumps(contents.token_ids),
            "chat_template.jinja": contents.template,
        }
        return EngineFolder(name, contents.weights + contents.support_files, texts)

    def adapter_folder(self) -> EngineFolder | None:
        """The files to add to a running vLLM, or None if this checkpoint is no adapter for one."""
        if not self._lora_rank:
            return None
        # vLLM's prefix cache knows an adapter by its name, so the name stands for the content.
        name = self.identity.replace("checkpoint:", "adapter-")
        texts = {"adapter_config.json": json.dumps(self.contents.adapter_config)}
        return EngineFolder(name, self.contents.adapter_weights, texts)

    def _transformers_launch(
        self, weights: EngineFolder, gpus: int, shared: SharedGpu | None
    ) -> Launch:
        contents = self.contents
        sampling = contents.token_ids | _NEUTRAL_SAMPLING | {"eos_token_id": _end_tokens(contents)}
        # The server cannot continue a reply, but a template can begin one. Jinja drops a last
        # newline, and must still do so.
        template = contents.template.removesuffix("\n") + f"{{{{ {REPLY_START} | default('') }}}}"
        texts = {
            "generation_config.json": json.dumps(sampling),
            "chat_template.jinja": _REJOIN + template,
        }
        if contents.adapter_weights:
            texts["adapter_config.json"] = json.dumps(contents.adapter_config)
        model = EngineFolder(
            weights.name, weights.links + contents.adapter_weights, weights.texts | texts
        )
        arguments = ["--continuous-batching", *(() if gpus else _WITHOUT_GPU)]
        if shared:
            arguments += transformers_memory_arguments(contents, shared)
        # Offline mode keeps the server from asking a package index for updates.
        return Launch("transformers", model, arguments, {"HF_HUB_OFFLINE": "1"})

    @cached_property
    def _fixed_at_launch(self) -> str:
        contents = self.contents
        return digest(
            [
                contents.config,
                self._hashes_of(contents.support_files),
                contents.template,
                contents.token_ids,
                self.vllm_args.affecting_replies,
            ]
        )

    @cached_property
    def _call_parser(self) -> str | None:
        return CALL_PARSERS.get(self.thinking.parser(self.contents.support_files) or "")

    @property
    def _own_context(self) -> int:
        return int(self.contents.text_config.get("max_position_embeddings") or 0)

    @cached_property
    def _lora_rank(self) -> int | None:
        config = self.contents.adapter_config
        if self.engine != "vllm" or not self.contents.adapter_weights:
            return None
        rank = max([config.get("r") or 0, *(config.get("rank_pattern") or {}).values()])
        return next((most for most in _LORA_RANKS if rank <= most), _LORA_RANKS[-1])

    def _hashes_of(self, files: list[Path]) -> dict[str, str]:
        return {file.name: self.hashes[file] for file in files}


def _end_tokens(contents: Contents) -> list[int]:
    """vLLM also stops at the tokenizer's own end token, which chat tuning often changes."""
    ids = contents.token_ids.get("eos_token_id", [])
    ids = ids if isinstance(ids, list) else [ids]
    files = {file.name: file for file in contents.support_files}
    if {"tokenizer.json", "tokenizer_config.json"} <= files.keys():
        end = read_json(files["tokenizer_config.json"]).get("eos_token")
        end = end.get("content") if isinstance(end, dict) else end
        added = read_json(files["tokenizer.json"]).get("added_tokens", [])
        ids = ids + [token["id"] for token in added if token["content"] == end]
    return list(dict.fromkeys(ids))
