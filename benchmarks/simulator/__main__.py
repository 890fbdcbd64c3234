"""Run a simulator as a process. It prints its environment variables and URL as one JSON line."""

import argparse
import asyncio
import json
import resource
from dataclasses import fields
from pathlib import Path

from benchmarks.simulator import BatchedEngine, Hosted, Instant, Limits, Simulator
from benchmarks.simulator.pace import Pace
from benchmarks.simulator.providers import PROVIDERS
from benchmarks.simulator.published import published_lengths
from benchmarks.simulator.writing import ANSWER_TOKENS

PACES: dict[str, type[Pace]] = {"instant": Instant, "engine": BatchedEngine, "hosted": Hosted}


async def serve(simulator: Simulator) -> None:
    async with simulator.serving():
        print(json.dumps({"url": simulator.url, "environment": simulator.environment}), flush=True)
        await asyncio.Event().wait()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.simulator", description=__doc__)
    parser.add_argument("--provider", choices=PROVIDERS, default="vllm")
    parser.add_argument("--pace", choices=PACES, default="instant")
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--judge", action="store_true", help="every model judges")
    parser.add_argument("--lengths", choices=ANSWER_TOKENS, default="mt-bench", help="of answers")
    parser.add_argument("--published", type=Path, help="a data folder with answers' lengths")
    parser.add_argument("--flex-refusals", type=float, default=0.0, help="a share, such as 0.3")
    parser.add_argument("--thinking-tokens", type=int, default=0, help="before each reply")
    for limit in fields(Limits):
        parser.add_argument(f"--{limit.name.replace('_', '-')}", type=int)
    options = parser.parse_args()

    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))
    simulator = Simulator(
        provider=options.provider,
        limits=Limits(**{limit.name: getattr(options, limit.name) for limit in fields(Limits)}),
        port=options.port,
        pace=PACES[options.pace](),
        judge=options.judge,
        lengths=options.lengths,
        published=options.published and published_lengths(options.published),
        flex_refusals=options.flex_refusals,
        thinking_tokens=options.thinking_tokens,
        record=False,
    )
    asyncio.run(serve(simulator))


if __name__ == "__main__":
    main()
