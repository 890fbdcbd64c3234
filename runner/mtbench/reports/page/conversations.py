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
from mtbench.grading.modes import MODES
from mtbench.questions.transcript import parts_after, parts_before
from mtbench.questions.types import Question
from mtbench.reports.view import reports_in, set_of
from mtbench.statistics.types import Report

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
        return {
            "block": self._add_once(grading.id, map(self._verdict, graded.verdicts)),
            "flipped": self._sides.setdefault(grading.id, grading.plan) != grading.plan,
            "judge": grading.judge,
            "scale": MODES[grading.protocol["mode"]].scale,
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

    def _verdict(self, verdict: Verdict) -> Data:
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
            "reasons": [
                {"swapped": swapped, "texts": [read_call(self._folder, at).text for at in order]}
                for swapped, order in zip(verdict.swapped, verdict.calls, strict=True)
            ],
        }


def _question(question: Question) -> Data:
    fields = ("id", "category", "system", "rubric", "turns", "references", "checks")
    context = {"before": parts_before(question), "after": parts_after(question)}
    return {name: getattr(question, name) for name in fields} | context


def _item(row: Answer | Verdict) -> Data:
    return {name: getattr(row, name) for name in ("question", "turn", "sample", "state", "error")}


def _block(rows: list[Data]) -> str:
    return base64.b64encode(zlib.compress(msgspec.json.encode(rows), level=1)).decode()
