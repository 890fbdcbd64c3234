"""Putting a file of answers in a run folder, as if a model had just given them."""

from functools import cached_property
from itertools import product, takewhile
from pathlib import Path

from msgspec import Struct

from mtbench.folder.records import add_plan, answer_row, failed_answer_rows
from mtbench.folder.rows import FILE, Origin, Plan, text_hash
from mtbench.folder.store import RunFolder
from mtbench.formats.layout import NAME_THE_QUESTIONS, refuse_other_wording, without_whitespace
from mtbench.formats.pairing import add_to_journal, adopt_verdicts, latest_plan
from mtbench.questions.answers import StoredAnswer, failed, read_answer
from mtbench.questions.files import Rows, at_line, read_json_rows
from mtbench.questions.requests import answer_request
from mtbench.questions.types import Benchmark, Question
from mtbench_backends.activity import Activity
from mtbench_backends.calls import Reply
from mtbench_backends.errors import Refused, UsageError
from mtbench_backends.store.jsonl import FORMAT, digest

OTHER_QUESTIONS = f"name its --benchmark, or {NAME_THE_QUESTIONS}"


class QuestionIndex:
    """The questions that files are read against."""

    def __init__(self, name: str, questions: list[Question]) -> None:
        self.name = name
        self.by_id = {question.id: question for question in questions}

    def find(self, id_or_text: str) -> Question | None:
        return self.by_id.get(id_or_text) or self._by_text.get(without_whitespace(id_or_text))

    @cached_property
    def _by_text(self) -> dict[str, Question]:
        """Many conversations end in the same words, so those are known only by their ids."""
        plain = (question for question in self.by_id.values() if not question.context)
        return {without_whitespace(question.turns[0]): question for question in plain}


class AnswerFile(Struct, frozen=True):
    path: Path
    identity: str
    answers: dict[str, StoredAnswer]  # By the id of one of our questions.
    duplicates: int = 0
    skipped: int = 0  # Answers to other questions.

    @property
    def samples(self) -> int:
        return max(len(answer.samples) for answer in self.answers.values())

    @property
    def model(self) -> str:
        """As its rows name it, if they do."""
        return next(iter(self.answers.values())).model

    def first_answer(self, question: str) -> str | None:
        answer = self.answers.get(question)
        return Reply(answer.samples[0][0] or "").answer if answer else None


def import_answers(
    folder: RunFolder,
    benchmark: Benchmark,
    path: Path,
    label: str,
    *,
    samples: int = 1,
    revision: str | None = None,
    questions_named: bool = False,
    command: str = "",
    activity: Activity,
) -> Plan:
    """A model of `run` that is a file. `questions_named` says that the user chose the questions."""
    if not questions_named:
        refuse_other_wording(path, benchmark.questions)
    index = QuestionIndex(benchmark.names["questions"], benchmark.questions)
    file = read_answers(path, read_json_rows(path), index)
    if file.duplicates:
        activity.tell(
            f"{path}: {file.duplicates} repeated question(s); the last answer to each is used"
        )
    if samples < file.samples:
        activity.tell(
            f"{path}: only the first {samples} of each answer's choices are used; raise --samples "
            "to use more"
        )
    origin = Origin(str(path.resolve()), command)
    return record_answers(folder, benchmark, file, label, samples, origin, revision=revision)


def read_answers(path: Path, rows: Rows, index: QuestionIndex) -> AnswerFile:
    every: dict[str, StoredAnswer] = {}
    duplicates = 0
    for line, row in rows:
        with at_line(path, line):
            answer = read_answer(row)
            if question := index.find(answer.question):
                _verify(answer, question)
            if (earlier := every.get(answer.question)) and earlier.model != answer.model:
                raise ValueError(
                    f"this file mixes the answers of {earlier.model} and {answer.model}; split it "
                    "into one file for each"
                )
        duplicates += earlier is not None
        every[answer.question] = answer
    if not every:
        raise UsageError(f"{path} holds no answers")
    ours = {question.id: each for key, each in every.items() if (question := index.find(key))}
    whole = sum(len(each.samples[0]) == len(index.by_id[key].turns) for key, each in ours.items())
    # Some may be missing, as from a crashed run, or extra, as under --limit; but not most of both.
    if not whole or 2 * whole < min(len(index.by_id), len(every)):
        raise UsageError(
            f"{path} answers only {whole} of the {len(index.by_id)} questions of {index.name}; "
            f"{OTHER_QUESTIONS}"
        )
    return AnswerFile(path, identity_of(every), ours, duplicates, len(every) - len(ours))


