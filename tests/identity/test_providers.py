"""A provider's candidate is known by the model that its replies name, and by its answers' age."""

import json

import pytest
from msgspec.structs import replace

from benchmarks.simulator import Simulator
from mtbench_backends.wire.providers import PROVIDERS
from tests.identity.quirks import BF16, Quirks
from tests.runs.lab import is_work, work, write_benchmark

ANSWERS = 48


@pytest.fixture
def provider(lab, monkeypatch):
    write_benchmark(lab.questions.parent, count=ANSWERS // 2)
    lab.server.quality = {"base": 6}
    with Simulator(provider="openai", quality={"a": 9, "worse": 1}).running() as simulator:
        for name, value in simulator.environment.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setitem(PROVIDERS, "openai", replace(PROVIDERS["openai"], url=simulator.url))
        yield Quirks(simulator)


def gate(lab, candidate="openai:a", *more, baseline=None):
    _, *flags = lab.arguments(*more)
    return lab.command("gate", baseline or lab.model("base"), candidate, *flags)


def hours_pass(lab, hours):
    """The folder is made older, with each row in its old place."""
    for path in (lab.out / "calls").glob("*.jsonl"):
        lines = []
        for line in path.read_text().splitlines(keepends=True):
            at = json.loads(line)["at"]
            lines.append(line.replace(f'"at":{int(at)}', f'"at":{int(at) - 3600 * hours}', 1))
        path.write_text("".join(lines))


@pytest.mark.parametrize("revision", ["", "#1"])
def test_a_new_model_behind_the_name_is_seen_although_every_answer_is_stored(
    lab, provider, revision
):
    assert gate(lab, f"openai:a{revision}").status == 0
    provider.named, provider.simulator.weights["a"] = "a-2027-02", "worse"
    done = gate(lab, f"openai:a{revision}")
    assert (done.status, "now name a-2027-02" in done.err) == (1, True)
    assert gate(lab, f"openai:a{revision}").status == 1
    assert len(work(provider.simulator)) == 2 * ANSWERS


def test_the_gate_reuses_answers_for_twelve_hours_and_then_asks_afresh(lab, provider):
    lab.run("openai:a")
    assert gate(lab).status == 0
    provider.simulator.weights["a"] = "worse"
    hours_pass(lab, 11)
    assert (gate(lab).status, len(work(provider.simulator))) == (0, ANSWERS)

    hours_pass(lab, 2)
    forecast = gate(lab, "openai:a", "--dry-run").json["models"]
    assert [model["calls"] for model in forecast if model["label"] == "a"] == [ANSWERS]
    done = gate(lab)
    assert (done.status, "13 hours old" in done.err) == (1, True)
    assert gate(lab).status == 1
    assert lab.run("openai:a").status == 0  # It keeps the answers that it paid for.
    assert len(work(provider.simulator)) == 2 * ANSWERS


def test_a_revision_and_a_baseline_keep_their_answers(lab, provider):
    provider.simulator.quality["b"] = 6
    for _ in range(2):
        assert gate(lab, "openai:a#1", baseline="openai:b").status == 0
        hours_pass(lab, 24)
    assert len(work(provider.simulator)) == 2 * ANSWERS


def test_a_gate_that_resumes_keeps_its_answers_once(lab, provider):
    async def outage(request, body):
        response = lab.judge.error("server_error")
        response.headers["x-should-retry"] = "false"
        return response if is_work(body) else None

    lab.judge.intercept = outage
    assert gate(lab).status == 3
    lab.judge.intercept = None
    hours_pass(lab, 30)
    assert (gate(lab).status, len(work(provider.simulator))) == (0, ANSWERS)
    assert (gate(lab).status, len(work(provider.simulator))) == (0, 2 * ANSWERS)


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
