"""A session on stand-ins, which also finds how early its judging might stop."""

from collections.abc import AsyncIterable, Callable, Mapping
from pathlib import Path

from mtbench.folder.rows import Grading, Plan
from mtbench.running.context import Setup
from mtbench.running.models import Candidate, Judge, Labelled
from mtbench.running.schedule import Rounds
from mtbench.running.session import Session
from mtbench.settings import RunSettings


class _Undecided:
    """Rounds in which made-up verdicts stop nothing, so that the estimate is of the most."""

    def __init__(self, rounds: Rounds, judge: Labelled) -> None:
        self._rounds, self.judge = rounds, judge
        self.fewest_calls: int | None = None

    def of(self, grading: Grading) -> list[list[str]]:
        return self._rounds.of(grading)

    def going_on(self, gradings: list[Grading], done: int) -> list[Grading]:
        if not self.judge.new.calls:
            return self._rounds.going_on(gradings, done)
        if done:
            self.fewest_calls = self.fewest_calls or self.judge.new.calls
        return gradings


class DryRun(Session):
    def __init__(self, settings: RunSettings, out: Path, on_notice: Callable[[str], None]) -> None:
        super().__init__(settings, out, on_notice, rehearse=True)
        self.rounds: list[_Undecided] = []

    async def answer_and_judge(
        self,
        candidates: AsyncIterable[Candidate | Plan],
        setups: dict[str, Setup],
        rounds: Mapping[Judge, Rounds | None],
    ) -> None:
        ours = {judge: _Undecided(each, judge) for judge, each in rounds.items() if each}
        self.rounds += ours.values()
        await super().answer_and_judge(candidates, setups, {**rounds, **ours})
