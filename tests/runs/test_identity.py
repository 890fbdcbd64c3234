"""Which weights? Stored answers are reused only when they are surely the server's own."""

import asyncio
import random
import re

import pytest
from aiohttp import web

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


def test_the_gate_sees_the_same_weights_under_two_names(lab):
    lab.server.weights = {"base": "w", "nightly": "w"}
    lab.run(lab.model("base"), lab.model("nightly"))
    done = lab.command("compare", lab.out, "base", "nightly")
    assert done.status == 2
    assert "same weights" in done.err


def test_the_gate_does_not_pass_on_last_nights_result(lab):
    lab.run(lab.model("base"), lab.model("nightly"))
    gate = ["compare", lab.out, "--tolerance=9", "base"]
    lab.server.models = {"base"}
    assert lab.run(lab.model("nightly")).status == 2
    assert [lab.command(*gate, name).status for name in ("nightly", "nightly~0")] == [2, 0]
    lab.server.models = None
    lab.run(lab.model("nightly"))
    assert lab.command(*gate, "nightly").status == 0


def test_without_logprobs_other_text_still_shows_other_weights(lab):
    async def swap(request, body):
        if len(work(lab.server)) > 8:
            lab.server.weights["a"] = "other"

    lab.server.logprobs, lab.server.intercept = False, swap
    assert lab.run(lab.model()).models["a"]["state"] == "doubt"


def probing(logprobs):
    async def answer(request, body):
        if not body.get("logprobs"):
            return None
        choice = {"message": {"content": "<think>"}, "finish_reason": "length"}
        return web.json_response({"choices": [choice | {"logprobs": {"content": logprobs()}}]})

    return answer


def test_a_probe_that_is_sure_of_every_token_identifies_nothing(lab):
    lab.server.intercept = probing(lambda: [{"token": "<think>", "logprob": -0.001}])
    assert lab.run(lab.model()).status == 0
    lab.server.weights["a"] = "other"
    assert lab.run(lab.model()).status == 2


def test_a_judge_with_noisy_logprobs_stays_one_judge(lab):
    noise = 1e-4
    lab.judge.intercept = probing(lambda: [{"logprob": -2 + random.random() * noise}])
    lab.run(lab.model("a"))
    first, lab.out = lab.out, lab.home / "second"
    lab.run(lab.model("b"))
    assert lab.command("compare", lab.out, f"{first}:a", "b", "--tolerance=9").status == 0
    noise = -100
    assert lab.run(lab.model("b")).status == 0
    assert lab.calls() == (32, 32)


def test_two_judges_that_cannot_be_probed_are_told_apart_by_label(lab):
    lab.judge.logprobs = False
    for label in ("one", "two"):
        lab.run(lab.model(), f"--judge={label}=default@{lab.judge.url}")
    assert lab.calls() == (16, 32)


@pytest.mark.parametrize("status", [400, 500, 200])
def test_a_server_that_chokes_on_logprobs_needs_no_flag(lab, status):
    async def choke(request, body):
        if status == 200 or not body.get("logprobs"):
            return await probing(lambda: [{"logprob": None}])(request, body)
        words = "Invalid request" if status == 400 else "logprobs is not supported"
        return web.json_response({"error": {"message": words}}, status=status)

    lab.server.intercept = lab.judge.intercept = choke
    assert lab.run(lab.model()).status == 0


def test_noise_from_our_own_other_calls_is_never_taken_for_new_weights(lab):
    """A real engine's logprobs shift with the batch. Here a judge and two models share one."""
    batch = []

    async def engine(request, body):
        others = [len(batch)]
        for peer in batch:
            peer[0] += 1
        batch.append(others)
        await asyncio.sleep(0.01 if body.get("logprobs") else 0.1)
        batch[:] = [peer for peer in batch if peer is not others]
        return await probing(lambda: [{"logprob": -2 - others[0] * random.random()}])(request, body)

    lab.server.intercept, lab.judge = engine, lab.server
    first, again = (lab.run(lab.model("a"), lab.model("b")) for _ in range(2))
    assert (first.status, again.status, len(work(lab.server))) == (0, 0, 64)
    salts = [seen.body["cache_salt"] for seen in lab.server.requests if "logprobs" in seen.body]
    assert len(set(salts)) == len(salts)
