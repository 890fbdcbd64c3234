"""A provider's candidate is known by the model that its replies name, and by its answers' age."""

import time

import pytest
from msgspec.structs import replace

from benchmarks.simulator import Simulator
from mtbench_backends.wire.providers import PROVIDERS
from tests.identity.quirks import BF16, Quirks
from tests.lab import failing_work, work, write_benchmark

ANSWERS = 48


@pytest.fixture
def provider(lab, monkeypatch):
    write_benchmark(lab.questions.parent, count=ANSWERS // 2)
    lab.server.quality = {"base": 6, "other": 6}
    with Simulator(provider="openai", quality={"a": 9, "worse": 1}).running() as simulator:
        for name, value in simulator.environment.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setitem(PROVIDERS, "openai", replace(PROVIDERS["openai"], url=simulator.url))
        yield Quirks(simulator)


def gate(lab, candidate="openai:a", *more, baseline=None):
    _, *flags = lab.arguments(*more)
    return lab.command("gate", baseline or lab.model("base"), candidate, *flags)


@pytest.fixture
def hours_pass(monkeypatch):
    def later(hours):
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + 3600 * hours)

    return later


@pytest.mark.parametrize("revision", ["", "#1"])
def test_a_new_model_behind_the_name_is_seen_although_every_answer_is_stored(
    lab, provider, revision
):
    assert gate(lab, f"openai:a{revision}").status == 0
    provider.named, provider.simulator.weights["a"] = "a-2027-02", "worse"
    done = gate(lab, f"openai:a{revision}")
    assert (done.status, "as a-2027-02 instead of" in done.err) == (1, True)
    assert gate(lab, f"openai:a{revision}").status == 1
    assert len(work(provider.simulator)) == 2 * ANSWERS


def test_the_gate_reuses_answers_for_twelve_hours_and_then_asks_afresh(lab, provider, hours_pass):
    lab.run("openai:a")
    assert gate(lab).status == 0
    provider.simulator.weights["a"] = "worse"
    hours_pass(11)
    assert (gate(lab).status, len(work(provider.simulator))) == (0, ANSWERS)

    hours_pass(2)
    forecast = gate(lab, "openai:a", "--dry-run").json["models"]
    assert [model["calls"] for model in forecast if model["label"] == "a"] == [ANSWERS]
    done = gate(lab)
    assert (done.status, "13 hours old" in done.err) == (1, True)
    assert gate(lab).status == 1
    assert lab.run("openai:a").status == 0  # It keeps the answers that it paid for.
    assert len(work(provider.simulator)) == 2 * ANSWERS


def test_a_revision_and_a_baseline_keep_their_answers(lab, provider, hours_pass):
    provider.simulator.quality["b"] = 6
    for _ in range(2):
        assert gate(lab, "openai:a#1", baseline="openai:b").status == 0
        hours_pass(24)
    assert len(work(provider.simulator)) == 2 * ANSWERS


def interrupted(lab, *more, **options):
    lab.judge.intercept = failing_work(lab.judge)
    assert gate(lab, "openai:a", *more, **options).status == 3
    lab.judge.intercept = None


def test_a_gate_that_resumes_keeps_its_answers_once_and_says_so(lab, provider, hours_pass):
    interrupted(lab)
    hours_pass(30)
    done = gate(lab)
    assert (done.status, len(work(provider.simulator))) == (0, ANSWERS)
    assert "30 hours old. They are reused" in done.err
    assert (gate(lab).status, len(work(provider.simulator))) == (0, 2 * ANSWERS)


@pytest.mark.parametrize("between", ["a run", "a trial", "another baseline", "eight days"])
def test_nothing_else_counts_as_resuming(lab, provider, hours_pass, between):
    if between == "eight days":
        interrupted(lab)
        hours_pass(7 * 24)
    else:
        assert gate(lab).status == 0
    if between == "a run":
        lab.run("openai:a")
    elif between == "a trial":
        interrupted(lab, "--limit=8", "--mode=pairwise")
    elif between == "another baseline":
        interrupted(lab, baseline=lab.model("other"))
    provider.simulator.weights["a"] = "worse"
    hours_pass(24)
    assert gate(lab).status == 1


def test_two_gates_of_one_candidate_each_resume_with_their_own_answers(lab, provider, hours_pass):
    lab.run("openai:a")
    hours_pass(24)
    interrupted(lab, baseline=lab.model("other"))
    hours_pass(24)
    gate(lab)
    provider.simulator.requests.clear()
    assert gate(lab, baseline=lab.model("other")).status == 0
    assert work(provider.simulator) == []


def test_a_provider_that_is_down_ends_a_gate_and_not_a_finished_run(lab, provider):
    async def down(request, body):
        return provider.simulator.error("no_credit")

    assert lab.run("openai:a").status == gate(lab).status == 0
    provider.simulator.intercept = down
    assert (gate(lab).status, lab.run("openai:a").status) == (3, 0)


@pytest.mark.parametrize("noise", [0, BF16])
def test_adding_batches_under_another_base_url_keeps_the_answers(lab, monkeypatch, noise):
    with Simulator(provider="openai").running() as gateway:
        for name, value in gateway.environment.items():
            monkeypatch.setenv(name, value)
        Quirks(gateway, noise=noise, wanders=bool(noise))
        score = lab.run("openai:a").models["a"]["score"]
        for _ in range(2):
            assert lab.run("openai:a", "--batch").models["a"]["score"] == score
        assert (len(work(gateway)), gateway.batches.jobs) == (16, [])
        if not noise:
            gateway.weights["a"] = "other"
            assert lab.run("openai:a", "--batch").models["a"]["score"] != score
