"""The answers whose verdicts are in batches, for servers that cannot show their weights.

Asked again, such a server words some answers differently. Each run would then submit new
judgments in place of collecting the last ones, so the run that collects keeps the stored answers.
A batch records whose answers its run had, and all else is read from how the batch now stands.
"""

import time
from collections.abc import Iterable, Sequence

from mtbench.folder.select import among, result_of
from mtbench.folder.store import RunFolder
from mtbench.running.models import Candidate
from mtbench.statistics.gaps import standing
from mtbench_backends.batching.ledger import Batch
from mtbench_backends.identity.candidate import ProbedCandidate
from mtbench_backends.identity.hosted import Stated
from mtbench_backends.store.jsonl import digest

# A batch that nobody has collected after this is taken to have been abandoned.
_LONGEST = 7 * 86_400


def revisions_of(candidates: Iterable[Candidate]) -> dict[str, str]:
    """For a new batch to record."""
    return {
        _key(each.label, each.source): each.identity.rpartition("#")[2]
        if each.model.revision or isinstance(each.model, Stated)
        else ""
        for each in candidates
        if each.identity
    }


def submitted_revision(batches: Iterable[Batch], label: str, source: str) -> str:
    """The #REV of its answers in the latest of these batches that has any, or ""."""
    key = _key(label, source)
    ours = (batch for batch in batches if key in batch.candidates)
    latest = max(ours, key=lambda batch: batch.at, default=None)
    return latest.candidates[key] if latest else ""


def keep_submitted_answers(
    folder: RunFolder, batches: Iterable[Batch], candidates: Sequence[Candidate]
) -> None:
    """Call before they are identified.

    Those that were sent together are kept together. If one whose verdicts are all in answered
    afresh, the command would have a new batch to wait for each time that it collected the last.
    """
    awaited = [
        batch
        for batch in batches
        if batch.candidates
        and _is_uncollected(folder, batch)
        and any(_waits_for(folder, each, batch) for each in candidates)
    ]
    for each in candidates:
        if isinstance(each.model, ProbedCandidate):
            each.model.revision = submitted_revision(awaited, each.label, each.source)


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
    results = (result_of(folder, plan, among({grading.id})) for plan, grading in gradings)
    return any(standing(result)[0] == "unfinished" for result in results)


def _key(label: str, source: str) -> str:
    """A digest, since the ledger holds no address."""
    return digest([label, source])
