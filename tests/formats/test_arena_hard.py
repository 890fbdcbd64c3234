import json
import subprocess
import sys

import pytest

import mtbench
from mtbench.folder.store import RunFolder
from mtbench_backends.errors import UsageError
from tests.formats.files import ASKED, arena_answers

V1, BASELINE = "arena-hard-v0.1", "gpt-4-0314"
# The baseline stands first in the first game. From the model's side: the share and the battles.
GAMES = [("B>>A", "A>B"), ("A>B", "A=B"), ("A>>B", "A>>B"), ("B<A", "B>>A")]
VALUES = [(1, 4), (0.25, 2), (0.5, 6), (0, 4)]


def judgments(year, opponent=BASELINE):
    rows = []
    for (uid, text), labels in zip(ASKED.items(), GAMES, strict=True):
        games = []
        for label, (a, b) in zip(labels, [(opponent, "m"), ("m", opponent)], strict=True):
            prompt, reply = f"Q: {text} A: {a} on {text} B: {b} on {text}", f"So [[{label}]]"
            old = {"user_prompt": prompt, "judgment": reply}
            new = {"prompt": [{"role": "user", "content": prompt}], "judgment": {"answer": reply}}
            games.append({"score": label} | (old if year == 2024 else new))
        named = {"question_id": uid} if year == 2024 else {"uid": uid, "baseline": BASELINE}
        rows.append(named | {"model": "m", "judge": "gpt-4-1106-preview", "games": games})
    return rows


def battles(*winners):
    names = {"a": "model_a", "b": "model_b", "t": "tie"}
    return [
        {"question_id": uid, "model_a": BASELINE, "model_b": "m", "winner": names[letter]}
        for uid, letters in zip(ASKED, winners, strict=False)
        for letter in letters
    ]


def values(result):
    return [(row.value, row.weight) for row in result.pairs[0].verdicts if row.state == "scored"]


@pytest.mark.parametrize("reparse", [False, True])
@pytest.mark.parametrize("year", [2024, 2025])
def test_judgments_of_either_year(others, write, imported, year, reparse):
    files = write("answers.jsonl", arena_answers("m")), write("j.jsonl", judgments(year))
    _, results = imported(*files, benchmark=V1, reparse=reparse)
    assert values(results["m"]) == VALUES
    assert [len(result.answers) for result in results.values()] == [4, 4]
    assert reparse or results["m"].pairs[0].grading.departures == ["imported judgments"]


def test_battles_become_games_again(others, write, imported):
    path = write("battles.jsonl", battles("bbbb", "at", "aaabbb", "aaaa"))
    assert values(imported(path, benchmark=V1)[1]["m"]) == VALUES
    with pytest.raises(UsageError, match=r"battles\.jsonl:3: the 5 battles"):
        imported(write("battles.jsonl", battles("ab", "aaaaa")), benchmark=V1)


def test_an_unread_game_drops_its_question(others, write, imported):
    rows = judgments(2025)
    rows[0]["games"][0], rows[1]["games"][1]["score"] = None, None
    for path in write("j.jsonl", rows), write("b.jsonl", battles("bbb", "a", "aaabbb", "aaaa")):
        summary, results = imported(path, benchmark=V1, out=path.stem)
        assert (summary.failed, values(results["m"])) == (2, VALUES[2:])


@pytest.mark.parametrize("none", [[], None])
def test_a_row_that_lacks_a_game_fails_alone(others, write, imported, none):
    rows = judgments(2024)
    rows[0]["games"], rows[1]["games"] = rows[0]["games"][:1], none
    summary, results = imported(write("j.jsonl", rows), benchmark=V1)
    assert (summary.failed, values(results["m"])) == (2, VALUES[2:])
    assert opponent(results["m"]) == BASELINE


def opponent(result):
    (pair,) = result.pairs
    return pair.grading.opponent_label


def without_prompts(model="m"):
    return [
        row | {"model": model, "games": [{"score": game["score"]} for game in row["games"]]}
        for row in judgments(2024)
    ]


