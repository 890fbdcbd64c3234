"""Parsing a judge's reply. Nothing is guessed, since asking again costs only one short call.

1. Code holds no verdict: neither a fenced block nor an index such as `a[0]`.
2. Text is read as a person sees it: invisible characters, escapes and wide forms change nothing.
3. The verdict is the last `[[7]]` or `[[A>B]]`, or the one `[[A]]`, in any spelling.
4. Without one, a verdict in plain words counts if the judge calls it that and names no other.
5. What follows a verdict may be the judge's own, after a quotation. If it looks like a verdict
   and is unreadable or different, there is none.
6. A rating lies on its scale, which runs from 1 to 10 unless its prompt states another.

Every repeat in these patterns is bounded, so that they take linear time.
"""

import html
import math
import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache

from mtbench.grading.mode import Score
from mtbench.questions.prompt_rules import USUAL_SCALE
from mtbench_backends.calls import Reply

# Reads a reply's text. Its flag says that the judge was asked for nothing but the verdict.
TextReader = Callable[[str, bool], Score | None]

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
_LABEL = r"(?:assistant )?([ab]) ?(>>|<<|[<>=]) ?(?:assistant )?(?!\1)([ab])"
_FIVE_WAY = re.compile(_OPEN + _LABEL + _CLOSE, _FLAGS)
_FIVE_WAY_IN_WORDS = re.compile(rf"\[(?<![a-z0-9_\])]\[){_LABEL}\]", _FLAGS)
_FIVE_WAY_NAMED = re.compile(rf"\bverdict\b[^.\n]{{0,60}}?\b{_LABEL}\b", _FLAGS)
_FIVE_WAY_ALONE = re.compile(rf"\W{{0,9}}(?:(?:final )?verdict\W{{1,9}})?{_LABEL}\W{{0,9}}", _FLAGS)
# After a label that opens a line or a sentence, as a key of JSON, in brackets, or as the last line.
_YES_OR_NO = re.compile(
    r"(?:(?:^|(?<=[.!] ))[ \t*#_-]{0,9}(?:(?:therefore|thus|so|hence|my|the|final|overall),? ){0,4}"
    r"\*{0,2}verdict[*_]{0,3}(?::| is:?| -|(?=\n))[\s*_\"'\[]{1,9}(yes|no)"
    r"(?=[*_\"'\]]{0,4}(?: {0,3}(?:\n|\Z)|[.!](?:[*_\"\s]|\Z)| \(| [-–—] ))"
    r'|(?<!\\)"verdict" ?: {0,3}"(yes|no)"'
    r"|\[\[ ?(yes|no) ?\]\]"
    r"|(?:^[ \t*#_]{0,9}(yes|no)|(?:^|(?<=[.!] ))[*\"\[]{0,3}(?-i:(YES|NO)))[*_\"\].!\s]{0,9}\Z)",
    _FLAGS | re.MULTILINE,
)
_VERDICT_OR_BRACKETS = re.compile(r"[vV][eE][rR][dD][iI]|\[\[")
_OPENING_YES_OR_NO = re.compile(
    r"[\W_]{0,9}(?:\w{1,12}:\W{1,4})?(YES|NO|(?i:yes|no)(?=[.*]{0,3}\n))\b"
)
_OPENING_CLAUSE = re.compile(r"[\W_]{0,9}(yes|no),", _FLAGS)
_LABELLED_YES_OR_NO = re.compile(
    r"^[ \t*#_-]{0,9}(?:\w{1,9} )?verdict\W{1,9}(yes|no)\b", _FLAGS | re.MULTILINE
)
# A second verdict: a label with anything after it, or a yes or no that is called one.
_ANOTHER_VERDICT = re.compile(
    r"^[ \t*#_-]{0,9}(?:\w{1,9} )?verdict[*_]{0,3}:|\"verdict\" ?:"
    r"|\b(?:verdict|correction|conclusion|(?:my|final) answer)"
    r"(?: \w{1,9}){0,3}?\W{1,9}(yes|no)\b(?! \w)",
    _FLAGS | re.MULTILINE,
)
_ANY_YES_OR_NO = re.compile(r"\b(?:YES|NO)\b")
_YES_OR_NO_ALONE = re.compile(r"\W{0,9}(?:(?:final )?verdict\W{1,9})?(yes|no)\W{0,9}", _FLAGS)
# The value of a verdict in a user's form. On a line after the form's words, it must stand alone.
_ANY_VALUE = (
    r"[ \t*_\"'(\[:]{0,9}(\n[\s*_\"'(\[]{0,9})?(?:response |assistant )?"
    r"(-?\d{1,9}+(?:\.\d{1,9}+)?+(?: ?(?:/|\(?out of) ?\d{1,9}+)?+|(?-i:[ABC])|tie|yes|no)"
)
# The same in other words, such as "so the overall score is 2".
_VALUE_IN_WORDS = re.compile(
    r"\b(?:(?:overall|final|total|revised|corrected|my) (?:score|rating|grade|verdict|winner)"
    r"(?: [a-z]{1,9}){0,3}?(?: -)?|overall\**:)[\s*_\"'(\[:=]{1,9}"
    r"(-?\d{1,9}+(?:\.\d{1,9}+)?+|(?-i:[ABC])|tie|yes|no)\b(?! (?!out)\w)",
    _FLAGS,
)
# It ends its clause, which "3-4", "A is worse" and "No faults" do not.
_VALUE_ENDS = (
    r"(?=[*_\"')\]]{0,4}(?:[.,]?[*}]{0,2} {0,3}(?:\n|\Z)"
    r"|(?(1)(?!)|(?:[.;] |, ?\"|\}| \((?!out)| [-–—] [^\d\s]{2}))))"
)
# Brackets that may have been meant as a verdict. A matrix goes on after its first row.
_BRACKETED = re.compile(
    r"\[(?<![a-z0-9_\])=(]\[)(?<!= \[) ?\[[^\[\]]{1,24}+(?:\](?! ?,)|\Z)", _FLAGS
)
_FENCED_VERDICT = re.compile(
    r"\w{0,9}\s{0,9}(?:[a-z ]{1,20}: ?)?\[\[[^\]]{1,12}\]\]\s{0,9}", _FLAGS
)
_SHARES = {"a": 1.0, "b": 0.0}
# By how a label's first side compares with its second: that side's share, and the weight.
_COMPARISONS = {
    ">>": (1.0, 3.0),
    ">": (1.0, 1.0),
    "=": (0.5, 1.0),
    "<": (0.0, 1.0),
    "<<": (0.0, 3.0),
}
# A small judge may repeat its instructions, which end with one of these.
_EXAMPLE = 'for example: "Rating: [[5]]"'
_FIVE_WAY_EXAMPLE = 'Example output: "My final verdict is tie: [[A=B]]"'
# With less than this on the two letters together, the judge was about to write something else.
_MIN_PROBABILITY_OF_LETTERS = 0.05
_OPENING_WORD = re.compile(r" ?(\w{1,9})")
_TIE_WORDS = ("both", "neither", "tie", "equal", "same", "none")

