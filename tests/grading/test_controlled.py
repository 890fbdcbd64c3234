"""The benchmarks' figures. What is expected was published, or came from the official code."""

import csv
import json
import math
from collections import defaultdict
from statistics import mean, stdev
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from mtbench.folder.results import Graded
from mtbench.grading.mode import Score
from mtbench.grading.modes import MODES
from mtbench.questions.load import read_length_table
from mtbench.questions.style import arena_style
from mtbench.questions.types import Benchmark
from mtbench.statistics.controlled import controlled_departures, controlled_win_rates
from mtbench.statistics.measures import verdict_values
from mtbench_backends.calls import Reply, Token
from mtbench_backends.errors import UsageError
from tests.grading.games import answer, styled_games, verdict

ARENA = Benchmark(questions=[], prompts={}, names={}, departures=[], name="arena-hard-v2.0")
ALPACA = replace(ARENA, name="alpaca-eval-2.0")
# get_length_controlled_winrate on the stand-in table, with scikit-learn 1.9.1, by model's name.
LENGTH_CONTROLLED = """
70.47 66.17 23.75 63.49 27.27 19.13 8.82 6.98 6.13 7.18 10.07 8.28 4.86 31.06 32.12 28.36 24.25
6.37 4.80 6.06 11.64 22.83 26.48 22.47 26.97 18.29 30.64 18.41 18.24 20.90 7.15 10.82 12.01 8.34
13.57 3.83 10.03 12.31 10.19 14.84 6.52 4.83 10.25 7.81 10.83 12.34 13.82 7.15 7.97 8.76 11.84
"""


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def percent(verdicts):
    return 100 * verdict_values(Graded(SimpleNamespace(protocol={}), verdicts)).mean().value


def error(figure):
    return math.hypot(*figure.influence.values())


@pytest.fixture(scope="module")
def alpaca_sides(data):
    sides = defaultdict(lambda: ([], [], []))
    for row in table(data / "alpaca_eval/preferences.csv"):
        id, share = row["question"], float(row["preference"]) - 1
        top = {letter: math.log(p) for letter, p in [("m", share), ("M", 1 - share)] if p}
        chosen = max(top, key=top.get)
        reading = MODES["preference"].read(Reply(chosen, tokens=[Token(top[chosen], top)]))
        verdicts, ours, theirs = sides[row["model"]]
        verdicts.append(verdict(id, "preference", [reading]))
        ours.append(answer(id, int(row["model_chars"])))
        theirs.append(answer(id, int(row["baseline_chars"])))
    return dict(sides)


@pytest.fixture
def stand_in(data, write):
    """Like df_gamed.csv, from the brief and the wordy answers of another model."""
    difficulty = [row["difficulty"] for row in table(data / "alpaca_eval/difficulty.csv")]
    lines = ["model,index,preference,std_delta_len,instruction_difficulty,not_gamed_baseline"]
    preferences = table(data / "alpaca_eval/preferences.csv")
    for model in ("gpt-3.5-turbo-1106_concise", "gpt-3.5-turbo-1106_verbose"):
        rows = [row for row in preferences if row["model"] == model]
        leads = [int(row["baseline_chars"]) - int(row["model_chars"]) for row in rows]
        spread = stdev(leads)
        for row, lead in zip(rows, leads, strict=True):
            index, share = int(row["question"]), float(row["preference"]) - 1
            lines.append(f"{model},{index},{share},{lead / spread},{difficulty[index]},False")
    return write("df_gamed.csv", "\n".join(lines))


def test_arena_hards_published_scores(data):
    battles = defaultdict(list)
    for line in (data / "arena_hard/judged/battles.jsonl").read_bytes().splitlines():
        row = json.loads(line)
        battles[row["model_b"], row["question_id"]].append(row["winner"])
    verdicts = defaultdict(list)
    for (model, question), winners in battles.items():
        # A strong verdict stands there three times. Both games are told with the baseline as A.
        strong_first = len(winners) > 2 and len({*winners[:3]}) == 1 and winners[0] != "tie"
        readings = []
        for game in (winners[: 1 + 2 * strong_first], winners[1 + 2 * strong_first :]):
            sign = ">>" if len(game) == 3 else ">"
            label = {"model_a": f"A{sign}B", "tie": "A=B", "model_b": f"B{sign}A"}[game[0]]
            readings.append(MODES["five-way"].read(Reply(f"[[{label}]]")).from_other_side())
        verdicts[model].append(verdict(question, "five-way", readings))
    scores = {model: round(percent(rows), 2) for model, rows in verdicts.items()}
    assert scores == {"gpt-4-0613": 37.90, "gpt-3.5-turbo-0125": 23.34}


