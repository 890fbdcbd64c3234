"""Putting a file of answers in a run folder, as if a model had just given them."""

from collections.abc import Callable
from itertools import product
from pathlib import Path

from msgspec import Struct

from mtbench.folder.records import add_plan, answer_row, failed_answer_row
from mtbench.folder.rows import Plan
from mtbench.folder.store import RunFolder
from mtbench.formats.pairing import FILE, adopt_judgments, latest_plan, remember, squeeze
from mtbench.questions.answers import StoredAnswer, failed, read_answer
from mtbench.questions.files import Rows, at_line, json_rows, read_text
from mtbench.questions.reading import read_questions
from mtbench.questions.requests import answer_request
from mtbench.questions.types import MAX_TOKENS, Benchmark, Question
from mtbench_backends.errors import Refused, UsageError
from mtbench_backends.jsonl import digest

OTHER_QUESTIONS = "name the questions that were asked with --questions FILE"


class AnswerFile(Struct, frozen=True):
    path: Path
    answers: dict[str, StoredAnswer]  # By question.
    duplicates: int

    @property
    def identity(self) -> str:
        """Only the answers count, so a sorted or re-saved copy is the same model."""
        return FILE + digest({key: answer.samples for key, answer in self.answers.items()})


def import_answers(
    folder: RunFolder,
    benchmark: Benchmark,
    path: Path,
    label: str,
    *,
    samples: int = 1,
    revision: str | None = None,
    tell: Callable[[str], None],
) -> Plan:
    file = read_answers(path, json_rows(path, read_text(path)), benchmark)
    if file.duplicates:
        tell(f"{path}: {file.duplicates} repeated question(s); the last answer to each counts")
    if samples < max(len(answer.samples) for answer in file.answers.values()):
        tell(f"{path}: only the first {samples} of its choices count; --samples N uses more")
    return record_answers(folder, benchmark, file, label, samples, revision)


def read_answers(path: Path, rows: Rows, benchmark: Benchmark) -> AnswerFile:
    questions = {question.id: question for question in benchmark.questions}
    answers: dict[str, StoredAnswer] = {}
    duplicates = 0
    for line, row in rows:
        with at_line(path, line):
            answer = read_answer(row)
            if question := questions.get(answer.question):
                _verify(answer, question)
            if (earlier := answers.get(answer.question)) and earlier.model != answer.model:
                raise ValueError(f"this file mixes {earlier.model} and {answer.model}; split it")
        duplicates += earlier is not None
        answers[answer.question] = answer
    if not answers:
        raise UsageError(f"{path} holds no answers")
    whole = sum(
        len(answer.samples[0]) == len(questions[key].turns)
        for key, answer in answers.items()
        if key in questions
    )
    # Some may be missing, as from a crashed run, or extra, as under --limit; but not most of both.
    if not whole or 2 * whole < min(len(questions), len(answers)):
        raise UsageError(
            f"{path} answers only {whole} of the {len(questions)} questions of "
            f"{benchmark.names['questions']}; {OTHER_QUESTIONS}"
        )
    _verify_wording(path, questions)
    return AnswerFile(path, answers, duplicates)


def record_answers(
    folder: RunFolder,
    benchmark: Benchmark,
    file: AnswerFile,
    label: str,
    samples: int,
    revision: str | None = None,
) -> Plan:
    if samples > (most := max(len(answer.samples) for answer in file.answers.values())):
        raise UsageError(f"{file.path} holds {most} sample(s) of each answer, not {samples}")
    # The content is always known, so a revision can tell two copies apart but never hide an edit.
    identity = file.identity + (f"#{revision}" if revision else "")
    before = latest_plan(folder, label, benchmark)
    plan = add_plan(folder, benchmark, label, identity, samples=samples)
    for question, sample in product(benchmark.questions, range(samples)):
        answer = file.answers.get(question.id)
        texts = answer.samples[sample] if answer and sample < len(answer.samples) else []
        earlier: list[str] = []
        for text in texts:
            if text is None or failed(text):
                break
            request = answer_request(question, earlier, sample=sample, max_tokens=MAX_TOKENS)
            call = remember(folder, identity, request, text)
            earlier.append(call.reply.answer)
            folder.add(answer_row(plan, question, earlier, sample, call))
        first_lost = len(earlier) + 1
        what = "an error in place of this answer" if len(texts) >= first_lost else "no such answer"
        error = Refused(f"{file.path.name} holds {what}")
        for turn in range(first_lost, len(question.turns) + 1):
            row = failed_answer_row(plan, question, turn, sample, "refused", error, first_lost)
            folder.add(row)
    if before:
        adopt_judgments(folder, before, plan)
    return plan


def _verify(answer: StoredAnswer, question: Question) -> None:
    if (turns := max(map(len, answer.samples))) > len(question.turns):
        raise ValueError(
            f"this row answers {turns} turns, but question {question.id} has "
            f"{len(question.turns)}; {OTHER_QUESTIONS}"
        )
    if any(squeeze(a) != squeeze(b) for a, b in zip(answer.asked, question.turns, strict=False)):
        raise ValueError(f"this row answers another question {question.id}; {OTHER_QUESTIONS}")


def _verify_wording(path: Path, questions: dict[str, Question]) -> None:
    """Many sets share their ids, and in FastChat's layout the true one lies above its answers."""
    folder = path.absolute().parent
    if folder.name == "model_answer" and (asked := folder.with_name("question.jsonl")).is_file():
        for question in read_questions(asked)[0]:
            ours = questions.get(question.id, question)
            if squeeze("".join(ours.turns)) != squeeze("".join(question.turns)):
                raise UsageError(
                    f"{path} answers {asked}, whose question {question.id} is worded differently; "
                    f"{OTHER_QUESTIONS}"
                )
