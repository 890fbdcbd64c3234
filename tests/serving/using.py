"""Using a pool as the pipeline does, and looking at what became of its processes."""

import asyncio
import contextlib
import itertools
import time
from dataclasses import dataclass

import psutil

from benchmarks.serving.machine import save_checkpoint
from benchmarks.simulator import writing
from mtbench_backends.activity import Activity
from mtbench_backends.calls import Request
from mtbench_backends.network import Network
from mtbench_backends.serving.checkpoints import find_checkpoints
from mtbench_backends.serving.pool import Pool
from mtbench_backends.serving.settings import ServingSettings
from mtbench_backends.settings import ModelSettings


@dataclass
class Using:
    pool: Pool
    settings: ServingSettings
    activity: Activity

    @property
    def notices(self):
        return "\n".join(self.activity.notices)

    def models(self, source, settings=None, **options):
        found = find_checkpoints(str(source), self.settings, self.activity)
        return [self.pool.model(each, settings or ModelSettings(), **options) for each in found]

    def model(self, source, **options):
        (model,) = self.models(source, **options)
        return model

    async def evaluate(self, source):
        """For each checkpoint, its answer or its error."""
        return await asyncio.gather(*map(evaluate, self.models(source)), return_exceptions=True)


@contextlib.asynccontextmanager
async def using(folder, **settings):
    settings, activity = ServingSettings(**settings), Activity()
    async with (
        asyncio.timeout(600),
        Network(activity) as network,
        Pool(settings, network, activity, folder / "logs") as pool,
    ):
        yield Using(pool, settings, activity)


async def ask(model, text="Hello"):
    return (await model(Request([{"role": "user", "content": text}], 0.0, 4000))).text


async def evaluate(model):
    await model.identify()
    try:
        answers = await asyncio.gather(*(ask(model) for _ in range(5)), return_exceptions=True)
    finally:
        await model.finish()
    for answer in answers:
        if isinstance(answer, BaseException):
            raise answer
    (answer,) = set(answers)
    return answer


def answer_of(weights):
    """What the simulator says to `ask` when it has these weights."""
    return writing.answer(weights, writing.default_quality(weights), [("user", "Hello")], None)


def history(machine):
    return [(row["event"], row["weights"]) for row in machine.events("start", "swap")]


def flags(machine):
    """Each word of the last start's command, with the word after it."""
    return dict(itertools.pairwise(machine.events("start")[-1]["arguments"]))


def save_run(folder, *weights):
    for step, text in enumerate(weights, 1):
        save_checkpoint(folder / f"checkpoint-{step}", text)
    return folder


def still_running(pids, seconds=5):
    def running(pid):
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + seconds
    while (pids := list(filter(running, pids))) and time.monotonic() < deadline:
        time.sleep(0.05)
    return pids


def left_running(machine, seconds=5):
    starts = machine.events("start")
    return still_running([start[key] for start in starts for key in ("pid", "engine")], seconds)


async def until(condition, seconds=60):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.02)
