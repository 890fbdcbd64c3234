import hashlib
import json
from functools import partial
from pathlib import Path

import pytest

from mtbench.grading.loading import load_benchmark
from mtbench.grading.modes import MODES
from mtbench.questions import benchmarks
from mtbench.questions.benchmarks import BENCHMARKS
from mtbench.questions.load import QuestionSettings
from mtbench.questions.prompt_rules import NAMES
from mtbench.questions.types import REFERENCED_CATEGORIES, TEMPERATURES
from mtbench_backends.activity import Activity

ARENA_1, ARENA_2 = BENCHMARKS["arena-hard-v0.1"], BENCHMARKS["arena-hard-v2.0"]
ALPACA = BENCHMARKS["alpaca-eval-2.0"]


def jsonl(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


@pytest.fixture(scope="session")
def data():
    """Public MT-Bench files, which the project does not ship."""
    folder = Path(__file__).parents[3] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the public MT-Bench files in ../shared/data")
    return folder


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = jsonl(content) if isinstance(content, list) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def standard(write, tmp_path, monkeypatch):
    """A small benchmark of our own that stands in for the official one, hashes and all."""
    questions = [
        {
            "question_id": 81 + n,
            "category": category,
            "turns": [f"First {n}?", f"Second {n}?"],
            "reference": [f"note {n}", ""],
        }
        for n, category in enumerate(sorted([*TEMPERATURES] * 3))
    ]

    def references(word):
        return [
            {"question_id": q["question_id"], "choices": [{"turns": [f"{word} {t}" for t in "12"]}]}
            for q in questions
            if q["category"] in REFERENCED_CATEGORIES
        ]

    def template(pairwise, referenced, later):
        names = ["question", *(["answer_a", "answer_b"] if pairwise else ["answer"])]
        slots = [name + turn for turn in (["_1", "_2"] if later else [""]) for name in names]
        slots += ["ref_answer_1", "ref_answer_2"][: referenced * (1 + later)]
        return "\n".join(f"{slot}=<{{{slot}}}>" for slot in slots)

    def system(name):
        return f"{name}: say {'[[A]] or [[B]]' if name.startswith('pair') else '[[n]]'}"

    files = {
        benchmarks.MT_BENCH_QUESTIONS: questions,
        benchmarks.MT_BENCH_REFERENCES: references("official"),
        benchmarks.NVIDIA_REFERENCES: references("corrected"),
        benchmarks.MT_BENCH_PROMPTS: [
            {"name": name, "system_prompt": system(name), "prompt_template": template(*kind)}
            for kind, name in NAMES.items()
        ],
    }
    stand_in_files(monkeypatch, write, files)
    return tmp_path / "standard"


def stand_in_files(monkeypatch, write, files):
    """Write them to the folder "standard", and have them pass for the official ones."""
    for file, rows in files.items():
        hashed = hashlib.sha256(write(f"standard/{file.name}", rows).read_bytes()).hexdigest()
        monkeypatch.setitem(benchmarks.FILES_BY_SHA256, hashed, (file,))


def stand_in_arena_prompts(monkeypatch, **texts):
    for name, text in texts.items():
        hashed = hashlib.sha256(text.encode()).hexdigest()
        monkeypatch.setitem(benchmarks.PROMPT_SHA256, name, hashed)


@pytest.fixture
def loaded(standard):
    return partial(load, data_dir=standard)


def settings_of(**settings):
    return QuestionSettings(
        **{k: str(v) if isinstance(v, Path) else v for k, v in settings.items()}
    )


def load(questions=None, benchmark="mt-bench", mode="", **settings):
    """It fails the test if anything would be downloaded. A mode of None means no judge."""
    rules = BENCHMARKS[benchmark]
    mode = None if mode is None else MODES[mode or rules.mode]
    activity = Activity()
    loaded = load_benchmark(rules, mode, settings_of(questions=questions, **settings), activity)
    assert "Downloading" not in str(activity.notices)
    return loaded
