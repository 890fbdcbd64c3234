"""Reading a judge's reply. Reading nothing costs one short call, so nothing is guessed.

1. Code holds no verdict: neither a fenced block nor an index such as `a[0]`.
2. The verdict is the last `[[7]]`, or the one `[[A]]`, in any spelling.
3. Without one, a rating in plain words counts if the judge calls it that and names no other.
4. A rating lies between 1 and 10, on a scale of 10.

Every repeat in these patterns is bounded, so that they take linear time.
"""

import re

from mtbench.grading.mode import Reading

_NUMBER = r"(-?\d{1,9}+(?:\.\d{1,9}+)?+)(?:\** ?(?:/|out of) ?(\d{1,9}+))?+"
# The lookbehinds follow the brackets, so that the search can skip straight to those.
_OPEN = r"\[\[(?<![a-z0-9_\])=(]\[\[)(?<!= \[\[)[ *\"']{0,4}"
_CLOSE = r"[ *\"']{0,4}\]\]"
_SIDE = r"(?:assistant )?(a|b|c|tie)"
_ENDS = r"(?=[*\"']{0,3}(?: {0,3}(?:\n|\Z)|[.,;](?!\d)| \(| [-–—] \D))"
_FLAGS = re.IGNORECASE

_RATING = re.compile(rf"{_OPEN}(?:rating: ?)?{_NUMBER}{_CLOSE}", _FLAGS)
_RATING_IN_WORDS = re.compile(
    rf"\brating\**:[\s*]{{0,6}}{_NUMBER}{_ENDS}"
    rf"|\b(?:I(?:'d| \w{{1,9}})? (?:rate|give)|rating)\b[^.\n\d]{{0,80}}?[ \"*]"
    rf"(?:\[{_NUMBER}\]|(?=[\d.]{{1,5}} ?(?:/|out of) ?\d){_NUMBER})",
    _FLAGS,
)
_RATING_ALONE = re.compile(rf"\W{{0,9}}?(?:rating\W{{1,9}}?)?(?<![.,-]){_NUMBER}\W{{0,9}}", _FLAGS)
_WINNER = re.compile(_OPEN + _SIDE + _CLOSE, _FLAGS)
_WINNER_IN_WORDS = re.compile(rf"\bverdict\b[^.\n]{{0,20}}?[ \"*]\[{_SIDE}\]", _FLAGS)
_WINNER_ALONE = re.compile(rf"\W{{0,9}}(?:(?:final )?verdict\W{{1,9}})?{_SIDE}\W{{0,9}}", _FLAGS)
_FENCED_VERDICT = re.compile(
    r"\w{0,9}\s{0,9}(?:[a-z ]{1,20}: ?)?\[\[[^\]]{1,12}\]\]\s{0,9}", _FLAGS
)
_SHARES = {"a": 1.0, "b": 0.0}
# A small judge may repeat its instructions, which end with this.
_EXAMPLE = 'for example: "Rating: [[5]]"'


def read_rating(text: str, *, alone: bool = False) -> Reading | None:
    """The rating in a reply. With `alone`, the judge was asked for nothing but that."""
    prose = _prose(text).replace(_EXAMPLE, "")
    found = list(_RATING.finditer(prose))
    last = found[-1:]
    # Words after the last brackets may overrule them, as when the brackets were a quotation.
    last += _RATING_IN_WORDS.finditer(prose, last[0].end() if last else 0)
    if not last and alone and (bare := _RATING_ALONE.fullmatch(prose.strip())):
        last = [bare]
    ratings = {_rating(match) for match in last}
    if len(ratings) != 1 or (rating := ratings.pop()) is None:
        return None
    return Reading(rating, conflicting=any(_rating(match) != rating for match in found[:-1]))


def read_winner(text: str, *, alone: bool = False) -> Reading | None:
    """A's share by the one verdict in a reply: "[[B]] is better than [[A]]" gives None."""
    prose = _prose(text)
    found = _WINNER.findall(prose) or _WINNER_IN_WORDS.findall(prose)
    if not found and alone and (bare := _WINNER_ALONE.fullmatch(prose.strip())):
        found = [bare[1]]
    sides = {_SHARES.get(side.lower(), 0.5) for side in found}
    return Reading(sides.pop()) if len(sides) == 1 else None


def _rating(match: re.Match[str]) -> float | None:
    number, *scale = (float(group) for group in match.groups() if group)
    return number if 1 <= number <= 10 and scale in ([], [10]) else None


def _prose(text: str) -> str:
    """The text outside fenced code. A fence around nothing but a verdict is no code."""
    if "`" not in text or len(parts := text.split("```")) % 2 == 0:
        return text
    return "\n".join(
        part
        for index, part in enumerate(parts)
        if index % 2 == 0 or _FENCED_VERDICT.fullmatch(part)
    )
