"""The stand-ins that --dry-run puts in place of models."""

from collections.abc import Iterator
from itertools import chain, islice

from mtbench.folder.store import RunFolder
from mtbench.settings import ModelTable
from mtbench_backends.model.contract import Model
from mtbench_backends.rehearsal import Rehearsal
from mtbench_backends.store.journal import CallRow

# The typical tokens of published replies: on MT-Bench, and on Arena-Hard.
_ANSWER = (330, 620)
_JUDGMENT = (180, 930)
_MOST_REPLIES = 1000
_MOST_RELATIVES = 3


def rehearsed(model: Model, folder: RunFolder, table: ModelTable, *, judge: bool) -> Model:
    def stored(identity: str) -> list[CallRow]:
        """Its own replies first. A new checkpoint is most like those before it."""
        relatives = islice(_relatives(folder, identity), _MOST_RELATIVES)
        for each in chain([identity], relatives):
            replies = folder.journal.replies_of(each, table.affecting_replies())
            if rows := [row for _, row in islice(replies, _MOST_REPLIES)]:
                return rows
        return []

    return Rehearsal(model, stored, _JUDGMENT if judge else _ANSWER, table.effort)


def _relatives(folder: RunFolder, identity: str) -> Iterator[str]:
    """Other weights under the same name, the latest first."""

    def name(identity: str) -> str:
        return "checkpoint" if identity.startswith("checkpoint:") else identity.partition("#")[0]

    known = [(plan.at, plan.identity) for plans in folder.plans.values() for plan in plans]
    known += [(g.at, g.protocol["judge"]) for each in folder.gradings.values() for g in each]
    for other in dict.fromkeys(other for _, other in sorted(known, reverse=True)):
        if other != identity and name(other) == name(identity):
            yield other
