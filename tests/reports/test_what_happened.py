"""Every form of a report, after each exit status of `run` and `gate`."""

import asyncio
import csv
import re
from pathlib import Path

import pytest

import mtbench
from mtbench import Function
from mtbench_backends.calls import Reply
from tests.criteria import Reader, graded, questions, saying
from tests.lab import failing_work, is_work, reply, write_benchmark
from tests.reports.forms import forms, gate, nightly, unreachable, words

DATA = Path(__file__).parents[3] / "shared" / "data"


@pytest.fixture
def lab(lab):
    write_benchmark(lab.home / "bench", count=24)
    lab.server.quality = {"v1": 5, "v2": 7, "v3": 9, "bad": 2}
    return lab


def for_model(name, response):
    async def intercept(request, body):
        return response() if body["model"] == name and is_work(body) else None

    return intercept


def test_a_whole_run_crowns_its_best(lab):
    done = lab.command(
        *[a for a in lab.arguments(lab.model("v1"), lab.model("v3")) if a != "--json"]
    )
    assert done.status == 0 and "where these came from" not in done.out
    for text in forms(lab):
        assert "v3 is best, by a statistically significant margin" in text and "Missing" not in text
    assert "where these came from" in forms(lab)[0]


@pytest.mark.parametrize("fault", ["down", "404", "failing"])
def test_nobody_is_best_while_a_rival_has_no_result(lab, fault):
    rival = unreachable("v3") if fault == "down" else lab.model("v3")
    if fault == "404":
        lab.server.models = ["v1", "v2"]
    elif fault == "failing":
        failing = failing_work(lab.server)
        lab.server.intercept = lambda r, body: failing(
            r, body if body["model"] == "v3" else {"messages": []}
        )
    done = lab.run(lab.model("v1"), lab.model("v2"), rival, "--wait=0.2")
    assert done.status in (2, 3) and not done.json["groups"][0]["lead"]["beyond_noise"]
    for text in forms(lab):
        assert "No clear winner: v2 is ahead, but v3 could not be ranked" in text
    assert lab.report().json["status"] in (3, 4)
    rows = csv.DictReader((lab.home / "r.csv").open(encoding="utf-8-sig"))
    assert [row["label"] for row in rows] == ["v1", "v2", "v3"]
    assert "v2 is best" in forms(lab, "--only=v1", "--only=v2")[0]

    lab.server.models, lab.server.intercept = None, None
    lab.run(lab.model("v3"))
    assert all("v3 is best, by a statistically significant margin" in text for text in forms(lab))


def test_a_mistyped_name_is_forgotten(lab):
    lab.server.models = ["v1", "v2", "v3"]
    assert lab.run(lab.model("typo")).status == 2
    assert lab.run(lab.model("v1"), lab.model("v2"), lab.model("v33")).status == 2
    assert list(lab.report().json["failed"]) == ["v33"]
    lab.run(lab.model("v1"), lab.model("v2"), lab.model("v3"))
    assert lab.report().json["complete"]


def test_a_second_judges_refusals_are_told(lab):
    lab.judge.intercept = for_model("judge2", lambda: reply("I will not."))
    judges = [f"--judge={name}@{lab.judge.url}" for name in ("judge1", "judge2")]
    assert lab.run(lab.model("v1"), lab.model("v3"), *judges).status == 4
    for text in forms(lab):
        assert "judged by judge2" in text and "the judge gave no verdict" in text
        assert "judge2 has judged too few answers to confirm that" in text


def test_the_first_judge_leads_everywhere_and_a_dispute_is_in_the_headline(tmp_path):
    models = saying("a", lambda n: "red green blue"), saying("b", lambda n: "grey")
    contrary = Reader(lambda found, criterion: not found, "contrary")
    both = type("Both", (), {"function": [Reader().function, contrary.function]})
    ran = graded(tmp_path, questions(12), *models, judge=both)
    for report in ran, mtbench.report(tmp_path / "out", html=tmp_path / "r.html"):
        assert report.models["a"].score == 1
        assert "The judges disagree: reader puts a first" in report._repr_html_()
    page = words((tmp_path / "r.html").read_text())
    assert 'class="answer warn"' in page and "puts b first, and a in place 2 of 2" in page


