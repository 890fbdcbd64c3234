"""Time mtbench, a bare client and other tools against simulated servers, and print the tables."""

import argparse
import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor

from benchmarks.contenders import NAMES, PEERS, install
from benchmarks.idle import MOST_FOR_OTHERS, adopt_orphans, becomes_idle, cpu_reading
from benchmarks.suites import Options
from benchmarks.suites.catalog import SUITES, lacking, measure
from benchmarks.tables import publish


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n".join(f"{name:20}{suite.about}" for name, suite in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help="the default is all of them")
    add("--publish", action="store_true", help="put the tables in the docs, if the machine is idle")
    add("--only", nargs="+", choices=NAMES, help="run only these contenders")
    add("--rows", default="", help="of latency, scale and page: only those with this in the name")
    add("--repeats", type=int, default=3, help="of timings that the CPU decides")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no suite is named {unknown.pop()}; choose from {', '.join(SUITES)}")
    if arguments.publish and (arguments.only or arguments.rows):
        parser.error("--publish needs whole tables, so it cannot go with --only or --rows")

    # Some contenders open a connection for every call in flight and leave this limit alone.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))
    adopt_orphans()
    status = 0
    for name in arguments.suites or SUITES:
        wanted = [each for each in SUITES[name].contenders if each in (arguments.only or NAMES)]
        options = Options(wanted, arguments.repeats, arguments.rows)
        if problem := run(name, options, arguments.publish):
            print(f"\n{name}: {problem}", file=sys.stderr)
            status = 1
    return status


def run(name: str, options: Options, publishing: bool) -> str | None:
    """Run one suite, and return why it has no table, or none in the docs."""
    suite = SUITES[name]
    if needed := lacking([*suite.needs, *options.contenders]):
        return f"skipped, since it needs {needed}"
    for peer in set(options.contenders) & set(PEERS):
        install(peer)
    needs_idle = publishing and suite.timed
    busy = f"other processes used over {MOST_FOR_OTHERS:.0%} of the CPU"
    if needs_idle and not becomes_idle():
        return f"not run, since {busy}"
    before = cpu_reading()
    # A child's peak memory starts from its parent's, so no suite may inherit another's.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        measured = process.submit(measure, name, options)
    if error := measured.exception():
        return f"failed: {error.__cause__ or error}"
    after = cpu_reading()
    others, minutes = after.others_since(before), (after.at - before.at) / 60
    print(f"\nIn {minutes:.1f} minutes, other processes used {others:.1%} of the CPU.", flush=True)
    if needs_idle and others > MOST_FOR_OTHERS:
        return f"not published, since {busy}"
    if publishing:
        publish(*measured.result())
    return None


if __name__ == "__main__":
    sys.exit(main())
