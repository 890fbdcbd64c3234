"""Which reference answer, if any, the judge sees for each question."""

from pathlib import Path
from typing import Any

from msgspec.structs import replace

from mtbench.questions.answers import failed, is_answer, read_answer
from mtbench.questions.benchmarks import (
    MT_BENCH_QUESTIONS,
    MT_BENCH_REFERENCES,
    NVIDIA_REFERENCES,
    identify,
)
from mtbench.questions.columns import Meaning, cells_of, refuse_near_misses, sheet_rows, texts_of
from mtbench.questions.download import DataFolder
from mtbench.questions.files import as_id, at_line, is_json, json_rows, read_text, short_name
from mtbench.questions.types import Question
from mtbench_backends.errors import UsageError

OFFICIAL = "official (GPT-4)"
PUBLISHED = {"official": MT_BENCH_REFERENCES, "nvidia": NVIDIA_REFERENCES}
_NAMES = {MT_BENCH_REFERENCES: OFFICIAL, NVIDIA_REFERENCES: "NVIDIA's corrected"}
OWN = "the questions' own"
NONE = "none"

ById = dict[str, list[str]]


def is_model(choice: str) -> bool:
    path = Path(choice)
    is_file = path.suffix.lower() in (".jsonl", ".json", ".csv", ".tsv", ".txt", ".xlsx")
    return choice.lower() not in (*PUBLISHED, "none") and not is_file and not path.is_file()


def find_beside(questions: Path) -> Path | None:
    """The references that FastChat would find for a question file."""
    folder = questions.parent / "reference_answer"
    # Some forks give each model a folder, as in gpt-4/results.jsonl.
    files = sorted(folder.glob("[!.]*.jsonl")) + sorted(folder.glob("[!.]*/[!.]*.jsonl"))
    files = [file for file in files if "gpt-4" in (file.stem, file.parent.name)] or files
    if len(files) > 1:
        names = ", ".join(file.relative_to(folder).as_posix() for file in files)
        raise UsageError(f"{folder} holds {names}; choose one with --references FILE")
    return files[0] if files else None


def by_choice(
    questions: list[Question], choice: str, data: DataFolder
) -> tuple[list[Question], str]:
    """The questions with the references that the user named and no others, and their name."""
    if choice.lower() == "none" or is_model(choice):
        return attach(questions, {}), NONE
    if published := PUBLISHED.get(choice.lower()):
        found, name = _read(data.fetch(published), questions, data)
    else:
        found, name = _read(Path(choice), questions, data)
        wanting = {question.id for question in questions if not question.open_ended}
        if not found or (wanting and not wanting & found.keys()):
            raise UsageError(f"{choice} has no reference for any of these questions' ids")
    return attach(questions, found), name


def by_default(
    questions: list[Question], file: Path | None, data: DataFolder
) -> tuple[list[Question], str]:
    """Each question's own references; else those of `file`, or else the official ones."""
    if file is None:
        # An official row's "reference" is a note for people, even when copied to another file.
        noted = {str(row["question_id"]): row.get("reference") for row in _official_rows(data)}
        questions = [
            replace(q, references=[]) if noted.get(q.id) == q.references else q for q in questions
        ]
    found, name = _read(file or data.fetch(MT_BENCH_REFERENCES), questions, data)
    filled = attach(questions, found)
    merged = [own if own.references else new for own, new in zip(questions, filled, strict=True)]
    names = [OWN] if any(question.references for question in questions) else []
    if any(new.references != own.references for own, new in zip(questions, merged, strict=True)):
        names.append(name)
    # Official questions that need no reference, as under a small limit, still follow the protocol.
    return merged, " and ".join(names) or (name if all(q.open_ended for q in merged) else NONE)


def attach(questions: list[Question], references: ById) -> list[Question]:
    attached = []
    for question in questions:
        given = [] if question.open_ended else references.get(question.id, [])
        texts = (given + [""] * len(question.turns))[: len(question.turns)]
        attached.append(replace(question, references=texts if any(texts) else []))
    return attached


def _read(path: Path, questions: list[Question], data: DataFolder) -> tuple[ById, str]:
    text = read_text(path)
    found: ById = {}
    rows = json_rows(path, text) if is_json(path, text) else sheet_rows(path, text, "reference")
    for line, row in rows:
        with at_line(path, line):
            if is_answer(row):
                answer = read_answer(row)
                key = answer.question
                texts = ["" if failed(turn) else turn or "" for turn in answer.samples[0]]
            else:
                refuse_near_misses(row)
                cells = cells_of(row)
                key, texts = as_id(cells.get(Meaning("id"))), texts_of(cells, "reference")
            if any(texts) and found.setdefault(key, texts) != texts:
                raise ValueError(f"question {key} already has another reference")
    name = next(filter(None, map(_NAMES.get, identify(text.encode()))), None)
    if name is None:
        return found, short_name(path)
    # These were written for the official wording, whatever id a question has here.
    ids = {tuple(row["turns"]): str(row["question_id"]) for row in _official_rows(data)}
    alone = (q for q in questions if not q.context)  # After a history, they may ask something else.
    return {q.id: found.get(ids.get(tuple(q.turns), ""), []) for q in alone}, name


def _official_rows(data: DataFolder) -> list[dict[str, Any]]:
    path = data.fetch(MT_BENCH_QUESTIONS)
    return [row for _, row in json_rows(path, read_text(path))]
