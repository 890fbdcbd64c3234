"""The user's own arguments for `vllm serve`."""

import contextlib
import hashlib
import json
import re
import shlex
from pathlib import Path
from typing import Any

from mtbench_backends.errors import UsageError

_OURS = {
    "model|served-model-name|host|port|uds|api-key": "mtbench sets it",
    "generation-config|override-generation-config": "MT-Bench fixes the sampling",
    "tensor-parallel-size|tp": "use --tensor-parallel",
    "data-parallel-size|dp": "each GPU gets its own server",
    "tokenizer": "use --tokenizer",
    "chat-template": "use --chat-template",
    "worker-extension-cls": "mtbench sets it",
    "config": "write its settings out as arguments",
}
# These change speed or memory, and a reply only as far as the batch that it shares does.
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


class VllmArgs:
    def __init__(self, text: str) -> None:
        try:
            words = shlex.split(text)
        except ValueError as error:
            raise UsageError(f"--vllm-args: {str(error).lower()}") from None
        self.words: list[str] = []
        options: dict[str, list[str]] = {}
        values: list[str] | None = None
        for word in words:
            if re.match(r"--?[A-Za-z]", word):
                flag, _, word = word.partition("=")
                self.words.append(flag)
                values = options[_checked_name(flag)] = []
                if not word:
                    continue
            if values is None:
                raise UsageError(f"--vllm-args: expected an option such as --dtype, not {word}")
            # The server runs in another folder, and a file's content is what counts.
            file = Path(word) if len(word) < 255 and re.search(r"[./]", word) else None
            self.words.append(str(file.absolute()) if file and file.exists() else word)
            is_file = file and file.is_file()
            values.append(hashlib.sha256(Path(word).read_bytes()).hexdigest() if is_file else word)
        self.affecting_replies = {n: v for n, v in options.items() if not _ONLY_SPEED.fullmatch(n)}
        self.risky_for_swaps = any(map(_RISKY_FOR_SWAPS.fullmatch, options))
        self._options = options

    def sets(self, *names: str) -> bool:
        return not self._options.keys().isdisjoint(names)

    @property
    def template_variables(self) -> dict[str, Any]:
        with contextlib.suppress(KeyError, IndexError, TypeError, ValueError):  # vLLM will object.
            return dict(json.loads(self._options["default-chat-template-kwargs"][0]))
        return {}


def _checked_name(flag: str) -> str:
    name = flag.lstrip("-").replace("_", "-")
    for names, reason in _OURS.items():
        if re.fullmatch(names, name):
            raise UsageError(f"--vllm-args cannot set {flag}: {reason}")
    return name
