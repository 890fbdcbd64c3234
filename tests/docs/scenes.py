"""What each guide's reader has: files, simulated servers and GPUs, and an environment."""

import asyncio
import itertools
import re
import zlib
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import mtbench
from benchmarks.serving.machine import Machine, save_checkpoint
from benchmarks.simulator import Simulator
from benchmarks.simulator.writing import default_quality
from tests.docs.shop import Shop, write_log

# The quality of each checkpoint, from 1 to 10.
SFT = [5.3, 6.2, 6.8, 7.5, 7.8, 7.55]
DPO = [6.4, 6.9, 7.2, 7.5, 7.8, 7.6, 7.3, 7.0]


class MissingData(Exception):
    """A benchmark's published files are not cached, and cannot be downloaded."""


class Judge(Simulator):
    """Takes a benchmark's stock baseline, which no simulator wrote, for a strong model."""

    def _write(self, call, body):
        def rated(side):
            return side[0] if "(quality " in side[0] else f"{side[0]} (quality 8.6) "

        side = re.compile(r"The Start of Assistant [AB].*?(?=The End of Assistant)", re.DOTALL)
        messages = [(role, side.sub(rated, text)) for role, text in call.messages]
        return super()._write(replace(call, messages=messages), body)


class Stall:
    """Leaves a fixed set of judgments unanswered until the command that sent them has gone.

    So Ctrl-C finds the same work done each time, however long the reader takes to press it.
    """

    def __init__(self):
        self.held, self.over = 0, False

    async def __call__(self, request, body):
        prompt = body["messages"][-1]["content"]
        if self.over or "(quality " not in prompt or zlib.crc32(prompt.encode()) % 5 > 1:
            return
        self.held += 1
        try:
            await asyncio.Event().wait()
        finally:
            self.over = True


@dataclass
class Scene:
    folder: Path
    stack: ExitStack
    port: int  # Of the server that the pages have at port 8000. With 0, any free one.

    def __post_init__(self):
        self.stall = Stall()
        self.machine = Machine(self.folder / ".machine")
        self.environment = self.machine.environment | {"HF_HUB_OFFLINE": "1"}

    def add_benchmarks(self, *names):
        try:
            self.environment["MTBENCH_DATA_DIR"] = str(mtbench.fetch(benchmark=names))
        except mtbench.Error as error:
            raise MissingData(f"needs the files of {', '.join(names)}: {error}") from error

    def add_checkpoint(self, path, quality):
        """The simulator takes a model's quality from a hash, so this looks for fitting weights."""
        names = (f"{path} {number}" for number in itertools.count())
        weights = next(name for name in names if abs(default_quality(name) - quality) < 0.01)
        save_checkpoint(self.folder / path, weights)

    def add_training_run(self, path, qualities):
        for number, quality in enumerate(qualities, 1):
            self.add_checkpoint(f"{path}/checkpoint-{100 * number}", quality)

    def add_judge(self, kind=Judge, **settings):
        self.judge = kind(provider="openai", judge=True, record=False, **settings)
        self.environment |= self.stack.enter_context(self.judge.running()).environment

    def has_stalled(self):
        """Whether every answer has a verdict on disk, or a judgment that is being held."""
        files = self.folder.glob("mtbench-run/results/*.jsonl")
        verdicts = sum(file.read_text().count('"kind":"verdict"') for file in files)
        return verdicts + self.stall.held == 160 * len(SFT)


def best_checkpoint(scene):
    scene.add_benchmarks("mt-bench", "arena-hard-v2.0")
    scene.add_training_run("runs/sft", SFT)
    scene.add_judge()


def gate_ci(scene):
    scene.add_benchmarks("mt-bench")  # The judge explains lost games with MT-Bench's prompt.
    write_log(scene.folder / "chats.jsonl", 1200)
    weights = {"shop-v2": "v2", "shop-v3": "v3"}
    server = Shop(port=scene.port, weights=weights, models=set(weights), record=False)
    scene.port = scene.stack.enter_context(server.running()).port
    scene.add_judge(Shop)


def model_card(scene):
    scene.add_benchmarks("mt-bench", "arena-hard-v2.0")
    scene.add_checkpoint("models/base", 6.5)
    scene.add_checkpoint("models/tuned", 7.4)
    scene.add_judge()


def resume_and_save(scene):
    scene.add_benchmarks("mt-bench")
    scene.add_training_run("runs/sft", SFT)
    scene.add_training_run("runs/dpo", DPO)
    scene.add_training_run("runs/rl", [7.0, 7.8])
    scene.add_judge(intercept=scene.stall)


def readme(scene):
    gate_ci(scene)
    scene.add_training_run("runs/sft", SFT)


SCENES = {
    "best-checkpoint": best_checkpoint,
    "gate-ci": gate_ci,
    "model-card": model_card,
    "resume-and-save": resume_and_save,
    "README": readme,
}


@contextmanager
def scene_of(name, folder, port=0):
    with ExitStack() as stack:
        scene = Scene(folder.resolve(), stack, port)
        SCENES[name](scene)
        yield scene
