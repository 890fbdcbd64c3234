"""The contract of another tool's files. A tool only turns rows into these types and back."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from mtbench.grading.mode import Score
from mtbench.questions.answers import StoredAnswer
from mtbench.questions.benchmarks import BENCHMARKS
from mtbench.questions.files import Rows
from mtbench.questions.types import Question

JsonRow = dict[str, Any]

# Every row that we write has this key. A file with any other row is someone's work, and is kept.
EXPORT_MARK = "exported_by_mtbench"


class StoredJudgment(Struct, frozen=True, gc=False):
    """One call to the judge. A file may keep neither its prompt nor its reply."""

    score: Score | None  # From the model's side. None is a failure.
    prompt: str = ""
    reply: str = ""
    swapped: bool = False  # The opponent's answer stood first.

    def from_other_side(self) -> "StoredJudgment":
        score = self.score and self.score.from_other_side()
        return replace(self, score=score, swapped=not self.swapped)


class StoredVerdict(Struct, frozen=True, kw_only=True, gc=False):
    judge: str  # "" where the file does not say.
    mode: str
    models: tuple[str, ...]  # The model, then any opponent. "" is one that the file does not name.
    question: str  # As in StoredAnswer.
    orders: tuple[StoredJudgment, ...]  # In the mode's order. Equal answers tie with none.
    turn: int = 1
    sample: int = 0
    judge_sample: int = 0
    # The texts of the question and of each model's answer, where they are kept apart.
    asked: str = ""
    answers: tuple[str, ...] = ()
    against_baseline: bool = False  # The opponent is a baseline, and not just another player.
    other_prompt: bool = False  # The file names a prompt that is not the mode's.
    exported: bool = False  # As in StoredAnswer.
    # What AlpacaEval's rows offer where they lack a model's name.
    generator: str = ""  # The name of one of the two, without saying which.
    annotator: str = ""  # Its folder lies within the model's.

    @property
    def item(self) -> tuple[str, int, int, int]:
        return self.question, self.turn, self.sample, self.judge_sample

    @property
    def prompt(self) -> str:
        return self.orders[0].prompt if self.orders else ""

    @property
    def against_itself(self) -> bool:
        return all(self.models) and len(set(self.models)) < len(self.models)

    def from_other_side(self) -> "StoredVerdict":
        orders = tuple(order.from_other_side() for order in reversed(self.orders))
        models, answers = self.models[::-1], self.answers[::-1]
        return replace(self, models=models, orders=orders, answers=answers, against_baseline=False)


class Tool(Struct, frozen=True, kw_only=True):
    name: str
    modes: tuple[str, ...]  # Those whose verdicts its files hold.

    # For import. `questions/answers.py` reads the answers, since references come in the same rows.
    is_verdict: Callable[[JsonRow], bool]
    read: Callable[[JsonRow, Path], StoredVerdict]  # Raises ValueError for a bad row.
    # One row for each verdict, where a file spreads one over several.
    joined: Callable[[Path, Rows], Rows] = lambda path, rows: rows

    # For export. A path is relative, and is given names that are safe in it.
    question_row: Callable[[Question], JsonRow] = lambda question: {}  # Besides FastChat's keys.
    answer_row: Callable[[Question, StoredAnswer, tuple[int, ...]], JsonRow]  # With its style.
    # With the question's place among the benchmark's own, where that is known.
    verdict_row: Callable[[StoredVerdict, Question, int | None], JsonRow]
    keeps_answers: bool = False  # Its verdicts hold the answers apart from the prompt.
    answers_path: Callable[[str], str] = "model_answer/{}.jsonl".format
    verdicts_path: Callable[[str, tuple[str, ...]], str]  # Of the judge and the models.


def folder_for(judge: str, opponent: str) -> str:
    """The tools assume that a judge's folder holds only games against the stock baseline."""
    stock = any(opponent == spec.baseline for spec in BENCHMARKS.values())
    return judge if stock else f"{judge}/against/{opponent}"
