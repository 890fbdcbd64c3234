"""A lab whose judge is at a provider that takes batches."""

import json
import os
import shlex
import time
from contextlib import contextmanager
from dataclasses import dataclass

from aiohttp import web

from benchmarks.simulator import Simulator
from tests.lab import Lab, is_work, work, write_benchmark

PROVIDERS = ["openai", "azure", "anthropic"]
KEY = "sk-batches-0123456789abcdef"
QUESTIONS = 4
ITEMS = 2 * QUESTIONS
PRICE = (1000, 4000)
HOURS = 10**6


@dataclass
class BatchLab(Lab):
    def __post_init__(self):
        super().__post_init__()
        write_benchmark(self.home / "bench", QUESTIONS)
        self.batches = self.judge.batches

    @property
    def options(self):
        return super().options | {"judge": f"{self.judge.provider}:judge"}

    def arguments(self, *more, judge=True):
        return super().arguments(*more, "--wait=1", "--judge-price", *PRICE, judge=judge)

    def start(self, *arguments, **options):
        environment = os.environ | self.judge.environment | options.pop("env", {})
        return super().start(*arguments, env=environment, **options)

    def gate(self, *more):
        return self.command("gate", *self.arguments(*more)[1:])

    def last_line_of(self, finished):
        """Run it, as a user would who pasted it."""
        program, *arguments = shlex.split(finished.err.splitlines()[-1])
        assert program == "mtbench", finished.err
        return self.command(*arguments)

    def until_it_ends(self, first, again):
        """Every run, with a day between each and the next."""
        self.batches.seconds = HOURS
        runs = [first()]
        while runs[-1].status == 3:
            assert len(runs) < 8, runs[-1].err
            for job in self.batches.jobs:
                job.created -= HOURS
            runs.append(again(runs[-1]))
        return runs

    def submitted(self, *more):
        """Leave a batch running, which ends as soon as anyone asks again."""
        self.batches.seconds = HOURS
        left = self.run(self.model(), "--submit-only", *more)
        assert (left.status, left.json["complete"]) == (3, False), left.err
        self.batches.seconds = 0
        return left

    def backdate(self, days):
        """As if the folder's batches had been sent that long ago."""
        for path in self.out.glob("batches/*/*.jsonl"):
            rows = [json.loads(line) for line in path.read_text().splitlines()]
            rows = [row | {"at": row["at"] - days * 86_400} if "at" in row else row for row in rows]
            path.write_text("".join(json.dumps(row) + "\n" for row in rows))

    def sizes(self):
        return [len(job.bodies) for job in self.batches.jobs]

    def billed(self):
        """How many requests were paid for in batches and how many singly. None was paid twice."""
        assert not self.batches.billed_twice()
        batched, single = [body for body, _ in self.batches.billed], work(self.judge)
        assert not [body for body in single if body in batched]
        return sum(map(is_work, batched)), len(single)

    def dollars(self):
        names = ("prompt_tokens", "completion_tokens", "input_tokens", "output_tokens")
        prices = list(zip(names, PRICE * 2, strict=True))
        bills = [usage for _, usage in self.batches.billed]
        return sum(usage.get(name, 0) * price for usage in bills for name, price in prices) / 2e6

    def until(self, condition):
        end = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < end
            time.sleep(0.02)


@contextmanager
def batch_lab_at(provider, home):
    with Simulator().running() as server, Simulator(provider=provider, key=KEY).running() as judge:
        lab = BatchLab(home, server, judge)
        if provider == "azure":
            judge.intercept = _global_batch_deployment
        yield lab


async def _global_batch_deployment(request, body):
    error = {"code": "OperationNotSupported", "message": "The operation does not work here."}
    return web.json_response({"error": error}, status=400)


def creates(request):
    return request.method == "POST" and request.path.endswith("/batches")


def dropped(request):
    request.transport.abort()
    return web.Response(status=500)


def scores(finished):
    assert finished.status == 0, finished.err
    return {label: model["score"] for label, model in finished.models.items()}
