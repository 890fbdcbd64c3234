"""Keeping seeds from a server that they would kill.

vLLM's CPU engine (0.32, at least) dies with "CPU Generator does not use offset" when it splits
the prompt of a seeded, sampled request over two steps, which any busy batch does sooner or later.
"""

import asyncio
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from mtbench_backends.calls import Reply
from mtbench_backends.wire.address import Address
from mtbench_backends.wire.call import Call, Send
from mtbench_backends.wire.failures import Down, Retry
from mtbench_backends.wire.fields import Fields

if TYPE_CHECKING:
    from mtbench_backends.wire.transport import Transport

# No route names the device, and not every build says "+cpu". Only a CPU picks this block size.
_ON_CPU = re.compile(
    rb'^vllm:cache_config_info(?=.*[{,]block_size="128")(?!.*user_specified_block_size="True")',
    re.MULTILINE,
)
_SECONDS = 5
_MOST_BYTES = 1 << 24


class SeedCheck:
    """Asks one server, once, before its first sampled request."""

    def __init__(self, address: Address, transport: Callable[[], "Transport"]) -> None:
        self._address, self._transport = address, transport
        self._on_cpu: bool | None = None
        self._asking = asyncio.Lock()

    def guarding(self, send: Send, fields: Fields) -> Send:
        async def guarded(call: Call) -> Reply:
            if self._on_cpu is not False and call.request.temperature and await self._is_on_cpu():
                fields.drop("seed", "vLLM's CPU engine gets no seed, since one can crash it.")
            return await send(call)

        return guarded

    async def _is_on_cpu(self) -> bool:
        async with self._asking:
            if self._on_cpu is None:
                metrics = self._address.beside_the_api("/metrics")
                try:
                    _, _, text = await self._transport().send(metrics, None, _SECONDS, _MOST_BYTES)
                except Down:
                    raise  # It is not up yet, so it is asked again with the next attempt.
                except Retry:
                    text = b""
                self._on_cpu = bool(_ON_CPU.search(text))
        return self._on_cpu
