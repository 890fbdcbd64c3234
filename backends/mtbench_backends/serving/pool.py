"""Checkpoints as models. A model's first call leases a server, so a cached rerun starts nothing."""

from pathlib import Path
from typing import Self

from anyio import to_thread

from mtbench_backends.activity import Activity
from mtbench_backends.errors import UsageError
from mtbench_backends.model.contract import Model
from mtbench_backends.network import Network
from mtbench_backends.serving.checkpoints import Checkpoint, Finder
from mtbench_backends.serving.gpus import LocalGpus, check_gpus
from mtbench_backends.serving.host import Hosts
from mtbench_backends.serving.leases import Claim, Leases
from mtbench_backends.serving.loader import Loader
from mtbench_backends.serving.planner import Planner
from mtbench_backends.serving.served import Served, Wanted
from mtbench_backends.serving.server import START_SECONDS
from mtbench_backends.serving.settings import ServingSettings
from mtbench_backends.settings import ModelSettings

# How long a server that nobody wants is kept. A trainer's next save may be worth waiting for.
LINGER_SECONDS = 1.0
WATCHING_LINGER_SECONDS = 60.0


class Pool:
    def __init__(
        self,
        settings: ServingSettings,
        network: Network,
        activity: Activity,
        log_folder: Path,
        *,
        watching: bool = False,
    ) -> None:
        self._network, self._activity = network, activity
        self._settings = settings
        if settings.ray and settings.gpus:
            raise UsageError("--gpus names this machine's GPUs, and with --ray the cluster chooses")
        self._loader = Loader(network, activity, log_folder.absolute())
        linger = WATCHING_LINGER_SECONDS if watching else LINGER_SECONDS
        self._leases = Leases(self._hosts(), self._loader, activity, linger)
        self._planner = Planner(settings, self._leases, activity)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._leases.close()

    async def check(self) -> None:
        """Raise if the settings could serve no checkpoint. Nothing is started."""
        settings = self._settings
        self._planner.check_engine()
        if not settings.ray:
            await check_gpus(settings.gpus, settings.tensor_parallel)
        await to_thread.run_sync(Finder, settings, self._activity, abandon_on_cancel=True)

    def model(
        self,
        checkpoint: Checkpoint,
        model_settings: ModelSettings,
        *,
        revision: str | None = None,
        judge: bool = False,
        own_sampling: bool = False,
    ) -> Model:
        """With `own_sampling`, the checkpoint's generation config is part of its identity."""
        seconds = max(START_SECONDS, model_settings.wait or 0)
        claim = Claim(self._loader.enrol(), checkpoint.label, judge, seconds)
        return Served(
            Wanted(checkpoint, revision, model_settings, own_sampling),
            claim,
            self._planner,
            self._leases,
            self._network,
            self._activity,
        )

    def summary(self) -> str | None:
        loader, leases = self._loader, self._leases
        if not (loader.starts and leases.held_seconds):
            return None
        share = leases.generating_seconds / leases.held_seconds
        device = "GPU" if any(leases.gpu_seconds.values()) else "server"
        return (
            f"{_count(loader.starts, 'server start')}, {_count(loader.swaps, 'swap')} of weights; "
            f"{share:.0%} of {device} time spent generating"
        )

    def _hosts(self) -> Hosts:
        settings = self._settings
        if settings.ray:
            from mtbench_backends.serving.cluster import Cluster

            return Cluster(settings.ray, settings.tensor_parallel, self._activity)
        return LocalGpus(settings.gpus, settings.tensor_parallel, self._activity)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