def test_a_report_opens_on_the_gates_latest_decision(lab):
    assert gate(lab, "v1", nightly(lab, "v3")).status == 0
    for text in forms(lab):
        assert (
            "nightly passed the gate" in text[:80]
            and "better than base, by a statistically significant margin" in text
        )
        assert "is best" not in text and "Judging stopped" not in text

    done = gate(lab, "v1", nightly(lab, "bad"), "--markdown", lab.home / "gate.md")
    assert done.status == 1
    for text in forms(lab):
        assert "nightly FAILED the gate" in text[:80] and "(adjusted win rate: " in text
    comment = (lab.home / "gate.md").read_text()
    assert len(comment) < 20_000
    for text in words(done.out), words(comment), forms(lab)[2]:
        assert "Turn 1" in text and "worst category first" in text
        assert text.count("base answered") == text.count("nightly answered") == 5
        assert text.count("Assistant A is base, Assistant B is nightly") == 5

    assert gate(lab, "v1", nightly(lab, "v1")).status == 2
    for text in forms(lab):
        assert "nightly has no decision from the gate" in text[:80] and "same weights" in text
    assert gate(lab, "v1", f"nightly={unreachable('v2')}", "--wait=0.2").status == 3
    assert all("nightly has no decision from the gate" in text[:200] for text in forms(lab))

    assert gate(lab, "v1", nightly(lab, "v2"), "--limit=20").status == 0
    assert all("passed the gate, in a trial with --limit" in text for text in forms(lab))
    runs = lab.report("--history=nightly").json["nights"]
    assert [(run["outcome"], run["trial"]) for run in runs] == [
        *((outcome, False) for outcome in ("passed", "worse", "not compared", "unfinished")),
        ("passed", True),
    ]
    assert all(run["cause"] for run in runs) and len({run["baseline_weights"] for run in runs}) == 1
    assert runs[-1]["questions"] == "questions.jsonl, 20 of 24"
    for text in forms(lab, "--history=nightly"):
        assert text.rindex("trial") < text.rindex("not compared") < text.rindex("worse")
    assert "no decision, so no figure" in forms(lab)[2]
    worst = re.search(r"Question (\d+)", comment)[1]
    assert "lost to base" in words(lab.command("show", lab.out, worst, runs[1]["result"]).out)


@pytest.mark.parametrize("fault", ["truncated", "empty"])
def test_a_failure_on_broken_answers_shows_those(lab, fault):
    def broken():
        return (
            reply("f00 (quality 9.9) and so on and", "length")
            if fault == "truncated"
            else reply("")
        )

    async def intercept(request, body):
        asked = body["messages"][-1]["content"]
        return (
            broken() if body["model"] == "v3" and re.fullmatch(r"Shorten \d\d\.", asked) else None
        )

    lab.server.intercept = intercept
    done = gate(lab, "v1", nightly(lab, "v3"))
    assert done.status == 1 and "The worst games" not in done.out
    for text in words(done.out), forms(lab)[2]:
        assert f"{fault} answers: 31.2% against" in text and f"Answers that were {fault}" in text
        assert text.count("and so on and" if fault == "truncated" else "(empty)") == 5
    assert f"{fault} answers: 31.2%" in forms(lab, "--history=nightly")[0]


def test_a_failed_first_run_has_its_row(lab):
    lab.judge.models = ["another"]
    assert gate(lab, "v1", nightly(lab, "v2")).status == 2
    (run,) = lab.report("--history=nightly").json["nights"]
    assert run["outcome"] == "not compared" and "cannot judge with judge" in run["cause"]
    assert all("nightly has no decision" in text for text in forms(lab))


def test_a_killed_gate_does_not_leave_the_last_pass_on_show(lab):
    assert gate(lab, "v1", nightly(lab, "v3")).status == 0
    processes = []

    async def kill(request, body):
        if is_work(body):
            processes[0].kill()
            await asyncio.sleep(0.1)

    lab.judge.intercept = kill
    processes.append(
        lab.start("gate", f"base={lab.model('v1')}", nightly(lab, "bad"), *lab.arguments()[1:])
    )
    lab.finish(processes[0])
    for text in forms(lab):
        assert "nightly has no decision from the gate" in text and "passed the gate" not in text


