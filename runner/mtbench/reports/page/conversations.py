"""The text behind the numbers, packed into blocks that the browser opens only when asked.

data.js reads these shapes.
"""

import base64
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import msgspec

from mtbench.folder.evidence import read_call
from mtbench.folder.results import Graded, Result
from mtbench.folder.rows import Answer, Verdict
from mtbench.folder.store import RunFolder
from mtbench.grading.mode import Mode
from mtbench.questions.transcript import parts_after, parts_before
from mtbench.questions.types import Question
from mtbench.reports.page.gates import GateGames
from mtbench.reports.view import reports_in, set_of
from mtbench.statistics.types import Report
from mtbench_backends.calls import Reply

Data = dict[str, Any]
Only = frozenset[str] | None  # The questions to pack, if not all.


def pack(
    report: Report, results: list[Result], folder: RunFolder, gates: Sequence[GateGames] = ()
) -> Iterator[tuple[str, str]]:
    """Every block's name, and base64 of its deflated JSON. The first lists the models.

    They are made one at a time, so that the text of a large sweep is never all in memory.
    """
    # Only models of one group may be subtracted from each other.
    groups = {
        (own.benchmark, group.held_out, label): f"{own.benchmark} {number}"
        for own in reports_in(report)
        for number, group in enumerate(own.groups)
        if group.mode != "pairwise"
        for label in group.labels
    }
    entries = [
        _Entry(
            r,
            set_of(r.plan.benchmark, r.plan.held_out),
            groups.get((r.plan.benchmark, r.plan.held_out, r.label)),
        )
        for r in results
    ]
    for gate in gates:
        entries += [
            _Entry(r, gate.set, gate.set, gate.questions) for r in (gate.candidate, gate.baseline)
        ]
    packer = _Packer(folder)
    numbers = {(e.set, e.result.plan.id): n for n, e in reversed(list(enumerate(entries)))}
    models: list[Data] = []
    opponents: list[Data] = []  # Those that `--only` left out, or whose label has moved on.
    for result, which, group, only in entries:
        plan = result.plan
        for pair in result.pairs:
            if (which, opponent := pair.grading.opponent) not in numbers:
                numbers[which, opponent] = len(entries) + len(opponents)
                label, samples = pair.grading.opponent_label, (pair.opponent or plan).samples
                named = {"label": label, "set": which, "title": f"{label} (opponent)"}
                opponents.append(named | {"samples": samples, **packer.add_answers(opponent, only)})
        models.append(
            {
                "label": result.label,
                "set": which,
                "title": result.label
                + (f" ({which}{', worst only' * bool(only)})" if which else ""),
                "group": group,
                "doubt": result.doubt,
                "failed": result.failed,
                "samples": plan.samples,
                "questions": packer.add_questions(result.inputs, only),
                **packer.add_answers(plan.id, only),
                "ratings": packer.add_verdicts(result, result.single, only)
                if result.single
                else None,
                "games": [
                    {"opponent": numbers[which, pair.grading.opponent]}
                    | packer.add_verdicts(result, pair, only)
                    for pair in result.pairs
                ],
            }
        )
    yield "models", _block(models + opponents)
    for number, rows in enumerate(packer.blocks):
        yield str(number), _block(list(rows))


class _Entry(NamedTuple):
    result: Result
    set: str
    group: str | None
    only: Only = None


