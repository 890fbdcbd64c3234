import json

import pytest

import mtbench
from mtbench.folder.store import RunFolder
from mtbench.formats.answers import import_answers
from mtbench.questions import download
from mtbench_backends.activity import Activity
from mtbench_backends.errors import UsageError
from tests.formats.files import outputs
from tests.questions.conftest import ALPACA

NAME, BASELINE = "alpaca-eval-2.0", "gpt4_1106_preview"
ANNOTATOR = "weighted_alpaca_eval_gpt4_turbo"


def annotations(preferences, model="m", baseline=BASELINE, annotator=ANNOTATOR):
    rows = [
        {"instruction": ours["instruction"], "annotator": annotator, "preference": preference}
        | {"generator_1": baseline, "output_1": theirs["output"]}
        | {"generator_2": model, "output_2": ours["output"]}
        for ours, theirs, preference in zip(outputs(model), outputs(baseline), preferences)  # noqa: B905
    ]
    return json.dumps(rows, indent=2)


def values(result):
    return sorted(row.value for row in result.pairs[0].verdicts if row.state == "scored")


def test_annotations_bring_their_answers(others, write, imported):
    path = write("annotations.json", annotations([1.25, 2, None, 1.5]))
    summary, results = imported(path, benchmark=NAME)
    assert (values(results["m"]), summary.failed, summary.answers) == ([0.25, 0.5, 1], 1, 8)
    assert results["m"].pairs[0].grading.departures == ["imported judgments"]


def test_outputs_that_come_later_keep_the_annotations(others, write, imported):
    imported(write("annotations.json", annotations([1.25, 2])), benchmark=NAME)
    _, results = imported(write("x/model_outputs.json", json.dumps(outputs("m"))), benchmark=NAME)
    assert values(results["m"]) == [0.25, 1]
    assert [row.state for row in results["m"].answers] == ["answered"] * 4


def test_more_annotations_bring_more_answers(others, write, imported):
    imported(write("annotations.json", annotations([1.25, 2])), benchmark=NAME)
    _, results = imported(write("annotations.json", annotations([1] * 4)), benchmark=NAME)
    assert [row.state for row in results["m"].answers] == ["answered"] * 4
    assert values(results["m"]) == [0] * 4


def test_version_1_is_no_official_figure(others, write, imported, tmp_path):
    old = annotations([1, 2, 0, 2], baseline="text_davinci_003", annotator="alpaca_eval_gpt4")
    _, results = imported(write("annotations.json", old), benchmark=NAME)
    assert values(results["m"]) == [0, 0.5, 1, 1]
    departures = " ".join(results["m"].pairs[0].grading.departures)
    assert all(words in departures for words in ("other prompts", "text_davinci", "another judge"))
    assert mtbench.report(tmp_path / "run").models["m"].benchmark_win_rate == 0.625


def test_a_whole_results_folder(others, write, imported, tmp_path):
    for model in "m", BASELINE:  # The baseline is annotated against itself.
        write(f"results/{model}/model_outputs.json", json.dumps(outputs(model)))
        write(f"results/{model}/{ANNOTATOR}/annotations.json", annotations([1.5] * 4, model))
    summary, _ = imported(tmp_path / "results", benchmark=NAME)
    assert (summary.models, summary.ties, summary.skipped) == ([BASELINE, "m"], 4, 4)


def unnamed(model, preference=2, baseline=BASELINE, **keys):
    """As AlpacaEval writes them when a file of outputs has no generator."""
    rows = json.loads(annotations([preference] * 4, model, baseline))
    kept = [{key: row[key] for key in row if not key.startswith("generator")} for row in rows]
    return json.dumps([row | keys for row in kept])


def opponents(results, *labels):
    return [pair.grading.opponent_label for label in labels for pair in results[label].pairs]


@pytest.mark.parametrize(
    "place",
    ["results/{}/my_judge", "results/{}", "results/exp1/{}", f"runs/{{}}/{ANNOTATOR}", "runs/{}"],
)
def test_models_with_no_name_take_their_folders(others, write, imported, tmp_path, place):
    for model, preference in ("sft", 1.25), ("dpo", 2):
        write(f"all/{place.format(model)}/annotations.json", unnamed(model, preference))
    summary, results = imported(tmp_path / "all", benchmark=NAME)
    assert (summary.models, summary.duplicates) == (["dpo", BASELINE, "sft"], 0)
    assert (values(results["sft"]), values(results["dpo"])) == ([0.25] * 4, [1] * 4)


