"""Reading votes: LMSYS's human judgments as JSON or CSV, and FastChat's pairwise judgments."""

import csv
import io
import re
from itertools import islice
from pathlib import Path
from typing import Any

from mtbench.questions.files import Rows, as_id, at_line, is_json, json_rows, read_text
from mtbench.statistics.agreement import Vote
from mtbench_backends.errors import UsageError

_SPELLINGS = {"model1": "modela", "model2": "modelb", "voter": "judge", "uid": "questionid"}
_SIDES = {"modela": 0, "model1": 0, "a": 0, "modelb": 1, "model2": 1, "b": 1}
_TITLE_ROWS = 20


def read_votes(path: Path) -> list[Vote]:
    if path.suffix.lower() == ".parquet":
        raise UsageError(f"save {path} as JSONL first, with `to_json` in pandas or datasets")
    text = read_text(path)
    votes = []
    for line, row in json_rows(path, text) if is_json(path, text) else _sheet_rows(path, text):
        with at_line(path, line):
            # With no such column every vote is on turn 1, but a blank turn could be any.
            fields = {} if "turn" in map(_field, row) else {"turn": 1}
            fields |= {_field(name): cell for name, cell in row.items() if cell not in ("", None)}
            if vote := _vote(fields, path.stem):
                votes.append(vote)
    if not votes:
        raise UsageError(f"{path} holds no votes")
    return votes


def _sheet_rows(path: Path, text: str) -> Rows:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        titles = islice(reader, _TITLE_ROWS)
        if header := next((row for row in titles if "questionid" in map(_field, row)), None):
            for cells in reader:
                if any(cell.strip() for cell in cells) and cells != header:
                    yield reader.line_num, dict(zip(header, cells, strict=False))
            return
    raise UsageError(f"{path}:1: found no header row with question_id, model_a, model_b and winner")


def _vote(row: dict[str, Any], default_voter: str) -> Vote | None:
    """None for a judgment that failed."""
    # FastChat's judge gives one winner for each order, and orders that disagree are a tie.
    verdicts = ["g1winner", "g2winner"] if "g1winner" in row else ["winner"]
    if not row.keys() >= {"questionid", "modela", "modelb", *verdicts}:
        raise ValueError("a vote needs question_id, model_a, model_b and winner")
    models = str(row["modela"]).strip(), str(row["modelb"]).strip()
    if models[0] == models[1]:
        raise ValueError("model_a and model_b are the same")
    turn = re.fullmatch(r"([1-9]\d{0,5})(?:[.,]0*)?", str(row.get("turn")).strip())
    if not turn:
        raise ValueError("turn must be a whole number, from 1")
    said = [str(row[name]).strip() for name in verdicts]
    if "error" in map(str.lower, said):
        return None
    winners = {_winner(word, models) for word in said}
    voter = row.get("judge") or default_voter
    return Vote(
        re.sub(r"^(\d+)\.0$", r"\1", as_id(row["questionid"])),
        int(turn[1]),
        *models,
        winners.pop() if len(winners) == 1 else None,
        str(voter[0] if isinstance(voter, list) else voter).strip(),
    )


def _winner(word: str, models: tuple[str, str]) -> str | None:
    if word in models:
        return word
    if (letters := _field(word)) in _SIDES:
        return models[_SIDES[letters]]
    if letters.startswith("tie") or letters in ("bothbad", "draw"):
        return None
    raise ValueError(f'the winner must be model_a, model_b or tie, and not "{word[:40]}"')


def _field(name: str) -> str:
    letters = re.sub(r"[\W_]", "", name.lower())
    return _SPELLINGS.get(letters, letters)
