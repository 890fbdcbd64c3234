"""This machine's GPUs, as hosts."""

import asyncio
import contextlib
import os
import subprocess
import time
from collections.abc import AsyncIterator
from typing import NamedTuple

from anyio import to_thread

from mtbench_backends.activity import Activity
from mtbench_backends.errors import Unavailable, UsageError
from mtbench_backends.serving.host import LocalHost, SharedGpu

# The driver and a desktop take some hundreds of MiB; any job that has loaded a model takes more.
_IDLE_MIB = 1024
_RECHECK_SECONDS = 1.0
_RELEASE_SECONDS = 30.0
_NO_GPU = ""  # Stands for the device of a machine without NVIDIA GPUs.


class Gpu(NamedTuple):
    number: str
    uuid: str
    used_mib: int
    total_mib: int

    def has_name(self, name: str) -> bool:
        return name == self.number or (name.startswith("GPU-") and self.uuid.startswith(name))


class LocalGpus:
    """Without NVIDIA GPUs there is one host, and the engine picks its own device."""

    def __init__(self, chosen: str | None, activity: Activity) -> None:
        self.capacity: dict[str, int] = {}
        self._chosen = _names(chosen or "")
        self._activity = activity
        self._present: list[str] | None = None
        self._ours: list[str] = []
        self._hosts: dict[str, LocalHost] = {}  # The latest on each GPU.
        self._others_mib: dict[str, int] = {}  # What was in use when we last took each.

    async def check(self, gpus: int) -> None:
        await self._require(gpus)

    async def acquire(self, gpus: int) -> LocalHost:
        if not (present := await self._require(gpus)):
            while not self._is_free(_NO_GPU):
                await asyncio.sleep(0.05)
            self._hosts[_NO_GPU] = LocalHost(0, {})
            return self._hosts[_NO_GPU]
        await self._choose(present, gpus)
        while True:
            while sum(map(self._is_free, self._ours)) < gpus:
                await asyncio.sleep(0.05)
            if host := await self._take_when_ready(gpus):
                return host

    async def close(self) -> None:
        await asyncio.gather(*(host.release() for host in set(self._hosts.values())))

    async def _require(self, gpus: int) -> list[str]:
        """The GPUs that we may use, busy or not."""
        if self._present is None:
            self._present = _usable(self._chosen, await _list_gpus())
        if 0 < len(self._present) < gpus:
            raise UsageError(
                f"a tensor parallel size of {gpus} needs more GPUs than the "
                f"{len(self._present)} that this run may use ({','.join(self._present)}). Lower "
                "the size, or name more GPUs in --gpus or CUDA_VISIBLE_DEVICES."
            )
        return self._present

    async def _choose(self, present: list[str], gpus: int) -> None:
        """The choice is made once, as a GPU that falls idle later may be a restarting trainer's."""
        listed = [] if self._ours or self._chosen else await _list_gpus()
        ours = self._ours or [name for name in present if _is_idle(name, listed)]
        busy = [name for name in present if name not in ours]
        if len(ours) < gpus:
            raise Unavailable(
                f"there are too few idle GPUs, because other jobs are using GPU {','.join(busy)}. "
                "Wait for those jobs to end, or share their GPUs with "
                f"--gpus {','.join((ours + busy)[:gpus])}"
            )
        if busy:
            self._activity.tell(
                f"This run leaves out GPU {','.join(busy)}, which other jobs are using. To share a "
                "busy GPU, name it in --gpus."
            )
        self._ours, self.capacity = ours, {LocalHost.node: len(ours)}

    async def _take_when_ready(self, gpus: int) -> LocalHost | None:
        """Idle GPUs, or else busy ones that the user chose. None if our servers took them first."""
        deadline = time.monotonic() + _RELEASE_SECONDS
        while True:
            listed = await _list_gpus()  # Another job may have taken a GPU since we last looked.
            if len(free := list(filter(self._is_free, self._ours))) < gpus:
                return None
            if len(idle := [name for name in free if _is_idle(name, listed)]) >= gpus:
                return self._take(idle[:gpus], listed)
            # The memory of a server that we have just stopped may still show.
            stopping = any(
                _used_mib(name, listed) > self._others_mib[name] + _IDLE_MIB
                for name in free[:gpus]
                if name in self._others_mib
            )
            if self._chosen and not (stopping and time.monotonic() < deadline):
                return self._take(free[:gpus], listed)
            await asyncio.sleep(_RECHECK_SECONDS)

    def _take(self, group: list[str], listed: list[Gpu]) -> LocalHost:
        # CUDA's own order is fastest first, which on a mixed machine is not nvidia-smi's.
        visible = {"CUDA_VISIBLE_DEVICES": ",".join(group), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        host = LocalHost(len(group), visible, _fullest_if_busy(group, listed))
        self._hosts |= dict.fromkeys(group, host)
        self._others_mib |= {name: _used_mib(name, listed) for name in group}
        return host

    def _is_free(self, name: str) -> bool:
        return name not in self._hosts or self._hosts[name].released


async def gpus_to_share(index: int, count: int) -> str | None:
    """A value for --gpus that begins with this process's own GPU. None if enough are idle."""
    gpus = await _list_gpus()
    visible = _visible(gpus)
    if sum(_is_idle(name, gpus) for name in visible) >= count:
        return None
    return ",".join((visible[index:] + visible[:index])[:count]) or None


@contextlib.asynccontextmanager
async def waiting_for_memory_release(chosen: str | None) -> AsyncIterator[None]:
    """On exit, wait for a stopped server's GPU memory to come free, as a trainer needs it next."""
    names = _names(chosen or "")
    gpus = await _list_gpus() if names else []
    most = {g.uuid: g.used_mib + _IDLE_MIB for g in gpus if any(map(g.has_name, names))}
    try:
        yield
    finally:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_RELEASE_SECONDS):
                while most and any(
                    g.used_mib > most[g.uuid] for g in await _list_gpus() if g.uuid in most
                ):
                    await asyncio.sleep(0.2)


