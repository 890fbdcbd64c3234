"""The blind sheet: answers for people to vote on, with no names.

A row names each answer only by a code made from its text. So there is no key to lose, and a vote
stays with the text that was seen, whatever its label has come to mean.
"""

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from mtbench.folder.evidence import answers_so_far
from mtbench.folder.migrations import has_text_hash
from mtbench.folder.results import Result
from mtbench.folder.rows import Answer, AnswerItem, Grading, Plan, Verdict, text_hash
from mtbench.folder.store import RunFolder
from mtbench.formats.votes import read_votes
from mtbench.questions.transcript import as_text, parts_after, parts_before
from mtbench.questions.types import Question
from mtbench.words import counted
from mtbench_backends.errors import UsageError
from mtbench_backends.store.files import write_whole
from mtbench_backends.store.jsonl import digest

MAX_CELL = 32_767  # Excel's limit, in UTF-16 units. A longer text would spill into new rows.
_GAMES = ["code", "conversation A", "conversation B", "guidance", "winner (A/B/tie)"]
_RATINGS = ["code", "conversation", "guidance", "rating ({})"]
_CRITERIA = ["code", "conversation", "guidance", "criterion", "verdict (yes/no)"]


class SheetSummary(Struct, frozen=True):
    file: str
    rows: int
    ratings: bool
    too_long: int  # Rows that were left out, since a spreadsheet's cell cannot hold them.
    failed_runs: dict[str, str] = {}  # As Result.failed, by label.
    scale: str = ""  # Of ratings.
    criteria: bool = False

    def lines(self) -> list[str]:
        task = f"a rating from {self.scale}" if self.ratings else "the winner (A, B or tie)"
        task = "yes or no on the criterion" if self.criteria else task
        lines = [
            f"Wrote {counted(self.rows, 'row')} to {self.file}.",
            f"Fill in {task} for each last answer, and give the file to `mtbench agreement`.",
        ]
        if self.too_long:
            lines.append(
                f"Left out {self.too_long} row(s) with more text than a spreadsheet's cell holds."
            )
        return lines


class CodedAnswer(NamedTuple):
    """One model's conversation up to a turn, with the code that stands for it on the sheet."""

    code: str
    question: Question
    answer: Answer
    criterion: str = ""  # The code then stands for both.

    def on(self, criterion: str) -> "CodedAnswer":
        text = " ".join(criterion.split())
        return self._replace(code="k" + digest([self.code, text])[:11], criterion=text)


CodedAnswers = dict[AnswerItem, CodedAnswer]


def write_sheet(
    folder: RunFolder, results: list[Result], to: Path, ratings: bool, limit: int | None
) -> SheetSummary:
    _check_options(to, limit)
    sound = [result for result in results if not result.doubt]
    by_criteria = [result for result in sound if result.single and result.single.criteria]
    criteria = bool(by_criteria) and (ratings or not any(result.pairs for result in sound))
    ratings &= not criteria
    scale = _one_scale(sound) if ratings else ""
    if criteria:
        header, items = _CRITERIA, _on_criteria(folder, by_criteria)
    elif ratings:
        header, items = [title.format(scale) for title in _RATINGS], _to_rate(folder, sound)
    else:
        header, items = _GAMES, _games(folder, sound)
    rows: list[list[str]] = []
    too_long = 0
    for item in _shuffled(items):
        if len(rows) == limit:
            break
        cells = [_conversation(folder, coded) for coded in item]
        cells.append(_guidance(item[0].question, item[0].answer.turn))
        cells += [_cell([("CRITERION", item[0].criterion)])] * criteria
        if all(len(cell.encode("utf-16-le")) <= 2 * MAX_CELL for cell in cells):
            rows.append(["-".join(coded.code for coded in item), *cells, "", "", ""])
        else:
            too_long += 1
    if not rows:
        need = "answers" if ratings else "two models whose answers differ, or else --ratings"
        raise UsageError(f"{folder.path} holds nothing to vote on: a sheet needs {need}")
    text = io.StringIO()
    csv.writer(text).writerows([[*header, "voter", "notes"], *rows])
    try:
        write_whole(to, [text.getvalue().encode("utf-8-sig")])  # Excel needs the BOM.
    except OSError as error:
        raise UsageError(f"cannot write {to}: {error.strerror}") from error
    return SheetSummary(str(to), len(rows), ratings, too_long, scale=scale, criteria=criteria)


def _one_scale(results: list[Result]) -> str:
    scales = {"{:g} to {:g}".format(*r.single.grading.mode.scale) for r in results if r.single}
    if len(scales) > 1:
        raise UsageError(
            f"these results are rated from {' and from '.join(sorted(scales))}, and a sheet has "
            "one scale; choose with --only or --judge"
        )
    return scales.pop() if scales else "1 to 10"


def _check_options(to: Path, limit: int | None) -> None:
    if limit is not None and limit < 1:
        raise UsageError("--limit must be at least 1")
    if to.suffix.lower() != ".csv":
        raise UsageError(f"the sheet is a CSV file, so name it {to.with_suffix('.csv')}")
    if to.exists():
        with suppress(UsageError):
            if not read_votes(to):
                return
        raise UsageError(f"{to} already exists and is not a blank sheet; choose another --to")