def identity_of(answers: dict[str, StoredAnswer]) -> str:
    """Only the answers count, so a sorted or re-saved copy is the same model."""
    return FILE + digest({answer.question: answer.samples for answer in answers.values()})


def record_answers(
    folder: RunFolder,
    benchmark: Benchmark,
    file: AnswerFile,
    label: str,
    samples: int,
    origin: Origin,
    *,
    revision: str | None = None,
    max_tokens: int | None = None,
) -> Plan:
    if samples > file.samples:
        raise UsageError(
            f"{file.path} holds {file.samples} sample(s) of each answer, not {samples}"
        )
    # The content is always known, so a revision can tell two copies apart but never hide an edit.
    identity = file.identity + (f"#{revision}" if revision else "")
    before = latest_plan(folder, label, benchmark)
    plan = add_plan(
        folder, benchmark, label, identity, max_tokens=max_tokens, samples=samples, origin=origin
    )
    for question, sample in product(benchmark.questions, range(samples)):
        if not _is_stored(folder, plan, question, sample):
            _record_conversation(folder, plan, file, question, sample)
    if before and before.id != plan.id:
        adopt_verdicts(folder, before, plan)
    return plan


def _is_stored(folder: RunFolder, plan: Plan, question: Question, sample: int) -> bool:
    """A stock baseline is put in on every run, and measuring its answers is the slow part."""
    turns = range(1, len(question.turns) + 1)
    rows = [folder.answers[plan.id].get((question.id, turn, sample)) for turn in turns]
    calls = [r and r.v == FORMAT and r.call and folder.journal.find(r.call.key) for r in rows]
    # An earlier release may have taken part of an answer for thinking.
    answers = [call.reply.answer for call in calls if call]
    return bool(all(calls) and rows[-1] and rows[-1].text == text_hash(answers))


def _record_conversation(
    folder: RunFolder, plan: Plan, file: AnswerFile, question: Question, sample: int
) -> None:
    answer = file.answers.get(question.id)
    texts = answer.samples[sample] if answer and sample < len(answer.samples) else []
    answers: list[str] = []
    for text in texts if answer and answer.exported else takewhile(lambda t: not failed(t), texts):
        request = answer_request(question, answers, sample=sample, max_tokens=plan.max_tokens)
        call = add_to_journal(folder, plan.identity, request, text or "")
        answers.append(call.reply.answer)
        folder.add(answer_row(plan, question, answers, sample, call))
    if len(answers) < len(question.turns):
        what = "an error in place of this answer" if texts[len(answers) :] else "no such answer"
        error = Refused(f"{file.path.name} holds {what}")
        for row in failed_answer_rows(plan, question, sample, "refused", error, len(answers) + 1):
            folder.add(row)


def _verify(answer: StoredAnswer, question: Question) -> None:
    if (turns := max(map(len, answer.samples))) > len(question.turns):
        raise ValueError(
            f"this row answers {turns} turns, but question {question.id} has "
            f"{len(question.turns)}; {OTHER_QUESTIONS}"
        )
    for theirs, ours in zip(answer.asked, question.turns, strict=False):
        if theirs != ours and without_whitespace(theirs) != without_whitespace(ours):
            raise ValueError(
                f"this row answers a question with other text than question {question.id}; "
                f"{OTHER_QUESTIONS}"
            )
