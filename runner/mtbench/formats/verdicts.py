"""Reading any tool's file of judgments, and putting its verdicts in a run folder."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, convert
from msgspec.structs import replace

from mtbench.folder.records import scored_verdict
from mtbench.folder.rows import Grading, Verdict, VerdictState
from mtbench.folder.store import RunFolder
from mtbench.formats import alpaca_eval, arena_hard, fastchat
from mtbench.formats.answers import OTHER_QUESTIONS, QuestionIndex
from mtbench.formats.judged_answers import without_shortened_prompts
from mtbench.formats.layout import contains
from mtbench.formats.pairing import IMPORTED_JUDGE, UNKNOWN_COST, add_to_journal
from mtbench.formats.tool import JsonRow, StoredJudgment, StoredVerdict, Tool
from mtbench.grading.mode import Score, TurnToGrade
from mtbench.grading.modes import MODES
from mtbench.questions.answers import failed
from mtbench.questions.files import Rows, at_line
from mtbench.questions.types import JUDGE_MAX_TOKENS, Benchmark, Question
from mtbench_backends.calls import Reply, Request
from mtbench_backends.errors import UsageError
from mtbench_backends.store.jsonl import FORMAT

# Every tool whose files we read and write. To add one, write its file and list it here.
TOOLS = [fastchat.TOOL, arena_hard.TOOL, alpaca_eval.TOOL]


# FastChat's marks for a failed answer, where a prompt has the answer.
_FAILED_ANSWER = re.compile(r"\n\$ERROR\$\n|\nERROR\n(?:\[The End|\n### |\n?<\|)")
_Index = Annotated[int, Meta(ge=0, lt=10_000)]
_Share = Annotated[float, Meta(ge=0, le=1)]
_Weight = Annotated[float, Meta(gt=0, le=1000)]


class ExtraKeys(Struct, frozen=True, omit_defaults=True):
    """What our export adds to a tool's row, where that cannot hold the whole verdict."""

    sample: _Index = 0
    judge_sample: _Index = 0
    mtbench_mode: str = ""
    mtbench_readings: list[tuple[_Share, _Weight]] | None = None
    against_baseline: bool = False
    exported_by_mtbench: bool = False


class VerdictFile(Struct, frozen=True):
    verdicts: list[StoredVerdict]  # Each names one of our questions by its id.
    skipped: int  # Those of other questions, or of a model against itself.


def tool_for(mode: str) -> Tool:
    """A mode that no tool knows goes in FastChat's rows, with keys of our own."""
    return next((tool for tool in TOOLS if mode in tool.modes), fastchat.TOOL)


def tool_that_wrote(row: JsonRow) -> Tool:
    for tool in TOOLS:
        if tool.is_verdict(row):
            return tool
    names = ", ".join(tool.name for tool in TOOLS)
    raise ValueError(f"this row is neither an answer nor a judgment of any of {names}")


def read_verdicts(path: Path, rows: Rows, index: QuestionIndex) -> VerdictFile:
    verdicts, skipped, misworded = [], 0, 0
    for line, verdict in _read(path, rows):
        question = index.find(verdict.question)
        if question is None or verdict.against_itself:
            skipped += 1
            continue
        if verdict.turn > len(question.turns):
            raise UsageError(
                f"{path}:{line}: question {question.id} has no turn {verdict.turn}; "
                f"{OTHER_QUESTIONS}"
            )
        shown = verdict.prompt or verdict.asked
        misworded += bool(shown) and not contains(shown, question.turns[verdict.turn - 1])
        verdicts.append(replace(verdict, question=question.id))
    only_itself = not verdicts and question is not None
    if 2 * misworded >= len(verdicts) and not only_itself:
        raise UsageError(f"{path} judges other questions than {index.name}; {OTHER_QUESTIONS}")
    return VerdictFile(without_shortened_prompts(verdicts), skipped)


def _read(path: Path, rows: Rows) -> Iterator[tuple[int, StoredVerdict]]:
    first = next(rows)
    with at_line(path, first[0]):
        tool = tool_that_wrote(first[1])
    for line, row in tool.joined(path, chain([first], rows)):
        with at_line(path, line):
            verdict = _with_extra_keys(tool.read(row, path), row)
        yield line, verdict


