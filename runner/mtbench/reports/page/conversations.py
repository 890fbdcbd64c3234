"""The text behind the numbers, packed into blocks that the browser opens only when asked.

data.js reads these shapes.
"""

import base64
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from mtbench.folder.evidence import read_call
from mtbench.folder.results import Graded, Result
from mtbench.folder.rows import Answer, Verdict
from mtbench.folder.store import RunFolder
from mtbench.grading.mode import Mode
from mtbench.grading.modes import MODES
from mtbench.questions.transcript import parts_after, parts_before
from mtbench.questions.types import Question
from mtbench.reports.view import reports_in, set_of
from mtbench.statistics.types import Report
from mtbench_backends.calls import Reply

Data = dict[str, Any]


def pack(report: Report, results: list[Result], folder: RunFolder) -> Iterator[tuple[str, str]]:
    """Every block's name, and base64 of its deflated JSON. The first lists the models.

    They are made one at a time, so that the text of a large sweep is never all in memory.
    """
    packer = _Packer(folder)
    numbers = {result.plan.id: number for number, result in reversed(list(enumerate(results)))}
    # Only models of one group may be subtracted from each other.
    groups = {
        (own.benchmark, group.held_out, label): f"{own.benchmark} {number}"
        for own in reports_in(report)
        for number, group in enumerate(own.groups)
        if group.mode != "pairwise"
        for label in group.labels
    }
    models: list[Data] = []
    opponents: list[Data] = []  # Those that `--only` left out, or whose label has moved on.
    for result in results:
        plan = result.plan
        which = set_of(plan.benchmark, plan.held_out)
        for pair in result.pairs:
            if (opponent := pair.grading.opponent) not in numbers:
                numbers[opponent] = len(results) + len(opponents)
                label, samples = pair.grading.opponent_label, (pair.opponent or plan).samples
                named = {"label": label, "set": which, "title": f"{label} (opponent)"}
                opponents.append(named | {"samples": samples, **packer.add_answers(opponent)})
        models.append(
            {
                "label": result.label,
                "set": which,
                "title": result.label + (f" ({which})" if which else ""),
                "group": groups.get((plan.benchmark, plan.held_out, result.label)),
                "doubt": result.doubt,
                "failed": result.failed,
                "samples": plan.samples,
                "questions": packer.add_questions(result.inputs),
                **packer.add_answers(plan.id),
                "ratings": packer.add_verdicts(result.single) if result.single else None,
                "games": [
                    {"opponent": numbers[pair.grading.opponent], **packer.add_verdicts(pair)}
                    for pair in result.pairs
                ],
            }
        )
    yield "models", _block(models + opponents)
    for number, rows in enumerate(packer.blocks):
        yield str(number), _block(list(rows))


class _Packer:
    """Collects the blocks. Each method adds one, unless it is there, and gives its number."""

    def __init__(self, folder: RunFolder) -> None:
        self.blocks: list[Iterable[Data]] = []
        self._folder = folder
        self._numbers: dict[str, int] = {}
        self._sides: dict[str, str] = {}

    def add_questions(self, inputs: str) -> int:
        return self._add_once(inputs, map(_question, self._folder.benchmark(inputs).questions))

    def add_answers(self, plan: str) -> Data:
        rows = self._folder.answers[plan].values()
        return {"answers": self._add_once(plan, map(self._answer, rows))}

    def add_verdicts(self, graded: Graded) -> Data:
        """A game stands in both players' results, and is packed from the side that comes first."""
        grading = graded.grading
        mode = MODES[grading.protocol["mode"]]
        verdicts = (self._verdict(verdict, mode) for verdict in graded.verdicts)
        return {
            "block": self._add_once(grading.id, verdicts),
            "flipped": self._sides.setdefault(grading.id, grading.plan) != grading.plan,
            "judge": grading.judge,
            "scale": mode.scale,
        }

    def _add_once(self, name: str, rows: Iterable[Data]) -> int:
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

    def _verdict(self, verdict: Verdict, mode: Mode) -> Data:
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
            "reasons": self._reasons(verdict, mode),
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
