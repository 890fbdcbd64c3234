"""--best K: a filter on the judge's queue that lets questions through a round at a time."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean

from mtbench.benchmark.types import Benchmark
from mtbench.folder.select import doubt_about
from mtbench.pipeline.context import Context
from mtbench.pipeline.judging import Job, Judging
from mtbench.statistics.race import rounds, survivors


class Race:
    def __init__(
        self, context: Context, judging: Judging, benchmarks: Iterable[Benchmark], k: int
    ) -> None:
        self.dropped: set[int] = set()  # Of the judging's matches.
        self._context, self._judging, self._k = context, judging, k
        categories = {q.id: q.category for benchmark in benchmarks for q in benchmark.questions}
        self._rounds = rounds(list(categories.items()))
        self._round_of = {id: number for number, ids in enumerate(self._rounds) for id in ids}
        self._held: dict[int, list[Job]] = defaultdict(list)
        judging.submit = self._submit

    def _submit(self, job: Job) -> None:
        if number := self._round_of[job.question]:
            self._held[number].append(job)
        else:  # Nobody can be dropped before the first round, so it need not wait.
            self._judging.queue.put_nowait(job)

    async def run(self) -> None:
        """Call when every answer is in."""
        for number in range(1, len(self._rounds)):
            await self._judging.queue.join()
            scores = self._scores(before=number)
            alive = survivors(scores, self._k, number - 1, len(self._rounds))
            self.dropped |= {int(match) for match in scores.keys() - alive}
            for job in self._held.pop(number, []):
                if job.match in self.dropped:
                    self._context.progress.judgments_expected -= 1
                else:
                    self._judging.queue.put_nowait(job)

    def _scores(self, before: int) -> dict[str, dict[str, float]]:
        """Only from the rounds so far, so that a resumed race drops the same models."""
        folder, scores = self._context.folder, {}
        for number, match in enumerate(self._judging.matches):
            if number in self.dropped or not match.grading:
                continue
            # A model that cannot win must not knock another out.
            plan = match.plans[0]
            if doubt_about(folder, plan.id) or plan.label in self._context.problems:
                continue
            by_question = defaultdict(list)
            for verdict in folder.verdicts[match.grading.id].values():
                if verdict.score is not None and self._round_of[verdict.question] < before:
                    by_question[verdict.question].append(verdict.score)
            scores[str(number)] = {id: fmean(values) for id, values in by_question.items()}
        return scores
