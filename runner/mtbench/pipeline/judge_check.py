"""Finding a wrong judge before any answer is paid for."""

import asyncio
from contextlib import suppress

from mtbench.pipeline.context import Participant
from mtbench.settings import SUGGESTED_JUDGES
from mtbench_backends.errors import Refused, Transient, Unavailable, UsageError


class JudgeCheck:
    """Any miss in the journal means that a judgment is missing, so the first one starts the check.

    A run that has nothing left to do therefore needs no judge at all.
    """

    def __init__(self, judge: Participant) -> None:
        self._judge = judge
        self._needed, self._passed = asyncio.Event(), asyncio.Event()

    def guard(self, participant: Participant) -> None:
        """Hold its calls until the check has passed, unless they cost nothing."""
        free = participant.model.free and participant is not self._judge
        participant.before_miss = self._start if free else self._start_and_wait

    async def run(self) -> None:
        await self._needed.wait()
        try:
            # An outage or an empty account shows again at the first judgment.
            with suppress(Transient, Unavailable, Refused):
                await self._judge.model.check()
        except UsageError as error:  # A wrong key or model ends the run before more is spent.
            raise cannot_judge(self._judge, error) from error
        self._passed.set()

    async def _start(self) -> None:
        self._needed.set()

    async def _start_and_wait(self) -> None:
        if not self._passed.is_set():
            self._needed.set()
            await self._passed.wait()


def cannot_judge(judge: Participant, error: UsageError) -> UsageError:
    return UsageError(f"cannot judge with {judge.label}: {error}\n{SUGGESTED_JUDGES}")
