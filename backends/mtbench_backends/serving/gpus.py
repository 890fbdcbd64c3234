"""This machine's GPUs, as hosts."""

import asyncio
import contextlib
import os
import subprocess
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


class Gpu(NamedTuple):
    number: str
    uuid: str
    used_mib: int
    total_mib: int

    def has_name(self, name: str) -> bool:
        return name == self.number or (name.startswith("GPU-") and self.uuid.startswith(name))


class LocalGpus:
    """Without NVIDIA GPUs there is one host, and the engine picks its own device."""

    def __init__(self, chosen: str | None, group_size: int, activity: Activity) -> None:
        self._chosen = _names(chosen or "")
        self._group_size = group_size
        self._activity = activity
        self._groups: list[tuple[str, ...]] = []
        self._hosts: dict[tuple[str, ...], LocalHost] = {}

    async def acquire(self) -> LocalHost:
        if not self._groups:
            self._groups = self._choose_groups(await _list_gpus())
        rechecked = False
        while True:
            hosts = self._hosts
            free = [group for group in self._groups if group not in hosts or hosts[group].released]
            # Another job may have taken a GPU since we last looked.
            gpus = await _list_gpus() if free and free[0] else []
            shared = {group: _fullest_if_busy(group, gpus) for group in free}
            if idle := [group for group in free if not shared[group]]:
                return self._take(idle[0], None)
            # The memory of a server that we have just stopped may still show.
            if free and self._chosen and (rechecked or free[0] not in hosts):
                return self._take(free[0], shared[free[0]])
            rechecked = bool(free)
            await asyncio.sleep(_RECHECK_SECONDS if free else 0.05)

    async def close(self) -> None:
        await asyncio.gather(*(host.release() for host in self._hosts.values()))

    def _take(self, group: tuple[str, ...], shared: SharedGpu | None) -> LocalHost:
        # CUDA's own order is fastest first, which on a mixed machine is not nvidia-smi's.
        visible = {"CUDA_VISIBLE_DEVICES": ",".join(group), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        self._hosts[group] = LocalHost(len(group), visible if group else {}, shared)
        return self._hosts[group]

    def _choose_groups(self, gpus: list[Gpu]) -> list[tuple[str, ...]]:
        """Called once, as a GPU that falls idle later may be a restarting trainer's."""
        size = self._group_size
        if not (names := _usable(self._chosen, size, gpus)):
            return [()]
        if busy := [name for name in names if not (self._chosen or _is_idle(name, gpus))]:
            names = [name for name in names if name not in busy]
            if len(names) < size:
                raise Unavailable(
                    f"too few idle GPUs (busy: {','.join(busy)}). Wait, or share one with "
                    f"--gpus {busy[0]}"
                )
            self._activity.tell(f"Leaving out busy GPUs: {','.join(busy)} (see --gpus).")
        return [tuple(names[i : i + size]) for i in range(0, len(names) - size + 1, size)]


async def check_gpus(chosen: str | None, group_size: int) -> None:
    """Raise if this machine lacks the chosen GPUs. Busy ones count as present."""
    _usable(_names(chosen or ""), group_size, await _list_gpus())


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


def _usable(chosen: list[str], group_size: int, gpus: list[Gpu]) -> list[str]:
    visible = _visible(gpus)
    allowed = {*visible, *(g.number for g in gpus if any(map(g.has_name, visible)))}
    allowed |= {gpu.uuid for gpu in gpus if gpu.number in allowed}
    for name in chosen:
        if name not in allowed and (gpus or "CUDA_VISIBLE_DEVICES" in os.environ):
            shown = ",".join(visible) or "none"
            raise UsageError(f"--gpus: {name} is not among the visible GPUs ({shown})")
    names = chosen or visible
    if 0 < len(names) < group_size:
        raise UsageError(f"--tensor-parallel {group_size} needs more GPUs than {','.join(names)}")
    return names


def _visible(gpus: list[Gpu]) -> list[str]:
    limit = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [gpu.number for gpu in gpus] if limit is None else _names(limit)
    return [name for name in names if name not in ("-1", "NoDevFiles")]


def _names(listed: str) -> list[str]:
    return list(dict.fromkeys(listed.replace(",", " ").split()))


def _is_idle(name: str, gpus: list[Gpu]) -> bool:
    return all(gpu.used_mib <= _IDLE_MIB for gpu in gpus if gpu.has_name(name))


def _fullest_if_busy(group: tuple[str, ...], gpus: list[Gpu]) -> SharedGpu | None:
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
        raise Unavailable("nvidia-smi gave no answer in 60 s") from None
    rows = ([cell.strip() for cell in line.split(",")] for line in listing.splitlines())
    return [
        # The sizes are "[N/A]" where the GPU uses the machine's own memory.
        Gpu(row[0], row[1], *(int(size) if size.isdigit() else 0 for size in row[2:]))
        for row in rows
        if len(row) == 4 and row[0].isdigit()
    ]
