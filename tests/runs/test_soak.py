"""Seeded runs through a mix of disasters. SOAK_RUNS sets how many; the full soak is 200."""

import asyncio
import json
import os
import random
import resource
import signal
from collections import Counter
from contextlib import ExitStack
from functools import partial

import pytest
from aiohttp import web

import mtbench
from benchmarks.simulator import Simulator
from tests.runs.lab import Lab, is_work, rows, work

FAULTS = ["kill", "server dies", "new weights", "429 storm", "silence", "full disk", "two jobs"]
PATIENCE = ["--timeout=1", "--wait=1"]
TOTAL_CALLS = 64  # Two models, 16 answers each, and their judgments.


def outcome(lab, models):
    """Each model's score, and the state and rating of each of its items."""
    assert {model["state"] for model in models.values()} == {"complete"}
    wanted = ("label", "question", "turn", "answer_state", "verdict_state", "score")
    items = sorted([row[name] for name in wanted] for row in mtbench.items(lab.out))
    return {label: model["score"] for label, model in models.items()}, items


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    """What an undisturbed run gives, by the weights behind the name "a"."""
    outcomes = {}
    for weights in ("old", "new"):
        with Simulator(weights={"a": weights}).running() as both:
            lab = Lab(tmp_path_factory.mktemp("clean"), both, both)
            outcomes[weights] = outcome(lab, lab.run(lab.model("a"), lab.model("b")).models)
    return outcomes


class Disaster:
    """Strikes each chosen fault at its own random call."""

    def __init__(self, lab, luck):
        self.lab, self.luck, self.jobs, self.seen = lab, luck, [], 0
        self.at = {fault: luck.randrange(TOTAL_CALLS) for fault in luck.sample(FAULTS, 3)}
        self.dead_for = luck.choice([3, 10**6])

    def during(self, fault, calls):
        return fault in self.at and 0 <= self.seen - self.at[fault] < calls

    async def __call__(self, simulator, request, body):
        self.seen += is_work(body)
        if self.during("kill", 1):
            delay = self.luck.random() / 100
            asyncio.get_running_loop().call_later(delay, self.jobs[0].send_signal, signal.SIGKILL)
        if self.during("new weights", 1):
            self.lab.server.weights["a"] = "new"
        if self.during("server dies", self.dead_for) and simulator is self.lab.server:
            self.seen += not is_work(body)
            request.transport.abort()
            return web.Response(status=500)
        if self.during("429 storm", 12) and is_work(body):
            return web.Response(status=429, headers={"retry-after-ms": "20"})
        if self.during("silence", 2) and is_work(body):
            await asyncio.sleep(30)
        await asyncio.sleep(self.luck.random() / 100)
        return None


@pytest.mark.parametrize("seed", range(int(os.environ.get("SOAK_RUNS", 12))))
def test_a_run_ends_with_the_clean_scores_or_an_honest_status(seed, clean, tmp_path):
    luck = random.Random(seed)
    with ExitStack() as stack:
        server = stack.enter_context(Simulator(weights={"a": "old"}).running())
        lab = Lab(tmp_path, server, stack.enter_context(Simulator().running()))
        disaster = Disaster(lab, luck)
        for simulator in (lab.server, lab.judge):
            simulator.intercept = partial(disaster, simulator)
        room = 2000 * (disaster.at.get("full disk", 10**6) + 1)
        limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (room, room))
        arguments = lab.arguments(lab.model("a"), lab.model("b"), *PATIENCE)
        for _ in range(1 + ("two jobs" in disaster.at)):
            disaster.jobs.append(lab.start(*arguments, preexec_fn=limit))

        for done in map(lab.finish, disaster.jobs):
            assert done.status in (0, 2, 3, -signal.SIGKILL), done.err
            if done.status == 0:
                scores = {label: model["score"] for label, model in done.models.items()}
                assert scores in [clean[weights][0] for weights in clean]
            elif done.status > 0:
                assert done.json["complete"] is False
        # Whatever state the folder was left in, a result that claims to be whole is right.
        for label, model in lab.report().json.get("models", {}).items():
            if model["state"] == "complete":
                assert model["score"] in [clean[weights][0][label] for weights in clean]

        # The servers come back, healthy and on other ports.
        written = {row["key"] for row in rows(lab.out, "calls")}
        lab.server = stack.enter_context(Simulator(weights=server.weights).running())
        lab.judge = stack.enter_context(Simulator().running())
        before = len(rows(lab.out, "calls"))
        resumed = lab.run(lab.model("a"), lab.model("b"))
        assert resumed.status == 0, resumed.err
        assert outcome(lab, resumed.models) == clean[server.weights["a"]]

    new = rows(lab.out, "calls")[before:]
    assert len(new) == sum(lab.calls())
    assert not written & {row["key"] for row in new}
    if "new weights" not in disaster.at:
        assert len(written) + len(new) == TOTAL_CALLS
    sent = Counter(json.dumps(body) for body in work(lab.server) + work(lab.judge))
    assert set(sent.values()) <= {1}
