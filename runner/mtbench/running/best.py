"""--best K: stop judging the models that fall behind."""

from mtbench.folder.rows import Grading
from mtbench.folder.select import among, doubt_about, result_of
from mtbench.running.context import Run
from mtbench.statistics.race import FEW_ROUND_ENDS, ROUND_ENDS, going_on, rounds


class Best:
    def __init__(self, run: Run, k: int, *, slow_judge: bool) -> None:
        self._run, self._k = run, k
        self._ends = FEW_ROUND_ENDS if slow_judge else ROUND_ENDS
        self._rounds: dict[str, list[list[str]]] = {}  # By the questions.

    def of(self, grading: Grading) -> list[list[str]]:
        if (asked := grading.protocol["questions"]) not in self._rounds:
            questions = self._run.folder.benchmark(grading.inputs).questions
            categories = [(question.id, question.category) for question in questions]
            self._rounds[asked] = rounds(categories, self._ends)
        return self._rounds[asked]

    def going_on(self, gradings: list[Grading], done: int) -> list[Grading]:
        """Each benchmark has a race of its own."""
        folder, behind = self._run.folder, set[str]()
        plans = {plan.id: plan for plan in self._run.plans}
        for asked, every in self._rounds.items():
            racing = {
                g.plan: g for g in gradings if g.protocol["questions"] == asked and self._can_win(g)
            }
            ids = {grading.id for grading in racing.values()}
            results = [result_of(folder, plans[id], among(ids)) for id in racing]
            ahead = going_on(results, every, done, self._k)
            behind |= {grading.id for id, grading in racing.items() if id not in ahead}
        return [grading for grading in gradings if grading.id not in behind]

    def _can_win(self, grading: Grading) -> bool:
        """One that cannot must not knock another out."""
        run = self._run
        return not doubt_about(run.folder, grading.plan) and grading.label not in run.problems
