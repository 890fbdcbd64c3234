"""Checkpoints as models. A model's first call leases a server, so a cached rerun starts nothing."""

from pathlib import Path
from typing import Self

from anyio import to_thread
from msgspec.structs import replace

from mtbench_backends.activity import Activity
from mtbench_backends.errors import UsageError
from mtbench_backends.model.contract import Model
from mtbench_backends.network import Network
from mtbench_backends.serving.checkpoints import Checkpoint, CheckpointFinder, given_template
from mtbench_backends.serving.gpus import LocalGpus
from mtbench_backends.serving.host import Hosts
from mtbench_backends.serving.loader import Loader
from mtbench_backends.serving.scheduler import GpuClient, GpuScheduler
from mtbench_backends.serving.served import Served, ServedOptions
from mtbench_backends.serving.server import START_SECONDS
from mtbench_backends.serving.settings import ServingSettings
from mtbench_backends.serving.spec_builder import SpecBuilder, engine_settings
from mtbench_backends.settings import ModelSettings

# How long a server that nobody wants is kept. A trainer's next save may be worth waiting for.
LINGER_SECONDS = 1.0
WATCHING_LINGER_SECONDS = 60.0


class Pool:
    """The package's entry point: it makes a `Model` of each checkpoint, and owns their GPUs."""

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
            raise UsageError(
                "--gpus cannot be used with --ray, because the Ray cluster chooses the GPUs. "
                "Remove one of the two."
            )
        self._loader = Loader(network, activity, log_folder.absolute())
        linger = WATCHING_LINGER_SECONDS if watching else LINGER_SECONDS
        hosts = self._hosts()
        self._scheduler = GpuScheduler(hosts, self._loader, activity, linger)
        self._spec_builder = SpecBuilder(settings, hosts, self._scheduler, activity)
        # By file. One that is edited counts from the next run.
        self._templates: dict[str, str] = {}
        engine_settings(settings, ModelSettings(), "")  # Refuses the run's, if they are bad.

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._scheduler.close()

    async def check(self, own: ModelSettings, label: str) -> None:
        """Raise if no checkpoint could be served with these settings. Nothing is started."""
        settings = self._settings
        await self._spec_builder.check_machine(engine_settings(settings, own, label))
        # Making a finder checks --tokenizer and --chat-template.
        await to_thread.run_sync(CheckpointFinder, settings, self._activity, abandon_on_cancel=True)
        self._own_template(own, label)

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
        engine = engine_settings(self._settings, model_settings, checkpoint.label)
        if model_settings.chat_template is not None:
            template = self._own_template(model_settings, checkpoint.label)
            checkpoint = replace(checkpoint, template=template)
        order = self._loader.register_checkpoint()
        client = GpuClient(order, checkpoint.label, judge, engine.tensor_parallel, seconds)
        return Served(
            ServedOptions(checkpoint, revision, model_settings, engine, own_sampling),
            client,
            self._spec_builder,
            self._scheduler,
            self._network,
            self._activity,
        )

    def summary(self) -> str | None:
        loader, scheduler = self._loader, self._scheduler
        if not (loader.starts and scheduler.held_seconds):
            return None
        share = scheduler.generating_seconds / scheduler.held_seconds
        device = "GPU" if any(scheduler.gpu_seconds.values()) else "server"
        return (
            f"{_count(loader.starts, 'server start')}, {_count(loader.swaps, 'swap')} of weights; "
            f"{share:.0%} of {device} time spent generating"
        )

    def _own_template(self, own: ModelSettings, label: str) -> str | None:
        if not (file := own.chat_template):
            return None
        if file not in self._templates:
            self._templates[file] = given_template(file, f"chat_template of {label}")
        return self._templates[file]

    def _hosts(self) -> Hosts:
        settings = self._settings
        if settings.ray:
            from mtbench_backends.serving.cluster import Cluster

            return Cluster(settings.ray, self._activity)
        return LocalGpus(settings.gpus, self._activity)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
