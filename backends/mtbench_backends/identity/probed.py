"""Trackers that rest on a probe: a probed candidate and a probed judge.

Where the probe neither proves a stored revision nor rules it out, a candidate is asked its stored
answers again, as those are cheap. A judge goes on, and regrades before its first new verdict.
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from msgspec import Struct

from mtbench_backends.calls import Reply, Request, with_calls
from mtbench_backends.errors import Refused, Transient, Unavailable
from mtbench_backends.identity.guard import CheckedBackend, Guard, GuardedBackend, Identified
from mtbench_backends.identity.history import ModelHistory, ProbedModel, UnstoredReplies
from mtbench_backends.identity.matching import (
    RevisionMatcher,
    alias_notices,
    find_aliases,
    weights_of,
)
from mtbench_backends.identity.monitor import Monitor, ProbedRevisionLog
from mtbench_backends.identity.probe import (
    ProbeResult,
    conversations_differ,
    gather_or_cancel,
    has_conversation,
)
from mtbench_backends.identity.regrading import RegradedBackend, Regrader, regrades_alike
from mtbench_backends.identity.revisions import Revision
from mtbench_backends.identity.server import DriftDetector, FirstProbe, take_first_probe
from mtbench_backends.model.contract import VerdictReader
from mtbench_backends.remote import Remote
from mtbench_backends.store.journal import CallRow

# Characters of stored answers. MT-Bench's greedy ones come to about the most. With less than the
# least, they would repeat under other weights too, so sampled ones must repeat as well.
_LEAST_TEXT, _MOST_TEXT = 2_000, 150_000
_LAST_REPLIES = 3  # Of a stopped run, asked again to confirm the rest.
_LATER_TURNS = 5
_ONE_POINT = 0.12  # Of a judge's scale.


class StoppedRun(Struct, frozen=True):
    """An earlier run with replies that no probe followed.

    The weights may have been swapped before it stopped, and swapped back since.
    """

    run: str
    row: Revision
    unconfirmed: list[CallRow]  # The latest first.


class Replayer:
    """Asks stored requests again. Should the stored replies not stand, the new ones are used."""

    def __init__(
        self, remote: Remote, unstored: UnstoredReplies, reader: VerdictReader | None = None
    ) -> None:
        """Only a judge has a `reader`."""
        self._remote, self._unstored, self._reader = remote, unstored, reader

    async def repeats(self, call: CallRow, first: FirstProbe) -> bool:
        """Whether the stored reply comes again. The probe says how exactly it must."""
        stored = call.reply
        assert stored
        if not (fresh := self._unstored.get(call.request)):
            try:
                fresh = await self._remote(call.request)
                self._unstored.keep(call.request, fresh)
            except Refused:
                return False
            finally:
                # The server may have restarted with other weights, and those may have replied
                # before the loss was noticed.
                if self._remote.lost_connections != first.lost_connections:
                    self._unstored.discard_all()
        if not self._reader:
            return _text(stored) == _text(fresh)
        if stored.text == fresh.text or first.result.fingerprint:
            return stored.text == fresh.text
        then, now = (self._reader.share_of_scale(each, stored) for each in (stored, fresh))
        return then is not None and now is not None and abs(now - then) < _ONE_POINT

    async def last_repeated(self, stopped: StoppedRun, first: FirstProbe) -> CallRow | None:
        """Ask its last replies again, and give the latest one up to which they repeat."""
        # Sampled replies may never repeat. Those after the last greedy one are then discarded.
        greedy = [call for call in stopped.unconfirmed if call.request.temperature == 0]
        for calls in (stopped.unconfirmed, greedy):
            repeats = (self.repeats(call, first) for call in calls[:_LAST_REPLIES])
            if calls and all(await gather_or_cancel(repeats)):
                return calls[0]
        return None


class Recogniser:
    """The steps of identifying a probed model that a candidate and a judge share."""

    def __init__(self, history: ModelHistory, remote: Remote, matcher: RevisionMatcher) -> None:
        self._history, self._remote, self._matcher = history, remote, matcher

    async def first_probe(self) -> FirstProbe:
        """The one that all later probes are compared with."""
        try:
            return await self._take_probe()
        except (Transient, Unavailable) as error:
            latest = self._matcher.last_used()
            if not latest or latest.doubt or not latest.id:
                raise
            hint = f"To use the stored replies without the server, add #{latest.id} to the model"
            raise Unavailable(f"{str(error).rstrip('.')}. {hint}") from error

    def claim_revision(self, match: Revision | None, first: FirstProbe) -> Revision:
        """This run's row for the stored revision that matched, or for a new one."""
        row = self._matcher.row_for(match, first.result, first.server.process)
        self._history.registry.claim(row.identity, self._history)
        return row

    def register(self, backend: CheckedBackend, first: FirstProbe) -> Identified:
        """Add it to the run's probed models, and tell the user if it equals one of those."""
        history, remote = self._history, self._remote
        model = ProbedModel(
            history.label,
            remote.name,
            remote.where,
            backend.guard.identity,
            history.judge,
            first.result,
        )
        aliases = find_aliases(model, history.registry.register(model))
        for notice in alias_notices(model, aliases):
            history.tell(notice)
        return Identified(backend, weights_of(model, aliases), first.server.engine, first.thinks)

    async def identify_for_dry_run(self) -> Identified:
        """Only a probe that costs nothing is taken, and no stored request is asked again."""
        matcher, thinks = self._matcher, False
        if self._remote.paid:
            match = matcher.latest()
        else:
            first = await self._take_probe()
            match, thinks = matcher.proved(first.result, first.server.process), first.thinks
            if not match and self._history.judge:
                match = matcher.likeliest(first.result)
        row = match or self._history.new_revision(matcher.name)
        self._history.registry.claim(row.identity, self._history)
        # With this log, an estimate leaves out the replies that were discarded.
        guard = Guard(self._history, ProbedRevisionLog(self._history, matcher, time.time()), row)
        return Identified(GuardedBackend(guard, self._remote), thinks=thinks)

    def stopped_runs(self, identity: str) -> Iterator[StoppedRun]:
        for run, row in self._matcher.recent_runs():
            if row.identity != identity or row.until is None or row.doubt:
                continue
            if run == self._history.run:  # Another label's. A probe follows those before any score.
                continue
            if unconfirmed := self._unconfirmed(identity, run, row.until):
                yield StoppedRun(run, row, unconfirmed)

    def settle(self, stopped: StoppedRun, *, confirmed_to: CallRow | None) -> None:
        """Record that its unconfirmed replies are kept up to this one, and discard the rest."""
        until = confirmed_to.at + 1e-6 if confirmed_to else stopped.row.until
        doubt = not confirmed_to or confirmed_to.at < stopped.unconfirmed[0].at
        self._history.revisions.amend(stopped.row, stopped.run, until=until, doubt=doubt)

    async def _take_probe(self) -> FirstProbe:
        # Noise from our own calls would cost a candidate its stored answers, and a judge little.
        return await take_first_probe(self._remote, retake_if_noisy=not self._history.judge)

    def _unconfirmed(self, identity: str, run: str, since: float) -> list[CallRow]:
        """The latest first."""
        tail = []
        for ref, call in self._history.stored(identity):
            if ref.file < run and call.at < since:
                break
            if ref.file == run and call.at >= since:
                tail.append(call)
        return tail


