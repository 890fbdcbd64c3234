"""Any mode on any questions, and several benchmarks in one run."""

from pathlib import Path

import pytest

import mtbench
from benchmarks.serving.machine import Machine, save_checkpoint
from tests.lab import work

DATA = Path(__file__).parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(
    not DATA.is_dir(), reason="needs the public files in ../shared/data"
)


def test_a_judge_with_no_logprobs_is_refused_before_it_is_paid(lab):
    lab.judge.logprobs = False
    done = lab.run(lab.model("a"), "--baseline", lab.model("b"), "--mode=one-token")
    assert (done.status, work(lab.judge)) == (2, [])
    assert "returns no logprobs" in done.err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--mode=pairwise"], "needs an opponent"),
        (["--mode=single", "--all-pairs"], "alone"),
        (["--mode=best"], "there is no mode best"),
        (["--benchmark=arena"], "there is no benchmark arena"),
    ],
)
def test_a_mode_that_does_not_fit_is_refused(lab, flags, words):
    done = lab.run(lab.model("a"), lab.model("b"), *flags)
    assert (done.status, lab.calls(), words in done.err) == (2, (0, 0), True)


def test_each_model_may_have_its_own_max_tokens_and_temperature(lab):
    tables = {"a": {"max_tokens": 4000, "temperature": 0.3}, "b": {"temperature": "own"}}
    report = mtbench.run([lab.model("a"), lab.model("b")], model=tables, **lab.options)
    sent = {
        (body["model"], body["max_tokens"], body.get("temperature")) for body in work(lab.server)
    }
    assert sent == {("a", 4000, 0.3), ("b", 1024, None)}
    (group,) = report.groups
    assert "answers with the model's own sampling" in group.departures


@needs_data
def test_one_boot_answers_two_benchmarks_and_each_keeps_its_own_result(lab, monkeypatch):
    machine = Machine(lab.home / "machine")
    for name, value in (machine.environment | {"MTBENCH_DATA_DIR": str(DATA)}).items():
        monkeypatch.setenv(name, value)
    for step in (1, 2):
        save_checkpoint(lab.home / "sft" / f"checkpoint-{step}", f"step {step}")
    both = ["--benchmark=mt-bench", "--benchmark=arena-hard-v0.1", "--limit=8", "--samples=2"]
    done = lab.command(
        "run", "sft", "--judge", lab.options["judge"], *both, "--out", lab.out, "--json"
    )
    assert done.status == 0, done.err
    assert [event["event"] for event in machine.events("start", "swap")] == ["start", "swap"]
    for report in (done.json, lab.report().json):
        mt, arena = (each["models"]["sft/checkpoint-2"] for each in report["benchmarks"].values())
        assert (mt["judged"], mt["benchmark_win_rate"], arena["games"]) == (32, None, 16)
        assert 0 <= arena["benchmark_win_rate"] <= 1
    pair = ["sft/checkpoint-1", "sft/checkpoint-2", "--benchmark=arena-hard-v0.1", "--json"]
    assert lab.command("compare", lab.out, *pair).json["tests"][0]["name"] == "win_rate"
    assert lab.command("report", lab.out, "--html=page.html", "--csv=rows.csv").status == 0


@needs_data
def test_best_races_against_the_stock_baseline(lab):
    lab.server.quality = {"a": 9.5, "b": 1, "c": 1}
    options = {"judge": lab.options["judge"], "out": lab.out, "data_dir": DATA, "limit": 40}
    report = mtbench.run([*map(lab.model, "abc")], benchmark="arena-hard-v0.1", best=1, **options)
    assert [report.models[label].state for label in "abc"] == ["complete", "dropped", "dropped"]


@needs_data
def test_one_turn_modes_refuse_conversations(lab):
    done = lab.run(
        lab.model("a"), lab.model("b"), "--all-pairs", "--mode=five-way", "--data-dir", DATA
    )
    assert (done.status, lab.calls()) == (2, (0, 0))
    assert "one-turn" in done.err
