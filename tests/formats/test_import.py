import contextlib
import json
import shutil
from itertools import permutations
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mtbench.folder.store import RunFolder
from mtbench.formats.answers import import_answers
from mtbench_backends.activity import Activity
from mtbench_backends.errors import UsageError
from tests.formats.files import answers, pairs, said, score, singles, winners


@pytest.fixture
def benchmark(loaded):
    return loaded(limit=4)


def size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*.jsonl"))


def test_answers_are_known_by_their_content(benchmark, write, tmp_path):
    def plan(rows, **options):
        with RunFolder(tmp_path / "run") as folder:
            path = write("a.jsonl", rows)
            return import_answers(folder, benchmark, path, "a", activity=Activity(), **options)

    rows = answers(benchmark, "a")
    first, written = plan(rows), size(tmp_path / "run")
    assert plan(rows[::-1]).id == first.id
    assert size(tmp_path / "run") == written
    assert plan(rows, revision="1").id != plan(answers(benchmark, "b"), revision="1").id
    with pytest.raises(UsageError, match="holds 1 sample"):
        plan(rows, samples=2)


def test_an_error_or_a_gap_is_never_an_answer(benchmark, write, imported):
    rows = answers(benchmark, "a")[:3]
    rows[0]["choices"][0]["turns"][0] = "$ERROR$"
    rows[1]["choices"][0]["turns"] = ["<think>hm</think>", "ERROR"]
    summary, results = imported(write("a.jsonl", rows))
    found = results["a"].answers
    assert [answer.state[0] for answer in found] == list("rraraarr")
    assert "an error in place of" in found[0].error
    assert "no such answer" in found[6].error
    assert (found[2].empty, found[2].thinking, found[2].usage.dollars) == (True, True, None)
    assert (summary.answers, summary.missing_answers) == (3, 5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda row: row | {"question_id": row["question_id"] + 500}, "only 0 of the 4"),
        (lambda row: row | {"choices": [{"turns": ["one"]}]}, "only 0 of the 4"),
        (lambda row: row | {"choices": [{"turns": ["x"] * 3}]}, ":1: this row answers 3 turns"),
        (lambda row: row | {"messages": [{"role": "user", "content": "?"}]}, ":1: .* other text"),
        (lambda row: row | {"choices": "text"}, ":1: Expected `array`"),
    ],
)
def test_answers_to_other_questions_are_refused(benchmark, write, imported, change, message):
    with pytest.raises(UsageError, match=message):
        imported(write("a.jsonl", [change(row) for row in answers(benchmark, "a")]))


@pytest.fixture
def translated(benchmark, write):
    """A fork's folder: the official questions, a translation, and answers to one of them."""
    for name, word in ("question", ""), ("question_fi", "Suomeksi "):
        rows = [
            {"question_id": q.id, "turns": [word + turn for turn in q.turns]}
            for q in benchmark.questions
        ]
        write(f"fork/{name}.jsonl", rows)
    return write("fork/model_answer/a.jsonl", answers(benchmark, "a"))


def test_among_translations_the_named_questions_win(translated, imported, tmp_path):
    with pytest.raises(UsageError, match=r"question\.jsonl or question_fi\.jsonl.*--questions"):
        imported(translated)
    for name in "question", "question_fi":
        _, results = imported(translated, questions=tmp_path / f"fork/{name}.jsonl")
        assert results["a"].plan.questions.endswith(f"{name}.jsonl")


def test_a_run_of_translated_answers_asks_too(benchmark, loaded, translated, tmp_path):
    finnish = loaded(tmp_path / "fork/question_fi.jsonl")
    with RunFolder(tmp_path / "run") as folder:
        with pytest.raises(UsageError, match=r"question_fi\.jsonl words question 81 diff"):
            import_answers(folder, benchmark, translated, "a", activity=Activity())
        plan = import_answers(
            folder, finnish, translated, "a", questions_named=True, activity=Activity()
        )
    assert (plan.questions, plan.origin.source) == ("question_fi.jsonl", str(translated))


def test_a_forks_layout(benchmark, write, imported, tmp_path):
    """A folder for each model, whole replies for turns, and other keys for the judge."""
    for model in "ab":
        rows = answers(benchmark, model)
        for row in rows:
            first, second = row["choices"][0]["turns"]
            whole = {"object": "chat.completion", "choices": [{"message": {"content": first}}]}
            row["choices"][0]["turns"] = [whole, {"role": "assistant", "content": second}]
        write(f"fork/model_answer/{model}/results.jsonl", rows)
    games = [
        {
            "question_id": q.id,
            "question": q.turns[0],
            "judge_model": "gpt-4",
            "judge_prompt": "pair",
        }
        | {"model_1": "a", "answer_1": said("a", q)[0], "g1_winner": "model_2"}
        | {"model_2": "b", "answer_2": said("b", q)[0], "g2_winner": "model_2"}
        for q in benchmark.questions
    ]
    write("fork/model_judgment/pairwise/gpt-4/pairwise:a_b.jsonl", games)
    summary, results = imported(tmp_path / "fork")
    assert (summary.models, summary.judges, summary.answers) == (["a", "b"], ["gpt-4"], 16)
    assert (len(results["b"].answers), winners(results["b"])) == (8, ["model"] * 4)
    assert "other prompts" in results["b"].pairs[0].grading.departures[-1]


