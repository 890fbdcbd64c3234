import json

import pytest

from mtbench.folder.records import add_mark
from mtbench.folder.select import select
from mtbench.folder.store import RunFolder
from mtbench.formats.exporting import export
from mtbench_backends.activity import Activity
from mtbench_backends.errors import UsageError
from tests.formats.files import answers, pairs, score, singles, winners


@pytest.fixture
def exported(tmp_path):
    def exported(to=tmp_path / "export"):
        folder = RunFolder(tmp_path / "run")
        return export(folder, select(folder), to, Activity())

    return exported


def rows(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def test_an_export_holds_fastchats_rows_and_imports_again(
    loaded, write, imported, exported, tmp_path
):
    benchmark, to = loaded(limit=4), tmp_path / "export"
    given = {
        "model_answer/a.jsonl": answers(benchmark, "a"),
        "model_answer/b.jsonl": answers(benchmark, "b"),
        "model_judgment/gpt-4_single.jsonl": singles(benchmark, "a", 7),
        "model_judgment/gpt-4_pair.jsonl": pairs(benchmark, "b", "a"),
    }
    imported(*(write(name, content) for name, content in given.items()))
    exported()
    summary = exported()
    assert (summary.answers, summary.scores, summary.pairwise, summary.left_out) == (8, 8, 8, 0)
    for name, content in given.items():
        for old, new in zip(content, rows(to / name), strict=True):
            assert all(new[key] == old[key] for key in old.keys() - {"judge", "choices"})
    _, results = imported(to, out="again")
    assert (score(results["a"]), winners(results["b"])) == ((7, 8), ["model"] * 8)
    assert len(results["a"].answers) == 8


def test_failures_and_doubts_are_left_out(loaded, write, imported, exported, tmp_path):
    benchmark = loaded(limit=4)
    judged = singles(benchmark, "a", 7) + singles(benchmark, "b", 9)
    judged[0]["score"] = -1
    files = write("a.jsonl", answers(benchmark, "a")[1:]), write("single.jsonl", judged)
    _, results = imported(*files)
    with RunFolder(tmp_path / "run") as folder:
        add_mark(folder, results["b"].plan.id, "doubt", "the weights changed")
    assert exported().answers == 3
    scores = [row["score"] for row in rows(tmp_path / "export/model_judgment/gpt-4_single.jsonl")]
    assert scores == [7] * 7


def test_labels_stay_in_the_folder_and_apart(loaded, write, imported, exported, tmp_path):
    benchmark = loaded(limit=1)
    labels = ["../../x", "run/1", "run_1", "RUN_1", "长" * 300]
    judged = [row for label in labels for row in singles(benchmark, label, 7)]
    imported(write("single.jsonl", judged), judge="../../judge", limit=1)
    assert len(exported().files) == 2
    (file,) = (tmp_path / "export/model_judgment").iterdir()
    names = {row["model"].lower() for row in rows(file)}
    assert len(names) == 5
    assert not any("/" in name or len(name.encode()) > 200 for name in names)


def test_other_protocols_never_share_a_file(loaded, write, imported, exported, tmp_path):
    benchmark = loaded(limit=1)
    imported(write("s.jsonl", singles(benchmark, "a", 7)), limit=1)
    imported(write("s.jsonl", singles(benchmark, "b", 7)), reparse=True, limit=1)
    imported(write("s.jsonl", singles(loaded(limit=2), "c", 7)), limit=2)
    exported()
    files = (tmp_path / "export").rglob("*_single.jsonl")
    assert sorted(list({row["model"] for row in rows(f)}) for f in files) == [["a"], ["b"], ["c"]]


def test_fastchats_own_files_are_never_replaced(loaded, write, imported, exported, standard):
    benchmark, to = loaded(), standard / "mt_bench"
    imported(write("single.jsonl", singles(benchmark, "a", 7)), limit=None)
    (file,) = exported(to).files
    with (to / file).open("a") as theirs:
        theirs.write('{"model": "appended by FastChat"}\n')
    with pytest.raises(UsageError, match="rows that mtbench did not write"):
        exported(to)
    assert len(rows(to / file)) == 49


def test_an_export_that_fails_leaves_the_last_one_whole(
    loaded, write, imported, exported, tmp_path
):
    def files():
        return {path: path.read_bytes() for path in (tmp_path / "export").rglob("*.jsonl")}

    benchmark = loaded(limit=4)
    imported(write("a.jsonl", answers(benchmark, "a")))
    exported()
    before = files()
    imported(write("a.jsonl", answers(benchmark, "new")))
    imported(write("single.jsonl", singles(benchmark, "b", 7)))
    max((tmp_path / "run/calls").glob("*.jsonl")).unlink()
    with pytest.raises(UsageError, match="calls is missing a stored reply"):
        exported()
    assert files() == before


def test_no_empty_file_is_written_and_an_old_one_is_passed_over(
    loaded, write, imported, exported, tmp_path
):
    benchmark = loaded(limit=4)
    failed = [row | {"score": -1} for row in singles(benchmark, "a", 7)]
    files = write("a.jsonl", answers(benchmark, "a")), write("single.jsonl", failed)
    imported(*files, write("empty.jsonl", ""))
    assert not any("judgment" in file for file in exported().files)