_ESCAPED = re.compile(r"\\(?=[\[\]<>=*])")
_ENTITY = re.compile(r"&#?\w{2,16};")
_UNUSUAL = re.compile(r"[^\n\t -~]")
_BLANK_LETTERS = "\u115f\u1160\u2800\u3164\uffa0"
_LOOK_ALIKE = {"≫": ">>", "≪": "<<", "⟦": "[[", "⟧": "]]", "〚": "[[", "〛": "]]"}
_LOOK_ALIKE |= {"【": "[", "】": "]"}


def read_rating(
    text: str, alone: bool = False, scale: tuple[float, float] = USUAL_SCALE
) -> Score | None:
    """A `TextReader`, once it has its scale."""
    prose = _prose(text).replace(_EXAMPLE, "")
    found = list(_RATING.finditer(prose))
    last = found[-1:]
    if _unreadable_after(prose, last):
        return None
    # Words after the last brackets may overrule them, as when the brackets were a quotation.
    last += _RATING_IN_WORDS.finditer(prose, last[0].end() if last else 0)
    if not last and alone and (bare := _RATING_ALONE.fullmatch(prose.strip())):
        last = [bare]
    ratings = {_rating(match, scale) for match in last}
    if len(ratings) != 1 or (rating := ratings.pop()) is None:
        return None
    return Score(rating, conflicting=any(_rating(match, scale) != rating for match in found[:-1]))


