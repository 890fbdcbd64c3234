"""The walk in docs/questions.md, with files of answers for models."""

import json
import subprocess
import sys
from pathlib import Path

from mtbench.questions.pool import read_questions

EXAMPLE = Path(__file__).parents[2] / "docs/examples/extraction.csv"


def right(check):
    return check.exact or json.dumps(check.fields or "2027-03-09")


def test_the_example_goes_from_a_spreadsheet_to_a_gate_with_no_judge(write, tmp_path):
    def mtbench(*arguments):
        command = [Path(sys.executable).with_name("mtbench"), *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True).returncode

    questions, _ = read_questions(EXAMPLE)
    for model, answer in ("shipped", right), ("next", lambda check: "Sorry."):
        rows = [
            {"question_id": q.id, "choices": [{"turns": list(map(answer, q.checks))}]}
            for q in questions
        ]
        write(f"{model}.jsonl", rows)
    run = ["run", "shipped.jsonl", "next.jsonl", "--questions", EXAMPLE, "--out", "run"]
    assert mtbench(*run, "--data-dir", "data") == 0
    assert not (tmp_path / "data").exists()
    assert mtbench("compare", "run", "shipped", "next") == 1
    assert mtbench(*run, "--held-out") == 0
    assert mtbench("compare", "run", "shipped", "next", "--held-out") == 1
    assert mtbench("compare", "run", "next", "shipped", "--held-out") == 2  # Anything beats it.


def test_what_import_and_export_print(data, tmp_path):
    def mtbench(*arguments):
        command = [sys.executable, "-m", "mtbench", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    counts = "160 scores and 73 games by gpt-4"
    first = mtbench("import", data / "judged/stefanstud", "--out", "run", "--data-dir", data)
    assert f"{counts}; 2 failed judgments" in first
    assert "160 scores and 73 games; 87 failed or unfinished" in mtbench("export", "run")
    again = mtbench("import", "run/fastchat", "--out", "again", "--data-dir", data)
    assert f"{counts}; 0 failed judgments" in again