def test_a_generator_beside_nameless_outputs_is_the_baselines(others, write, imported, tmp_path):
    write("runs/sft/model_outputs.json", [row | {"generator": ""} for row in outputs("sft")])
    write("runs/sft/my_judge/annotations.json", unnamed("sft", baseline="mine", generator="mine"))
    summary, results = imported(tmp_path / "runs", benchmark=NAME)
    assert (summary.models, opponents(results, "sft")) == (["mine", "sft"], ["mine"])


@pytest.mark.parametrize("folder", ["results/sft", "out"])
def test_a_generator_may_be_the_models(others, write, imported, folder):
    if folder == "out":
        write("out/answers.json", json.dumps(outputs("sft")))
    rows = unnamed("sft", baseline="mine", generator="sft")
    _, results = imported(write(f"{folder}/{ANNOTATOR}/annotations.json", rows), benchmark=NAME)
    assert values(results["sft"]) == [1] * 4
    assert opponents(results, "sft")[0].startswith("unknown-")


def test_baselines_with_no_name_are_told_apart_by_their_answers(others, write, imported, tmp_path):
    for model, baseline in ("a", "one"), ("b", "two"), ("c", "one"):
        write(f"results/{model}/annotations.json", unnamed(model, baseline=baseline))
    a, b, c = opponents(imported(tmp_path / "results", benchmark=NAME)[1], *"abc")
    assert a == c != b
    _, results = imported(tmp_path / "results/a", benchmark=NAME, baseline="one", out="named")
    assert opponents(results, "a") == ["one"]


def test_two_models_with_one_name_are_refused(others, write, imported, tmp_path):
    for model in "sft", "dpo":
        rows = unnamed(model, generator_1=BASELINE, generator_2="example")
        write(f"results/{model}/annotations.json", rows)
    with pytest.raises(UsageError, match=r"dpo.* and .*sft.* both would be example"):
        imported(tmp_path / "results", benchmark=NAME)


@pytest.mark.parametrize(
    ("keys", "baseline"),
    [({"generator": "base"}, None), ({"generator_1": "base"}, None), ({}, "base")],
)
def test_two_baselines_with_one_name_are_refused(others, write, imported, tmp_path, keys, baseline):
    for model, references in ("sft", "strong"), ("dpo", "weak"):
        write(f"results/{model}/annotations.json", unnamed(model, baseline=references, **keys))
    with pytest.raises(UsageError, match=r"dpo.* and .*sft.* both would be base"):
        imported(tmp_path / "results", benchmark=NAME, baseline=baseline)


def test_a_baselines_own_outputs_say_who_met_it(others, write, imported, tmp_path):
    write("results/old/model_outputs.json", json.dumps(outputs("old")))
    for model, references in ("a", "other"), ("b", "old"), (BASELINE, "other"):
        rows = unnamed(model, baseline=references, generator_1="old", generator_2=model)
        write(f"results/{model}/annotations.json", rows)
    _, results = imported(tmp_path / "results", benchmark=NAME)
    assert opponents(results, "a", "b", BASELINE) == ["not-old", "old", "not-old"]


def test_a_judges_folder_may_have_any_name_beside_another_judges(others, write, imported, tmp_path):
    for judge in "one", "two":
        write(f"results/sft/by_{judge}/annotations.json", unnamed("sft", annotator=judge))
    assert imported(tmp_path / "results", benchmark=NAME)[0].models == [BASELINE, "sft"]


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize("rows", [slice(0, 4), slice(2, 4)])
def test_two_folders_never_give_two_models_one_name(others, write, imported, together, rows):
    first = write("a/final/annotations.json", json.loads(unnamed("sft"))[:2])
    second = write("b/final/annotations.json", json.loads(unnamed("dpo"))[rows])
    if not together:
        imported(first, benchmark=NAME)
    with pytest.raises(UsageError, match=r"b/final.* names no model.*a/final.* generator_2"):
        imported(*[first] * together, second, benchmark=NAME)


def test_a_nameless_model_may_move_or_answer_again(others, write, imported):
    for place, model, preference in ("a", "sft", 1), ("b", "sft", 1), ("a", "again", 2):
        path = write(f"{place}/final/annotations.json", unnamed(model, preference))
        assert values(imported(path, benchmark=NAME)[1]["final"]) == [preference - 1] * 4


def own_generators(write, *names):
    """Two models that share references with no name."""
    return [
        write(f"results/{model}/annotations.json", unnamed(model, baseline="mine", generator=name))
        for model, name in zip(["sft", "dpo"], names, strict=True)
    ]


