"""What a run does about the batches that earlier runs sent: keep their answers, or cancel them.

A server that cannot show its weights words some answers differently when it is asked again. Each
run would then submit new judgments in place of collecting the last ones, so the run that collects
keeps the stored answers. A batch records whose answers its run had.
"""

import asyncio
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from mtbench.config import has_work
from mtbench.folder.select import GradingFilter, result_of
from mtbench.folder.store import RunFolder
from mtbench.running.model_names import ModelName, ModelTables, parse_name
from mtbench.running.models import Candidate
from mtbench.running.origin import how_to_resume, revisions_to_add, source_of
from mtbench.settings import Role, RunSettings
from mtbench.statistics.gaps import state_and_gaps
from mtbench.statistics.summary import summarise
from mtbench.statistics.types import Report
from mtbench_backends.activity import Activity
from mtbench_backends.batching.ledger import Batch
from mtbench_backends.errors import Error, Status, UsageError
from mtbench_backends.identity.models import is_pinned, keep_submitted_revision
from mtbench_backends.network import Network
from mtbench_backends.settings import CostSettings
from mtbench_backends.store.jsonl import digest
from mtbench_backends.wire.providers import PROVIDERS

NOT_EVALUATED = "--cancel-batches only cancels, so nothing is answered or judged"
# A batch that nobody has collected after this is taken to have been abandoned.
_LONGEST = 7 * 86_400


class AnsweringModels:
    """The models that answer in a run, which are the `Candidates` of the batches that it sends."""

    def __init__(self) -> None:
        self._models: list[Candidate] = []

    def __iter__(self) -> Iterator[Candidate]:
        return iter(self._models)

    def add(self, model: Candidate) -> None:
        self._models.append(model)

    def revisions_for_batch(self) -> dict[str, str]:
        identified = (each for each in self._models if each.identity)
        return {_key(each.label, each.source): _revision_to_record(each) for each in identified}


def _revision_to_record(candidate: Candidate) -> str:
    """Empty if a later run can find its answers without a #REV."""
    needs_one = candidate.model.resume_revision or is_pinned(candidate.model)
    return candidate.identity.rpartition("#")[2] if needs_one else ""


def submitted_revision(batches: Iterable[Batch], label: str, source: str) -> str:
    """The #REV of its answers in the latest of these batches that has any, or ""."""
    key = _key(label, source)
    ours = (batch for batch in batches if key in batch.candidates)
    latest = max(ours, key=lambda batch: batch.at, default=None)
    return latest.candidates[key] if latest else ""


def keep_submitted_answers(
    folder: RunFolder, batches: Iterable[Batch], candidates: AnsweringModels
) -> None:
    """Call before they are identified.

    Those that were sent together are kept together. If one whose verdicts are all in answered
    again, the command would have a new batch to wait for each time that it collected the last.
    """
    awaited = [
        batch
        for batch in batches
        if batch.candidates
        and _is_uncollected(folder, batch)
        and any(_waits_for(folder, each, batch) for each in candidates)
    ]
    for each in candidates:
        keep_submitted_revision(each.model, submitted_revision(awaited, each.label, each.source))


def _is_uncollected(folder: RunFolder, batch: Batch) -> bool:
    if batch.cancelled or time.time() - batch.at > _LONGEST:
        return False
    # A command also fetches the batches of others, and leaves their replies unread.
    return batch.pending or (
        batch.replies > 0 and not any(map(folder.journal.find, batch.requests))
    )


def _waits_for(folder: RunFolder, candidate: Candidate, batch: Batch) -> bool:
    plans = folder.plans.get(candidate.label, [])
    if not plans or _key(candidate.label, candidate.source) not in batch.candidates:
        return False
    latest = [plan for plan in plans if plan.identity == plans[-1].identity]
    # Not those in which it is the opponent: a baseline may have games that were abandoned.
    gradings = [(p, each) for p in latest for each in folder.gradings[p.id] if each.plan == p.id]
    if batch.ended and any(grading.at > batch.at for _, grading in gradings):
        return False  # The answers have since been judged in another way, so nobody will read it.
    results = (result_of(folder, plan, GradingFilter({grading.id})) for plan, grading in gradings)
    return any(state_and_gaps(result)[0] == "unfinished" for result in results)


def _key(label: str, source: str) -> str:
    """A digest, since the ledger holds no address."""
    return digest([label, source])


async def cancel_batches(settings: RunSettings, activity: Activity) -> tuple[Report, str]:
    """--cancel-batches. It needs only the run folder and the providers' keys, and calls no model.

    Returns the report, and how to resume if the command also names work.
    Raises if any batch may still be running, once all the others are cancelled.
    """
    named, tables = _named(settings), ModelTables(settings)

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
    if not has_work(settings):
        return replace(report, complete=True, status=Status.DONE), ""
    cancelled = [batch for batches in pending.values() for batch in batches]
    revisions = _revisions(cancelled, named)
    how = how_to_resume(settings, revisions, cancelled=True)
    report = replace(report, problems=[NOT_EVALUATED], notices=[*report.notices, how])
    return replace(report, complete=False, status=Status.WORK_REMAINS), how


async def list_batches(settings: RunSettings) -> None:
    """For --dry-run. It asks no provider."""
    async with _network(settings, activity := Activity()) as network:
        pending = network.batches_to_cancel()
    if not pending:
        activity.tell(f"{settings.out} has no pending batch.")
    for (provider, name), batches in pending.items():
        for batch in batches:
            activity.tell(
                f"Without --dry-run, this cancels a batch of {provider}:{name} with "
                f"{len(batch.requests):,} requests ({batch.id or 'its id is unknown'})."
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
        for argument in models:
            if isinstance(argument, str):
                with suppress(UsageError):  # Such as a checkpoint that is gone.
                    named.append((parse_name(argument, PROVIDERS), role))
    return named


def _revisions(batches: list[Batch], named: list[tuple[ModelName, Role]]) -> dict[str, str]:
    served = [name for name, role in named if role != "judge" and not name.revision]
    models = [(name.label or name.name, source_of(name)) for name in served]
    return revisions_to_add([(*each, submitted_revision(batches, *each)) for each in models])
