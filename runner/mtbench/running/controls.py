"""Which control games the gate plays. `statistics/controls.py` counts them."""

from zlib import crc32

from mtbench.folder.rows import Grading
from mtbench.folder.store import RunFolder
from mtbench.questions.types import Benchmark, Question
from mtbench.running.judging import Item
from mtbench.running.models import Judge
from mtbench.statistics.controls import GAMES, control_pairs
from mtbench.statistics.race import split_into_rounds
from mtbench_backends.store.jsonl import digest


def _seed(grading: Grading, judge: Judge) -> int:
    """Stored controls vouch only for a judge whose weights are known to be the same.

    Any other may have changed behind its name, so it plays new ones for each candidate.
    """
    return 0 if judge.path or judge.model.weights else crc32(grading.plan.encode())


def control_questions(benchmark: Benchmark, grading: Grading, judge: Judge) -> list[Question]:
    """Twice as many as are needed, since some may have no answer."""
    seed = str(_seed(grading, judge))
    by_id = {question.id: question for question in benchmark.questions}
    (order,) = split_into_rounds(
        [(id, question.category) for id, question in by_id.items()], (1.0,), seed
    )
    # An answer to a question with the same words could rightly win.
    distinct = {
        digest([q.system, q.turns[0], *q.context]): q for q in map(by_id.__getitem__, order)
    }
    return list(distinct.values())[: 2 * GAMES]


def control_games(
    folder: RunFolder, judge: Judge, grading: Grading, questions: list[Question]
) -> list[Item]:
    """There are none if the baseline's answers make too few."""
    by_id = {question.id: question for question in questions}
    answers = [row for id in by_id if (row := folder.answer_in(grading.opponent, id, 1, 0))]
    if len(pairs := control_pairs(answers)) < GAMES:
        return []
    # Few questions make the same games under any seed, so it also tells their calls apart. With
    # a second attempt, running again would in the end let a weak judge through.
    return [
        Item(
            grading,
            by_id[id],
            1,
            judge_sample=_seed(grading, judge),
            control_question=other,
            one_attempt=True,
        )
        for id, other in pairs
    ]