@pytest.mark.parametrize(("year", "name"), [(2024, "unknown-"), (2025, f"not-{BASELINE}")])
@pytest.mark.parametrize("baseline", [None, BASELINE])
def test_another_opponent_never_passes_for_the_baseline(
    others, write, imported, year, name, baseline
):
    files = write("j.jsonl", judgments(year, "mine")), write("stock.jsonl", arena_answers(BASELINE))
    _, results = imported(*files, benchmark=V1, baseline=baseline)
    assert opponent(results["m"]).startswith(name)
    departure = f"played against {opponent(results['m'])}, not {BASELINE}"
    assert departure in results["m"].pairs[0].grading.departures


@pytest.mark.parametrize("earlier", [False, True])
def test_the_prompts_show_a_forks_own_baseline(others, write, imported, tmp_path, earlier):
    answers = {"m": "m on {}", "a-copy-of-m": "m on {}", "cut-off": "mine on", "mine": "mine on {}"}
    for model, text in answers.items():
        write(f"fork/model_answer/{model}.jsonl", answers_of_2024(text))
    path = write("fork/model_judgment/gpt-4/m.jsonl", judgments(2024, "mine"))
    if earlier:
        imported(tmp_path / "fork/model_answer", benchmark=V1)
    _, results = imported(path if earlier else tmp_path / "fork", benchmark=V1)
    assert (opponent(results["m"]), values(results["m"])) == ("mine", VALUES)
    assert len(results["m"].pairs[0].opponent_answers) == 4
    assert BASELINE not in results


def answers_of_2024(text):
    return [
        {"question_id": uid, "choices": [{"turns": [{"content": text.format(asked)}]}]}
        for uid, asked in ASKED.items()
    ]


@pytest.mark.parametrize("text", ["m on {}", "{}", "A", ""])
def test_other_text_in_the_prompts_is_not_the_opponents(others, write, imported, text):
    files = write("j.jsonl", judgments(2024, "mine")), write("x.jsonl", answers_of_2024(text))
    assert opponent(imported(*files, benchmark=V1)[1]["m"]).startswith("unknown-")


def test_the_prompts_outweigh_a_wrong_name(others, write, imported, caplog):
    _, results = imported(write("j.jsonl", judgments(2024)), benchmark=V1, baseline="mine")
    assert opponent(results["m"]) == BASELINE
    assert f"shows the answers of {BASELINE}, not of mine" in caplog.text


def test_each_folder_has_an_unknown_opponent_of_its_own(others, write, imported, tmp_path):
    for fork, model in ("one", "a"), ("one", "b"), ("two", "c"):
        path = write(f"{fork}/model_judgment/gpt-4/{model}.jsonl", without_prompts(model))
        imported(path, benchmark=V1)
    groups = mtbench.report(tmp_path / "run").groups
    assert sorted(sorted({*g.labels} - {g.baseline}) for g in groups) == [["a", "b"], ["c"]]
    assert all(group.baseline.startswith("unknown-") for group in groups)


def marked(model, opponent, answers=None, **keys):
    """With prompts that mark each answer, as real ones do. `answers` says whose the model's are."""
    rows = [row | {"model": model} | keys for row in judgments(2024)]
    for row, text in zip(rows, ASKED.values(), strict=True):
        players = opponent, answers or model
        for game, order in zip(row["games"], [players, players[::-1]], strict=True):
            game["user_prompt"] = f"<|User Prompt|>\n{text}" + "".join(
                f"\n\n<|The Start of Assistant {side}'s Answer|>\n{player} on {text}\n"
                f"<|The End of Assistant {side}'s Answer|>"
                for side, player in zip("AB", order, strict=True)
            )
    return rows


