"""The whole job, by every contender."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import fmean

from benchmarks.contenders import NAMES, PEERS, Tuning, arena, checkpoints
from benchmarks.drivers.job import MT_BENCH, read_rows
from benchmarks.processes import Timing
from benchmarks.simulator.published import published_lengths
from benchmarks.suites import Options, side_by_side
from benchmarks.suites.eight_checkpoints import time_each
from benchmarks.tables import Table, seconds
from benchmarks.work import DATA, work_of

# The fastest settings found on two cores.
MANY_CHECKPOINTS = {
    "bare": Tuning(concurrency=640),
    "inspect": Tuning(processes=2),
    "evalscope": Tuning(processes=8),
    "fastchat": Tuning(processes=8),
}
INSTANT_REPLIES = {
    "bare": Tuning(concurrency=8),
    "inspect": Tuning(concurrency=8, processes=2),
    "evalscope": Tuning(concurrency=8, processes=2),
    "fastchat": Tuning(concurrency=40, processes=2),
}
TRAINING_RUNS = 8
RERUN = {"inspect": Tuning(), "evalscope": INSTANT_REPLIES["evalscope"]}  # FastChat has no cache


def latency(options: Options) -> Table:
    def rows() -> Iterator[list[str]]:
        for work, count, tunings in (
            ("1 checkpoint", 1, {}),
            ("8 checkpoints on one server", 8, MANY_CHECKPOINTS),
        ):
            if options.rows in work:
                timings = time_each(options.contenders, count, MT_BENCH, tunings)
                times = {name: timing.seconds for name, timing in timings.items()}
                yield _row(work, times, options, _ratio(times, ["bare"], "bare"))

    return _header(options), rows()


def real_lengths(options: Options) -> Table:
    """A few long replies decide one run's time, so each contender gets several training runs."""
    contenders = {
        "mtbench": ("mtbench", Tuning()),
        "Bare client": ("bare", MANY_CHECKPOINTS["bare"]),
        "Bare client, longest first": ("bare", Tuning(640, question_order=_longest_first(DATA))),
    }
    every = checkpoints(8 * TRAINING_RUNS)  # A checkpoint's name decides its answers' lengths.

    def once(name: str, tuning: Tuning, number: int) -> float:
        with arena("engine", "hosted", published=DATA) as servers:
            return servers.run(name, every[8 * number : 8 * number + 8], tuning).checked().seconds

    runs = [partial(once, *each, n) for n in range(TRAINING_RUNS) for each in contenders.values()]
    times = side_by_side(runs, seconds_apart=3)
    by_name = {name: times[place :: len(contenders)] for place, name in enumerate(contenders)}

    def row(name: str) -> list[str]:
        ours, own = by_name["mtbench"], by_name[name]
        ratios = [mine / theirs for mine, theirs in zip(ours, own, strict=True)]
        compared = [f"{sum(ours) / sum(own):.2f}x", f"{min(ratios):.2f}x to {max(ratios):.2f}x"]
        return [name, seconds(fmean(own)), *(["", ""] if own is ours else compared)]

    return ["Contender", "Mean time", "mtbench is", "In single runs"], map(row, contenders)


def overhead(options: Options) -> Table:
    models = checkpoints(10)

    def first_run(name: str) -> Timing:
        with arena() as servers:
            return servers.run(name, models, INSTANT_REPLIES.get(name, Tuning())).checked()

    def reruns(names: list[str]) -> list[Timing]:
        with ExitStack() as stack:
            runs = [
                partial(stack.enter_context(arena()).run, name, models, RERUN.get(name, Tuning()))
                for name in names
            ]
            for run in runs:
                run().checked()
            return options.fastest(lambda: [run().checked(calls=0) for run in runs])

    def rows() -> Iterator[list[str]]:
        names = options.contenders
        times = _by_name(names, options.fastest(lambda: [first_run(name) for name in names]))
        yield _row("10 checkpoints", times, options, _ratio(times, ["bare"], "bare"))
        names = [name for name in names if name not in ("bare", "fastchat")]
        times = _by_name(names, reruns(names))
        ratio = _ratio(times, PEERS, "the best peer")
        yield _row("The same again, all cached", times, options, ratio)

    return _header(options), rows()


def _longest_first(data: Path) -> tuple[int, ...]:
    """The best order, which takes knowing the lengths before any answer is written."""
    lengths, questions = published_lengths(data), read_rows(work_of(MT_BENCH).questions)
    tokens = [sum(map(sum, lengths[question["turns"][0]])) for question in questions]
    return tuple(sorted(range(len(tokens)), key=lambda n: -tokens[n]))


def _by_name(names: list[str], timings: list[Timing]) -> dict[str, float]:
    return {name: timing.seconds for name, timing in zip(names, timings, strict=True)}


def _header(options: Options) -> list[str]:
    return ["Work", *(NAMES[name] for name in options.contenders), "mtbench is"]


def _row(work: str, times: dict[str, float], options: Options, ratio: str) -> list[str]:
    cells = [seconds(times[name]) if name in times else "no cache" for name in options.contenders]
    return [work, *cells, ratio]


def _ratio(times: dict[str, float], others: list[str], called: str) -> str:
    rivals = [times[name] for name in others if name in times]
    return (
        f"{times['mtbench'] / min(rivals):.2f}x {called}" if rivals and "mtbench" in times else ""
    )
