"""Keeping seeds from a server that they would kill.

vLLM's CPU engine (0.32, at least) dies with "CPU Generator does not use offset" when it splits
the prompt of a seeded, sampled request over two steps, which any busy batch does sooner or later.
"""

import asyncio
import re

from mtbench_backends.wire.address import Address
from mtbench_backends.wire.fields import Written
from mtbench_backends.wire.transport import Transport

# No route names the device, and not every build says "+cpu". Only a CPU picks this block size.
_ON_CPU = re.compile(
    rb'^vllm:cache_config_info(?=.*[{,]block_size="128")(?!.*user_specified_block_size="True")',
    re.MULTILINE,
)
NO_SEED = "vLLM's CPU engine gets no seed, since one can crash it."


class SeedCheck:
    """Asks one server, once, before its first sampled request."""

    def __init__(self, address: Address, transport: Transport) -> None:
        self._address, self._transport = address, transport
        self._on_cpu: bool | None = None
        self._asking = asyncio.Lock()

    async def would_crash(self, written: Written) -> bool:
        """Raises if the server is not up yet, so it is asked again with the next attempt."""
        fields = written.fields
        if self._on_cpu is False or "seed" not in fields or fields.get("temperature") == 0:
            return False
        async with self._asking:
            if self._on_cpu is None:
                metrics = await self._transport.get(self._address.on_server("/metrics"))
                self._on_cpu = bool(_ON_CPU.search(metrics or b""))
        return self._on_cpu
