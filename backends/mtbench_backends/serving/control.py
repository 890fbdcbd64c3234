"""A running engine's own routes, beside the one that answers questions."""

from typing import Any

import orjson

from mtbench_backends.errors import UsageError
from mtbench_backends.network import Network
from mtbench_backends.serving.host import Listener
from mtbench_backends.store.jsonl import digest

_LOAD_SECONDS = 900.0
_HEALTH_SECONDS = 30.0
# Long and varied, so that many experts have a part in the first token. The later tokens take
# the path that decoding does, with its own kernels and CUDA graphs.
FINGERPRINT_REQUEST = {
    "messages": [
        {
            "role": "user",
            "content": "Begin a story about a harbour. Then say why 17 × 23 = 391 is interesting, "
            "mend `def f(x): return x[::-1] +`, and put 'Où est la gare ?' into 日本語.",
        }
    ],
    "temperature": 0.0,
    "max_tokens": 8,
    "ignore_eos": True,
    "logprobs": True,
    "top_logprobs": 20,
}


class Control:
    """Each method raises Transient where there is no reply, and UsageError for a refusal."""

    def __init__(self, network: Network, listener: Listener) -> None:
        self._network, self._listener = network, listener

    async def check_health(self) -> None:
        await self._send("/health", None, _HEALTH_SECONDS)

    async def release(self) -> str:
        return str((await self._json("/version"))["version"])

    async def context_tokens(self) -> int:
        """As finally fitted to the GPU. The log's words for that differ by release."""
        return int((await self._json("/v1/models"))["data"][0].get("max_model_len") or 0)

    async def device(self) -> str:
        return " + ".join(sorted({each["name"] for each in await self._in_workers("describe")}))

    async def fingerprint(self, model: str) -> str:
        """A hash of logprobs. On an idle server with nothing cached, equal weights repeat it."""
        reply = await self._json("/v1/chat/completions", {"model": model, **FINGERPRINT_REQUEST})
        if not (tokens := (reply["choices"][0].get("logprobs") or {}).get("content")):
            raise UsageError("it gave no logprobs by which to tell")
        return digest(tokens)

    async def reload(self, folder: str) -> bool:
        """Load other weights in place. Gives whether the output layer is tied to the embeddings."""
        await self._send("/pause?mode=wait", {})
        await self._in_workers("reload_weights", weights_path=folder)
        heads = await self._in_workers("refresh_tied_heads")
        # Cached prefixes were computed with the old weights. A failure is also a 200.
        if not (await self._json("/reset_prefix_cache", {})).get("success"):
            raise UsageError("it kept its prefix cache")
        await self._send("/resume", {})
        return any(each["tied"] for each in heads)

    async def add_adapter(self, name: str, folder: str) -> set[str]:
        """Gives the layers whose matrices no worker applies, which vLLM takes without an error."""
        await self._send("/v1/load_lora_adapter", {"lora_name": name, "lora_path": folder})
        return set.intersection(*map(set, await self._in_workers("unused_adapter_layers")))

    async def _in_workers(self, method: str, **arguments: str) -> Any:
        reply = await self._json("/collective_rpc", {"method": method, "kwargs": arguments})
        return reply["results"]

    async def _json(self, path: str, body: Any = None) -> Any:
        try:
            return orjson.loads(await self._send(path, body))
        except orjson.JSONDecodeError:
            raise UsageError(f"{path} gave no JSON") from None

    async def _send(self, path: str, body: Any, seconds: float = _LOAD_SECONDS) -> bytes:
        origin, socket = self._listener
        sent = None if body is None else orjson.dumps(body)
        response = await self._network.route(origin, socket, path, sent, seconds)
        if response.status != 200:
            route = path.partition("?")[0]
            raise UsageError(f"{route} gave {response.status}: {_message(response.body)}")
        return response.body


def _message(body: bytes) -> str:
    try:
        return str(orjson.loads(body)["error"]["message"])[:600]
    except (ValueError, TypeError, KeyError):
        return body[:600].decode(errors="replace")
