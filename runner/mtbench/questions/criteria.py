"""A question's yes-or-no criteria: from a list, from columns, or from a row of MultiChallenge."""

import json
import re
from functools import lru_cache
from itertools import zip_longest
from typing import Any

from msgspec.structs import replace

from mtbench.questions.columns import CRITERIA, Cells, column, yes_or_no
from mtbench.questions.types import Criterion, Question

MAX_CRITERIA = 200  # Of one turn.
_BULLET = re.compile(r"^(?:[-*•–]|\d{1,3}[.)])\s+")
_LIST_AS_TEXT = re.compile(r"""\s*\[\s*["'\[{\]]""")
_PLACEHOLDERS = ("", "-", "–", "n/a", "#n/a", "na", "nan", "none", "null")
_WEIGHT = re.compile(r"(points?|weights?|criteri(on|a)_(points|weights?))_?\d*")
_EXPECTED_VERDICT = re.compile(r"(expected|expected_verdict|pass_criteria)_?\d*")


class BadCriteria(ValueError):
    """Someone wrote them, so even in a log such a row is an error, and is never left out."""


def read_criteria(cells: Cells, turns: int) -> list[list[Criterion]]:
    """A list for each turn, or none."""
    by_turn: list[list[Criterion]] = [[] for _ in range(turns)]
    for key in sorted(key for key in cells if key.name in CRITERIA):
        listed = _listed(cells[key], whole=key.name == "criterion")
        if any(isinstance(each, list) for each in listed):
            if len(listed) != turns or key.turn:
                raise BadCriteria(
                    f'"criteria" must be one list, or one for each of {turns} turn(s)'
                )
            for criteria, each in zip(by_turn, listed, strict=True):
                criteria += _criteria(_listed(each or [], whole=True))
        elif turns == 1:  # A heading's number then only tells its criteria apart.
            by_turn[0] += _criteria(listed)
        elif key.name == "criteria" and 1 <= key.turn <= turns:
            by_turn[key.turn - 1] += _criteria(listed)
        elif _criteria(listed):
            raise BadCriteria(
                f"this question has {turns} turns, so say which one its criteria are about: name "
                f"the columns criteria_1 to criteria_{turns}, or give a list for each turn, as in "
                '[[], ["Is it short?"]]'
            )
    return [_distinct(each) for each in by_turn] if any(by_turn) else []


def with_criteria_of(question: Question, other: Question) -> Question:
    """For a file that repeats a question in one row for each of its criteria."""
    if other.criteria in ([], question.criteria):
        return question
    both = zip_longest(question.criteria, other.criteria, fillvalue=list[Criterion]())
    # Sorted, so that the order of the rows makes no difference.
    return replace(question, criteria=[_distinct(sorted([*one, *more])) for one, more in both])


def with_expected_verdict(row: dict[str, Any]) -> dict[str, Any]:
    """With a column's expected verdict in its criterion, and MultiChallenge's headings as ours."""
    if not (headings := _headings_about_criteria(tuple(row))):
        return row
    row = dict(row)
    if heading := headings.get("target_question"):
        axis = row.pop(headings.get("axis", ""), None)
        row |= {"criterion": row.pop(heading), "axis" if "category" in row else "category": axis}
    for name, heading in headings.items():
        if _WEIGHT.fullmatch(name) and row[heading] not in (None, ""):
            raise BadCriteria(
                f'"{heading[:40]}" cannot be used, since all criteria have equal weight. Remove'
                ' it. For a criterion that must not be met, write "no" in a column named'
                ' "expected"'
            )
        if _EXPECTED_VERDICT.fullmatch(name) and (expected := row.pop(heading)) not in (None, ""):
            own = [each for each in row if _is_about_criteria(each) and row[each] not in (None, "")]
            listed = [t for each in own for t in _listed(row[each], whole="rion" in each.lower())]
            if len(listed) != 1 or name[-1].isdigit():
                raise BadCriteria(
                    f'"{heading[:40]}" needs exactly one criterion in its row; give each criterion'
                    " a row of its own"
                )
            row[own[0]] = [{"criterion": listed[0], "expected": expected}]
    return row


@lru_cache(maxsize=1024)
def _headings_about_criteria(headings: tuple[str, ...]) -> dict[str, str]:
    """All of them by a plain spelling, if the row has criteria and a column that qualifies them."""
    named = {re.sub(r"\W+", "_", heading.strip().lower()): heading for heading in headings}
    qualified = any(_WEIGHT.fullmatch(name) or _EXPECTED_VERDICT.fullmatch(name) for name in named)
    has_criteria = qualified and any(map(_is_about_criteria, headings))
    return named if has_criteria or "target_question" in named else {}


def _is_about_criteria(heading: str) -> bool:
    return (meaning := column(heading)) is not None and meaning.name in CRITERIA


def _listed(value: Any, *, whole: bool) -> list[Any]:
    """A cell holds one on each line, unless it is one criterion as a `whole`."""
    if not isinstance(value, str):
        return value if isinstance(value, list) else [value]
    if _LIST_AS_TEXT.match(value):
        try:
            return list(json.loads(value))
        except ValueError:
            raise BadCriteria(
                '"criteria" is not a valid JSON list; use double quotes, or put one on each line'
            ) from None
    if whole:
        return [value]
    lines = [line.rstrip() for line in value.split("\n") if line.strip()]
    indents = {len(line) - len(line.lstrip()) for line in lines}
    if any(line.endswith((":", "：")) for line in lines[:-1]) or max(indents, default=0) > 1:
        raise BadCriteria(
            'each line of "criteria" must be a whole criterion, with no lead-in and no indented '
            'parts; put one that takes several lines in a column named "criterion"'
        )
    return [_BULLET.sub("", line.strip(), count=1) for line in lines]


def _criteria(listed: list[Any]) -> list[Criterion]:
    filled = (each for each in listed if str(each).strip().lower() not in _PLACEHOLDERS)
    return [_criterion(each) for each in filled]


def _criterion(value: Any) -> Criterion:
    given = value if isinstance(value, dict) else {"criterion": value}
    if unknown := given.keys() - {"criterion", "expected"}:
        raise BadCriteria(
            f'a criterion has the unknown key "{min(unknown)[:40]}". A criterion is text, or an'
            ' object with "criterion" and "expected", and all have equal weight'
        )
    text, expected = given.get("criterion"), given.get("expected")
    if not isinstance(text, str) or not any(map(str.isalpha, text)):
        raise BadCriteria("a criterion must be a yes-or-no question, or a statement, in words")
    word = str("yes" if expected is None else expected).strip()
    if (said := yes_or_no(word)) is None:
        raise BadCriteria(f"a criterion's expected verdict must be yes or no, not {word[:40]!r}")
    return Criterion(text, said)


def _distinct(criteria: list[Criterion]) -> list[Criterion]:
    by_text: dict[str, Criterion] = {}
    for each in criteria:
        if by_text.setdefault(each.text.strip(), each).expected != each.expected:
            raise BadCriteria(f"the criterion {each.text[:60]!r} expects both yes and no")
    if len(by_text) > MAX_CRITERIA:
        raise BadCriteria(f"one answer can have at most {MAX_CRITERIA} criteria")
    return list(by_text.values())