def read_winner(text: str, alone: bool = False) -> Score | None:
    """A's share by the one verdict in a reply: "[[B]] is better than [[A]]" gives None."""
    prose = _prose(text)
    matches = list(_WINNER.finditer(prose))
    if _unreadable_after(prose, matches):
        return None
    matches += _WINNER_IN_WORDS.finditer(prose, matches[-1].end() if matches else 0)
    found = [match[1] for match in matches]
    if not found and alone and (bare := _WINNER_ALONE.fullmatch(prose.strip())):
        found = [bare[1]]
    sides = {_SHARES.get(side.lower(), 0.5) for side in found}
    return Score(sides.pop()) if len(sides) == 1 else None


def read_five_way(text: str, alone: bool = False) -> Score | None:
    """A's share, and its weight, by the last label in a reply."""
    prose = _prose(text).replace(_FIVE_WAY_EXAMPLE, "")
    found = list(_FIVE_WAY.finditer(prose))
    last = found[-1:]
    if _unreadable_after(prose, last):
        return None
    rest = last[0].end() if last else 0
    last += [*_FIVE_WAY_IN_WORDS.finditer(prose, rest), *_FIVE_WAY_NAMED.finditer(prose, rest)]
    if not last and alone and (bare := _FIVE_WAY_ALONE.fullmatch(prose.strip())):
        last = [bare]
    if len(labels := {_label(match) for match in last}) != 1:
        return None
    label = labels.pop()
    return Score(*label, conflicting=any(_label(match) != label for match in found))


def read_yes_or_no(text: str, alone: bool = False) -> Score | None:
    """1 for yes. A reply with two different verdicts has none, since either may be a quotation."""
    prose = _with_last_fence(text).strip()
    # The whole pattern is slow, so it begins only shortly before the first place where it could.
    first = _VERDICT_OR_BRACKETS.search(prose)
    matches = list(
        _YES_OR_NO.finditer(prose, max((first.start() if first else len(prose)) - 80, 0))
    )
    found = {match[match.lastindex or 0].lower() for match in matches}
    if matches and not matches[-1][2]:  # In JSON, the reasons may follow the verdict.
        found |= {word.lower() for word in _ANOTHER_VERDICT.findall(prose, matches[-1].end())}
        found |= {word.lower() for word in _ANY_YES_OR_NO.findall(prose, matches[-1].end())}
        found |= {word.lower() for word in _LABELLED_YES_OR_NO.findall(prose)}
    if matches and matches[-1][4] and (opening := _OPENING_CLAUSE.match(prose)):
        found.add(opening[1].lower())  # A last line with no label may be a quotation.
    if found and (opening := _OPENING_YES_OR_NO.match(prose)):
        found.add(opening[1].lower())
    if not found and alone and (bare := _YES_OR_NO_ALONE.fullmatch(prose)):
        found = {bare[1].lower()}
    return Score(float(found == {"yes"})) if len(found) == 1 else None


def read_in_form(text: str, form: str, read: TextReader) -> Score | None:
    """The one verdict in a user's own form, such as "[RESULT] {}". `read` takes its value."""
    if form == "{}":
        return read(text, True)
    prose, (opening, value) = _with_last_fence(text), _patterns_of(form)
    found = [value.match(prose, each.end()) for each in opening.finditer(prose)]
    scores = [match and read(match[2].replace("(", ""), True) for match in found]
    if not (found and (last := found[-1])):
        return None
    later = [read(each, True) for each in _VALUE_IN_WORDS.findall(prose, last.end())]
    return scores[-1] if len({*scores, *later} - {None}) == 1 else None