@pytest.mark.parametrize(
    ("inside", "named", "counts"),
    [
        ("", ".", (8, 8)),
        ("", "model_answer", (8, 0)),
        ("", "model_judgment", (0, 8)),
        ("", "model_judgment/gpt-4", (0, 8)),
        ("model_answer", ".", (8, 0)),
        ("model_answer", "..", (8, 8)),
    ],
)
def test_any_folder_of_a_tool_imports_without_its_hidden_copies(
    benchmark, write, imported, tmp_path, monkeypatch, inside, named, counts
):
    for folder, model in ("", "a"), (".ipynb_checkpoints/", "a-checkpoint"):
        write(f".work/model_answer/{folder}{model}.jsonl", answers(benchmark, model))
        write(f".work/model_judgment/gpt-4/{folder}{model}.jsonl", singles(benchmark, model, 7))
    write(".work/notes.jsonl", [{"note": "No answer."}])
    monkeypatch.chdir(tmp_path / ".work" / inside)
    summary, _ = imported(Path(named))
    assert (summary.models, (summary.answers, summary.scores)) == (["a"], counts)


def test_a_file_that_has_grown_keeps_its_judgments(benchmark, write, imported):
    rows = answers(benchmark, "a")
    imported(write("a.jsonl", rows[:3]), write("single.jsonl", singles(benchmark, "a", 7)[:6]))
    assert score(imported(write("a.jsonl", rows))[1]["a"]) == (7, 6)
    rows[0]["choices"][0]["turns"][1] = "on"  # Other text, though the judge's prompt holds it.
    assert imported(write("a.jsonl", rows))[1]["a"].single is None


def test_stored_answers_are_put_back_if_their_calls_are_lost(benchmark, write, imported, tmp_path):
    path = write("a.jsonl", answers(benchmark, "a"))
    imported(path)
    shutil.rmtree(tmp_path / "run/calls")
    first = imported(path)[1]["a"].answers[0]
    assert RunFolder(tmp_path / "run").journal.read(first.call)[1].text == "a on First 0?"


def test_files_in_any_order_and_in_separate_commands(benchmark, write, imported, tmp_path):
    files = [write(f"{model}.jsonl", answers(benchmark, model)) for model in "ab"]
    files.append(write("single.jsonl", singles(benchmark, "a", 7)))
    files.append(write("pair.jsonl", pairs(benchmark, "a", "b")))
    for number, order in enumerate(permutations(files)):
        for path in order:
            _, results = imported(path, out=str(number))
        assert [len(result.answers) for result in results.values()] == [8, 8]
        assert score(results["a"]) == (7, 8)
        assert (winners(results["a"]), winners(results["b"])) == (["model"] * 8, ["opponent"] * 8)
        written = size(tmp_path / str(number))
        imported(*order, out=str(number))
        assert size(tmp_path / str(number)) == written


def test_failures_and_duplicates_are_counted(benchmark, write, imported):
    rows = singles(benchmark, "a", 5)
    rows += [rows[0] | {"score": 10}, rows[1] | {"score": -1, "judgment": "$ERROR$"}]
    rows[2] |= {"score": -1, "judgment": "Rating: 5"}
    rows[3] |= {"user_prompt": rows[3]["user_prompt"] + "\n$ERROR$\n"}
    path = write("single.jsonl", rows)
    summary, results = imported(path)
    assert (summary.scores, summary.failed, summary.duplicates) == (5, 3, 2)
    assert score(results["a"]) == (6, 5)
    assert results["a"].single.grading.protocol["judge"] == "imported:gpt-4"
    assert score(imported(path, reparse=True)[1]["a"]) == (5, 6)


@pytest.mark.parametrize("together", [True, False])
def test_a_pair_may_come_in_either_order(benchmark, write, imported, together):
    first, second = pairs(benchmark, "a", "b")[:5], pairs(benchmark, "b", "a")[5:]
    for rows in [first + second] if together else [first, second]:
        _, results = imported(write("pair.jsonl", rows), reparse=True)
    assert winners(results["a"]) == ["model"] * 5 + ["opponent"] * 3


def test_judgments_stay_with_the_answers_that_were_judged(benchmark, write, imported):
    imported(write("old.jsonl", singles(benchmark, "a", 9, judged="older")))
    _, results = imported(write("new.jsonl", singles(benchmark, "a", 4, "old")[:3]))
    assert score(results["a"]) == (4, 3)
    _, results = imported(write("a.jsonl", answers(benchmark, "a")))
    assert results["a"].single is None
    _, results = imported(write("newer.jsonl", singles(benchmark, "a", 2, "newer")))
    assert (results["a"].answers, score(results["a"])) == ([], (2, 8))


