"""A served model that answers. Answers are cheap, so doubt is settled by asking them again."""

from mtbench_backends.calls import Reply
from mtbench_backends.identity.probe import conversations_differ, together
from mtbench_backends.identity.probed import Probed
from mtbench_backends.identity.revisions import Revision
from mtbench_backends.store.journal import CallRow

# Characters of stored answers. MT-Bench's greedy ones come to about the most. With less than the
# least, they would repeat under other weights too, so sampled ones must repeat as well.
_LEAST_TEXT, _MOST_TEXT = 2_000, 150_000


class ProbedCandidate(Probed):
    _passed = False  # For a stored revision, by its answers.

    async def _recognise(self) -> Revision:
        revision = await super()._recognise()
        first, server = self._watch.first, self._watch.server
        self.revision = "" if server.process or first.fingerprint else revision.id
        if self._passed and not self.revision:  # So that the next run knows it at a glance.
            self._known.revisions.add(revision, self._run)
        return revision

    async def _passes_for(self, row: Revision) -> bool:
        known, first = self._known, self._watch.first
        # Steady replies that differ from the stored probe's are no noise.
        may_be_noise = not first.steady or first.probe == row.probe
        if row.id == self.revision and may_be_noise and not row.doubt:
            known.revisions.tell(
                f"This run collects the verdicts on the answers that {known.label} gave for its "
                "batches, and does not ask them again. For new weights, use another label."
            )
            return True
        calls = self._to_ask_again(row)
        if not calls:
            return False
        known.revisions.tell(
            f"The server cannot show that {known.label} has the weights that gave its stored "
            f"answers, so up to {len(calls)} are asked again. If any differs, it is answered and "
            f"judged afresh. To reuse everything instead, add #{row.id} after its URL."
        )
        self._passed = True

        async def ask_again(call: CallRow) -> None:
            async with self.room:
                if self._passed and not await self._repeats(call):
                    self._passed = False

        # A later turn follows the stored first one, so under new weights it would be wasted.
        for length in sorted({len(call.request.messages) for call in calls}):
            await together(ask_again(c) for c in calls if len(c.request.messages) == length)
        return self._passed

    def _to_ask_again(self, row: Revision) -> list[CallRow]:
        def stored(greedy: bool) -> list[CallRow]:
            calls, size = [], 0
            for place, call in self._stored(row.identity):
                ran = self._known.revisions.of_run(self.name, place.file).get(row.identity)
                if (call.request.temperature == 0) == greedy and not (ran and ran.voids(call.at)):
                    calls.append(call)
                    if (size := size + len(_text(call.reply))) >= _MOST_TEXT:
                        break
            return calls

        greedy = stored(greedy=True)
        enough = sum(len(_text(call.reply)) for call in greedy) >= _LEAST_TEXT
        # Another chat template may show only in later turns, and those may all be sampled.
        if enough and not conversations_differ(self._watch.first.probe, row.probe):
            return greedy
        return greedy + stored(greedy=False)

    def _agree(self, stored: Reply, fresh: Reply) -> bool:
        return _text(stored) == _text(fresh)

    def _stored_name(self) -> str:
        """Its weights are known by better evidence, so a new name since the last run is none."""
        return ""


def _text(reply: Reply | None) -> str:
    return reply.reasoning + reply.text if reply else ""
