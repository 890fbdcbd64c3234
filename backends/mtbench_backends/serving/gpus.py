"""This machine's GPUs, as hosts."""

import asyncio
import os
import subprocess
from typing import NamedTuple

from anyio import to_thread

from mtbench_backends.activity import Activity
from mtbench_backends.errors import Unavailable, UsageError
from mtbench_backends.serving.host import LocalHost

# The driver and a desktop take some hundreds; any job that has loaded a model takes more.
_IDLE_MIB = 1024
_LOOK_AGAIN_SECONDS = 1.0


class Gpu(NamedTuple):
    number: str
    uuid: str
    used_mib: int

    def is_called(self, name: str) -> bool:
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
            self._groups = self._choose_groups(await _look())
        while True:
            hosts = self._hosts
            free = [group for group in self._groups if group not in hosts or hosts[group].released]
            # Another job may have taken a GPU since we last looked.
            gpus = await _look() if free and hosts and not self._chosen else []
            for group in free:
                if all(_is_idle(name, gpus) for name in group):
                    return self._take(group)
            await asyncio.sleep(_LOOK_AGAIN_SECONDS if free else 0.05)

    async def close(self) -> None:
        await asyncio.gather(*(host.release() for host in self._hosts.values()))

    def _take(self, group: tuple[str, ...]) -> LocalHost:
        # CUDA's own order is fastest first, which on a mixed machine is not nvidia-smi's.
        visible = {"CUDA_VISIBLE_DEVICES": ",".join(group), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        self._hosts[group] = LocalHost(len(group), visible if group else {})
        return self._hosts[group]

    def _choose_groups(self, gpus: list[Gpu]) -> list[tuple[str, ...]]:
        """Chosen once: a GPU that falls idle later may belong to a trainer that is restarting."""
        size, limit = self._group_size, os.environ.get("CUDA_VISIBLE_DEVICES")
        visible = [gpu.number for gpu in gpus] if limit is None else _names(limit)
        visible = [name for name in visible if name not in ("-1", "NoDevFiles")]
        allowed = {*visible, *(g.number for g in gpus if any(map(g.is_called, visible)))}
        allowed |= {gpu.uuid for gpu in gpus if gpu.number in allowed}
        for name in self._chosen:
            if name not in allowed and (gpus or limit is not None):
                shown = ",".join(visible) or "none"
                raise UsageError(f"--gpus: {name} is not among the visible GPUs ({shown})")
        names = self._chosen or visible
        if not names:
            return [()]
        if len(names) < size:
            raise UsageError(f"--tensor-parallel {size} needs more GPUs than {','.join(names)}")
        if busy := [name for name in names if not (self._chosen or _is_idle(name, gpus))]:
            names = [name for name in names if name not in busy]
            if len(names) < size:
                raise Unavailable(
                    f"too few idle GPUs (busy: {','.join(busy)}). Wait, or share one with "
                    f'--gpus {busy[0]} --vllm-args="--gpu-memory-utilization 0.3"'
                )
            self._activity.tell(f"Leaving out busy GPUs: {','.join(busy)} (see --gpus).")
        return [tuple(names[i : i + size]) for i in range(0, len(names) - size + 1, size)]


def _names(listed: str) -> list[str]:
    return list(dict.fromkeys(listed.replace(",", " ").split()))


def _is_idle(name: str, gpus: list[Gpu]) -> bool:
    return all(gpu.used_mib <= _IDLE_MIB for gpu in gpus if gpu.is_called(name))


async def _look() -> list[Gpu]:
    return await to_thread.run_sync(_query, abandon_on_cancel=True)


def _query() -> list[Gpu]:
    command = ["nvidia-smi", "--query-gpu=index,uuid,memory.used", "--format=csv,noheader,nounits"]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
    except OSError:
        return []
    except subprocess.TimeoutExpired:
        raise Unavailable("nvidia-smi gave no answer in 60 s") from None
    rows = ([cell.strip() for cell in line.split(",")] for line in listing.splitlines())
    return [
        Gpu(row[0], row[1], int(row[2]) if row[2].isdigit() else 0)  # "[N/A]" on shared memory.
        for row in rows
        if len(row) == 3 and row[0].isdigit()
    ]
