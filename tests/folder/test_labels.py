"""What `LABEL` and `LABEL~N` mean, to every command."""

import pytest

import mtbench
from mtbench.folder.results import Label
from mtbench.folder.select import find
from tests.lab import write_benchmark
from tests.reports.runs import Run


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("nightly", Label("nightly")),
        ("nightly~0", Label("nightly", 0)),
        ("nightly~12", Label("nightly", 12)),
        ("v1~rc", Label("v1~rc")),
        ("v1~rc~2", Label("v1~rc", 2)),
        ("v1~", Label("v1~")),
        ("~1", Label("~1")),
        ("~/runs/a", Label("~/runs/a")),
        ("stored~1", Label("stored~1")),
        ("stored~1~1", Label("stored~1", 1)),
    ],
)
def test_only_a_final_number_counts_back_and_a_stored_label_comes_first(text, label):
    assert Label.parse(text, {"stored", "stored~1"}) == label
    assert str(label) == text


def test_an_opponent_whose_label_has_moved_on_is_named_so_that_it_is_found_again(tmp_path):
    run = Run(tmp_path)
    first = run.answer("v1~rc")
    run.play(run.answer("new"), first, "model")
    run.answer("v1~rc", max_tokens=9)
    (pair,) = find(run.folder, "new")[1].pairs
    assert pair.grading.opponent_label == "v1~rc~1"
    assert find(run.folder, "v1~rc~1")[1].plan == pair.opponent == first


def test_asking_about_a_label_does_not_add_it_to_the_folder(tmp_path):
    folder = Run(tmp_path).folder
    assert folder.plans["a~1"] == [] and "a~1" not in folder.plans


def test_a_sheets_votes_are_kept_for_a_label_that_ends_like_an_earlier_result(tmp_path):
    run = Run(tmp_path)
    with run.folder:
        run.rate(run.answer("a~1"), 7)
    mtbench.sheet(tmp_path, sheet := tmp_path / "sheet.csv", ratings=True)
    sheet.write_bytes(sheet.read_bytes().replace(b",,,\r\n", b",7,,\r\n"))
    assert mtbench.agreement(tmp_path, sheet, only="a~1").votes == 24


@pytest.mark.parametrize("command", ["gate", "run"])
def test_a_stored_label_with_a_tilde_can_be_the_baseline(lab, command):
    write_benchmark(lab.home / "bench", count=40)
    lab.server.quality = {"base": 7, "good": 9}
    _, *flags = lab.arguments()
    assert lab.command("run", f"v1~rc={lab.model('base')}", *flags).status == 0
    baseline = ["v1~rc"] if command == "gate" else ["--baseline", "v1~rc"]
    finished = lab.command(command, *baseline, lab.model("good"), *flags)
    assert finished.status == 0, finished.err
    assert "v1~rc" in finished.out
