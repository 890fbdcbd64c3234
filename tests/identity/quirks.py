"""What real servers do that makes their weights hard to tell: laid over the simulator's replies."""

import json
import random
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from aiohttp import web

from benchmarks.simulator import Simulator
from tests.lab import is_work

BF16 = 0.1  # Each logprob's deviation, for a mean difference of 0.11 between two replies.
_RATING = re.compile(r"\[\[(\d+)\]\]")


@dataclass
class Quirks:
    simulator: Simulator
    noise: float = 0.0  # In logprobs, afresh for each reply.
    wanders: bool = False  # The noise also changes what is written.
    rounding: int = 0  # Another value is another GPU or compile: steady, but other last bits.
    steps: int = 0  # Of training since. They move logprobs by 0.002, and reword the answers.
    leniency: float = 0.0  # Points.
    off_by_one: float = 0.0  # The share of ratings.
    named: str = ""  # What replies name, if not what was asked for.
    before: Callable[[dict], object] | None = None  # Called with each request.
    luck: random.Random = field(default_factory=lambda: random.Random(0))
    worked: int = 0

    def __post_init__(self):
        self.simulator.intercept = self

    def after(self, calls, **changes):
        """Change these fields, or the weights, once so many more answers or judgments are asked."""
        due, weights, earlier = self.worked + calls, changes.pop("weights", {}), self.before

        def change(body):
            if earlier:
                earlier(body)
            if is_work(body) and self.worked == due:
                vars(self).update(changes)
                self.simulator.weights.update(weights)

        self.before = change

    async def __call__(self, request, body):
        if self.before:
            self.before(body)
        self.worked += is_work(body)
        response = self.simulator.complete(request, body)
        if response.status != 200:
            return response
        reply = json.loads(response.body)
        reply["model"] = self.named or reply["model"]
        if "choices" not in reply:  # Anthropic's.
            reply["content"][-1]["text"] = self._written(reply["content"][-1]["text"])
            return web.json_response(reply)
        choice = reply["choices"][0]
        if is_work(body):
            choice["message"]["content"] = self._written(choice["message"]["content"])
        steady = random.Random(f"{self.rounding} {self.steps}")
        for token in (choice.get("logprobs") or {}).get("content") or ():
            for each in token["top_logprobs"]:
                each["logprob"] += self.luck.gauss(0, self.noise)
                each["logprob"] += steady.gauss(0, 0.002) * bool(self.rounding or self.steps)
        return web.json_response(reply)

    def _written(self, text):
        def moved(rating):
            slip = self.luck.choice([-1, 1]) * (self.luck.random() < self.off_by_one)
            favour = int(self.leniency + self.luck.random())
            return f"[[{min(max(int(rating[1]) + slip + favour, 1), 10)}]]"

        if self.wanders:
            text = f"{text} {self.luck.random()}"
        return _RATING.sub(moved, text) + "!" * self.steps


def revision_in(done):
    return re.search(r"#([0-9a-f]{12})", done.err)[1]
