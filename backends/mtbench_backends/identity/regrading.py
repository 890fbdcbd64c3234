"""Whether a judge still grades as it did, by having it grade a few stored items again.

This is Wald's sequential test, of no shift against a shift that would matter. A judge that
repeats itself is passed after a few items, and only a doubtful one is asked for more.
"""

import asyncio
import math
import time
from collections.abc import Iterable
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from mtbench_backends.calls import Backend, Reply, Request
from mtbench_backends.errors import Refused, Transient, Unavailable
from mtbench_backends.identity.guard import CheckedBackend, Guard
from mtbench_backends.identity.history import ModelHistory, UnstoredReplies
from mtbench_backends.identity.probe import gather_or_cancel
from mtbench_backends.model.contract import VerdictReader
from mtbench_backends.remote import Remote
from mtbench_backends.store.journal import CallRow
from mtbench_backends.store.jsonl import digest

_SECONDS = 600.0  # In a longer run, a judge regrades this often, and before a score.
_SECONDS_WITH_BATCHES = 12 * 3600.0
ROUNDS = (3, 8, 16, 32, 48, 64, 96)  # The items that have been graded again after each.
_READ = 256  # Stored replies that they are chosen from.
_READ_FOR_FOLLOW_UPS = 10_000  # A batch's come after all its judgments.
# Shares of the scale. On ratings from 1 to 10, the first is 0.9 points.
_SHIFT, _SHIFT_IN_GAMES = 0.1, 1 / 3
_SHIFT_IN_PASSES, _FEWEST_PASSES = 0.15, 32  # A shift of that size leaves 32 alike once in 180.
_USUAL_NOISE = 0.06  # Assumed of a judge until its own shows, with the weight of two items.
# Log odds. A false alarm pays for every judgment again, and a miss gives a wrong result.
_ODDS_OF_ANOTHER, _ODDS_OF_THE_SAME = 9.0, 6.0
_SCATTERED = 0.4  # A mean difference that no judge has from itself, whatever its direction.
_LONG = 200  # Characters that only the same weights would write again.


class GradedItem(NamedTuple):
    """A stored item."""

    place: int
    request: Request
    judgment: str
    verdict: Reply  # The judgment, or the reply to its follow-up.
    share: float


class Regrader:
    """Decides when a judge must regrade, has it do so, and tells the guard if it has changed."""

    def __init__(
        self,
        history: ModelHistory,
        remote: Remote,
        guard: Guard,
        reader: VerdictReader,
        same_at: float = 0.0,
    ) -> None:
        self._history, self._remote, self._guard = history, remote, guard
        self._reader = reader
        self._regrading = asyncio.Lock()
        self._same_at = same_at  # When it was last known to be the judge of its stored replies.
        self._judged_since_regrading = False

    @property
    def is_due(self) -> bool:
        remote = self._remote
        if remote.deferred:  # The runs that send and collect a batch regrade once, by its row.
            last = max(self._same_at, self._guard.revision.at)
            return time.time() - last > _SECONDS_WITH_BATCHES and not remote.only_batches
        return time.time() - self._same_at > _SECONDS

    def mark_unchanged(self, at: float) -> None:
        """It was the judge of its stored replies at this time."""
        self._same_at = at

    def count_verdict(self) -> None:
        self._judged_since_regrading = True

    async def confirm(self) -> None:
        """Before a score. Raises if the new verdicts may be another judge's."""
        if self._judged_since_regrading:
            await self.regrade_if_due()
        self._guard.raise_doubt()

    async def regrade_if_due(self) -> None:
        if self.is_due:
            async with self._regrading:
                if self.is_due:
                    await self.regrade()

    async def regrade(self) -> None:
        guard, deferred = self._guard, self._remote.deferred
        if guard.doubt:
            return
        began = time.time()
        try:
            alike = await self._grades_like_trusted_replies()
        except Transient as error:  # Or every call that waits would try again in turn.
            guard.stop(Unavailable(str(error)))
            return
        except Unavailable:  # Nothing new can be sent now, but a batch can still be collected.
            if not deferred:
                raise
            self._same_at = began
            return
        if not alike:
            guard.model_changed("it now gives different verdicts on items that it graded before")
            return
        self.mark_unchanged(began)
        self._judged_since_regrading = False
        if deferred and not guard.doubt:
            self._history.add(replace(guard.revision, at=began))

    async def _grades_like_trusted_replies(self) -> bool:
        guard = self._guard
        stored = self._history.stored(guard.identity, oldest_first=True)
        trusted = (call for ref, call in stored if guard.trusts(ref, call.at))
        return await regrades_alike(self._history, self._remote, self._reader, trusted)


class RegradedBackend(Struct, frozen=True):
    """The `CheckedBackend` of a judge that grades stored items again whenever that is due."""

    backend: CheckedBackend
    regrader: Regrader

    @property
    def guard(self) -> Guard:
        return self.backend.guard

    async def __call__(self, request: Request) -> Reply:
        await self.regrader.regrade_if_due()
        reply = await self.backend(request)
        self.regrader.count_verdict()
        return reply

    async def confirm(self) -> None:
        await self.backend.confirm()
        await self.regrader.confirm()

    async def finish(self) -> None:
        await self.backend.finish()