def test_all_of_alpaca_evals_published_win_rates(data, alpaca_sides):
    published = {
        r["model"]: float(r["win_rate"]) for r in table(data / "alpaca_eval/published.csv")
    }
    assert len(published) == 51
    ours = {model: percent(side[0]) for model, side in alpaca_sides.items()}
    assert ours == pytest.approx(published, abs=1e-6)


def test_length_control_equals_the_official_codes(alpaca_sides, stand_in):
    benchmark = replace(ALPACA, length_table=read_length_table(stand_in, [*map(str, range(805))]))
    figures = controlled_win_rates(benchmark, alpaca_sides)
    theirs = dict(zip(sorted(alpaca_sides), map(float, LENGTH_CONTROLLED.split()), strict=True))
    gaps = {model: abs(100 * figures[model].value - theirs[model]) for model in theirs}
    # Two penalties tie for it, and the official code picks ours with another seed for its solver.
    assert gaps.pop("falcon-40b-instruct") < 0.13
    assert max(gaps.values()) < 0.03
    # 200 refits on questions drawn again spread by 0.0197.
    assert error(figures["claude"]) == pytest.approx(0.0197, rel=0.1)
    assert controlled_departures(benchmark, figures) == [
        "length control used a df_gamed.csv that differs from the official one"
    ]
    backwards = {"claude": tuple(rows[::-1] for rows in alpaca_sides["claude"])}
    assert controlled_win_rates(benchmark, backwards)["claude"] == figures["claude"]


def test_without_the_table_there_is_no_length_control(alpaca_sides):
    assert controlled_win_rates(ALPACA, alpaca_sides) == {}
    assert "needs the hub's df_gamed.csv" in controlled_departures(ALPACA, [])[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<html>\nSign in\n", r"csv:2: this table needs the columns"),
        ("index,instruction_difficulty,std_delta_len,preference\n0,1,x,0.5", r"csv:2: "),
        ("index,instruction_difficulty,std_delta_len,preference\n0,1,1,1.5", r"csv:2: .* range"),
        ("index,instruction_difficulty,std_delta_len,preference\n0,1,1,0.5", "does not cover"),
    ],
)
def test_a_damaged_table_gives_no_figure(write, text, message):
    with pytest.raises(UsageError, match=message):
        read_length_table(write("df_gamed.csv", text), ["a", "b"])


def test_style_control_equals_the_official_codes():
    figures = controlled_win_rates(ARENA, styled_games(0))
    theirs = {"plain": 0.6694, "wordy": 0.3385, "weak": 0.0729}  # fit_pairwise_model's.
    assert {label: f.value for label, f in figures.items()} == pytest.approx(theirs, abs=3e-4)
    assert "plain, wordy, weak" in controlled_departures(ARENA, figures)[0]


def test_the_style_controlled_error_is_the_spread_over_other_questions():
    runs = [controlled_win_rates(ARENA, styled_games(seed, 100))["wordy"] for seed in range(80)]
    assert mean(map(error, runs)) == pytest.approx(stdev(run.value for run in runs), rel=0.2)


def test_games_that_a_fit_cannot_use_give_a_sound_figure_or_none():
    assert controlled_win_rates(ARENA, styled_games(0, questions=5)) == {}
    ids = [str(n) for n in range(30)]
    empty = [answer(id, style=(0, 0, 0, 0)) for id in ids]
    lost = [verdict(id, "five-way", [Score(0, 3)] * 2) for id in ids]
    figures = controlled_win_rates(ARENA, {"lost": (lost, empty, empty), "bare": (lost, [], [])})
    assert list(figures) == ["lost"]
    assert 0 <= figures["lost"].value < 0.01
    assert math.isfinite(error(figures["lost"]))


def test_style_is_counted_as_in_the_baselines_own_file(real_files):
    path = real_files / "arena-hard-v2.0/model_answer/o3-mini-2025-01-31.jsonl"
    for row in map(json.loads, path.read_bytes().splitlines()):
        tokens, *marks = row["metadata"].values()
        counted = arena_style(row["messages"][-1]["content"]["answer"])
        assert counted == (tokens, *(sum(kinds.values()) for kinds in marks))


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("", 0),
        ("a<|endoftext|>b <|user|> <|think|>", 19),
        ("naïve café, 東京タワー, привет 😀", 12),
        ("e\u0301 I'LL 12345\r\n\t  x", 10),
        ("té😀S'ſ'RED1\u0301'RE\x1c", 12),
    ],
)
def test_tokens_are_counted_as_tiktoken_counts_them(text, tokens):
    assert arena_style(text)[0] == tokens


@pytest.mark.parametrize("piece", ["\n", "a", "```{}```", "\ud83d"])
def test_the_style_of_an_endless_answer_is_counted(piece):
    # Quadratic time would not finish.
    assert arena_style("".join(map(piece.format, range(200_000))))[1:] == (0, 0, 0)
