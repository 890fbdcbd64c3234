"""Which weights? Stored answers are reused only when they are surely the server's own."""

import random
import re

import pytest

from benchmarks.simulator import Simulator
from tests.runs.lab import is_work, rows, work


def stored_revision(done):
    return re.search(r"#([0-9a-f]{12})", done.err)[1]


def test_row_08_another_model_gets_its_own_answers(lab):
    lab.run(lab.model("a"))
    done = lab.run(lab.model("b"))
    assert lab.calls() == (32, 32)
    assert done.json["spending"]["b"]["cached"]["calls"] == 0


def test_row_09_new_weights_under_an_old_name_get_new_answers(lab):
    lab.server.quality = {"a": 8, "worse": 2}
    first = lab.run(lab.model()).models["a"]["score"]
    lab.server.weights["a"] = "worse"
    assert lab.run(lab.model()).models["a"]["score"] < first - 3
    assert lab.command("compare", lab.out, "a~1", "a").status == 1

    lab.server.weights["a"] = "a"
    lab.forget_requests()
    assert lab.run(lab.model()).models["a"]["score"] == first
    assert lab.calls() == (0, 0)
    assert lab.report().models["a"]["score"] == first


def test_row_16_the_address_is_no_part_of_the_identity(lab):
    lab.run(lab.model())
    with Simulator().running() as moved:
        assert lab.run(f"a@{moved.url}").status == 0
    assert not work(moved)


def test_row_16_a_server_that_is_gone_ends_the_run_with_both_ways_on(lab):
    with Simulator().running() as gone:
        first = lab.run(f"a@{gone.url}")
    done = lab.run(f"a@{gone.url}", "--wait=0.2")
    assert done.status == 3
    assert "To start again" in done.err
    trusted = lab.run(f"a@{gone.url}#{stored_revision(done)}")
    assert (trusted.status, trusted.models) == (0, first.models)


@pytest.mark.parametrize("trouble", ["no logprobs", "disagrees with itself"])
def test_a_server_that_cannot_be_probed_needs_a_revision_from_its_second_run(lab, trouble):
    async def waver(request, body):
        lab.server.weights["a"] = "a" if is_work(body) else str(random.random())

    lab.server.logprobs = trouble != "no logprobs"
    lab.server.intercept = waver
    first = lab.run(lab.model())
    assert first.status == 0
    lab.forget_requests()
    done = lab.run(lab.model())
    assert (done.status, done.models) == (2, {})
    assert trouble in done.err
    assert lab.run(f"{lab.model()}#{stored_revision(done)}").models == first.models
    assert lab.calls() == (0, 0)
    assert lab.run(lab.model() + "#new").status == 0
    assert lab.calls()[0] == 16


def test_a_judge_that_cannot_be_probed_is_known_by_name(lab):
    lab.judge.logprobs = False
    lab.run(lab.model())
    assert lab.run(lab.model()).status == 0
    assert lab.calls() == (16, 16)


def test_new_judge_weights_judge_again(lab):
    lab.run(lab.model())
    lab.judge.weights["judge"] = "retrained"
    lab.run(lab.model())
    assert lab.calls() == (16, 32)


def test_weights_swapped_in_mid_run_put_the_answers_in_doubt(lab):
    async def swap(request, body):
        if len(work(lab.server)) > 8:
            lab.server.weights["a"] = "other"

    lab.server.intercept = swap
    done = lab.run(lab.model())
    assert (done.status, done.models["a"]["score"], done.models["a"]["state"]) == (3, None, "doubt")
    assert lab.report().models["a"]["score"] is None

    lab.server.intercept = None
    lab.server.weights["a"] = "a"
    again = lab.run(lab.model())
    assert again.status == 2
    assert lab.run(f"{lab.model()}#{stored_revision(again)}").status == 0
    assert lab.report().models["a"]["score"] is not None


def test_after_a_lost_connection_new_weights_answer_nothing_under_the_old_name(lab):
    async def restart(request, body):
        if len(work(lab.server)) == 5 and is_work(body):
            lab.server.weights["a"] = "other"
            request.transport.abort()

    lab.server.intercept = restart
    done = lab.run(lab.model(), "--concurrency=1", judge=False)
    assert (done.status, done.models["a"]["state"]) == (3, "doubt")
    assert len(rows(lab.out, "calls")) == 4
    assert lab.run(lab.model()).status == 0


def test_a_provider_at_another_address_is_probed_as_a_candidate(lab, monkeypatch):
    with Simulator(provider="openai").running() as provider:
        for name, value in provider.environment.items():
            monkeypatch.setenv(name, value)
        lab.run("openai:a")
        provider.weights["a"] = "other"
        assert lab.run("openai:a").status == 0
    assert len(work(provider)) == 32
