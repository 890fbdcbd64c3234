"""`mtbench export`: results as the files under FastChat's `data/mt_bench`."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import orjson
from msgspec import Struct, to_builtins

from mtbench.folder.results import Graded, Result
from mtbench.folder.store import RunFolder
from mtbench.grading.templates import prompt_name
from mtbench.questions.reading import read_questions
from mtbench.questions.types import Question
from mtbench_backends.calls import Place
from mtbench_backends.errors import UsageError
from mtbench_backends.files import write_whole
from mtbench_backends.jsonl import digest

Rows = Iterator[dict[str, Any]]

# Every row that we write has this key. A file with any other row is someone's work, and is kept.
_MARK = "exported_by_mtbench"
_WINNERS = {"model": "model_1", "opponent": "model_2", "tie": "tie"}


class ExportSummary(Struct, kw_only=True):
    files: list[str] = []
    answers: int = 0  # Conversations.
    scores: int = 0
    pairwise: int = 0
    left_out: int = 0  # Conversations and judgments that failed, are unfinished or are in doubt.

    def lines(self) -> list[str]:
        return [
            *(f"Wrote {file}" for file in self.files),
            f"{self.answers} conversations, {self.scores} scores and {self.pairwise} pairwise "
            f"verdicts; {self.left_out} failed or unfinished items were left out.",
        ]


class _Names(dict[object, str]):
    """A file name for each thing: safe, and its own even where letter case is ignored."""

    def of(self, wanted: str, thing: object = None) -> str:
        if (wanted, thing) not in self:
            safe = re.sub(r"[^\w.+@ -]|^\.", "_", wanted).encode()[:180].decode(errors="ignore")
            taken = {name.casefold() for name in self.values()}
            names = chain([safe], (f"{safe}-{n}" for n in range(2, len(taken) + 2)))
            self[wanted, thing] = next(name for name in names if name.casefold() not in taken)
        return self[wanted, thing]


def export(
    folder: RunFolder, results: list[Result], to: Path, tell: Callable[[str], None]
) -> ExportSummary:
    summary = ExportSummary()
    by_questions = defaultdict(list)
    for result in results:
        by_questions[result.plan.held_out, result.plan.protocol["questions"]].append(result)
    # Rows are made only as they are written, so no more than one is ever in memory.
    files: dict[Path, list[Callable[[], Rows]]] = defaultdict(list)
    places = _Names()
    for number, (key, group) in enumerate(by_questions.items()):
        # FastChat keeps one set of questions in a folder.
        place = to / places.of("held_out" if key[0] else "other_questions", key) if number else to
        for path, rows in _Exporter(folder, summary, tell).files(group, place):
            files[path].append(rows)
    try:
        for path in files:
            if not _replaceable(path):
                raise UsageError(f"{path} holds rows that we did not write; choose another --to")
        for path, sources in files.items():
            _write(path, chain.from_iterable(rows() for rows in sources))
            summary.files.append(str(path))
        for path in sorted(set(to.glob("model_*/*.jsonl")) - set(files)):
            tell(f"{path} was there before, and is no part of this export")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error
    return summary


class _Exporter:
    """The files of results that share their questions."""

    def __init__(
        self, folder: RunFolder, summary: ExportSummary, tell: Callable[[str], None]
    ) -> None:
        self._folder, self._summary, self._tell = folder, summary, tell
        self._models = _Names()

    def files(self, results: list[Result], to: Path) -> Iterator[tuple[Path, Callable[[], Rows]]]:
        questions = self._folder.benchmark(results[0].plan.inputs).questions
        if not _already_there(to / "question.jsonl", questions):
            yield to / "question.jsonl", partial(_question_rows, questions)
        judged: dict[object, Graded] = {}
        for result in results:
            name = self._models.of(result.label)
            if name != result.label:
                self._tell(f"{result.label} is exported as {name}, as it must name a file")
            if result.doubt:
                self._tell(f"{result.label} is left out: {result.doubt}")
                self._summary.left_out += len(questions)
            elif result.answers:
                rows = partial(self._answer_rows, result, questions)
                yield to / "model_answer" / f"{name}.jsonl", rows
            for graded in filter(None, [result.single, *result.pairs]):
                # A game stands in the results of both its players.
                sides = frozenset([graded.grading.label, graded.grading.opponent_label])
                judged.setdefault((graded.grading.id, sides), graded)
        # show_result.py ranks all that a file holds, so each protocol gets its own.
        judges = {"single": _Names(), "pair": _Names()}
        for graded in judged.values():
            grading = graded.grading
            mode = "pair" if grading.opponent else "single"
            judge = judges[mode].of(grading.judge, digest(grading.protocol))
            path = to / "model_judgment" / f"{judge}_{mode}.jsonl"
            yield path, partial(self._judgment_rows, self._as_played(graded))

    def _as_played(self, graded: Graded) -> Graded:
        stored = self._folder.gradings[graded.grading.plan]
        first = next(grading.plan for grading in stored if grading.id == graded.grading.id)
        return graded if first == graded.grading.plan else graded.from_other_side()

    def _answer_rows(self, result: Result, questions: list[Question]) -> Rows:
        plan, name = result.plan, self._models.of(result.label)
        places = {answer.item: answer.call for answer in result.answers if answer.call}
        samples = int(plan.protocol["samples"])
        for question in questions:
            turns = range(1, len(question.turns) + 1)
            items = [[(question.id, turn, sample) for turn in turns] for sample in range(samples)]
            if not all(item in places for item in chain(*items)):
                self._summary.left_out += 1
                continue
            self._summary.answers += 1
            yield {
                "question_id": _id(question.id),
                "answer_id": digest([plan.id, question.id]),
                "model_id": name,
                "choices": [
                    {"index": index, "turns": [self._reply(places[item]) for item in sample]}
                    for index, sample in enumerate(items)
                ],
                "tstamp": plan.at,
                **({"samples": samples} if samples > 1 else {}),
            }

    def _judgment_rows(self, graded: Graded) -> Rows:
        grading, summary = graded.grading, self._summary
        questions = {q.id: q for q in self._folder.benchmark(grading.inputs).questions}
        scored = [verdict for verdict in graded.verdicts if verdict.state == "scored"]
        summary.left_out += grading.expected - len(scored)
        for verdict in scored:
            row: dict[str, Any] = {"question_id": _id(verdict.question)}
            if grading.opponent:
                summary.pairwise += 1
                row["model_1"] = self._models.of(grading.label)
                row["model_2"] = self._models.of(grading.opponent_label)
                for game, winner, calls in zip("12", verdict.orders, verdict.calls, strict=True):
                    row |= {f"g{game}_winner": _WINNERS[winner], **self._texts(calls, f"g{game}_")}
            else:
                summary.scores += 1
                row["model"] = self._models.of(grading.label)
                row |= {**self._texts(verdict.calls[0], ""), "score": verdict.score}
            prompt = prompt_name(questions[verdict.question], verdict.turn, bool(grading.opponent))
            row |= {"judge": [grading.judge, prompt], "turn": verdict.turn, "tstamp": grading.at}
            if verdict.sample or verdict.judge_sample:
                row |= {"sample": verdict.sample, "judge_sample": verdict.judge_sample}
            yield row

    def _texts(self, calls: list[Place], prefix: str) -> dict[str, str]:
        """The judge's prompt, and its judgment followed by any verdict that it was asked for."""
        request, reply = self._folder.journal.read(calls[0])
        judgment = "\n\n".join([reply.answer, *map(self._reply, calls[1:])])
        prompt = request.messages[-1]["content"]
        return {f"{prefix}user_prompt": prompt, f"{prefix}judgment": judgment}

    def _reply(self, place: Place) -> str:
        return self._folder.journal.read(place)[1].answer


def _question_rows(questions: list[Question]) -> Rows:
    for question in questions:
        row = to_builtins(question)
        row.pop("open_ended", None)
        row["required_temperature"] = row.pop("temperature")
        yield {"question_id": _id(row.pop("id")), **row}


def _already_there(path: Path, questions: list[Question]) -> bool:
    """Whether the user's own question file, as in a copy of FastChat, has all these questions."""
    if not path.is_file() or _replaceable(path):
        return False
    theirs = {question.id: question.turns for question in read_questions(path)[0]}
    return all(theirs.get(question.id) == question.turns for question in questions)


def _id(question: str) -> int | str:
    return int(question) if re.fullmatch(r"0|[1-9][0-9]{0,14}", question) else question


def _replaceable(path: Path) -> bool:
    if not path.exists():
        return True
    with path.open("rb") as file:
        return all(f'"{_MARK}":'.encode() in line for line in file if line.strip())


def _write(path: Path, rows: Rows) -> None:
    write_whole(path, (orjson.dumps(row | {_MARK: True}) + b"\n" for row in rows))
