"""A rival, a decision or a judge that is missing from a report must not go unmentioned."""

import asyncio

import pytest

import mtbench
from tests.criteria import Reader, graded, questions, saying
from tests.lab import is_work, write_benchmark
from tests.reports.forms import (
    csv_rows,
    forms,
    gate,
    hold_out_some,
    is_green,
    nightly,
    unreachable,
)

WAITING = "No clear winner: v2 is ahead, but v3 could not be ranked"


@pytest.fixture
def lab(lab):
    write_benchmark(lab.home / "bench", count=24)
    lab.server.quality = {"v1": 5, "v2": 7, "v3": 9, "bad": 2}
    return lab


def killed_gate(lab, server, candidate, *, at_work=False):
    processes = []

    async def kill(request, body):
        if is_work(body) or not at_work:
            processes[0].kill()
            await asyncio.sleep(0.1)

    server.intercept = kill
    processes.append(lab.start("gate", f"base={lab.model('v1')}", candidate, *lab.arguments()[1:]))
    lab.finish(processes[0])
    server.intercept = None


@pytest.mark.parametrize("then", ["others held out", "held out", "trial", "gate"])
def test_a_failed_rival_stays_until_it_has_a_whole_result_on_those_questions(lab, then):
    hold_out_some(lab)
    lab.run(lab.model("v1"), lab.model("v2"), unreachable("v3"), "--wait=0.2")
    if then == "others held out":
        lab.run(lab.model("v1"), lab.model("v2"), "--held-out")
    elif then == "gate":
        assert gate(lab, "v1", lab.model("v3")).status == 0
    else:
        lab.run(lab.model("v3"), "--limit=4" if then == "trial" else "--held-out")
    assert all(WAITING in text and "is best" not in text for text in forms(lab))
    assert "v2 is best" in forms(lab, "--only=v[12]")[0]

    lab.run(lab.model("v3"))
    assert all("v3 is best, by a statistically significant margin" in text for text in forms(lab))


def test_a_rival_with_an_earlier_trial_counts_until_the_others_run_without_it(lab):
    lab.run(lab.model("v3"), "--limit=4")
    lab.run(lab.model("v1"), lab.model("v2"), unreachable("v3"), "--wait=0.2")
    assert all(WAITING in text for text in forms(lab))
    lab.run(lab.model("v1"), lab.model("v2"))
    assert all("v2 is best" in text for text in forms(lab))


@pytest.mark.parametrize(("status", "outcome"), [(2, "not compared"), (3, "unfinished")])
def test_a_label_whose_first_gate_did_not_decide_has_a_report_of_its_own(lab, status, outcome):
    lab.server.models = ["v1", "v3"]
    gate(lab, "v1", nightly(lab, "v3"))
    model = lab.model("nope") if status == 2 else unreachable("x")
    assert gate(lab, "v1", f"pr-412={model}", "--wait=0.1").status == status
    for text in forms(lab, "--only=pr-412"):
        assert "pr-412 has no decision from the gate" in text and "nightly" not in text
    assert csv_rows(lab)["pr-412"]["gate"] == outcome


@pytest.mark.parametrize("fault", ["outage", "kill"])
def test_an_undecided_gate_outlasts_a_trial_of_the_same_weights(lab, fault):
    if fault == "outage":
        judge = f"--judge={unreachable('j')}"
        assert gate(lab, "v1", nightly(lab, "v3"), judge, "--wait=0.2").status == 3
    else:
        killed_gate(lab, lab.server, nightly(lab, "v3"), at_work=True)
    lab.run(nightly(lab, "v3"), "--limit=4")
    assert all("nightly has no decision from the gate" in text for text in forms(lab))
    assert csv_rows(lab)["nightly"]["gate"] == "unfinished"
    gate(lab, "v1", nightly(lab, "v3"))
    assert all("no decision from" not in text for text in forms(lab)) and is_green(lab)


@pytest.mark.parametrize("server", ["server", "judge"])
def test_a_new_labels_gate_that_is_killed_at_once_opens_the_report(lab, server):
    gate(lab, "v1", nightly(lab, "v3"))
    killed_gate(lab, getattr(lab, server), f"pr-9={lab.model('bad')}")
    for more in [], ["--only=pr-9"]:
        assert all("pr-9 has no decision from the gate" in t[:200] for t in forms(lab, *more))


@pytest.mark.parametrize("agree", [False, True])
def test_choosing_a_judge_does_not_hide_one_that_disagrees(tmp_path, agree):
    models = saying("a", lambda n: "red green blue"), saying("b", lambda n: "grey")
    other = Reader(lambda found, criterion: bool(found) == agree, "other")
    both = type("Both", (), {"function": [Reader().function, other.function]})
    graded(tmp_path, questions(12), *models, judge=both)
    report = mtbench.report(tmp_path / "out", judge="reader")
    claim = (
        "a is best, by a statistically significant margin"
        if agree
        else "The judges disagree: reader puts a first"
    )
    assert claim in report._repr_html_() and bool(report.by_judge) != agree