def read_letter(
    reply: Reply, first: str, second: str, floor: float = 0.0, *, alone: bool = False
) -> Score | None:
    """The probability that the first token is `first` and not `second`. Neither is below `floor`.

    With `alone`, the judge was told again to give a letter, and may insist on a tie.
    """
    if not reply.tokens:
        return None
    token, probabilities = reply.tokens[0], {first: 0.0, second: 0.0}
    for text, logprob in token.top.items():
        if (letter := _letter(text)) in probabilities:
            probabilities[letter] += math.exp(min(logprob, 0.0))
    # Where more tokens follow, a mark before the letter may be the token that the logprob is of.
    written = _letter(reply.text) if len(reply.tokens) == 1 else reply.text
    chosen = opening[1] if (opening := _OPENING_WORD.match(written)) else ""
    if chosen in probabilities:
        # LMDeploy lists only the tokens that were not chosen, and OpenAI may list no others.
        others = [math.exp(min(p, 0.0)) for t, p in token.top.items() if _letter(t) != chosen]
        own = min(math.exp(min(token.logprob, 0.0)), 1 - sum(others))
        probabilities[chosen] = max(probabilities[chosen], own)
        if not others:
            rest = max(0.0, 1 - probabilities[chosen])
            probabilities[second if chosen == first else first] = min(rest, probabilities[chosen])
    if (both := sum(probabilities.values())) >= _MIN_PROBABILITY_OF_LETTERS:
        return Score(min(max(probabilities[first] / both, floor), 1 - floor))
    if not (alone and chosen.lower() in _TIE_WORDS):
        return None
    return Score(probabilities[first] / both if all(probabilities.values()) else 0.5)


def _letter(token: str) -> str:
    return token.strip(" \n*[(\"'▁Ġ")


def _unreadable_after(prose: str, verdicts: list[re.Match[str]]) -> bool:
    return bool(verdicts and _BRACKETED.search(prose, verdicts[-1].end()))


def _label(match: re.Match[str]) -> tuple[float, float]:
    share, weight = _COMPARISONS[match[2]]
    return share if match[1] in "aA" else 1 - share, weight


def _rating(match: re.Match[str], scale: tuple[float, float]) -> float | None:
    number, *out_of = (float(group) for group in match.groups() if group)
    return number if scale[0] <= number <= scale[1] and out_of in ([], [scale[1]]) else None


@lru_cache(maxsize=16)
def _patterns_of(form: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """For the words before a verdict's value, and for the value with the words after it."""

    def loosely(words: str) -> str:
        return r"[\s*]{0,9}".join(map(re.escape, re.findall(r"\w+|\S", _as_seen(words))))

    before, _, after = form.partition("{}")
    opening = r"\b" * before[0].isalnum() + loosely(before)
    closing = rf"[\s*_\"')\]]{{0,9}}?{loosely(after)}" if after.strip(".") else _VALUE_ENDS
    return re.compile(opening, _FLAGS), re.compile(_ANY_VALUE + closing, _FLAGS)


def _with_last_fence(text: str) -> str:
    """As `_prose`, but a judge that writes JSON may fence it at the end of its reply."""
    *before, fenced, rest = ["", "", *text.split("```")]
    closed = len(before) % 2 == 1 and len(before) > 1 and not rest.strip()
    return f"{_prose('```'.join(before[2:]))}\n{_as_seen(fenced)}" if closed else _prose(text)


def _prose(text: str) -> str:
    """The text outside fenced code. A fence around nothing but a verdict is no code."""
    text = _as_seen(text)
    if "`" not in text or len(parts := text.split("```")) % 2 == 0:
        return text
    return "\n".join(
        part
        for index, part in enumerate(parts)
        if index % 2 == 0 or _FENCED_VERDICT.fullmatch(part)
    )


def _as_seen(text: str) -> str:
    if "&" in text:
        text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    if unusual := set(_UNUSUAL.findall(text)):
        text = text.translate({ord(character): _plain(character) for character in unusual})
    return _ESCAPED.sub("", text) if "\\" in text else text


def _plain(character: str) -> str:
    kind = unicodedata.category(character)
    if kind in ("Cc", "Cf", "Cn", "Me", "Mn") or character in _BLANK_LETTERS:
        return ""
    if kind == "No":  # A footnote's ² is no digit of the rating.
        return character
    return _LOOK_ALIKE.get(character) or unicodedata.normalize("NFKC", character)
