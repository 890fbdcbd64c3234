"""Arguments for `vllm serve`: the user's own, and each engine's for sharing a busy GPU."""

import contextlib
import hashlib
import json
import math
import re
import shlex
from pathlib import Path
from typing import Any

from mtbench_backends.errors import Unavailable, UsageError
from mtbench_backends.serving.contents import Contents
from mtbench_backends.serving.host import SharedGpu

_RESERVED = {
    "model|served-model-name|host|port|uds|api-key": "mtbench sets it",
    "generation-config|override-generation-config": "mtbench sets the sampling in each request",
    "tensor-parallel-size|tp": "use --tensor-parallel, --judge-tensor-parallel or a model's table",
    "data-parallel-size|dp": "mtbench starts a server on each GPU",
    "tokenizer": "use --tokenizer",
    "chat-template": "use --chat-template, --judge-chat-template or a model's table",
    "worker-extension-cls": "mtbench sets it",
    "config": "write its settings out as arguments",
}
# With any other value of these, vLLM has no chat route.
_GENERATING = {"runner": {"auto", "generate"}, "convert": {"auto", "none"}}
# These change speed or memory. They change a reply no more than other requests in its batch do.
# Any other argument is taken to change replies.
_ONLY_SPEED = re.compile(
    r"(no-)?(gpu-memory-utilization|kv-cache-memory-bytes|max-num-seqs|max-num-batched-tokens"
    r"|enforce-eager|O.*|optimization-level|cc|compilation-config|performance-mode|.*cudagraph.*"
    r"|enable-prefix-caching|enable-chunked-prefill|async-scheduling|scheduling-policy|block-size"
    r"|max-loras|max-cpu-loras|max-lora-rank|swap-space|cpu-offload-gb|safetensors-load-strategy"
    r"|distributed-executor-backend|disable-custom-all-reduce|enable-sleep-mode|download-dir"
    r"|shutdown-timeout|(.*-)?log(-.*)?|trust-remote-code)"
)
# After a reload under these, vLLM may go on with old weights or stale CUDA graphs.
_RISKY_FOR_SWAPS = re.compile(
    r"q|quantization.*|.*offload.*|enable-lora|load-format|speculative.*|hf-overrides|model-impl"
)

_GIB = 1 << 30
_WORKING_BYTES = 4 * _GIB  # CUDA's context, activations and graphs, with `_MAX_SEQUENCES`.
_MAX_SEQUENCES = 128
_CONTEXT_BYTES = _GIB  # CUDA's context alone.
_MAX_BATCH_TOKENS = 512  # Each token of a batch has a row of the mask over the whole cache.
# Tokens of cache: enough for one long conversation, and for a batch that keeps the GPU busy.
_MIN_TOKENS, _ENOUGH_TOKENS = 8_192, 65_536
_LEFT_FREE = 0.1  # Of the whole GPU, since the other job's peaks are higher than what we saw.


class VllmArgs:
    def __init__(self, text: str, setting: str = "--vllm-args") -> None:
        """`setting` is what an error calls them."""
        try:
            words = shlex.split(text)
        except ValueError as error:
            raise UsageError(f"{setting}: {str(error).lower()}") from None
        self.words: list[str] = []
        options: dict[str, list[str]] = {}
        values: list[str] | None = None
        for word in words:
            if re.match(r"--?[A-Za-z]", word):
                flag, _, word = word.partition("=")
                self.words.append(flag)
                values = options[_checked_name(flag, setting)] = []
                if not word:
                    continue
            if values is None:
                raise UsageError(f"{setting}: expected an option such as --dtype, not {word}")
            # The server runs in another folder, and a file's content is what counts.
            file = Path(word) if len(word) < 255 and re.search(r"[./]", word) else None
            self.words.append(str(file.absolute()) if file and file.exists() else word)
            is_file = file and file.is_file()
            values.append(hashlib.sha256(Path(word).read_bytes()).hexdigest() if is_file else word)
        for name, generating in _GENERATING.items():
            if other := set(options.get(name, ())) - generating:
                raise UsageError(
                    f"{setting}: with --{name} {min(other)}, no model can chat. Remove it."
                )
        # The user says that it generates text, whatever the checkpoint's own config says.
        self.forces_generation = options.get("runner") == ["generate"] or any(
            "architectures" in value for value in options.get("hf-overrides", ())
        )
        self.affecting_replies = {n: v for n, v in options.items() if not _ONLY_SPEED.fullmatch(n)}
        self.risky_for_swaps = any(map(_RISKY_FOR_SWAPS.fullmatch, options))
        self._options = options

    def sets(self, *names: str) -> bool:
        return not self._options.keys().isdisjoint(names)

    @property
    def template_variables(self) -> dict[str, Any]:
        # A bad value is left for vLLM to report.
        with contextlib.suppress(KeyError, IndexError, TypeError, ValueError):
            return dict(json.loads(self._options["default-chat-template-kwargs"][0]))
        return {}


