"""A judge and its candidates at one address, as behind a gateway, against the bare client."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from aiohttp import web

from benchmarks.contenders import JUDGE, Arena, Tuning, checkpoints
from benchmarks.processes import Server
from benchmarks.simulator import BatchedEngine, Hosted, Simulator
from benchmarks.simulator.calls import Json
from benchmarks.suites import Options, side_by_side
from benchmarks.tables import Table, seconds


class Gateway(Arena):
    def command(self, models: list[str]) -> list[str]:
        served = f"{JUDGE}@{self.engine.url}"
        return [served if word.endswith(JUDGE) else word for word in super().command(models)]


def timed(contender: str, count: int) -> float:
    judge = Simulator(judge=True, pace=Hosted(), record=False)

    async def route(request: web.Request, body: Json) -> web.StreamResponse | None:
        return await judge.chat(request) if body["model"] == JUDGE else None

    front = Simulator(pace=BatchedEngine(), intercept=route, record=False)
    with judge.running(), front.running(), tempfile.TemporaryDirectory() as scratch:
        environment = {"OPENAI_BASE_URL": front.url}
        servers = (Server(each.url, environment) for each in (front, judge))
        arena = Gateway(*servers, "", Path(scratch))
        trial = arena.run(contender, checkpoints(count), Tuning(concurrency=80 * count))
        return trial.checked().seconds


def gateway(options: Options) -> Table:
    def rows() -> Iterator[list[str]]:
        for count in (1, 8):
            bare, ours = side_by_side([partial(timed, name, count) for name in ("bare", "mtbench")])
            yield [str(count), seconds(bare), seconds(ours), f"{ours / bare:.2f}x bare"]

    return ["Checkpoints", "Bare client", "mtbench", "mtbench is"], rows()
