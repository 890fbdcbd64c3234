"""The lengths of published answers to MT-Bench, question by question. They are read in place."""

from collections import defaultdict
from pathlib import Path

import orjson

from benchmarks.simulator.writing import Lengths, count_tokens

ANSWERS = "judged/mamba/model_answer"  # Six checkpoints of one family of models.


def published_lengths(data: Path) -> Lengths:
    def rows(path: Path) -> list[dict]:
        return [orjson.loads(line) for line in path.read_bytes().splitlines()]

    asked = {row["question_id"]: row["turns"][0] for row in rows(data / "mt_bench/question.jsonl")}
    lengths = defaultdict(list)
    for path in sorted((data / ANSWERS).glob("*.jsonl")):
        for row in rows(path):
            tokens = [count_tokens(len(text)) for text in row["choices"][0]["turns"]]
            lengths[asked[row["question_id"]]].append(tokens)
    return dict(lengths)
