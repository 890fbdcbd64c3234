"""Time mtbench, a bare client and other tools against simulated servers, and print the tables."""

import argparse
import os
import resource

from benchmarks.contenders import NAMES, ON_ARENA_HARD, ON_MT_BENCH, ON_MULTICHALLENGE
from benchmarks.suites import Options
from benchmarks.suites.arena_hard import arena_hard, arena_hard_limited
from benchmarks.suites.commands import commands
from benchmarks.suites.features import features
from benchmarks.suites.limits import providers, rate_limit
from benchmarks.suites.multichallenge import multichallenge
from benchmarks.suites.peers import latency, overhead
from benchmarks.suites.scale import scale
from benchmarks.tables import publish

SUITES = {
    "latency": latency,
    "overhead": overhead,
    "scale": scale,
    "commands": commands,
    "features": features,
    "rate-limit": rate_limit,
    "providers": providers,
    "arena-hard": arena_hard,
    "arena-hard-limited": arena_hard_limited,
    "multichallenge": multichallenge,
}
CONTENDERS = {  # of the suites that are not on MT-Bench
    "arena-hard": ON_ARENA_HARD,
    "arena-hard-limited": ON_ARENA_HARD,
    "multichallenge": ON_MULTICHALLENGE,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n".join(f"{name:20}{suite.__doc__}" for name, suite in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="the default is all of them")
    scope = parser.add_mutually_exclusive_group()
    scope.add_argument("--publish", action="store_true", help="put the tables in the docs")
    scope.add_argument("--only", nargs="+", choices=NAMES, help="run only these contenders")
    parser.add_argument("--repeats", type=int, default=3, help="of timings that the CPU decides")
    parser.add_argument("--rows", default="", help="of `latency`: only those with this in the name")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no suite is named {unknown.pop()}; choose from {', '.join(SUITES)}")

    # Some contenders open a connection for every call in flight and leave this limit alone.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))
    for name in arguments.suites or SUITES:
        if name == "multichallenge" and not os.environ.get("MULTICHALLENGE"):
            print("The suite multichallenge needs its questions: set MULTICHALLENGE to a clone.")
            continue
        wanted = [c for c in CONTENDERS.get(name, ON_MT_BENCH) if c in (arguments.only or NAMES)]
        if "official" in wanted and not os.environ.get("ARENA_HARD_AUTO"):
            wanted.remove("official")
            print("To time Arena-Hard's official scripts, set ARENA_HARD_AUTO to a clone of them.")
        result = SUITES[name](Options(wanted, arguments.repeats, arguments.rows))
        if arguments.publish:
            publish(*result)


if __name__ == "__main__":
    main()
