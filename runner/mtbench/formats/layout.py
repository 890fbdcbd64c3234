"""What a file's place says about it: whose answers it holds, and to which questions."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, convert

from mtbench.formats.tool import EXPORT_MARK
from mtbench.questions.benchmarks import BENCHMARKS
from mtbench.questions.files import at_line, read_json_rows
from mtbench.questions.pool import read_questions
from mtbench.questions.types import Question
from mtbench_backends.errors import UsageError

QUESTIONS = "question.jsonl"
ANNOTATIONS = "annotations.json"
NAME_THE_QUESTIONS = "name the questions that were asked with --questions FILE"

# File names that say nothing of the model. The name of the file's folder is used instead.
_IN_FORKS = ("results", "result", "answers", "outputs")
_OUTPUTS = "model_outputs.json"
_OF_JSONL = ("model_answer", "model_judgment")
_FILES = [*(f"{folder}/**/*.jsonl" for folder in _OF_JSONL), _OUTPUTS, ANNOTATIONS]
_FOLDERS = (*_OF_JSONL, "results")


class ExportedQuestions(Struct, frozen=True):
    """What the rows of a question file that we wrote say of it."""

    benchmark: str
    official: bool  # They are all the benchmark's own questions.


def label_of(path: Path) -> str:
    """FastChat's judgments name a model by its answer file, whatever the rows say."""
    folder = _absolute(path).parent
    in_a_fork = folder.parent.name == "model_answer" and path.stem in _IN_FORKS
    return folder.name if in_a_fork or path.name == _OUTPUTS else path.stem


def model_folder(annotations: Path, annotator: str) -> Path:
    """AlpacaEval writes annotations in the model's folder, or in the judge's folder within that."""
    folder = _absolute(annotations).parent
    above = folder.parent
    of_a_judge = (
        folder.name == annotator
        or (above / _OUTPUTS).is_file()
        # A judge's folder may have any name, but a model has only one for each judge.
        or (above.parent.name == "results" and not _judged_beside(folder, annotator))
    )
    return above if of_a_judge and not (folder / _OUTPUTS).is_file() else folder


def _judged_beside(folder: Path, annotator: str) -> bool:
    for file in folder.parent.glob(f"[!.]*/{ANNOTATIONS}"):
        with suppress(UsageError, StopIteration):  # Then it holds no annotations.
            if file.parent != folder:
                _, row = next(read_json_rows(file))
                if row.get("annotator", "") == annotator:
                    return True
    return False


def files_in(path: Path) -> list[Path]:
    """The answers and judgments that a path stands for."""
    if not path.is_dir():
        return [] if path.name == QUESTIONS else [path]
    within = any(name in _OF_JSONL for name in _absolute(path).parts)
    every = {file for pattern in _FILES + ["*.jsonl"] * within for file in path.rglob(pattern)}
    # Hidden ones are copies that other programs keep, as in Jupyter's .ipynb_checkpoints.
    found = [file for file in sorted(every) if not _is_hidden(file.relative_to(path))]
    if not found:
        raise UsageError(f"{path} holds no model_answer, model_judgment or AlpacaEval results")
    return found


def root_of(path: Path) -> Path | None:
    """The folder in which a tool keeps this file's questions."""
    parents = _absolute(path).parents
    return next((folder.parent for folder in parents if folder.name in _FOLDERS), None)


def exported_questions(root: Path) -> ExportedQuestions | None:
    path = root / QUESTIONS
    if not path.is_file():
        return None
    with suppress(UsageError):  # Then it is not as we wrote it.
        for line, row in read_json_rows(path):
            with at_line(path, line):
                known = EXPORT_MARK in row and row.get("benchmark") in list(BENCHMARKS)
                return convert(row, ExportedQuestions) if known else None
    return None


def refuse_other_wording(path: Path, assumed: list[Question]) -> None:
    """Translations share their ids, so a neighbouring set may be the one that was asked."""
    root = root_of(path)
    if root is None:
        return
    wording = {question.id: _wording(question) for question in assumed}
    files = sorted(root.glob("*question*.jsonl"))
    for file in files:
        for question in _readable(file):
            theirs = _wording(question)
            if wording.get(question.id, theirs) != theirs:
                which = " or ".join(other.name for other in files)
                raise UsageError(
                    f"{path} may have been run on {which} in {root}, and {file.name} words "
                    f"question {question.id} differently; {NAME_THE_QUESTIONS}"
                )


def _wording(question: Question) -> list[object]:
    return [without_whitespace("".join(question.turns)), *question.context]


def _absolute(path: Path) -> Path:
    """With no ".." in it. A link keeps its own name."""
    return Path(os.path.normpath(path.absolute()))


def _is_hidden(path: Path) -> bool:
    return any(name.startswith(".") for name in path.parts)


def _readable(file: Path) -> Iterator[Question]:
    with suppress(UsageError):
        yield from read_questions(file)[0]


def without_whitespace(text: str) -> str:
    """Tools tidy white space in their own ways."""
    return "".join(text.split())


def contains(text: str, part: str) -> bool:
    return part in text or without_whitespace(part) in without_whitespace(text)
