"""Seeded runs through a mix of disasters. SOAK_RUNS sets how many; the full soak is 200."""

import asyncio
import os
import random
import resource
import signal
from contextlib import ExitStack
from functools import partial
from itertools import product

import pytest
from aiohttp import web

import mtbench
from benchmarks.simulator import Simulator
from tests.identity.quirks import BF16, Quirks
from tests.lab import Lab, is_work, rows

FAULTS = [
    *("kill", "server dies", "429 storm", "silence", "full disk", "two jobs"),
    *("new weights", "new judge"),
]
TEMPERS = ["steady", "noisy", "no logprobs"]
PATIENCE = ["--timeout=2", "--wait=1"]
TOTAL_CALLS = 64  # Two models, 16 answers each, and their judgments.
ASKED_AGAIN = 9  # At most, for each stopped job: the last three replies of each of its models.


def started(stack, weights, temper="steady"):
    simulator = Simulator(weights=dict(weights), logprobs=temper != "no logprobs")
    quirks = Quirks(stack.enter_context(simulator.running()), noise=BF16 * (temper == "noisy"))
    quirks.leniency = 1 if weights.get("judge") == "new" else 0
    return quirks


def finished(lab):
    """Each model's score, and the state and rating of each of its items."""
    report = mtbench.run([lab.model("a"), lab.model("b")], **lab.options)
    assert report.complete, report.problems
    wanted = ("label", "question", "turn", "answer_state", "verdict_state", "score")
    items = sorted([row[name] for name in wanted] for row in mtbench.items(lab.out))
    return {label: model.score for label, model in report.models.items()}, items


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    """What an undisturbed run gives, by the weights behind the names "a" and "judge"."""
    outcomes = {}
    for model, judge in product(("old", "new"), repeat=2):
        with ExitStack() as stack:
            servers = [started(stack, each).simulator for each in ({"a": model}, {"judge": judge})]
            outcomes[model, judge] = finished(Lab(tmp_path_factory.mktemp("clean"), *servers))
    return outcomes


class Disaster:
    """Strikes each chosen fault at its own random call."""

    def __init__(self, server, judge, luck):
        self.server, self.judge, self.luck, self.jobs, self.seen = server, judge, luck, [], 0
        self.at = {fault: luck.randrange(TOTAL_CALLS) for fault in luck.sample(FAULTS, 3)}
        self.dead_for = luck.choice([3, 10**6])
        self.new_name = luck.choice(["", "judge-2"])

    def during(self, fault, calls):
        return fault in self.at and 0 <= self.seen - self.at[fault] < calls

    async def __call__(self, quirks, request, body):
        self.seen += is_work(body)
        if self.during("kill", 1):
            delay = self.luck.random() / 100
            asyncio.get_running_loop().call_later(delay, self.jobs[0].send_signal, signal.SIGKILL)
        if self.during("new weights", 10**6):
            self.server.simulator.weights["a"] = "new"
        if self.during("new judge", 10**6):
            self.judge.simulator.weights["judge"] = "new"
            self.judge.leniency, self.judge.named = 1, self.new_name
        if self.during("server dies", self.dead_for) and quirks is self.server:
            self.seen += not is_work(body)
            request.transport.abort()
            return web.Response(status=500)
        if self.during("429 storm", 12) and is_work(body):
            return web.Response(status=429, headers={"retry-after-ms": "20"})
        if self.during("silence", 2) and is_work(body):
            await asyncio.sleep(30)
        await asyncio.sleep(self.luck.random() / 100)
        return await quirks(request, body)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SOAK_RUNS", 3))))
def test_a_run_ends_with_the_clean_scores_or_an_honest_status(seed, clean, tmp_path):
    luck = random.Random(seed)
    tempers = luck.choices(TEMPERS, k=2)
    with ExitStack() as stack:
        both = list(map(partial(started, stack), ({"a": "old"}, {"judge": "old"}), tempers))
        lab = Lab(tmp_path, *(each.simulator for each in both))
        disaster = Disaster(*both, luck)
        print(tempers, disaster.at)
        for each in both:
            each.simulator.intercept = partial(disaster, each)
        room = 2000 * (disaster.at.get("full disk", 10**6) + 1)
        limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (room, room))
        arguments = lab.arguments(lab.model("a"), lab.model("b"), *PATIENCE)
        for _ in range(1 + ("two jobs" in disaster.at)):
            disaster.jobs.append(lab.start(*arguments, preexec_fn=limit))

        right = [scores for scores, _ in clean.values()]
        for done in map(lab.finish, disaster.jobs):
            assert done.status in (0, 2, 3, -signal.SIGKILL), done.err
            if done.status == 0:
                assert {label: model["score"] for label, model in done.models.items()} in right
            elif done.status > 0:
                assert done.json["complete"] is False
        # Whatever state the folder was left in, a result that claims to be whole is right.
        if any(row["kind"] == "plan" for row in rows(lab.out, "results")):
            for label, model in mtbench.report(lab.out).models.items():
                if model.state == "complete":
                    assert model.score in [scores[label] for scores in right]

    # The servers come back, healthy and at new addresses. The old ones had to stop first, since a
    # request that a killed job left in a socket could still have changed their weights.
    with ExitStack() as stack:
        written, before = {row["key"] for row in rows(lab.out, "calls")}, rows(lab.out, "calls")
        weights = [each.simulator.weights for each in both]
        server, judge = map(partial(started, stack), weights, tempers)
        lab.server, lab.judge, judge.named = server.simulator, judge.simulator, disaster.judge.named
        assert finished(lab) == clean[weights[0]["a"], weights[1]["judge"]]

    new = rows(lab.out, "calls")[len(before) :]
    # Two jobs that start together on a server with no proof cannot know that they share weights.
    strangers = "two jobs" in disaster.at and tempers != ["steady", "steady"]
    if not (strangers or {"new weights", "new judge"} & set(disaster.at)):
        assert not written & {row["key"] for row in new}
        assert len(written) + len(new) == TOTAL_CALLS
        if tempers == ["steady", "steady"]:
            assert len(new) <= sum(lab.calls()) <= len(new) + ASKED_AGAIN * len(disaster.jobs)
