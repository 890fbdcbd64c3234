"""A question's yes-or-no criteria: from a list, from columns, or from a row of MultiChallenge."""

import json
import re
from functools import lru_cache
from itertools import zip_longest
from typing import Any

from msgspec.structs import replace

from mtbench.questions.columns import Cells
from mtbench.questions.types import Criterion, Question

MAX_CRITERIA = 200  # Of one turn.
_BULLET = re.compile(r"(?:[-*•–]|\d{1,3}[.)])\s+")
_LIST_AS_TEXT = re.compile(r"""\s*\[\s*["'\[{\]]""")
_EXPECTED = {"yes": True, "true": True, "no": False, "false": False}


def read_criteria(cells: Cells, turns: int) -> list[list[Criterion]]:
    """A list for each turn, or none. They are about the last turn unless the row says otherwise."""
    by_turn: list[list[Criterion]] = [[] for _ in range(turns)]
    for key in sorted(key for key in cells if key.name in ("criteria", "criterion")):
        listed = _listed(cells[key], whole=key.name == "criterion")
        if any(isinstance(each, list) for each in listed):
            if len(listed) != turns or key.turn:
                raise ValueError(f'"criteria" must be one list, or one for each of {turns} turn(s)')
            for criteria, each in zip(by_turn, listed, strict=True):
                criteria += map(_criterion, _listed(each or [], whole=True))
            continue
        # "Criterion 2" is a second criterion. "Criteria 2" are turn 2's, where there are turns.
        turn = key.turn if key.name == "criteria" and key.turn and turns > 1 else turns
        if turn > turns:
            raise ValueError(
                f'there are "criteria" for turn {turn}, but no such turn; for one more criterion '
                f'of the last turn, name the column "criterion {turn}"'
            )
        by_turn[turn - 1] += map(_criterion, listed)
    return [_distinct(each) for each in by_turn] if any(by_turn) else []


def with_criteria_of(question: Question, other: Question) -> Question:
    """For a file that repeats a question in one row for each of its criteria."""
    if other.criteria in ([], question.criteria):
        return question
    both = zip_longest(question.criteria, other.criteria, fillvalue=list[Criterion]())
    # Sorted, so that the order of the rows makes no difference.
    return replace(question, criteria=[_distinct(sorted([*one, *more])) for one, more in both])


def from_multichallenge(row: dict[str, Any]) -> dict[str, Any]:
    """A row of either release, under our headings. Any other row stays as it is."""
    if not (headings := _multichallenge_headings(tuple(row))):
        return row
    others = dict(row)
    own = {name: others.pop(heading) for name, heading in headings.items()}
    criterion = {"criterion": own["target_question"], "expected": own.get("pass_criteria")}
    return (
        others
        | {"axis" if "category" in row else "category": own.get("axis")}
        | {"criterion": criterion if own["target_question"] else None}
    )


@lru_cache(maxsize=1024)
def _multichallenge_headings(headings: tuple[str, ...]) -> dict[str, str]:
    named = {re.sub(r"\W", "_", heading.strip().lower()): heading for heading in headings}
    own = ("target_question", "pass_criteria", "axis")
    return {name: named[name] for name in own if name in named} if own[0] in named else {}


def _listed(value: Any, *, whole: bool) -> list[Any]:
    """A cell holds one on each line, unless it is one criterion as a `whole`."""
    if not isinstance(value, str):
        return value if isinstance(value, list) else [value]
    if _LIST_AS_TEXT.match(value):
        try:
            return list(json.loads(value))
        except ValueError:
            raise ValueError(
                '"criteria" is not a valid JSON list; use double quotes, or put one on each line'
            ) from None
    lines = [value] if whole else [line.strip() for line in value.split("\n")]
    return [
        line[m.end() :] if (m := _BULLET.match(line)) else line for line in lines if line.strip()
    ]


def _criterion(value: Any) -> Criterion:
    given = value if isinstance(value, dict) else {"criterion": value}
    if unknown := given.keys() - {"criterion", "expected"}:
        raise ValueError(
            f'a criterion has "{min(unknown)[:40]}". It is text, or an object with "criterion" '
            'and "expected", and all weigh the same'
        )
    text, expected = given.get("criterion"), given.get("expected")
    if not isinstance(text, str) or not any(map(str.isalpha, text)):
        raise ValueError("a criterion must be a yes-or-no question, or a statement, in words")
    if (word := str("yes" if expected is None else expected).strip().lower()) not in _EXPECTED:
        raise ValueError(f"the verdict that a criterion expects is yes or no, not {word[:40]!r}")
    return Criterion(text, _EXPECTED[word])


def _distinct(criteria: list[Criterion]) -> list[Criterion]:
    by_text: dict[str, Criterion] = {}
    for each in criteria:
        if by_text.setdefault(each.text.strip(), each).expected != each.expected:
            raise ValueError(f"the criterion {each.text[:60]!r} expects both yes and no")
    if len(by_text) > MAX_CRITERIA:
        raise ValueError(f"the limit is {MAX_CRITERIA} criteria for one answer")
    return list(by_text.values())