def test_a_promoted_baseline_has_only_its_latest_games(lab):
    gate(lab, "v1", nightly(lab, "v2"))
    gate(lab, "v2", nightly(lab, "v3"))
    models = lab.report().models
    assert models["base"]["games"] == models["nightly"]["games"]
    assert models["base"]["games_expected"] == 48


@pytest.mark.parametrize("mode", ["one-token", "pairwise"])
def test_a_gate_leaves_a_ranking_as_it_was(lab, mode):
    three = [lab.model(name) for name in ("v1", "v2", "v3")]
    ranked = lab.run(*three, "--all-pairs").json
    lab.command("gate", three[2], three[0], *lab.arguments(f"--mode={mode}")[1:])
    after = lab.report().json
    assert [g["matrix"] for g in after["groups"]] == [g["matrix"] for g in ranked["groups"]]
    assert all("v1 FAILED the gate" in text and "v3 is best" in text for text in forms(lab))


def test_two_models_get_a_win_rate_and_no_ratings(lab):
    lab.run(lab.model("v3"), "--baseline", lab.model("v1"))
    for text in forms(lab):
        assert "Rating" not in text and re.search(r"It won \d+\.\d% of its games against v1", text)
    row = next(
        r
        for r in csv.DictReader((lab.home / "r.csv").open(encoding="utf-8-sig"))
        if r["label"] == "v3"
    )
    assert (row["headline_measure"], row["headline"]) == (
        "adjusted_win_rate",
        row["adjusted_win_rate"],
    )


def test_show_is_short_unless_asked_for_all(lab):
    lab.run(lab.model("v1"))
    short, full = (lab.command("show", lab.out, 1, *more).out for more in ([], ["--full"]))
    assert "Rating: [[" in short and "The judge's prompt for" not in short
    assert "The judge's prompt for" in full and len(full.splitlines()) > 1.5 * len(
        short.splitlines()
    )


def test_results_draw_as_tables_in_a_notebook_and_text_stays_text(tmp_path):
    label = "<img src=x>$a$"
    report = graded(
        tmp_path, questions(6), saying("a", lambda n: "red"), saying(label, lambda n: "grey")
    )
    out = tmp_path / "out"
    for outcome in report, mtbench.compare(out, "a", label), mtbench.report(out, history=label):
        drawn = outcome._repr_html_()
        assert "<table>" in drawn and "<img" not in drawn and "&lt;img src=x&gt;$a$" in drawn


def test_a_comment_stays_short_whatever_the_models_write(tmp_path):
    async def endless(request):
        return Reply("grey ` " * 30_000 + request.messages[-1]["content"], finish="length")

    rows = questions(400, categories=[f"{n} {'long ' * 200}" for n in range(50)])
    models = saying("base", lambda n: "red green blue"), Function(endless, "a", revision="1")
    graded(tmp_path, rows[:80], *models, command=mtbench.gate, markdown=tmp_path / "gate.md")
    assert 2_000 < len((tmp_path / "gate.md").read_text()) < 40_000


def test_a_page_takes_many_categories(tmp_path):
    graded(
        tmp_path, questions(50, categories=list(map(str, range(50)))), saying("a", lambda n: "red")
    )
    mtbench.report(tmp_path / "out", html=tmp_path / "r.html")
    assert "<bdi>49</bdi>" in (tmp_path / "r.html").read_text()


@pytest.mark.skipif(not DATA.is_dir(), reason="needs MT-Bench's files in ../shared/data")
@pytest.mark.parametrize(("judge", "comparable"), [("judge", False), ("gpt-4", True)])
def test_only_the_original_judge_s_scores_stand_beside_published_ones(lab, judge, comparable):
    flags = "--judge", f"{judge}@{lab.judge.url}", "--data-dir", DATA, "--out", lab.out
    done = lab.command("run", lab.model("v1"), *flags)
    assert done.status == 0, done.err
    caveat = f"These were judged by {judge}, so they cannot be compared with those."
    assert [caveat in text for text in (words(done.out), *forms(lab))] == [not comparable] * 4
