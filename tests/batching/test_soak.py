"""Seeded runs through a mix of disasters. SOAK_RUNS sets how many; the full soak is 200."""

import asyncio
import os
import random
import resource
import signal
from functools import partial

import pytest

from tests.batching.batch_lab import ITEMS, PROVIDERS, batch_lab_at, creates, dropped, scores

FAULTS = [
    "kill",
    "kill at create",
    "lost create reply",
    "lost calls",
    "errors",
    "expiry",
    "credit",
    "short queue",
    "full disk",
    "two jobs",
]


class Disaster:
    """Stands around the provider's batch routes. It strikes before or after they do their work."""

    def __init__(self, lab, luck):
        self.lab, self.luck, self.jobs, self.calls = lab, luck, [], 0
        self.faults, self.kill_at = set(luck.sample(FAULTS, 4)), luck.randrange(10)
        self.strikes = 6

    def once(self, fault):
        due = fault in self.faults
        self.faults.discard(fault)
        return due

    def sometimes(self, fault):
        due = fault in self.faults and self.strikes > 0 and self.luck.random() < 0.2
        self.strikes -= due
        return due

    async def __call__(self, request, answer):
        self.calls += 1
        kill = self.calls > self.kill_at and self.once("kill")
        kill = kill or (creates(request) and self.once("kill at create"))
        lose = (kill and self.luck.random() < 0.5) or self.sometimes("lost calls")
        fail = self.sometimes("errors")
        lost_reply = creates(request) and self.once("lost create reply")
        response = None
        if lost_reply or not (lose or fail) or self.luck.random() < 0.7:
            response = await answer(request)
        if kill:
            # A delay lets it fall between the job's own steps too.
            delay = self.luck.choice([0, self.luck.random() / 50])
            asyncio.get_running_loop().call_later(delay, self.jobs[0].send_signal, signal.SIGKILL)
        if lose or lost_reply:
            return dropped(request)
        return self.lab.judge.error("server_error") if fail else response


@pytest.mark.parametrize("seed", range(int(os.environ.get("SOAK_RUNS", 3))))
def test_no_request_is_billed_twice(seed, clean, tmp_path):
    luck = random.Random(seed)
    with batch_lab_at(PROVIDERS[seed % 3], tmp_path) as lab:
        batches, disaster = lab.batches, Disaster(lab, luck)
        faults = set(disaster.faults)
        batches.intercept, batches.page = disaster, 2
        batches.seconds, batches.listed_after = luck.choice([0, 0.3]), luck.choice([0, 0.3])
        batches.expiries = [luck.random() for _ in range(2 * ("expiry" in faults))]
        batches.credit = luck.randrange(2 * ITEMS) if "credit" in faults else None
        batches.queue_tokens = 4000 if "short queue" in faults else None
        room = luck.randrange(2000, 60_000) if "full disk" in faults else resource.RLIM_INFINITY
        limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (room, room))
        models, expected = [lab.model("a"), lab.model("b")], clean(lab, "a", "b")

        arguments = lab.arguments(*models, luck.choice(["--batch", "--batch", "--submit-only"]))
        for _ in range(1 + ("two jobs" in faults)):
            disaster.jobs.append(lab.start(*arguments, preexec_fn=limit))
        for done in map(lab.finish, disaster.jobs):
            assert done.status in (0, 3, -signal.SIGKILL), done.err
            assert done.status or scores(done) == expected

        batches.intercept = batches.credit = None
        assert scores(lab.run(*models, "--batch")) == expected
        assert lab.billed() == (2 * ITEMS, 0)
        assert batches.leftovers() == []