def _checked_name(flag: str, setting: str) -> str:
    name = flag.lstrip("-").replace("_", "-")
    for names, reason in _RESERVED.items():
        if re.fullmatch(names, name):
            raise UsageError(f"{setting} cannot set {flag}: {reason}")
    return name


def call_arguments(parser: str) -> list[str]:
    return ["--enable-auto-tool-choice", "--tool-call-parser", parser]


def memory_arguments(contents: Contents, gpu: SharedGpu, gpus: int) -> list[str]:
    """Left alone, vLLM takes all that is free. Raises Unavailable if too little can be spared."""
    advice = (
        "Wait for the other job to end, name another GPU with --gpus, or set vLLM's share of the "
        'memory yourself with --vllm-args="--gpu-memory-utilization 0.3"'
    )
    weights, per_token = contents.weight_bytes / gpus, _cache_bytes_per_token(contents) / gpus
    share = _bytes_to_take(gpu, weights, per_token, advice) / gpu.total_bytes
    return [
        *("--gpu-memory-utilization", str(math.floor(share * 1000) / 1000)),
        *("--max-num-seqs", str(_MAX_SEQUENCES)),
    ]


def transformers_memory_arguments(contents: Contents, gpu: SharedGpu) -> list[str]:
    """The same for `transformers serve`, which would take 90% of what the weights leave free."""
    advice = "Wait for the other job to end, or name another GPU with --gpus."
    # Unlike vLLM, it keeps 32-bit weights as they are, and its cache in their precision.
    weights = sum(stamp.size for file in contents.weights if (stamp := contents.stamps[file]))
    per_token = _cache_bytes_per_token(contents) * weights / contents.weight_bytes
    taken = _bytes_to_take(gpu, weights, per_token, advice)
    loaded = weights + _CONTEXT_BYTES
    return [
        *("--cb-max-memory-percent", f"{(taken - loaded) / (gpu.free_bytes - loaded):.3f}"),
        *("--cb-max-batch-tokens", str(_MAX_BATCH_TOKENS)),
    ]


def _bytes_to_take(gpu: SharedGpu, weights: float, per_token: float, advice: str) -> float:
    fixed = weights + _WORKING_BYTES
    spare = gpu.free_bytes - _LEFT_FREE * gpu.total_bytes
    if (least := fixed + _MIN_TOKENS * per_token) > spare:
        raise Unavailable(
            f"GPU {gpu.number} is busy: this model needs {least / _GIB:.0f} GiB, and only "
            f"{max(0, spare) / _GIB:.0f} can be spared. {advice}"
        )
    return min(spare, fixed + _ENOUGH_TOKENS * per_token)


def _cache_bytes_per_token(contents: Contents) -> int:
    """Keys and values in 16 bits. Latent, windowed and state-space layers need less."""
    config = contents.text_config
    heads = config.get("num_attention_heads") or 32
    width = config.get("head_dim") or (config.get("hidden_size") or 4096) // heads
    cached_heads = config.get("num_key_value_heads") or heads
    return int(4 * (config.get("num_hidden_layers") or 32) * cached_heads * width)
