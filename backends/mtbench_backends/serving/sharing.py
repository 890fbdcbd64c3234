"""How much of a GPU to take when another job, such as the trainer, is already on it."""

import math
from typing import NamedTuple

from mtbench_backends.errors import Unavailable
from mtbench_backends.serving.contents import Contents

_GIB = 1 << 30
_WORKING_BYTES = 4 * _GIB  # CUDA's context, activations and graphs, with `_MOST_SEQUENCES`.
_MOST_SEQUENCES = 128
# Tokens of cache: enough for one long conversation, and for a batch that keeps the GPU busy.
_FEWEST_TOKENS, _ENOUGH_TOKENS = 8_192, 65_536
_LEFT_FREE = 0.1  # Of the whole GPU, since the other job's peaks are higher than what we saw.


class SharedGpu(NamedTuple):
    number: str
    total_bytes: int
    free_bytes: int


def memory_arguments(contents: Contents, gpu: SharedGpu, gpus: int) -> list[str]:
    """Left alone, vLLM takes all that is free. Raises Unavailable if too little can be spared."""
    fixed = contents.weight_bytes / gpus + _WORKING_BYTES
    per_token = _cache_bytes_per_token(contents) / gpus
    spare = gpu.free_bytes - _LEFT_FREE * gpu.total_bytes
    if (least := fixed + _FEWEST_TOKENS * per_token) > spare:
        raise Unavailable(
            f"GPU {gpu.number} is busy: this model needs {least / _GIB:.0f} GiB, and only "
            f"{max(0, spare) / _GIB:.0f} can be spared. Wait, name another with --gpus, or set the "
            'share yourself with --vllm-args="--gpu-memory-utilization 0.3"'
        )
    share = min(spare, fixed + _ENOUGH_TOKENS * per_token) / gpu.total_bytes
    return [
        *("--gpu-memory-utilization", str(math.floor(share * 1000) / 1000)),
        *("--max-num-seqs", str(_MOST_SEQUENCES)),
    ]


def _cache_bytes_per_token(contents: Contents) -> int:
    """Keys and values in 16 bits. Latent, windowed and state-space layers need less."""
    config = contents.text_config
    heads = config.get("num_attention_heads") or 32
    width = config.get("head_dim") or (config.get("hidden_size") or 4096) // heads
    cached_heads = config.get("num_key_value_heads") or heads
    return int(4 * (config.get("num_hidden_layers") or 32) * cached_heads * width)
