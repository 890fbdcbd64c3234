"""Keeping seeds from a server that they would kill.

vLLM's CPU engine dies with "CPU Generator does not use offset" when it splits
the prompt of a seeded, sampled request over two steps, which any busy batch does sooner or later.
"""

import asyncio
import re

from mtbench_backends.wire.address import Address
from mtbench_backends.wire.fields import Written
from mtbench_backends.wire.transport import Transport

_CACHE_CONFIG = re.compile(rb"^vllm:cache_config_info\{(.*)\}", re.MULTILINE)
_MENDED_IN = (0, 36)
NO_SEED = "vLLM's CPU engine gets no seed, since one can crash it."


class SeedCheck:
    """Asks one server, once, before its first sampled request."""

    def __init__(self, address: Address, transport: Transport) -> None:
        self._address, self._transport = address, transport
        self._faulty: bool | None = None
        self._asking = asyncio.Lock()

    async def would_crash(self, written: Written) -> bool:
        """Raises if the server is not up yet, so it is asked again with the next attempt."""
        fields = written.fields
        if self._faulty is False or "seed" not in fields or fields.get("temperature") == 0:
            return False
        async with self._asking:
            if self._faulty is None:
                self._faulty = await self._has_the_fault()
        return self._faulty

    async def _has_the_fault(self) -> bool:
        """No route names the device, and not every CPU build says so in its version."""
        if not (config := _CACHE_CONFIG.search(await self._get("/metrics"))):
            return False
        version = await self._get("/version")
        release = re.search(rb'"(\d+)\.(\d+)', version)
        if release and (int(release[1]), int(release[2])) >= _MENDED_IN:
            return False
        if b"+cpu" in version:
            return True
        cache = dict(re.findall(r'(\w+)="(.*?)"', config[1].decode(errors="replace")))
        if cache.get("block_size") != "128" or cache.get("user_specified_block_size") == "True":
            return False
        # A few GPU backends pick the CPU's block size too, but leave these two settings alone.
        others = cache.get("kv_cache_memory_bytes"), cache.get("mamba_ssm_cache_dtype")
        return others != ("None", "auto")

    async def _get(self, route: str) -> bytes:
        return await self._transport.get(self._address.on_server(route)) or b""
