"""The text behind the numbers, packed into blocks that the browser opens only when asked.

conversations.js reads these shapes. A text is a pair: as it was written, and as HTML.
"""

import base64
import zlib
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from mtbench.folder.evidence import exchange
from mtbench.folder.results import Graded, Result
from mtbench.folder.rows import Answer, Verdict
from mtbench.folder.store import RunFolder
from mtbench.reports.page.markdown import to_html
from mtbench.statistics.types import Report

Data = dict[str, Any]


def pack(report: Report, results: list[Result], folder: RunFolder) -> list[str]:
    """Every block, as base64 of deflated JSON. The last lists the models and names the others."""
    packer = _Packer(folder)
    numbers = {result.plan.id: number for number, result in enumerate(results)}
    # Only models of one group may be subtracted from each other.
    groups = {
        (group.held_out, label): number
        for number, group in enumerate(report.groups)
        if group.mode != "pairwise"
        for label in group.labels
    }
    models: list[Data] = []
    opponents: list[Data] = []  # Those that `--only` left out, or whose label has moved on.
    for result in results:
        plan, gradings = result.plan, [*filter(None, [result.single]), *result.pairs]
        for grading in (pair.grading for pair in result.pairs):
            if grading.opponent not in numbers:
                numbers[grading.opponent] = len(results) + len(opponents)
                answers = packer.answers(grading.opponent)
                opponents.append({"label": f"{grading.opponent_label} (opponent)", **answers})
        models.append(
            {
                "label": result.label + (" (held out)" if plan.held_out else ""),
                "group": groups.get((plan.held_out, result.label)),
                "doubt": result.doubt,
                "samples": int(plan.protocol["samples"]),
                # A grading's inputs hold the references that the judge really saw.
                "questions": packer.questions((gradings[0].grading if gradings else plan).inputs),
                **packer.answers(plan.id),
                "ratings": packer.verdicts(result.single) if result.single else None,
                "games": [
                    {"opponent": numbers[pair.grading.opponent], **packer.verdicts(pair)}
                    for pair in result.pairs
                ],
            }
        )
    return [*packer.blocks, _block(models + opponents)]


class _Packer:
    def __init__(self, folder: RunFolder) -> None:
        self.blocks: list[str] = []
        self._folder = folder
        self._numbers: dict[str, int] = {}
        self._sides: dict[str, str] = {}

    def questions(self, inputs: str) -> int:
        return self._once(
            inputs,
            lambda: (
                {
                    "id": question.id,
                    "category": question.category,
                    "system": question.system,
                    "rubric": question.rubric,
                    "turns": [_text(turn) for turn in question.turns],
                    "references": [_text(reference) for reference in question.references],
                    "checks": question.checks,
                }
                for question in self._folder.benchmark(inputs).questions
            ),
        )

    def answers(self, plan: str) -> Data:
        rows = self._folder.answers[plan].values()
        return {"answers": self._once(plan, lambda: map(self._answer, rows))}

    def verdicts(self, graded: Graded) -> Data:
        """A game stands in both players' results, and is packed from the side that comes first."""
        grading = graded.grading
        return {
            "block": self._once(grading.id, lambda: map(self._verdict, graded.verdicts)),
            "flipped": self._sides.setdefault(grading.id, grading.plan) != grading.plan,
            "judge": grading.judge,
        }

    def _once(self, name: str, rows: Callable[[], Iterable[Data]]) -> int:
        if name not in self._numbers:
            self._numbers[name] = len(self.blocks)
            self.blocks.append(_block(list(rows())))
        return self._numbers[name]

    def _answer(self, answer: Answer) -> Data:
        call = exchange(self._folder, answer.call) if answer.call else None
        tags = [flag for flag in ("empty", "truncated", "thinking") if getattr(answer, flag)]
        failed = [f"failed {name}" for name, passed in answer.checks.items() if not passed]
        if failed:
            tags += [*failed, "failed a check"]
        if answer.stage:
            tags.append(f"stage {answer.stage}")
        return _item(answer) | {
            "tags": tags,
            "checks": answer.checks,
            "text": call and _text(call.text),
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
            "reasons": [
                [_text(exchange(self._folder, place).text) for place in order]
                for order in verdict.calls
            ],
        }


def _item(row: Answer | Verdict) -> Data:
    return {name: getattr(row, name) for name in ("question", "turn", "sample", "state", "error")}


def _text(markdown: str) -> tuple[str, str]:
    return markdown, to_html(markdown)


def _block(rows: list[Data]) -> str:
    return base64.b64encode(zlib.compress(msgspec.json.encode(rows), level=2)).decode()