def _with_extra_keys(verdict: StoredVerdict, row: JsonRow) -> StoredVerdict:
    ours = convert(row, ExtraKeys)
    mode = MODES.get(ours.mtbench_mode or verdict.mode)
    if mode is None or mode.by_criteria or mode.players != len(verdict.models):
        raise ValueError(
            f"this version of mtbench cannot read a verdict of the mode {ours.mtbench_mode}"
        )
    orders = verdict.orders
    if (scores := ours.mtbench_readings) is not None:
        if mode.players == 1 or len(scores) not in (0, len(orders)):
            raise ValueError(
                "mtbench_readings must have one entry for each order of the two answers"
            )
        pairs = zip(orders, scores, strict=False)
        orders = tuple(replace(order, score=Score(*score)) for order, score in pairs)
    return replace(
        verdict,
        mode=mode.name,
        orders=orders,
        sample=ours.sample,
        judge_sample=ours.judge_sample,
        against_baseline=(ours if ours.exported_by_mtbench else verdict).against_baseline,
        exported=ours.exported_by_mtbench,
    )


def reparsed(verdict: StoredVerdict) -> StoredVerdict:
    """With the judge's replies parsed by our own rules, where the file keeps their text."""
    mode = MODES[verdict.mode]
    if mode.logprobs:
        return verdict

    def again(order: StoredJudgment) -> StoredJudgment:
        # Read as out of 10, a 10 out of 100 would be full marks.
        score = None if "scale of 1 to 100" in order.prompt else mode.read(Reply(order.reply))
        score = score.from_other_side() if score and order.swapped else score
        return replace(order, score=score)

    return replace(verdict, orders=tuple(again(o) if o.reply else o for o in verdict.orders))


def failure_of(verdict: StoredVerdict) -> tuple[VerdictState, str] | None:
    if not verdict.exported:
        in_prompt = "ERROR" in verdict.prompt and _FAILED_ANSWER.search(verdict.prompt)
        if in_prompt or any(map(failed, verdict.answers)):
            return "refused", "the judge was shown an error in place of an answer"
        if any(order.reply.strip() == "$ERROR$" for order in verdict.orders):
            return "refused", "the imported call to the judge had failed"
    if any(order.score is None for order in verdict.orders):
        return "unparsed", "the imported judgment has no verdict"
    return None


class PromptWording:
    """Tells whether an imported verdict's prompt has the words that our mode would have used."""

    def __init__(self, benchmark: Benchmark, mode: str) -> None:
        self.benchmark, self._mode = benchmark, MODES[mode]
        self._parts: dict[tuple[str, int], list[str]] = {}

    def fits(self, verdict: StoredVerdict, question: Question) -> bool:
        if verdict.other_prompt or not verdict.prompt:
            return not verdict.other_prompt
        key = question.id, verdict.turn
        if key not in self._parts:
            opponent = ["\0\0"] * verdict.turn if self._mode.players == 2 else []
            shown = TurnToGrade(self.benchmark, question, ["\0"] * verdict.turn, opponent)
            self._parts[key] = (
                self._mode.judge_prompts(shown)[0].messages[-1]["content"].split("\0")
            )
        return all(contains(verdict.prompt, part) for part in self._parts[key])


def verdict_row(
    folder: RunFolder, grading: Grading, question: Question, stored: StoredVerdict
) -> Verdict:
    """Its calls are put in the journal."""
    calls = []
    for order in stored.orders:
        request = Request([{"role": "user", "content": order.prompt}], 0.0, JUDGE_MAX_TOKENS)
        calls.append(
            [add_to_journal(folder, IMPORTED_JUDGE + grading.judge, request, order.reply).ref]
        )
    state, error = failure_of(stored) or ("scored", "")
    row = Verdict(
        v=FORMAT,
        grading=grading.id,
        question=question.id,
        category=question.category,
        turn=stored.turn,
        sample=stored.sample,
        judge_sample=stored.judge_sample,
        state=state,
        error=error,
        calls=calls,
        first_swapped=bool(stored.orders) and stored.orders[0].swapped,
        usage=UNKNOWN_COST,
    )
    if error:
        return row
    return scored_verdict(row, MODES[stored.mode], [o.score for o in stored.orders if o.score])
