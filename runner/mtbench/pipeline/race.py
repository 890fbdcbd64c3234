"""--best K: a filter on the judge's queue that lets questions through a round at a time."""

from asyncio import Queue
from collections import defaultdict
from collections.abc import Iterable
from math import fsum

from mtbench.benchmark.types import Benchmark
from mtbench.folder.rows import Grading
from mtbench.folder.select import doubt_about
from mtbench.pipeline.context import Context
from mtbench.pipeline.matches import Job
from mtbench.statistics.race import rounds, survivors


class Race:
    def __init__(
        self, context: Context, queue: Queue[Job], benchmarks: Iterable[Benchmark], k: int
    ) -> None:
        self.dropped: set[int] = set()  # Numbers of matches.
        self._context, self._queue, self._k = context, queue, k
        categories = {q.id: q.category for benchmark in benchmarks for q in benchmark.questions}
        self._rounds = rounds(list(categories.items()))
        self._round_of = {id: number for number, ids in enumerate(self._rounds) for id in ids}
        self._held: dict[int, list[Job]] = defaultdict(list)

    def submit(self, job: Job) -> None:
        if number := self._round_of[job.question]:
            self._held[number].append(job)
        else:  # Nobody can be dropped before the first round, so it need not wait.
            self._queue.put_nowait(job)

    async def run(self, gradings: list[Grading]) -> None:
        """Call when every answer is in, with the grading of each match."""
        for number in range(1, len(self._rounds)):
            await self._queue.join()
            scores = self._scores(gradings, before=number)
            alive = survivors(scores, self._k, number - 1, len(self._rounds))
            self.dropped |= {int(match) for match in scores.keys() - alive}
            for job in self._held.pop(number, []):
                if job.match in self.dropped:
                    self._context.progress.judgments_expected -= 1
                else:
                    self._queue.put_nowait(job)

    def _scores(self, gradings: list[Grading], before: int) -> dict[str, dict[str, float]]:
        """Only from the rounds so far, so that a resumed race drops the same models."""
        folder, scores = self._context.folder, {}
        for match, grading in enumerate(gradings):
            if match in self.dropped:
                continue
            # A model that cannot win must not knock another out.
            if doubt_about(folder, grading.plan) or grading.label in self._context.problems:
                continue
            by_question = defaultdict(list)
            for verdict in folder.verdicts[grading.id].values():
                if verdict.score is not None and self._round_of[verdict.question] < before:
                    by_question[verdict.question].append(verdict.score)
            scores[str(match)] = {id: fsum(each) / len(each) for id, each in by_question.items()}
        return scores