@pytest.mark.parametrize("together", [True, False])
def test_the_prompts_tell_unknown_opponents_apart(others, write, imported, together):
    files = [
        write("one/a.jsonl", marked("a", "weak")),
        write("one/b.jsonl", marked("b", "not so weak")),
        write("two/c.jsonl", marked("c", "weak")[1:]),
    ]
    for paths in [files] if together else zip(files):
        _, results = imported(*paths, benchmark=V1)
    a, b, c = (results[label].pairs[0].grading for label in "abc")
    assert a.opponent == c.opponent != b.opponent
    assert a.opponent_label == c.opponent_label != b.opponent_label


NAMESAKES = {
    "base": (marked("a", "weak", baseline="base"), marked("b", "strong", baseline="base")),
    "given": (marked("a", "weak"), marked("b", "strong")),
    f"not-{BASELINE}": tuple(marked(m, f"{m}'s own", baseline=BASELINE) for m in "ab"),
    "m": (marked("m", "weak", "one", baseline="x"), marked("m", "strong", "two", baseline="y")),
}


@pytest.mark.parametrize("name", NAMESAKES)
def test_two_players_with_one_name_are_refused(others, write, imported, tmp_path, name):
    files = [write(f"{n}.jsonl", rows) for n, rows in enumerate(NAMESAKES[name])]
    with pytest.raises(UsageError, match=rf"0\.jsonl and .*1\.jsonl .* both would be {name};"):
        imported(*files, benchmark=V1, baseline="given")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", NAMESAKES)
def test_a_later_player_of_the_same_name_stands_alone(others, write, imported, tmp_path, name):
    for rows in NAMESAKES[name]:
        imported(write("j.jsonl", rows), benchmark=V1, baseline="given")
    gradings = {g.id: g for each in RunFolder(tmp_path / "run").gradings.values() for g in each}
    assert len({plan for g in gradings.values() for plan in (g.plan, g.opponent)}) == 4


def test_one_model_may_meet_the_baselines_of_two_forks(others, write, imported):
    files = [write(f"{fork}/m.jsonl", marked("m", fork)) for fork in ("weak", "strong")]
    assert len(imported(*files, benchmark=V1)[1]["m"].pairs) == 2


def test_games_against_a_false_baseline_never_replace_the_true(others, write, imported):
    files = [write(f"{o}.jsonl", marked("m", o, baseline=BASELINE)) for o in (BASELINE, "other")]
    pairs = imported(*files, benchmark=V1)[1]["m"].pairs
    assert [pair.grading.opponent_label for pair in pairs] == [BASELINE, f"not-{BASELINE}"]


@pytest.mark.parametrize("keys", [{}, {"baseline": BASELINE}])
@pytest.mark.parametrize("orders", [[0], [1], [0, 1]])
def test_a_shortened_prompt_says_nothing_of_the_players(others, write, imported, keys, orders):
    rows = marked("m", BASELINE, **keys)
    for order in orders:
        rows[0]["games"][order]["user_prompt"] = rows[0]["games"][order]["user_prompt"][:80]
    imported(write("j.jsonl", rows), benchmark=V1)
    _, results = imported(write("m.jsonl", arena_answers("m")), benchmark=V1)
    assert (opponent(results["m"]), values(results["m"])) == (BASELINE, VALUES)


def test_a_lone_game_may_be_of_either_order(others, write, imported):
    rows = marked("m", BASELINE)
    del rows[0]["games"][0]
    assert opponent(imported(write("j.jsonl", rows), benchmark=V1)[1]["m"]) == BASELINE


def test_whoever_gave_a_baseline_is_not_told_to_give_one(others, write, imported, caplog):
    imported(write("j.jsonl", marked("m", "mine")), benchmark=V1, baseline=BASELINE)
    said = caplog.text
    assert f"other answers than those of {BASELINE}" in said
    assert "--baseline" not in said


