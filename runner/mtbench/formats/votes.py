"""Reading votes: our own blind sheet, LMSYS's human judgments, and FastChat's judgments."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Any
from unicodedata import normalize

from mtbench.questions.columns import Meaning, sheet_rows
from mtbench.questions.files import as_id, at_line, is_json, json_rows, read_text
from mtbench.statistics.agreement import Vote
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
    "voter": ("voter", "judge", "judgemodel"),
}
_COLUMNS = {spelling: Meaning(name) for name, each in _SPELLINGS.items() for spelling in each}
_SHARES = {"modela": 1.0, "model1": 1.0, "a": 1.0, "modelb": 0.0, "model2": 0.0, "b": 0.0}
_TIES = re.compile(r"tie(both\w*|inconsistent)?|bothbad|draw")


def read_votes(path: Path) -> list[Vote]:
    """A row that nobody filled in, or whose judgment failed, is no vote."""
    if path.suffix.lower() == ".parquet":
        raise UsageError(f"save {path} as JSONL first, with `to_json` in pandas or datasets")
    text = read_text(path)
    if is_json(path, text):
        rows = json_rows(path, text)
    else:
        rows = sheet_rows(path, text, "winner", "rating", meaning=_column)
    votes: list[Vote] = []
    known = [
        (line, {meant.name: cell for key, cell in row.items() if (meant := _column(key))})
        for line, row in rows
    ]
    # With no such column every vote is on turn 1, but a blank turn could be any.
    assumed = {} if any("turn" in row for _, row in known) else {"turn": 1}
    for line, row in known:
        with at_line(path, line):
            if vote := _vote(assumed | row, path.stem):
                if votes and _kind(vote) != _kind(votes[0]):
                    raise ValueError("a file holds one kind of vote, and this row has another")
                votes.append(vote)
    return votes


def _vote(row: dict[str, Any], default_voter: str) -> Vote | None:
    cells = {name: str(cell).strip() for name, cell in row.items() if cell not in ("", None)}
    if not cells.keys() & {"winner", "rating"}:
        return None
    game = "winner" in cells
    if "question_id" not in cells and "code" in cells:
        question, turn, models = BLIND, 0, tuple(cells["code"].lower().split("-"))
        if not all(map(CODE.fullmatch, models)) or len(models) != 1 + game:
            raise ValueError("the code must stay as `mtbench sheet` wrote it")
    else:
        names = ["model_a", "model_b"] if game else ["model"]
        if not cells.keys() >= {"question_id", *names}:
            raise ValueError(
                f"a vote needs the code from its sheet, or question_id and {' and '.join(names)}"
            )
        question, turn = as_id(row["question_id"]), _turn(cells.get("turn", ""))
        models = tuple(cells[name] for name in names)
    value = _share(cells, models) if game else _rating(cells.get("rating", ""))
    voter = row.get("voter") or default_voter
    voter = str(voter[0] if isinstance(voter, list) else voter).strip()
    return None if value is None else Vote(question, turn, models, value, voter)


def _kind(vote: Vote) -> tuple[bool, int]:
    return vote.question == BLIND, len(vote.models)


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


def _rating(cell: str) -> float | None:
    if cell in ("-1", "-1.0"):  # FastChat's failure.
        return None
    number = re.fullmatch(r"(\d{1,2}(?:[.,]\d+)?)(?: ?/ ?10)?", cell)
    if not number or not 1 <= (rating := float(number[1].replace(",", "."))) <= 10:
        raise ValueError(f'the rating must be a number from 1 to 10, and not "{cell[:40]}"')
    return rating


@lru_cache(maxsize=4096)
def _column(heading: str) -> Meaning | None:
    """A heading may end in a hint, as in "winner (A/B/tie)"."""
    return _COLUMNS.get(_letters(re.split("[(（]", heading[:200])[0]))


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", normalize("NFKC", text).lower())