class ProbedJudge:
    def __init__(self, name: str, history: ModelHistory, remote: Remote) -> None:
        self._history, self._remote = history, remote
        self._matcher = RevisionMatcher(name, history)
        self._recogniser = Recogniser(history, remote, self._matcher)

    async def identify(self, reader: VerdictReader | None) -> Identified:
        assert reader
        history, remote, matcher, began = self._history, self._remote, self._matcher, time.time()
        first = await self._recogniser.first_probe()
        detector = DriftDetector(remote, first)
        proved = matcher.proved(first.result, first.server.process)
        unproved = None if proved else matcher.likeliest(first.result)
        row = self._recogniser.claim_revision(proved or unproved, first)
        for stopped in self._recogniser.stopped_runs(row.identity):
            last = await Replayer(remote, history.unstored, reader).last_repeated(stopped, first)
            stands = last and await self._is_judge_of(stopped, detector, reader)
            self._recogniser.settle(stopped, confirmed_to=last if stands else None)
        log = ProbedRevisionLog(history, matcher, began)
        guard = Guard(history, log, row)
        # An unproved judge regrades, but only if the run needs a new verdict.
        regrader = Regrader(history, remote, guard, reader, same_at=0.0 if unproved else began)
        monitor = Monitor(remote, guard, log, detector, regrader)
        return self._recogniser.register(RegradedBackend(monitor, regrader), first)

    async def identify_for_dry_run(self) -> Identified:
        return await self._recogniser.identify_for_dry_run()

    async def _is_judge_of(
        self, stopped: StoppedRun, detector: DriftDetector, reader: VerdictReader
    ) -> bool:
        """A judge that was swapped into a stopped run would repeat its last replies too."""
        history, remote, row, result = (
            self._history,
            self._remote,
            stopped.row,
            detector.first.result,
        )
        if not result.proves_weights_of(row.probe):
            if result.steady and result.probe != row.probe:
                return False
            kept = (
                call
                for ref, call in history.stored(row.identity, oldest_first=True)
                if not history.is_discarded(row.name, row.identity, ref, call.at)
            )
            if not await regrades_alike(history, remote, reader, kept):
                return False
        # A noisy judge's last replies need only come close, and so would a more lenient one's.
        unconfirmed = reversed(stopped.unconfirmed)
        if not (result.steady or await regrades_alike(history, remote, reader, unconfirmed)):
            return False
        return await detector.is_unchanged()