async def regrades_alike(
    history: ModelHistory, remote: Remote, reader: VerdictReader, stored: Iterable[CallRow]
) -> bool:
    """`stored` begins with the oldest, so that a slow drift adds up until it shows."""
    if (items := oldest_graded(stored, reader)) and remote.deferred:
        history.tell(
            f"To check that the judge {history.label} has not changed, a few stored "
            "items are graded again outside the batch, at full price."
        )
    # A stored request has no key, so it joins no batch.
    return await grades_alike(items, remote, reader, history.unstored)


async def grades_alike(
    items: list[GradedItem], judge: Backend, reader: VerdictReader, unstored: UnstoredReplies
) -> bool:
    """The cost of the new replies is counted in `unstored`."""
    shift = _SHIFT_IN_PASSES if reader.pass_or_fail else None
    if _shift_in([item.share for item in items]) < _SHIFT_IN_GAMES:
        items.sort(key=lambda item: item.share in (0, 1))  # These can move only one way.
    # Further samples tell little: they are repeats, or the gate's controls, which any judge passes.
    items.sort(key=lambda item: item.request.sample > 0)

    async def ask(request: Request) -> Reply:
        unstored.discard(reply := await judge(request))
        return reply

    async def again(item: GradedItem) -> tuple[Reply, float | None]:
        try:
            reply = await ask(item.request)
            share = reader.share_of_scale(reply, item.verdict)
            if share is None and (more := reader.follow_up(item.request, reply, item.verdict)):
                share = reader.share_of_scale(await ask(more), item.verdict)
        except Refused:
            return Reply(""), None
        return reply, share

    fresh: list[tuple[Reply, float | None]] = []
    for count in ROUNDS:
        fresh += await gather_or_cancel(map(again, items[len(fresh) : count]))
        both = list(zip(items, fresh, strict=False))
        if all(old.judgment == new.text and len(new.text) >= _LONG for old, (new, _) in both):
            return True
        pairs = [(old.share, now) for old, (_, now) in both if now is not None]
        if count > ROUNDS[0] and not pairs and all(new.finish == "length" for new, _ in fresh):
            return True  # It will give no verdict to set against the old ones, either.
        last = count >= min(len(items), ROUNDS[-1])
        enough = last or (count >= _FEWEST_PASSES if shift else count > ROUNDS[0])
        if enough and (verdict := decide(pairs, last=last, shift=shift)) is not None:
            return verdict
    raise AssertionError("the last round always decides")


def oldest_graded(stored: Iterable[CallRow], reader: VerdictReader) -> list[GradedItem]:
    """Those that needed a follow-up keep their place, since they may all have one verdict."""
    items: list[GradedItem] = []
    unread: dict[tuple[str, int | None], int] = {}  # The places of judgments with no verdict.
    end = math.inf
    for place, call in enumerate(stored):
        if len(items) >= _READ:
            end = min(end, place)
            if not unread or place > end + _READ_FOR_FOLLOW_UPS:
                break
        request, reply = call.request, call.reply
        if not reply:
            continue
        messages = request.messages
        if all(message["role"] != "assistant" for message in messages):
            if place >= end:
                continue
            if (share := reader.share_of_scale(reply, reply)) is None:
                unread[digest(messages), request.seed] = place
            else:
                items.append(GradedItem(place, request, reply.text, reply, share))
        elif messages[-2:-1] and messages[-2]["role"] == "assistant":
            # A follow-up holds the judgment, so any judge would repeat it. Begin from the prompt.
            began = unread.pop((digest(messages[:-2]), request.seed), None)
            if began is not None and (share := reader.share_of_scale(reply, reply)) is not None:
                first = replace(request, messages=messages[:-2], frame=None)
                items.append(GradedItem(began, first, messages[-2]["content"], reply, share))
    return sorted(items, key=lambda item: item.place)[:_READ]


def decide(
    pairs: list[tuple[float, float]], *, last: bool, shift: float | None = None
) -> bool | None:
    """Whether these old and new grades are one judge's. None asks for more, unless `last`."""
    if not pairs:
        return False if last else None
    moves, count = [now - then for then, now in pairs], len(pairs)
    mean, scatter = fmean(moves), fmean(map(abs, moves))
    shift = shift or _shift_in([grade for pair in pairs for grade in pair])
    variance = (sum((move - mean) ** 2 for move in moves) + 2 * _USUAL_NOISE**2) / (count + 1)
    odds = count * shift * (abs(mean) - shift / 2) / variance
    if last:
        return odds <= 0 and scatter < _SCATTERED
    if odds >= _ODDS_OF_ANOTHER:
        return False
    return True if odds <= -_ODDS_OF_THE_SAME and scatter < 0.75 * _SCATTERED else None


def _shift_in(grades: list[float]) -> float:
    """Games have only a few grades, far apart, so one changed mind must not count as a shift."""
    steps = [higher - lower for lower, higher in pairwise(sorted(set(grades)))]
    return min(max(min(steps, default=0) / 2, _SHIFT), _SHIFT_IN_GAMES)