def test_the_user_names_an_opponent_that_the_files_do_not(write, tmp_path):
    def command(*arguments):
        words = [sys.executable, "-m", "mtbench", *arguments]
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
        return " ".join((done.stdout + done.stderr).split())

    write("q.jsonl", [{"uid": uid, "prompt": text} for uid, text in ASKED.items()])
    write("j.jsonl", without_prompts("m") + without_prompts("mine"))
    prompt = {"name": "five-way", "prompt_template": "{answer_a} {answer_b} [[A>B]] [[B>A]]"}
    write("judge_prompts.jsonl", [prompt])
    given = "import", "j.jsonl", "--benchmark", V1, "--questions", "q.jsonl", "--out"
    assert "into a new --out with --baseline NAME" in command(*given, "first")
    assert "against unknown-" in command("report", "first")
    assert "4 rows were left out" in command(*given, "second", "--baseline", "mine")
    assert "games against mine," in command("report", "second")
    assert "takes a label" in command(*given, "third", "--baseline", "model_answer/mine.jsonl")


def test_games_whose_prompts_show_an_unknown_opponent_count_once(others, write, imported):
    path = write("j.jsonl", marked("m", "mine"))
    imported(path, benchmark=V1)
    with pytest.raises(UsageError, match=r"with unknown-.* counted again against mine"):
        imported(path, benchmark=V1, baseline="mine")


def test_games_never_count_again_under_another_name(others, write, imported):
    path = write("j.jsonl", without_prompts())
    first, again = (imported(path, benchmark=V1)[1]["m"] for _ in range(2))
    assert opponent(first) == opponent(again)
    with pytest.raises(UsageError, match=r"with unknown-.* counted again against mine"):
        imported(path, benchmark=V1, baseline="mine")
    other_games = [row | {"games": row["games"][::-1]} for row in without_prompts()]
    _, results = imported(write("k.jsonl", other_games), benchmark=V1, baseline="mine")
    assert len(results["m"].pairs) == 2


def test_a_name_never_replaces_the_rows_own(others, write, imported, caplog):
    _, results = imported(write("j.jsonl", judgments(2025)), benchmark=V1, baseline="mine")
    assert opponent(results["m"]) == BASELINE
    assert "--baseline is not used" in caplog.text


def test_its_files_are_not_taken_for_mt_benchs(write, imported):
    for rows in judgments(2025), arena_answers("m"):
        with pytest.raises(UsageError, match="name its --benchmark"):
            imported(write("m.jsonl", rows))


def test_the_export_has_the_layout_and_keys_of_its_scripts(others, write, imported, tmp_path):
    imported(write("m.jsonl", arena_answers("m")), write("j.jsonl", judgments(2024)), benchmark=V1)
    mtbench.export(tmp_path / "run")

    def rows(name):
        return [*map(json.loads, (tmp_path / "run" / V1 / name).read_bytes().splitlines())]

    games = rows("model_judgment/gpt-4-1106-preview/m.jsonl")
    assert [tuple(game["score"] for game in row["games"]) for row in games[:3]] == GAMES[:3]
    assert [games[0][key] for key in ("uid", "question_id", "category")] == ["u0", "u0", V1]
    answer = rows("model_answer/m.jsonl")[0]
    assert answer["messages"] == arena_answers("m")[0]["messages"]
    assert list(answer["metadata"].values()) == [7, 0, 0, 0]


def test_published_win_rates(data, tmp_path):
    path = data / "arena_hard/judged/battles.jsonl"
    mtbench.import_files(path, tmp_path, benchmark=V1, data_dir=data)
    models = mtbench.report(tmp_path).models
    found = [models[name].benchmark_win_rate for name in ("gpt-4-0613", "gpt-3.5-turbo-0125")]
    assert [round(100 * rate, 2) for rate in found] == [37.90, 23.34]


def test_published_answers_and_replies(data, imported):
    files = *data.glob("arena_hard/v0.1/model_answer/*"), data / "arena_hard/judged/replies.jsonl"
    summary, _ = imported(*files, benchmark=V1, data_dir=data, limit=None)
    games = summary.model_1_wins + summary.model_2_wins + summary.ties
    assert (games, summary.failed) == (59, 1)