class ProbedCandidate:
    def __init__(self, name: str, history: ModelHistory, remote: Remote) -> None:
        # The #REV that resumes an unfinished run for free, where the server itself cannot say.
        self.resume_revision = ""
        self._history, self._remote = history, remote
        self._matcher = RevisionMatcher(name, history)
        self._recogniser = Recogniser(history, remote, self._matcher)
        self._replayer = Replayer(remote, history.unstored)

    def keep_submitted(self, id: str) -> None:
        """Verdicts on this revision's answers wait in a batch, so `identify` does not test it."""
        self.resume_revision = id

    async def identify(self, reader: VerdictReader | None) -> Identified:
        history, matcher, began = self._history, self._matcher, time.time()
        first = await self._recogniser.first_probe()
        detector = DriftDetector(self._remote, first)
        result, process = first.result, first.server.process

        match = matcher.proved(result, process)
        lacks_conversation = match and not has_conversation(match.probe)
        if match and lacks_conversation and not await self._later_turns_begin_alike(match):
            matcher.exclude(match.id)
            match = None
        repeated = False
        if not match and (likely := matcher.likeliest(result)):
            if self._awaits_verdicts(likely, result):
                history.tell(
                    f"The stored answers of {history.label} were submitted for batch judging, so "
                    "this run collects those verdicts without generating the answers again. If "
                    "the weights have changed, use another label."
                )
                match = likely
            elif await self._answers_repeat(likely, first):
                match, repeated = likely, True

        row = self._recogniser.claim_revision(match, first)
        for stopped in self._recogniser.stopped_runs(row.identity):
            last = await self._replayer.last_repeated(stopped, first)
            stands = last and await detector.is_unchanged()
            self._recogniser.settle(stopped, confirmed_to=last if stands else None)
        log = ProbedRevisionLog(history, matcher, began)
        # Its weights are known by better evidence, so a new name since the last run is no change.
        guard = Guard(history, log, row, check_name_across_runs=False)
        found = self._recogniser.register(Monitor(self._remote, guard, log, detector), first)
        provable = process or result.fingerprint
        self.resume_revision = "" if provable else row.id
        if lacks_conversation:  # From now on its stored probe has the conversation too.
            history.add(row)
        if repeated and provable:  # So that the next run knows it by its probe alone.
            history.add(row)
        return found

    async def identify_for_dry_run(self) -> Identified:
        return await self._recogniser.identify_for_dry_run()

    async def _later_turns_begin_alike(self, row: Revision) -> bool:
        """For a stored probe with no conversation. Rounding seldom changes a reply's opening."""
        # The opening of a tool call cannot be parsed, so those requests would never seem alike.
        stored = (call for _, call in self._history.stored(row.identity) if not call.request.tools)
        later = (c for c in stored if c.request.temperature == 0 and len(c.request.messages) > 2)

        async def begins_alike(call: CallRow) -> bool:
            with suppress(Refused):
                fresh = await self._remote.probe(Request(call.request.messages, 0.0, 16))
                return _text(call.reply)[:8] == _text(fresh)[:8]
            return False

        alike = await gather_or_cancel(map(begins_alike, islice(later, _LATER_TURNS)))
        return 2 * sum(alike) >= len(alike)

    def _awaits_verdicts(self, row: Revision, result: ProbeResult) -> bool:
        # Steady replies that differ from the stored probe's are no noise.
        may_be_noise = not result.steady or result.probe == row.probe
        return row.id == self.resume_revision and may_be_noise and not row.doubt

    async def _answers_repeat(self, row: Revision, first: FirstProbe) -> bool:
        history, calls = self._history, self._to_ask_again(row, first.result)
        if not calls:
            return False
        history.tell(
            f"Could not verify that {history.label} has the same weights as before, so up to "
            f"{len(calls)} stored answers are generated again as a check. If any differs, all are "
            f"generated and judged again. To skip the check and reuse them, add #{row.id} after "
            "its URL."
        )
        all_repeat = True

        async def ask_again(call: CallRow) -> None:
            nonlocal all_repeat
            async with self._remote.slots:
                if all_repeat and not await self._replayer.repeats(call, first):
                    all_repeat = False

        # A later turn follows the stored first one, so under new weights it would be wasted.
        for later in (False, True):
            wave = (call for call in calls if (len(call.request.messages) > 2) == later)
            await gather_or_cancel(map(ask_again, wave))
        return all_repeat

    def _to_ask_again(self, row: Revision, result: ProbeResult) -> list[CallRow]:
        greedy = self._stored_answers(row.identity, greedy=True)
        enough = sum(len(_text(call.reply)) for call in greedy) >= _LEAST_TEXT
        # Another chat template may show only in later turns, and those may all be sampled.
        if enough and not conversations_differ(result.probe, row.probe):
            return greedy
        return greedy + self._stored_answers(row.identity, greedy=False)

    def _stored_answers(self, identity: str, *, greedy: bool) -> list[CallRow]:
        calls, size = [], 0
        for ref, call in self._history.stored(identity):
            discarded = self._history.is_discarded(self._matcher.name, identity, ref, call.at)
            if (call.request.temperature == 0) == greedy and not discarded:
                calls.append(call)
                if (size := size + len(_text(call.reply))) >= _MOST_TEXT:
                    break
        return calls


def _text(reply: Reply | None) -> str:
    return reply.reasoning + with_calls(reply.text, reply.tool_calls) if reply else ""