def _usable(chosen: list[str], gpus: list[Gpu]) -> list[str]:
    visible = _visible(gpus)
    allowed = {*visible, *(g.number for g in gpus if any(map(g.has_name, visible)))}
    allowed |= {gpu.uuid for gpu in gpus if gpu.number in allowed}
    for name in chosen:
        if name not in allowed and (gpus or "CUDA_VISIBLE_DEVICES" in os.environ):
            shown = ",".join(visible) or "none"
            raise UsageError(
                f"--gpus: {name} is not among the visible GPUs ({shown}). Check nvidia-smi and "
                "CUDA_VISIBLE_DEVICES."
            )
    return chosen or visible


def _visible(gpus: list[Gpu]) -> list[str]:
    limit = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [gpu.number for gpu in gpus] if limit is None else _names(limit)
    return [name for name in names if name not in ("-1", "NoDevFiles")]


def _names(listed: str) -> list[str]:
    return list(dict.fromkeys(listed.replace(",", " ").split()))


def _used_mib(name: str, gpus: list[Gpu]) -> int:
    return max((gpu.used_mib for gpu in gpus if gpu.has_name(name)), default=0)


def _is_idle(name: str, gpus: list[Gpu]) -> bool:
    return _used_mib(name, gpus) <= _IDLE_MIB


def _fullest_if_busy(group: list[str], gpus: list[Gpu]) -> SharedGpu | None:
    busy = [
        SharedGpu(gpu.number, gpu.total_mib << 20, (gpu.total_mib - gpu.used_mib) << 20)
        for gpu in gpus
        if gpu.used_mib > _IDLE_MIB and any(map(gpu.has_name, group))
    ]
    return min(busy, key=lambda gpu: gpu.free_bytes, default=None)


async def _list_gpus() -> list[Gpu]:
    return await to_thread.run_sync(_query, abandon_on_cancel=True)


def _query() -> list[Gpu]:
    columns = "index,uuid,memory.used,memory.total"
    command = ["nvidia-smi", f"--query-gpu={columns}", "--format=csv,noheader,nounits"]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
    except OSError:
        return []
    except subprocess.TimeoutExpired:
        raise Unavailable("nvidia-smi did not answer in 60 s. Check the GPU driver.") from None
    rows = ([cell.strip() for cell in line.split(",")] for line in listing.splitlines())
    return [
        # The sizes are "[N/A]" where the GPU uses the machine's own memory.
        Gpu(row[0], row[1], *(int(size) if size.isdigit() else 0 for size in row[2:]))
        for row in rows
        if len(row) == 4 and row[0].isdigit()
    ]
