"""What a report says of a gate run, once other commands have used the folder."""

import asyncio
import re

import pytest

import mtbench
from tests.criteria import graded, questions, save, saying
from tests.lab import is_work, write_benchmark
from tests.reports.forms import csv_rows, forms, gate, hold_out_some, is_green, nightly, unreachable


@pytest.fixture
def lab(lab):
    write_benchmark(lab.home / "bench", count=24)
    lab.server.quality = {"v1": 5, "v2": 7, "v3": 9, "bad": 2, "worst": 1}
    return lab


@pytest.mark.parametrize(
    ("flags", "count"), [(["--limit=4"], 24), (["--max-tokens=300"], 24), ([], 30)]
)
def test_a_run_of_the_same_weights_leaves_their_failure_on_show(lab, flags, count):
    assert gate(lab, "v2", nightly(lab, "bad")).status == 1
    write_benchmark(lab.home / "bench", count=count)
    assert lab.run(nightly(lab, "bad"), *flags).status == 0
    assert all("nightly FAILED the gate" in text[:80] for text in forms(lab))
    assert csv_rows(lab)["nightly"]["gate"] == "worse"

    lab.run(nightly(lab, "v3"))
    assert all("nightly FAILED the gate" not in text for text in forms(lab))
    assert "the gate failed" in forms(lab)[2]  # The chart's legend.


def test_only_the_same_test_undoes_a_failure(lab):
    lab.server.quality["v3"] = 6
    assert gate(lab, "v3", nightly(lab, "v1")).status == 1
    assert gate(lab, "bad", nightly(lab, "v1")).status == 0
    for text in forms(lab):
        assert text.index("nightly passed the gate") < text.index("nightly FAILED the gate")
    assert not is_green(lab) and csv_rows(lab)["nightly"]["gate"] == "worse"

    assert gate(lab, "v3", nightly(lab, "v1"), "--win-rate-tolerance=0.49").status == 0
    assert all("The tolerance was 49.0 points." in text for text in forms(lab))
    assert all("FAILED" not in text for text in forms(lab)) and is_green(lab)
    row = csv_rows(lab)["nightly"]
    assert int(row["losses"]) == int(csv_rows(lab)["base"]["wins"]) > int(row["wins"])
    assert (row["gate"], row["headline"]) == ("passed", "")


def test_no_choice_of_judge_and_no_number_of_labels_hides_a_failure(lab):
    lab.run(lab.model("v1"), f"--judge=another@{lab.judge.url}")
    gate(lab, "v2", nightly(lab, "bad"))
    assert all("nightly FAILED the gate" in text for text in forms(lab, "--judge=another"))
    for number in range(8):
        gate(lab, "v2", f"pr-{number}={lab.model('v3')}")
    assert all("nightly FAILED the gate" in text for text in forms(lab))


def test_a_pass_is_not_green_once_its_label_has_moved_on(lab):
    hold_out_some(lab)
    assert gate(lab, "v1", nightly(lab, "v3")).status == 0
    lab.run(nightly(lab, "bad"), "--held-out")
    for text in forms(lab):
        assert "nightly passed the gate, but it has since run with other weights" in text
    outcomes = {key: row["gate"] for key, row in csv_rows(lab, "label", "held_out").items()}
    assert (outcomes["nightly", "False"], outcomes["nightly", "True"]) == ("outdated", "")
    assert not is_green(lab)

    assert gate(lab, "v3", nightly(lab, "bad"), "--held-out").status == 1
    runs = lab.report("--history=nightly").json["nights"]
    assert [(r["outcome"], r["held_out"]) for r in runs] == [("passed", False), ("worse", True)]


def test_a_failed_run_is_no_gate_run(lab):
    gate(lab, "v1", nightly(lab, "v3"))
    assert lab.run(f"nightly={unreachable('v2')}", "--wait=0.2").status == 3
    for text in forms(lab):
        assert "nightly passed the gate, but a later run gave no result" in text
    assert not is_green(lab)
    assert [run["gate"] for run in lab.report("--history=nightly").json["nights"]] == [True, False]