def coded_answers(folder: RunFolder, plan: Plan) -> CodedAnswers:
    questions = {question.id: question for question in folder.benchmark(plan.inputs).questions}
    found = {}
    for item, answer in folder.answers[plan.id].items():
        if answer.call:
            question = questions[answer.question]
            text = answer.text
            if not has_text_hash(answer):
                text = text_hash(answers_so_far(folder, answer))
            seen = [
                question.id,
                question.system,
                question.turns[: answer.turn],
                text,
                *question.context,
            ]
            # It starts with a letter, so that no spreadsheet takes it for a number.
            found[item] = CodedAnswer("k" + digest(seen)[:11], question, answer)
    return found


def _worth_a_vote(folder: RunFolder, result: Result) -> CodedAnswers:
    """Votes are wasted on answers that a judge passed over, unless it is still to come."""
    coded = coded_answers(folder, result.plan)
    if not result.single:
        return coded
    scored = {row.item[:3] for row in result.single.verdicts if row.state == "scored"}
    return {item: each for item, each in coded.items() if item in scored}


def _to_rate(folder: RunFolder, results: list[Result]) -> Iterator[tuple[CodedAnswer, ...]]:
    for result in results:
        yield from ((coded,) for coded in _worth_a_vote(folder, result).values())


def _on_criteria(folder: RunFolder, results: list[Result]) -> Iterator[tuple[CodedAnswer, ...]]:
    for result in results:
        assert result.single
        for coded in _worth_a_vote(folder, result).values():
            listed = result.single.criteria[coded.answer.question, coded.answer.turn]
            yield from ((coded.on(each.text),) for each in listed if not coded.answer.empty)


def _games(folder: RunFolder, results: list[Result]) -> Iterator[tuple[CodedAnswer, ...]]:
    """Those that were played; or else, on each turn, all the models paired off at random."""
    if not any(result.pairs for result in results):
        rivals: dict[object, dict[str, CodedAnswer]] = defaultdict(dict)
        for result in results:
            for item, coded in _worth_a_vote(folder, result).items():
                rivals[result.plan.protocol["questions"], item][coded.code] = coded
        for found in rivals.values():
            shuffled = [found[code] for code in sorted(found)]
            yield from zip(shuffled[::2], shuffled[1::2], strict=False)
    plans = {plan.id: plan for each in folder.plans.values() for plan in each}
    pairs = [pair for result in results for pair in result.pairs]
    sides = {plan for pair in pairs for plan in (pair.grading.plan, pair.grading.opponent)}
    by_plan = {plan: coded_answers(folder, plans[plan]) for plan in sides}
    for pair in pairs:
        for row in pair.verdicts:
            if row.state == "scored" and (game := judged_in(folder, by_plan, pair.grading, row)):
                yield game


def judged_in(
    folder: RunFolder, by_plan: dict[str, CodedAnswers], grading: Grading, verdict: Verdict
) -> tuple[CodedAnswer, ...]:
    """What a verdict judged; or nothing, if `by_plan` lacks any of it."""
    found = []
    for plan in filter(None, (grading.plan, grading.opponent)):
        row = folder.answer_in(plan, *verdict.item[:3])
        if not (row and (coded := by_plan.get(plan, {}).get(row.item))):
            return ()
        found.append(coded)
    return tuple(found)


def _shuffled(items: Iterator[tuple[CodedAnswer, ...]]) -> list[tuple[CodedAnswer, ...]]:
    """Hashes order the sides and the rows. Every question comes once before any comes twice."""
    distinct = {}
    for item in items:
        codes = sorted({coded.code for coded in item})
        if len(codes) == len(item):  # Equal answers need no vote.
            distinct[digest(codes)] = tuple(sorted(item, key=lambda s: digest([s.code, codes])))
    seen: Counter[str] = Counter()
    rounds = {}
    for key in sorted(distinct):
        seen[question := distinct[key][0].question.id] += 1
        rounds[key] = seen[question]
    return [distinct[key] for key in sorted(rounds, key=rounds.__getitem__)]


def _conversation(folder: RunFolder, coded: CodedAnswer) -> str:
    question = coded.question
    parts = [("SYSTEM", question.system)] if question.system else []
    parts += parts_before(question)
    for asked, answer in zip(question.turns, answers_so_far(folder, coded.answer), strict=False):
        parts += [("USER", asked), *parts_after(question), ("ASSISTANT", answer)]
    return _cell(parts)


def _guidance(question: Question, turn: int) -> str:
    """What the judge is given besides."""
    parts = [("REFERENCE", text) for text in question.references[turn - 1 : turn]]
    return _cell([part for part in [*parts, ("RUBRIC", question.rubric)] if part[1]])


def _cell(parts: list[tuple[str, str]]) -> str:
    """It starts with a word of ours, so no spreadsheet takes it for a formula, number or date."""
    return as_text(parts).replace("\0", "\ufffd")