class _Packer:
    """Collects the blocks. Each method adds one, unless it is there, and gives its number."""

    def __init__(self, folder: RunFolder) -> None:
        self.blocks: list[Iterable[Data]] = []
        self._folder = folder
        self._numbers: dict[tuple[str, Only], int] = {}
        self._sides: dict[tuple[str, Only], str] = {}

    def add_questions(self, inputs: str, only: Only) -> int:
        questions = (
            q for q in self._folder.benchmark(inputs).questions if not only or q.id in only
        )
        return self._add_once((inputs, only), map(_question, questions))

    def add_answers(self, plan: str, only: Only) -> Data:
        rows = (r for r in self._folder.answers[plan].values() if not only or r.question in only)
        return {"answers": self._add_once((plan, only), map(self._answer, rows))}

    def add_verdicts(self, result: Result, graded: Graded, only: Only) -> Data:
        """A game stands in both players' results, and is packed from the side that comes first."""
        grading, name = graded.grading, (graded.grading.id, only)
        rows = (row for row in graded.verdicts if not only or row.question in only)
        verdicts = (self._verdict(row, graded) for row in rows)
        ungraded = (
            _item(row) | {"state": "ungraded"}
            for row in result.answers
            if graded.criteria and (row.question, row.turn) not in graded.criteria
        )
        return {
            "block": self._add_once(name, chain(verdicts, ungraded)),
            "flipped": self._sides.setdefault(name, grading.plan) != grading.plan,
            "judge": grading.judge,
            "scale": grading.mode.scale,
            "criteria": bool(graded.criteria),
        }

    def _add_once(self, name: tuple[str, Only], rows: Iterable[Data]) -> int:
        if name not in self._numbers:
            self._numbers[name] = len(self.blocks)
            self.blocks.append(rows)
        return self._numbers[name]

    def _answer(self, answer: Answer) -> Data:
        call = read_call(self._folder, answer.call) if answer.call else None
        tags = [flag for flag in ("empty", "truncated", "thinking") if getattr(answer, flag)]
        failed = [f"failed {name}" for name, passed in answer.checks.items() if not passed]
        if failed:
            tags += [*failed, "failed a check"]
        if answer.stage:
            tags.append(f"stage {answer.stage}")
        return _item(answer) | {
            "tags": tags,
            "checks": answer.checks,
            "text": call and call.text,
            "thinking": call and call.thinking,
        }

    def _verdict(self, verdict: Verdict, graded: Graded) -> Data:
        listed = graded.criteria.get((verdict.question, verdict.turn), [])
        met = [bool(value) for value, _ in verdict.readings]
        criteria = [{"text": c.name, "met": m} for c, m in zip_longest(listed, met) if listed]
        tags = {
            "asked again": verdict.asked_again,
            "conflicting ratings": verdict.conflicting,
            "changed with the order": len(set(verdict.orders)) > 1,
        }
        return _item(verdict) | {
            "tags": [tag for tag, holds in tags.items() if holds],
            "score": verdict.score,
            "winner": verdict.winner,
            "share": verdict.share,
            "criteria": criteria,
            "reasons": self._reasons(verdict, graded.grading.mode),
        }

    def _reasons(self, verdict: Verdict, mode: Mode) -> list[Data]:
        """The judge's replies in each order. No row says which order failed, so they are read."""
        orders = [[self._folder.journal.read(at)[1] for at in order] for order in verdict.calls]
        # An imported file may keep none of the judge's words, and then nothing can be told.
        unread = verdict.state != "scored" and any(each.text for order in orders for each in order)
        return [
            {
                "swapped": swapped,
                "texts": [reply.answer for reply in replies],
                "failed": unread and not _gives_verdict(replies, mode),
            }
            for swapped, replies in zip(verdict.swapped, orders, strict=True)
        ]


def _gives_verdict(replies: list[Reply], mode: Mode) -> bool:
    """Whether the judgment has one, or else the reply to a request for the verdict alone."""
    readers = [mode.read, mode.follow_up.read] if mode.follow_up else [mode.read]
    return any(read(reply) is not None for read, reply in zip(readers, replies, strict=False))


def _question(question: Question) -> Data:
    fields = ("id", "category", "system", "rubric", "turns", "references", "checks")
    context = {"before": parts_before(question), "after": parts_after(question)}
    return {name: getattr(question, name) for name in fields} | context


def _item(row: Answer | Verdict) -> Data:
    return {name: getattr(row, name) for name in ("question", "turn", "sample", "state", "error")}


def _block(rows: list[Data]) -> str:
    return base64.b64encode(zlib.compress(msgspec.json.encode(rows), level=1)).decode()
