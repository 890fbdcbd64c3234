"""Which control games or criteria the gate's judge gets. `statistics/controls.py` counts them."""

import re
from itertools import cycle, islice
from random import Random
from zlib import crc32

from msgspec.structs import replace

from mtbench.folder.evidence import answers_so_far
from mtbench.folder.rows import Grading, Plan
from mtbench.folder.store import RunFolder
from mtbench.questions.types import Benchmark, Criterion, Question
from mtbench.running.judging import Item, baseline_of
from mtbench.running.models import Judge
from mtbench.statistics.controls import GAMES, control_pairs
from mtbench.statistics.race import split_into_rounds
from mtbench_backends.store.jsonl import digest

_HAS_WORDS = 'Does the response contain the words "{}"?'
_PHRASE = re.compile(r"\w{1,20}(?: \w{1,20}){0,4}")
_UNLIKELY = "a violet lighthouse on stilts"


def control_seed(candidate: Plan, judge: Judge) -> int:
    """Stored controls vouch only for a judge whose weights are known to be the same.

    Any other may have changed behind its name, so it plays new ones for each candidate.
    """
    return 0 if judge.path or judge.model.weights else crc32(candidate.id.encode())


def control_questions(benchmark: Benchmark, seed: int) -> list[Question]:
    """Twice as many as are needed, since some may have no answer."""
    by_id = {question.id: question for question in benchmark.questions}
    (order,) = split_into_rounds(
        [(id, question.category) for id, question in by_id.items()], (1.0,), str(seed)
    )
    # An answer to a question with the same words could rightly win.
    distinct = {
        digest([q.system, q.turns[0], *q.context]): q for q in map(by_id.__getitem__, order)
    }
    return list(distinct.values())[: 2 * GAMES]


def control_items(
    folder: RunFolder, grading: Grading, questions: list[Question], seed: int
) -> list[Item]:
    """There are none if the baseline's answers make too few."""
    by_id = {question.id: question for question in questions}
    answers = [row for id in by_id if (row := folder.answer_in(baseline_of(grading), id, 1, 0))]
    if grading.mode.by_criteria:
        texts = {row.question: answers_so_far(folder, row)[-1] for row in answers if row.call}
        controls = [
            (replace(by_id[id], criteria=[[criterion]], rubric="", references=[]), id)
            for id, criterion in _known_criteria(texts, Random(seed))
        ]
    else:
        controls = [(by_id[id], other) for id, other in control_pairs(answers)]
    # Few questions make the same games under any seed, so it also tells their calls apart. With
    # a second attempt, running again would in the end let a weak judge through.
    return [
        Item(grading, question, 1, judge_sample=seed, control_question=other, one_attempt=True)
        for question, other in controls * (len(controls) >= GAMES)
    ]


def _known_criteria(answers: dict[str, str], random: Random) -> list[tuple[str, Criterion]]:
    """By turns, words that an answer has and words from elsewhere that it lacks."""
    phrases = {id: found for id, text in answers.items() if (found := _PHRASE.findall(text))}
    # The later half, so that a judge that is shown only an answer's beginning fails.
    later = {id: found[len(found) // 2 :] for id, found in phrases.items()}
    own = [(id, max(random.choices(found, k=5), key=len)) for id, found in later.items()]
    criteria = []
    for id, words in islice(cycle(own), GAMES // 2):
        others = random.sample([phrase for _, phrase in own], len(own))
        absent = [p for p in others if p.casefold() not in answers[id].casefold()] or [_UNLIKELY]
        criteria += [
            (id, Criterion(_HAS_WORDS.format(words))),
            (id, Criterion(_HAS_WORDS.format(absent[0]), expected=False)),
        ]
    return criteria
