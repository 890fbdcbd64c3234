"""What a column of a spreadsheet, or a key of a JSON row, means."""

import re
from functools import lru_cache
from typing import NamedTuple

_SPELLINGS = {
    "id": ("id", "questionid", "uid", "promptid"),
    "category": ("category",),
    "question": ("question", "questions", "turn", "turns", "prompt"),
    "system": ("system", "systemprompt"),
    "temperature": ("temperature", "requiredtemperature"),
    "held_out": ("heldout", "holdout"),
    "rubric": ("rubric",),
    "reference": ("reference", "references", "referenceanswer"),
    "checks": ("checks",),
    "exact": ("exact", "exactanswer"),
    "pattern": ("pattern", "regex"),
    "fields": ("fields", "field", "expectedfields"),
}
_MEANINGS = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}
_FOR_EACH_TURN = ("question", "reference", "exact", "pattern", "fields")
_UNCLEAR = ("answer", "expected", "expectedanswer", "expectedoutput", "target", "groundtruth")


class Column(NamedTuple):
    name: str
    turn: int = 1
    field: str = ""  # The NAME of "field:NAME".


@lru_cache(maxsize=4096)
def column(heading: str) -> Column | None:
    """The meaning of a heading such as "Reference 2", or None for one of the user's own."""
    word, turn, field = _parts(heading)
    name = _MEANINGS.get(word)
    if name is None or (field and name != "fields") or (turn != 1 and name not in _FOR_EACH_TURN):
        return None
    return Column(name, turn, field)


@lru_cache(maxsize=4096)
def refuse_near_miss(heading: str) -> None:
    """Unknown columns are ignored, so one that was meant to count must not pass as unknown."""
    word = _parts(heading)[0]
    if column(heading) or word in ("subcategory", "cluster"):  # Arena-Hard's.
        return
    if word in _UNCLEAR:
        raise ValueError(
            f'rename "{heading}": to "reference" to show it to the judge, to "exact" or "fields" '
            'to check answers against it, or to "notes" to ignore it'
        )
    from difflib import get_close_matches

    if near := get_close_matches(word, _MEANINGS, n=1, cutoff=0.82):
        raise ValueError(
            f'"{heading}" is not known: rename it "{_MEANINGS[near[0]]}", or "notes" to ignore it'
        )


def _parts(heading: str) -> tuple[str, int, str]:
    name, *field = re.split("[:：]", heading[:200], maxsplit=1)
    number = re.search(r"\d+", name)
    word = re.sub(r"[\W\d_]", "", name.lower())
    return word, int(number[0]) if number else 1, "".join(field).strip()
