"""Reading votes: our own blind sheet, LMSYS's human judgments, and FastChat's judgments."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Any
from unicodedata import normalize

from mtbench.questions.columns import Meaning, sheet_rows, yes_or_no
from mtbench.questions.files import as_id, at_line, is_json, json_rows, read_text
from mtbench.questions.prompt_rules import USUAL_SCALE
from mtbench.statistics.agreement import YES_OR_NO, Vote
from mtbench.statistics.types import Interval
from mtbench_backends.errors import UsageError

# A blind vote has no question or turn, and codes for models, until `agreement.py` looks them up.
BLIND = ""
CODE = re.compile(r"k[0-9a-f]{11}")

_SPELLINGS = {
    "code": ("code",),
    "question_id": ("questionid", "uid"),
    "turn": ("turn",),
    "model": ("model",),
    "model_a": ("modela", "model1"),
    "model_b": ("modelb", "model2"),
    "winner": ("winner", "g1winner"),
    "second_winner": ("g2winner",),  # FastChat's judge gives one for each order.
    "rating": ("rating", "score"),
    "criterion": ("criterion",),
    "verdict": ("verdict",),
    "voter": ("voter", "judge", "judgemodel"),
}
_COLUMNS = {spelling: Meaning(name) for name, each in _SPELLINGS.items() for spelling in each}
_SHARES = {"modela": 1.0, "model1": 1.0, "a": 1.0, "modelb": 0.0, "model2": 0.0, "b": 0.0}
_NUMBER = r"(-?\d{1,7}(?:[.,]\d+)?)"
_TIES = re.compile(r"tie(both\w*|inconsistent)?|bothbad|draw")


def read_votes(path: Path) -> list[Vote]:
    """A row that nobody filled in, or whose judgment failed, is no vote."""
    if path.suffix.lower() == ".parquet":
        raise UsageError(f"save {path} as JSONL first, with `to_json` in pandas or datasets")
    text = read_text(path)
    if is_json(path, text):
        rows = json_rows(path, text)
    else:
        rows = sheet_rows(path, text, "winner", "rating", "verdict", meaning=_column)
    votes: list[Vote] = []
    known = [(line, _by_meaning(row)) for line, row in rows]
    # With no such column every vote is on turn 1, but a blank turn could be any.
    assumed = {} if any("turn" in row for _, row in known) else {"turn": 1}
    for line, row in known:
        with at_line(path, line):
            if vote := _vote(assumed | row, path.stem):
                if votes and _kind(vote) != _kind(votes[0]):
                    raise ValueError(
                        "all votes in a file must be of one kind, and this row differs from the "
                        "first"
                    )
                votes.append(vote)
    return votes


def _by_meaning(row: dict[str, Any]) -> dict[str, Any]:
    """A rating's heading may state its scale, as in "rating (1 to 5)"."""
    known = {meant.name: cell for key, cell in row.items() if (meant := _column(key))}
    for key in row:
        if _column(key) == Meaning("rating") and (scale := _stated_scale(key)):
            known["scale"] = scale
    return known


@lru_cache(maxsize=64)
def _stated_scale(heading: str) -> Interval | None:
    ends = re.search(rf"[(（] ?{_NUMBER} ?(?:to|-|–) ?{_NUMBER}", heading[:200], re.IGNORECASE)
    return ends and (_number(ends[1]), _number(ends[2]))


def _vote(row: dict[str, Any], default_voter: str) -> Vote | None:
    cells = {name: str(cell).strip() for name, cell in row.items() if cell not in ("", None)}
    # Other tools' files have a "verdict" beside their winner or rating, or of some other kind.
    on_criterion = cells.keys() & {"criterion", "code"} and not cells.keys() & {"winner", "rating"}
    if not cells.keys() & ({"verdict"} if on_criterion else {"winner", "rating"}):
        return None
    game = "winner" in cells
    if "question_id" not in cells and "code" in cells:
        question, turn, models = BLIND, 0, tuple(cells["code"].lower().split("-"))
        if not all(map(CODE.fullmatch, models)) or len(models) != 1 + game:
            raise ValueError("this row's code was edited; it must stay as `mtbench sheet` wrote it")
    else:
        names = ["model_a", "model_b"] if game else ["model"]
        if not cells.keys() >= {"question_id", *names}:
            raise ValueError(
                f"a vote needs the code from its sheet, or question_id and {' and '.join(names)}"
            )
        question, turn = as_id(row["question_id"]), _turn(cells.get("turn", ""))
        models = tuple(cells[name] for name in names)
    voter = row.get("voter") or default_voter
    voter = str(voter[0] if isinstance(voter, list) else voter).strip()
    if on_criterion:
        if (said := yes_or_no(_letters(cells["verdict"].removesuffix(".0")))) is None:
            raise ValueError(f'the verdict must be yes or no, and not "{cells["verdict"][:40]}"')
        criterion = " ".join(cells.get("criterion", "?").split())
        return Vote(question, turn, models, float(said), voter, YES_OR_NO, criterion)
    scale = row.get("scale", USUAL_SCALE)
    value = _share(cells, models) if game else _rating(cells["rating"], scale)
    return None if value is None else Vote(question, turn, models, value, voter, scale)


def _kind(vote: Vote) -> tuple[object, ...]:
    return vote.question == BLIND, len(vote.models), vote.scale, bool(vote.criterion)


def _turn(cell: str) -> int:
    if not (turn := re.fullmatch(r"([1-9]\d{0,5})(?:[.,]0*)?", cell)):
        raise ValueError("turn must be a whole number, from 1")
    return int(turn[1])


def _share(cells: dict[str, str], models: tuple[str, ...]) -> float | None:
    if models[0] == models[1]:
        raise ValueError("model_a and model_b are the same")
    said = [cells[name] for name in ("winner", "second_winner") if name in cells]
    if "error" in map(str.lower, said):
        return None
    shares = {_share_named(word, models) for word in said}
    return shares.pop() if len(shares) == 1 else 0.5  # Orders that disagree are a tie.


def _share_named(word: str, models: tuple[str, ...]) -> float:
    if word in models:
        return 1.0 - models.index(word)
    if (letters := _letters(word)) in _SHARES:
        return _SHARES[letters]
    folded = [model.casefold() for model in models]
    if folded.count(word.casefold()) == 1:
        return 1.0 - folded.index(word.casefold())
    if _TIES.fullmatch(letters):
        return 0.5
    raise ValueError(f'the winner must be A, B or tie, and not "{word[:40]}"')


def _rating(cell: str, scale: Interval) -> float | None:
    low, high = scale
    if cell in ("-1", "-1.0") and low > -1:  # FastChat's failure.
        return None
    number = re.fullmatch(rf"{_NUMBER}(?: ?/ ?{high:g})?", cell)
    if not number or not low <= (rating := _number(number[1])) <= high:
        raise ValueError(
            f'the rating must be a number from {low:g} to {high:g}, and not "{cell[:40]}"'
        )
    return rating


def _number(text: str) -> float:
    return float(text.replace(",", "."))


@lru_cache(maxsize=4096)
def _column(heading: str) -> Meaning | None:
    """A heading may end in a hint, as in "winner (A/B/tie)"."""
    return _COLUMNS.get(_letters(re.split("[(（]", heading[:200])[0]))


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", normalize("NFKC", text).lower())