def test_a_gate_of_new_weights_leaves_their_labels_place_in_a_ranking(lab):
    lab.run(lab.model("v1"), lab.model("v2"), lab.model("v3"))
    assert gate(lab, "v2", f"v3={lab.model('bad')}").status == 1
    for text in forms(lab):
        assert "v3 FAILED the gate" in text and "v3~1 is best" in text


def test_a_model_that_failed_the_gate_is_not_crowned(tmp_path):
    models = (
        saying("base", lambda n: "red green"),
        saying("a", lambda n: "red green blue" * bool(n % 4)),
    )
    graded(tmp_path, questions(200), *models)
    assert not graded(tmp_path, questions(200), *models, command=mtbench.gate).passed
    report = mtbench.report(tmp_path / "out", html=tmp_path / "r.html")
    assert report.groups[0].ranking[0] == "a"
    assert "a ranks first, but FAILED the gate" in report._repr_html_()
    assert 'class="answer good"' not in (tmp_path / "r.html").read_text()


def test_a_baseline_promoted_by_run_has_only_its_latest_games(lab):
    lab.run(nightly(lab, "v2"), f"--baseline=base={lab.model('v1')}")
    lab.run(nightly(lab, "v3"), f"--baseline=base={lab.model('v2')}")
    assert [model["games"] for model in lab.report().models.values()] == [48, 48]
    earlier, _ = lab.report("--history=nightly").json["nights"]
    assert earlier["baseline"] == "base~1" and earlier["value"] > 0.7


def test_a_gate_that_is_killed_before_any_game_has_no_decision(lab):
    assert gate(lab, "v1", nightly(lab, "v3")).status == 0
    rows = [{"prompt": f"Describe {n}.", "pattern": "quality"} for n in range(12)]
    checked, processes = save(lab.home / "checked.jsonl", rows), []

    async def kill(request, body):
        if is_work(body) and body["model"] == "bad":
            processes[0].kill()
            await asyncio.sleep(0.1)

    lab.server.intercept = kill
    models = f"base={lab.model('v1')}", nightly(lab, "bad")
    processes.append(lab.start("gate", *models, f"--questions={checked}", f"--out={lab.out}"))
    lab.finish(processes[0])
    for text in forms(lab):
        assert "nightly has no decision from the gate" in text and "passed the gate" not in text

    lab.server.intercept = None
    lab.run(nightly(lab, "v2"))
    assert all("has no decision" not in text for text in forms(lab))


def test_a_dry_run_leaves_a_pass_as_it_was(lab):
    gate(lab, "v1", nightly(lab, "v3"))
    assert gate(lab, "v1", nightly(lab, "v2"), "--dry-run").status == 0
    assert "nightly passed the gate." in forms(lab)[0] and is_green(lab)


def test_a_mistyped_candidate_gives_way_to_the_next_gate_run(lab):
    lab.server.models = ["v1", "v3"]
    assert gate(lab, "v1", lab.model("v33")).status == 2
    assert gate(lab, "v1", lab.model("v3")).status == 0
    assert all("v33 has no decision" not in text for text in forms(lab))
    assert lab.report("--history=v33").json["nights"][0]["outcome"] == "not compared"


def test_a_trial_without_a_failed_rival_does_not_forget_it(lab):
    lab.run(lab.model("v1"), lab.model("v2"), unreachable("v3"), "--wait=0.2")
    lab.run(lab.model("v1"), lab.model("v2"), "--limit=4")
    assert all("No result at all: v3. Use --only GLOB" in text for text in forms(lab))


def test_a_gate_runs_address_outlasts_later_runs(lab):
    def links():
        forms(lab)
        return set(
            re.findall(r'href="(#model=nightly[^"]*gate[^"]*)"', (lab.home / "r.html").read_text())
        )

    gate(lab, "v2", nightly(lab, "bad"))
    first = links()
    for number in range(10):
        lab.server.quality[f"n{number}"] = 8
        gate(lab, "v2", nightly(lab, f"n{number}"))
    assert len(first) == 1 and first < links() and len(links()) == 11


def test_compare_says_that_the_gate_stopped_judging(lab):
    gate(lab, "v3", nightly(lab, "worst"))
    done = lab.command("compare", lab.out, "base", "nightly")
    assert done.status == 2 and "stopped judging early" in done.err
    assert re.search(r"nightly has \d+ of 48 verdicts", " ".join(done.err.split()))
