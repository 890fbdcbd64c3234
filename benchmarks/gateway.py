"""A judge and its candidates at one address, as behind a gateway, against the bare client.

python -m benchmarks.gateway [CHECKPOINTS ...]
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from aiohttp import web

from benchmarks.contenders import JUDGE, Arena, Tuning, checkpoints
from benchmarks.processes import Server
from benchmarks.simulator import BatchedEngine, Hosted, Simulator
from benchmarks.simulator.calls import Json
from benchmarks.tables import seconds, table, target


class Gateway(Arena):
    def command(self, models: list[str]) -> list[str]:
        served = f"{JUDGE}@{self.engine.url}"
        return [served if word.endswith(JUDGE) else word for word in super().command(models)]


def timed(contender: str, count: int) -> float:
    judge = Simulator(judge=True, pace=Hosted(), record=False)

    async def route(request: web.Request, body: Json) -> web.StreamResponse | None:
        return await judge.chat(request) if body["model"] == JUDGE else None

    gateway = Simulator(pace=BatchedEngine(), intercept=route, record=False)
    with judge.running(), gateway.running(), tempfile.TemporaryDirectory() as scratch:
        environment = {"OPENAI_BASE_URL": gateway.url}
        servers = (Server(each.url, environment) for each in (gateway, judge))
        arena = Gateway(*servers, "", Path(scratch))
        trial = arena.run(contender, checkpoints(count), Tuning(concurrency=80 * count))
        return trial.checked().seconds


def rows(counts: list[int]) -> Iterator[list[str]]:
    for count in counts:
        bare, ours = timed("bare", count), timed("mtbench", count)
        met = target("at most 1.05x", ours <= 1.05 * bare)
        yield [str(count), seconds(bare), seconds(ours), f"{ours / bare:.2f}x", met]


if __name__ == "__main__":
    header = ["Checkpoints", "Bare client", "mtbench", "Compared", "Target"]
    table("Behind one gateway", header, rows([int(word) for word in sys.argv[1:]] or [1, 8]))
