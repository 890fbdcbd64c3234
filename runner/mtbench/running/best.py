"""--best K: stop judging the models that fall behind."""

from collections import defaultdict
from math import fsum

from mtbench.folder.rows import Grading
from mtbench.folder.select import doubt_about
from mtbench.running.context import Run
from mtbench.statistics.race import rounds, survivors


class Best:
    def __init__(self, run: Run, k: int, *, slow_judge: bool) -> None:
        self._run, self._k, self._slow_judge = run, k, slow_judge
        self._rounds: dict[str, list[list[str]]] = {}  # By the questions.

    def of(self, grading: Grading) -> list[list[str]]:
        if (asked := grading.protocol["questions"]) not in self._rounds:
            questions = self._run.folder.benchmark(grading.inputs).questions
            categories = [(question.id, question.category) for question in questions]
            self._rounds[asked] = rounds(categories, few=self._slow_judge)
        return self._rounds[asked]

    def going_on(self, gradings: list[Grading], done: int) -> list[Grading]:
        """Each benchmark has a race of its own."""
        behind: set[str] = set()
        for asked, every in self._rounds.items():
            judged = {question for ids in every[:done] for question in ids}
            values = {
                grading.id: self._by_question(grading, judged)
                for grading in gradings
                if grading.protocol["questions"] == asked and self._can_win(grading)
            }
            behind |= values.keys() - survivors(values, self._k, done - 1, len(every))
        return [grading for grading in gradings if grading.id not in behind]

    def _can_win(self, grading: Grading) -> bool:
        """One that cannot must not knock another out."""
        run = self._run
        return not doubt_about(run.folder, grading.plan) and grading.label not in run.problems

    def _by_question(self, grading: Grading, judged: set[str]) -> dict[str, float]:
        """Only from the rounds so far, so that a resumed race drops the same models."""
        values = defaultdict(list)
        for verdict in self._run.folder.verdicts_of(grading).values():
            if verdict.value is not None and verdict.question in judged:
                values[verdict.question].append(verdict.value)
        return {question: fsum(each) / len(each) for question, each in values.items()}