def marked(benchmark, judge, judged):
    """The first turns of `a`, with FastChat's markers around the answers of `judged`."""
    block = "\n[The Start of Assistant's Answer]\n{}\n[The End of Assistant's Answer]"
    rows = singles(benchmark, "a", 7)[::2]
    return [
        row | {"judge": judge, "user_prompt": q.turns[0] + block.format(judged)}
        for row, q in zip(rows, benchmark.questions, strict=True)
    ]


def test_two_judges_of_different_answers_share_no_model(benchmark, write, imported):
    old, new = marked(benchmark, "one", "old"), marked(benchmark, "two", "new")
    first, second = write("one.jsonl", old), write("two.jsonl", new)
    for files in [first, second], [write("both.jsonl", old + new)]:
        with pytest.raises(
            UsageError, match="different answers to question 81, and both would be a"
        ):
            imported(*files)
    assert imported(first)[1]["a"].plan.id != imported(second)[1]["a"].plan.id


@pytest.mark.parametrize("earlier", [("one", "$ERROR$"), ("two", "old")])
def test_a_failed_or_replaced_row_shows_no_other_model(benchmark, write, imported, earlier):
    rows = marked(benchmark, *earlier) + marked(benchmark, "two", "new")
    assert score(imported(write("single.jsonl", rows))[1]["a"]) == (7, 4)


def test_judgments_by_other_prompts_cannot_be_compared(benchmark, write, imported):
    other = singles(benchmark, "b", 7)
    other = [row | {"user_prompt": row["user_prompt"].replace("answer", "reply")} for row in other]
    _, results = imported(write("single.jsonl", singles(benchmark, "a", 7) + other))
    assert results["a"].single.grading.protocol != results["b"].single.grading.protocol


def test_a_bad_file_leaves_the_folder_untouched(benchmark, write, imported, tmp_path):
    good = write("a.jsonl", answers(benchmark, "a"))
    elsewhere = [row | {"user_prompt": "Why?"} for row in singles(benchmark, "a", 7)]
    with pytest.raises(UsageError, match="judges other questions"):
        imported(good, write("single.jsonl", elsewhere))
    assert not (tmp_path / "run").exists()


odd = st.sampled_from([None, True, -1, 0, 3, 1.5, float("nan"), 10**400, "", "x", [], [1], {}])


@settings(
    derandomize=True,
    deadline=None,
    max_examples=200,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.data())
def test_any_row_is_imported_or_refused_with_a_message(benchmark, write, imported, tmp_path, data):
    kinds = [answers(benchmark, "a"), singles(benchmark, "a", 7), pairs(benchmark, "a", "b")]
    first, *rest = data.draw(st.sampled_from(kinds))
    changed = first | {
        data.draw(
            st.sampled_from(
                [
                    *first,
                    "sample",
                    "samples",
                    "mtbench_readings",
                    "mtbench_mode",
                    "answer",
                    "judge_prompt",
                ]
            )
        ): data.draw(odd)
    }
    with contextlib.suppress(UsageError):
        out = str(len(list(tmp_path.iterdir())))
        assert "a" in imported(write("a.jsonl", [changed, *rest]), out=out)[1]


@pytest.fixture
def real(data, imported):
    return lambda files: imported(*sorted((data / "judged").glob(files)), data_dir=data, limit=None)


def test_published_scores(real):
    _, results = real("mamba/*/*")
    published = [7.121875, 7.3125, 7.034375, 6.58125, 6.3875, 6.36875]
    assert [score(results[label]) for label in sorted(results)] == [(s, 160) for s in published]
    assert all(len(result.answers) == 160 for result in results.values())
    assert results["mamba_0_5_dpo_ep1"].single.grading.departures == ["imported judgments"]


def test_published_scores_with_failures_and_another_scale(real):
    assert score(real("qwen-judge/*/*1_8B*")[1]["Qwen-1_8B-Chat"]) == (7.565217, 46)
    assert score(real("qwen-judge/*/*72B*")[1]["Qwen-1_8B-Chat"]) == (64.619355, 155)
    summary, results = real("dreaming-panda/*/*origin*")
    assert (summary.duplicates, summary.replaced_failures) == (10, 4)
    assert score(results["Meta-Llama-3-8B-Instruct-Normal"]) == (7.76875, 160)
    assert score(results["Meta-Llama-3-8B-Instruct-Griffin"]) == (2.7, 160)


@pytest.mark.parametrize(
    ("files", "counts"), [("stefanstud/*/*", (18, 20, 35, 2)), ("lmsys/*/*", (894, 341, 792, 373))]
)
def test_published_pairwise_counts(real, files, counts):
    summary, _ = real(files)
    assert (summary.model_1_wins, summary.model_2_wins, summary.ties, summary.failed) == counts


def test_rows_that_stop_being_one_to_a_line_are_each_read_once(benchmark, write, imported):
    first, second, *rest = map(json.dumps, answers(benchmark, "a"))
    text = f"{first}\n\n{second}\n" + "".join(rest).replace("a on First", "\\ud83d")
    summary, _ = imported(write("a.jsonl", text))
    assert (summary.answers, summary.duplicates) == (8, 0)
    with pytest.raises(UsageError, match=r"a\.jsonl:5: this row is not valid JSON"):
        imported(write("a.jsonl", text + '\n{"question_id": 8'))
