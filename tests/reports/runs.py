"""Run folders whose every row a test chooses."""

from msgspec.structs import replace

from mtbench.folder.records import add_grading, add_plan, answer_row
from mtbench.folder.rows import Answer, Mark, Verdict
from mtbench.folder.select import select
from mtbench.folder.store import RunFolder
from mtbench.questions.types import Benchmark, Question
from mtbench.reports.page import write_page
from mtbench.statistics.summary import summarise
from mtbench_backends.calls import Reply, Request, Usage
from mtbench_backends.store.jsonl import FORMAT, digest

QUESTIONS = [
    Question(
        id=f"q{number}",
        category="math" if number % 2 else "writing",
        turns=[f"Question {number}?", "And again?"],
        temperature=0,
    )
    for number in range(12)
]


class Run:
    """`answer`, `rate` and `play` take a value, or a function of a question's number and a turn.

    An exception stands for a failed call.
    """

    def __init__(self, path, questions=QUESTIONS, name="Twelve questions"):
        self.folder = RunFolder(path)
        self.benchmark = Benchmark(
            questions=questions, prompts={}, names={"questions": name}, departures=[name]
        )

    def answer(self, label, reply=None, *, dollars=0.01, **options):
        plan = add_plan(self.folder, self.benchmark, label, label, **options)
        usage = Usage(1, 10, 20, dollars, 0.5)
        for question, turn, given in self._items(reply):
            given = f"{label} on {question.id}, turn {turn}" if given is None else given
            if isinstance(given, Exception):
                item = self._item(question, turn)
                self.folder.add(Answer(**item, plan=plan.id, state="failed", error=str(given)))
                continue
            given = replace(given if isinstance(given, Reply) else Reply(given), usage=usage)
            self.folder.add(
                answer_row(plan, question, [given.answer] * turn, 0, self._call(plan.id, given))
            )
        return plan

    def rate(self, plan, score, *, judge="judge", reason="Worth {}."):
        grading = add_grading(self.folder, self.benchmark, plan, judge, judge)
        for question, turn, given in self._items(score):
            self._judge(grading, question, turn, given, [reason.replace("{}", str(given))], "score")

    def play(self, plan, opponent, winner, *, judge="judge"):
        grading = add_grading(
            self.folder,
            self.benchmark,
            plan,
            judge,
            judge,
            opponent=opponent,
            is_baseline=opponent.label == "base",
        )
        reasons = [f"Shown first: {side.label}" for side in (plan, opponent)]
        for question, turn, given in self._items(winner):
            self._judge(grading, question, turn, given, reasons, "winner")

    def play_without_verdict(self, plan, opponent, orders):
        """`orders` has the judge's replies with `plan` shown first, and then with `opponent`."""
        grading = add_grading(
            self.folder, self.benchmark, plan, "judge", "judge", opponent=opponent
        )
        calls = [[self._call(grading.id, reply).ref for reply in order] for order in orders]
        for question, turn, _ in self._items(None):
            item = self._item(question, turn)
            self.folder.add(Verdict(**item, grading=grading.id, state="unparsed", calls=calls))

    def doubt(self, plan, reason):
        self.folder.add(Mark(v=FORMAT, target=plan.id, at=1, state="doubt", reason=reason))

    def results(self, *only):
        return select(self.folder, only)

    def report(self):
        return summarise(self.results())

    def page(self, *only):
        path, results = self.folder.path / "report.html", self.results(*only)
        write_page(path, summarise(results), results, self.folder)
        return path

    def _judge(self, grading, question, turn, given, reasons, field):
        if isinstance(given, Exception):
            fields = {"state": "failed", "error": str(given)}
        else:
            calls = [[self._call(grading.id, Reply(reason)).ref] for reason in reasons]
            fields = {"state": "scored", field: given, "calls": calls}
        if given is not None:
            self.folder.add(Verdict(**self._item(question, turn), grading=grading.id, **fields))

    def _items(self, value):
        for number, question in enumerate(self.benchmark.questions):
            for turn in range(1, len(question.turns) + 1):
                yield question, turn, value(number, turn) if callable(value) else value

    def _item(self, question, turn):
        return {"v": FORMAT, "question": question.id, "category": question.category, "turn": turn}

    def _call(self, identity, reply):
        key = digest([identity, reply.text])
        return self.folder.journal.write(key, identity, Request([], 0, 1), reply)


def training(run):
    """Three checkpoints. The second is clearly the best, and the last collapses on q5 and q2."""
    scores = {
        500: lambda number, turn: 3 + number % 3,
        1000: lambda number, turn: 7 + number % 3,
        1500: lambda number, turn: {5: 1, 2: 4}.get(number, 6 + number % 3),
    }
    for step, score in scores.items():
        run.rate(run.answer(f"sft/checkpoint-{step}", step=step, dollars=step / 1e5), score)
    return run
