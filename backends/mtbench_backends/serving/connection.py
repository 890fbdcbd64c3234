"""One model's calls to a running engine, with what must be put right on the way there and back."""

import json
from typing import Any

from msgspec.structs import replace

from mtbench_backends.calls import Reply, Request
from mtbench_backends.errors import Refused
from mtbench_backends.network import Network
from mtbench_backends.remote import Remote
from mtbench_backends.serving.blueprint import REPLY_START, Blueprint
from mtbench_backends.serving.server import OwnServer
from mtbench_backends.settings import ModelSettings

_VERDICT_TOKENS = 8


class Connection:
    def __init__(
        self,
        network: Network,
        server: OwnServer,
        name: str,
        blueprint: Blueprint,
        settings: ModelSettings,
        *,
        label: str,
        judge: bool,
    ) -> None:
        self.server, self._label = server, label
        self._network, self._name, self._blueprint = network, name, blueprint
        self._settings, self._judge = replace(settings, key_env=None), judge
        self._remotes: dict[tuple[bool, str], Remote] = {}

    async def __call__(self, request: Request) -> Reply:
        if own := request.temperature is None:
            request = replace(request, temperature=self._blueprint.contents.sampling["temperature"])
        if request.frame and self._blueprint.engine == "transformers":
            reply = await self._framed(request, *request.frame)
        else:
            reply = await self._remote(own)(request)
        length = reply.usage.input_tokens + reply.usage.output_tokens
        if reply.finish == "length" and 0 < self.server.shortened_to <= length:
            # That is the server's doing, and must not count as the model's truncated answer.
            raise Refused(
                f"the server has room for only {self.server.shortened_to:,} tokens of context; use "
                "a larger or idle GPU, --tensor-parallel, or a higher --max-model-len",
                paid=reply.usage,
            )
        if reply.reasoning and request.frame and reply.text == "".join(request.frame):
            # A parser that begins inside the thinking takes the bare verdict for it.
            reply = replace(reply, text=reply.reasoning.join(request.frame), reasoning="")
        elif reply.reasoning:  # A parser leaves the blank lines that followed the thinking.
            reply = replace(reply, text=reply.text.lstrip())
        return replace(reply, model="")  # The served name says nothing about the weights.

    async def _framed(self, request: Request, start: str, end: str) -> Reply:
        markers, opened = self._blueprint.thinking.markers, self._blueprint.thinking.opened
        begun = f"{markers.closing}\n\n{start}" if markers and opened else start
        # This server ignores stop strings when it batches, so the cap ends the reply.
        capped = replace(request, max_tokens=min(request.max_tokens, _VERDICT_TOKENS))
        reply = await self._remote(False, begun)(capped)
        middle = reply.text.removeprefix(start).partition(end[:1])[0].partition("\n")[0]
        return replace(reply, text=start + middle + end, finish="stop")

    def _remote(self, own_sampling: bool, begun: str = "") -> Remote:
        if (own_sampling, begun) not in self._remotes:
            settings, (origin, socket) = self._settings, self.server.listener
            extra = (self._sampling() if own_sampling else {}) | settings.extra
            variables = settings.chat_template_kwargs | ({REPLY_START: begun} if begun else {})
            self._remotes[own_sampling, begun] = self._network.launched(
                self._name,
                f"{origin}/v1",
                replace(settings, extra=extra, chat_template_kwargs=variables),
                socket=socket,
                engine=self._blueprint.engine,
                judge=self._judge and not begun,
                label=self._label,
            )
        return self._remotes[own_sampling, begun]

    def _sampling(self) -> dict[str, Any]:
        """The fields beside the temperature. The server was started with none of its own."""
        sampling = self._blueprint.contents.sampling
        if self._blueprint.engine == "vllm":
            return {name: value for name, value in sampling.items() if name != "temperature"}
        cuts = {name: sampling[name] for name in ("top_k", "top_p") if sampling.get(name, 0) > 0}
        return {"generation_config": json.dumps(cuts)}