@pytest.mark.parametrize(
    ("names", "together"),
    [(["llama-sft", "llama-dpo"], False), (["x", "y"], True), (["x", None], True)],
)
def test_a_models_own_generator_is_not_the_opponents(others, write, imported, names, together):
    files = own_generators(write, *names)
    for paths in [files] if together else zip(files):
        _, results = imported(*paths, benchmark=NAME)
    (opponent,) = set(opponents(results, "sft", "dpo"))
    assert opponent.startswith("unknown-")


def test_a_later_generator_that_puts_the_opponents_name_in_doubt(others, write, imported):
    first, second = own_generators(write, "x", "y")
    imported(first, benchmark=NAME)
    with pytest.raises(UsageError, match=r"generator is y.* add --baseline x"):
        imported(second, benchmark=NAME)
    assert opponents(imported(second, benchmark=NAME, baseline="x")[1], "dpo") == ["x"]


def test_a_file_keeps_the_opponent_that_it_was_imported_with(others, write, imported):
    path, _ = own_generators(write, "x", "y")
    for baseline in "mine", None:
        assert opponents(imported(path, benchmark=NAME, baseline=baseline)[1], "sft") == ["mine"]


def test_a_name_in_one_file_serves_another_with_its_references(others, write, imported):
    first = write("a/annotations.json", unnamed("a", baseline="base", generator="x"))
    second = write("b/annotations.json", annotations([2] * 4, "b", "base"))
    for _ in range(2):
        assert opponents(imported(first, second, benchmark=NAME)[1], *"ab") == ["base"] * 2


def test_the_baseline_under_a_limit_is_put_in_once(others, loaded, tmp_path):
    def put_in(**settings):
        with RunFolder(tmp_path / "run") as folder:
            benchmark = loaded(benchmark=NAME, **settings)
            plan = import_answers(
                folder,
                benchmark,
                others / ALPACA.questions.name,
                "b",
                activity=(said := Activity()),
            )
            assert not said.notices
            return (
                plan.identity,
                len(folder.answers[plan.id]),
                len([*tmp_path.glob("run/*/*.jsonl")]),
            )

    identity, answers, files = put_in(limit=1)
    assert (answers, put_in(limit=1)[2]) == (1, files)
    assert put_in()[:2] == (identity, 4)


def test_the_export_has_its_layout_and_keys(others, write, imported, tmp_path):
    given = annotations([1.25, None, 2, 1.75])
    imported(write("annotations.json", given), benchmark=NAME)
    mtbench.export(tmp_path / "run")
    place = tmp_path / "run" / NAME / "results/m"
    rows = json.loads((place / "gpt-4-1106-preview/annotations.json").read_text())
    assert [row["index"] for row in rows] == [0, 2, 3]
    for row in rows:
        old = json.loads(given)[row["index"]] | {"annotator": "gpt-4-1106-preview"}
        assert old.items() <= row.items()
    rows = json.loads((place / "model_outputs.json").read_text())
    assert all(old.items() <= new.items() for old, new in zip(outputs("m"), rows, strict=True))


@pytest.mark.parametrize("has_table", [True, False])
def test_a_limited_export_points_to_no_other_questions_difficulty(
    has_table, others, write, imported, tmp_path, monkeypatch
):
    rows = "".join(f"{index},0.5,1,0.5\n" for index in range(4))
    table = write("table.csv", "index,instruction_difficulty,std_delta_len,preference\n" + rows)
    monkeypatch.setattr(download, "length_table", lambda data_dir: table if has_table else None)
    imported(write("annotations.json", annotations([1.25] * 4)), benchmark=NAME, limit=2)
    mtbench.export(tmp_path / "run")
    (path,) = (tmp_path / "run").rglob("annotations.json")
    asked = [row["instruction"] for row in outputs("m")]
    found = {asked.index(row["instruction"]): row["index"] for row in json.loads(path.read_text())}
    assert found.keys() != {0, 1}
    assert found == {place: place if has_table else None for place in found}


def test_published_annotations(data, others, write, imported):
    path = data / "alpaca_eval/annotations.json"
    rows = json.loads(path.read_bytes())
    questions = write("q.jsonl", [{"question": row["instruction"]} for row in rows])
    _, results = imported(path, benchmark=NAME, questions=questions, limit=None)
    assert values(results[rows[0]["generator_2"]]) == sorted(row["preference"] - 1 for row in rows)
