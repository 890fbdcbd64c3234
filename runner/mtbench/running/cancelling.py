"""--cancel-batches. It needs only the run folder and the providers' keys, and calls no model."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from mtbench.config import names_work
from mtbench.running.names import ModelName, parse_name
from mtbench.running.origin import how_to_resume, source_of
from mtbench.running.submitted import submitted_revision
from mtbench.running.tables import Tables
from mtbench.settings import Role, RunSettings
from mtbench.statistics.summary import summarise
from mtbench.statistics.types import Report
from mtbench_backends.activity import Activity
from mtbench_backends.batching.ledger import Batch
from mtbench_backends.errors import Error, Status, UsageError
from mtbench_backends.network import Network
from mtbench_backends.settings import CostSettings
from mtbench_backends.wire.providers import PROVIDERS

NOT_EVALUATED = "nothing is answered or judged with --cancel-batches"


async def cancel_batches(settings: RunSettings, on_notice: Callable[[str], None]) -> Report:
    """Raises if any batch may still be running, once all the others are cancelled."""
    activity, named, tables = Activity(on_notice), _named(settings), Tables(settings)

    async def cancel(provider: str, name: str) -> Error | None:
        ours = [each for each in named if (each[0].where, each[0].name) == (provider, name)]
        # A key that was meant for another judge must not reach this provider.
        has_key = settings.judge_key_env or settings.judge_headers
        alone = not settings.judges and len({provider for provider, _ in pending}) == 1
        role: Role = "judge" if has_key and alone else "candidate"
        model, role = ours[0] if ours else (ModelName("provider", name, provider), role)
        try:
            # An unknown batch may only be under another key, unless this is the sender's command.
            table, batches = tables.of(model, role), pending[provider, name]
            await network.cancel_batches(provider, name, table, batches, give_up=bool(ours))
        except Error as error:
            return type(error)(f"cannot cancel the batches of {model.bare}: {error}")
        return None

    async with _network(settings, activity) as network:
        if not (pending := network.batches_to_cancel()):
            activity.tell(f"{settings.out} has no pending batch.")
        ends = await asyncio.gather(*(cancel(*each) for each in pending))
    if failures := sorted(filter(None, ends), key=lambda error: error.status):
        for error in failures[1:]:
            activity.tell(str(error))
        raise failures[0]

    report = replace(summarise([]), notices=activity.notices)
    if not names_work(settings):
        return replace(report, complete=True, status=Status.DONE)
    cancelled = [batch for batches in pending.values() for batch in batches]
    activity.tell(how_to_resume(settings, _revisions(cancelled, named), cancelled=True))
    return replace(report, complete=False, status=Status.WORK_REMAINS, problems=[NOT_EVALUATED])


async def list_batches(settings: RunSettings, tell: Callable[[str], None]) -> None:
    """For --dry-run. It asks no provider."""
    async with _network(settings, Activity(tell)) as network:
        pending = network.batches_to_cancel()
    if not pending:
        tell(f"{settings.out} has no pending batch.")
    for (provider, name), batches in pending.items():
        for batch in batches:
            tell(
                f"Without --dry-run, this cancels a batch of {provider}:{name} with "
                f"{len(batch.requests):,} requests ({batch.id or 'its receipt was lost'})."
            )


def _network(settings: RunSettings, activity: Activity) -> Network:
    if not (out := Path(settings.out)).is_dir():
        raise UsageError(f"there is no run folder {out}; name it with --out")
    return Network(activity, CostSettings(cancel_batches=True), out)


def _named(settings: RunSettings) -> list[tuple[ModelName, Role]]:
    parts = [table.get(part) for table in settings.model.values() for part in ("small", "large")]
    roles: dict[Role, list[object]] = {
        "judge": [*settings.judges],
        "candidate": [*settings.models, settings.baseline],
        "helper": [settings.references, *parts],
    }
    named = []
    for role, models in roles.items():
        for written in models:
            if isinstance(written, str):
                with suppress(UsageError):  # Such as a checkpoint that is gone.
                    named.append((parse_name(written, PROVIDERS), role))
    return named


def _revisions(batches: list[Batch], named: list[tuple[ModelName, Role]]) -> dict[str, str]:
    served = [name for name, role in named if role != "judge" and not name.revision]
    return {
        source: revision
        for name in served
        for source in [source_of(name)]
        if (revision := submitted_revision(batches, name.label or name.name, source))
    }
