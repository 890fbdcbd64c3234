"""From models as the user wrote them to models that can be called."""

import inspect
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from anyio import to_thread

from mtbench.pipeline.context import Context, Participant
from mtbench.session.names import ModelName, parse_name
from mtbench.session.tables import Tables
from mtbench.settings import ModelTable, Role, RunSettings, Written
from mtbench_backends.cascade import Cascade
from mtbench_backends.errors import UsageError
from mtbench_backends.function import Function, FunctionModel
from mtbench_backends.hosted import Hosted, Probed
from mtbench_backends.model import Model
from mtbench_backends.rehearsal import Rehearsal
from mtbench_backends.remote import PROVIDERS, Network
from mtbench_backends.revisions import Revisions
from mtbench_backends.serving.settings import ServingSettings

if TYPE_CHECKING:
    from mtbench_backends.serving.checkpoints import Checkpoint
    from mtbench_backends.serving.pool import Pool

# For --dry-run: the mean lengths of published answers and judgments, and a reply's last line.
_TYPICAL_ANSWER = (330, "")
_TYPICAL_JUDGMENT = (180, "Rating: [[5]] [[C]]")


@dataclass(frozen=True)
class AnswersFile:
    label: str
    path: Path
    revision: str | None


class Lineup:
    def __init__(
        self,
        settings: RunSettings,
        context: Context,
        network: Network,
        stack: AsyncExitStack,
        *,
        rehearse: bool,
    ) -> None:
        self.tables = Tables(settings)
        self.pool: Pool | None = None
        self._settings, self._context, self._network = settings, context, network
        self._stack, self._rehearse = stack, rehearse
        self._revisions = Revisions(context.folder.path / "revisions", context.activity.tell)
        stack.callback(self._revisions.close)

    def parse(self, written: Written) -> ModelName | Function:
        if inspect.iscoroutinefunction(written):
            return Function(written, getattr(written, "__name__", "function"))
        if not isinstance(written, str | Function):
            raise UsageError(f"a model is text, a path or an async function, not {written!r}")
        return parse_name(written, PROVIDERS) if isinstance(written, str) else written

    def label_of(self, name: ModelName | Function) -> str:
        return name.label if isinstance(name, Function) else name.label or name.default_label

    def is_checkpoint(self, name: ModelName | Function) -> bool:
        checkpoint = isinstance(name, ModelName) and name.kind == "checkpoint"
        return checkpoint and not self.tables.of(name, "candidate").small

    async def resolve(self, written: Written, role: Role) -> list[Participant | AnswersFile]:
        name = self.parse(written)
        table = self.tables.of(name, role)
        if isinstance(name, Function):
            return [self._enlist(name.label, FunctionModel(name, table), table, role)]
        label = self.label_of(name)
        if name.kind == "answers":
            return [AnswersFile(label, Path(name.name), name.revision)]
        if table.small or table.large:
            return [self._enlist(label, await self._cascade(label, table, role), table, role)]
        if name.kind != "checkpoint":
            return [self._enlist(label, self._hosted(name, label, table, role), table, role)]

        from mtbench_backends.serving.checkpoints import find_checkpoints

        serving = self._settings if role == "candidate" else ServingSettings()
        found = await to_thread.run_sync(
            find_checkpoints, name.name, serving, self._context.activity, abandon_on_cancel=True
        )
        return [await self._served(name, each, role, alone=len(found) == 1) for each in found]

    async def one(self, written: Written, role: Role, purpose: str) -> Participant:
        found = await self.resolve(written, role)
        if len(found) != 1 or isinstance(found[0], AnswersFile):
            raise UsageError(f"{purpose} must be one model that can be called")
        return found[0]

    async def watch(self, names: list[ModelName]) -> AsyncIterator[Participant]:
        from mtbench_backends.serving.watch import watch

        settings, sources = self._settings, [name.name for name in names]
        if len(names) > 1 and any(name.label or name.revision for name in names):
            raise UsageError("when --watch follows several folders, they take no LABEL= or #REV")
        async for found in watch(sources, settings, self._context.activity, settings.watch_idle):
            name = names[0] if len(names) == 1 else ModelName("checkpoint", found.source)
            yield await self._served(name, found, "candidate", alone=False)

    def _hosted(self, name: ModelName, label: str, table: ModelTable, role: Role) -> Model:
        judge = role == "judge"
        if name.kind == "server":
            remote = self._network.server(name.name, name.where, table, judge=judge)
        else:
            remote = self._network.provider(name.where, name.name, table, judge=judge)
        identity = f"server:{name.name}" if name.kind == "server" else name.bare
        if name.kind == "provider" and (remote.official or judge) and not name.revision:
            return Hosted(remote, identity)
        return Probed(
            remote, identity, self._revisions, label=label, stated=name.revision, judge=judge
        )

    async def _cascade(self, label: str, table: ModelTable, role: Role) -> Model:
        if role != "candidate" or not (table.small and table.large):
            raise UsageError(f"{label}: a cascade is a candidate, and names both small and large")
        small = await self.one(table.small, "helper", f"{label}'s small")
        large = await self.one(table.large, "helper", f"{label}'s large")
        return Cascade(small, large, table.thresholds)

    async def _served(
        self, name: ModelName, checkpoint: "Checkpoint", role: Role, *, alone: bool
    ) -> Participant:
        from mtbench_backends.serving.pool import Pool

        if name.revision and not alone:
            raise UsageError(f"#{name.revision} cannot stand for every checkpoint in {name.name}")
        label = checkpoint.label
        if name.label:
            label = name.label if alone else f"{name.label}/{label.rpartition('/')[2]}"
        table = self.tables.of(name, role, label)
        if self.pool is None:
            logs = self._context.folder.path / "logs"
            settings, activity = self._settings, self._context.activity
            pool = Pool(settings, self._network, activity, logs, watching=settings.watch)
            self.pool = await self._stack.enter_async_context(pool)
        model = self.pool.model(checkpoint, table, revision=name.revision, judge=role == "judge")
        participant = self._enlist(label, model, table, role)
        participant.step, participant.path = checkpoint.step, checkpoint.path.resolve()
        return participant

    def _enlist(self, label: str, model: Model, table: ModelTable, role: Role) -> Participant:
        if table.system and role != "candidate":
            raise UsageError(f"{label}: only a candidate takes a system prompt")
        if self._rehearse and not isinstance(model, Cascade):
            model = Rehearsal(model, *(_TYPICAL_JUDGMENT if role == "judge" else _TYPICAL_ANSWER))
        participant = Participant(self._context.folder.journal, model, label, table)
        self._context.participants.append(participant)
        return participant
