"""The whole job, by every contender."""

from collections.abc import Iterator

from benchmarks.contenders import NAMES, PEERS, Tuning, arena, checkpoints
from benchmarks.suites import Options
from benchmarks.tables import seconds, table, target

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
RERUN = {"inspect": Tuning(), "evalscope": INSTANT_REPLIES["evalscope"]}  # FastChat has no cache


def latency(options: Options) -> None:
    """1 and 8 checkpoints, at the speed of real servers."""

    def rows() -> Iterator[list[str]]:
        for work, count, tunings in (
            ("1 checkpoint", 1, {}),
            ("8 checkpoints on one server", 8, MANY_CHECKPOINTS),
        ):
            times = {}
            for name in options.contenders:
                with arena("engine", "hosted") as servers:
                    trial = servers.run(name, checkpoints(count), tunings.get(name, Tuning()))
                times[name] = trial.checked().seconds
            yield _row(work, times, options, _ratio(times, ["bare"], "bare", 1.05))

    table("Realistic latencies", _header(options), rows())


def overhead(options: Options) -> None:
    """10 checkpoints with instant replies, and the same again from the cache."""
    models = checkpoints(10)

    def first_run(name: str) -> float:
        with arena() as servers:
            return servers.run(name, models, INSTANT_REPLIES.get(name, Tuning())).checked().seconds

    def rerun(name: str) -> float:
        tuning = RERUN.get(name, Tuning())
        with arena() as servers:
            servers.run(name, models, tuning).checked()
            trials = [servers.run(name, models, tuning) for _ in range(options.repeats)]
        return min(trial.checked(calls=0).seconds for trial in trials)

    def rows() -> Iterator[list[str]]:
        # Contenders take turns, so that a busy moment does not fall on one alone.
        rounds = [{n: first_run(n) for n in options.contenders} for _ in range(options.repeats)]
        times = {name: min(each[name] for each in rounds) for name in options.contenders}
        yield _row("10 checkpoints", times, options, _ratio(times, ["bare"], "bare", 1.5))
        caching = [name for name in options.contenders if name not in ("bare", "fastchat")]
        times = {name: rerun(name) for name in caching}
        ratio = _ratio(times, PEERS, "the best peer", 0.5)
        yield _row("The same again, all cached", times, options, ratio)

    table("Instant replies", _header(options), rows())


def _header(options: Options) -> list[str]:
    return ["Work", *(NAMES[name] for name in options.contenders), "mtbench is", "Target"]


def _row(work: str, times: dict[str, float], options: Options, ratio: list[str]) -> list[str]:
    cells = [seconds(times[name]) if name in times else "no cache" for name in options.contenders]
    return [work, *cells, *ratio]


def _ratio(times: dict[str, float], others: list[str], called: str, most: float) -> list[str]:
    rivals = [times[name] for name in others if name in times]
    if "mtbench" not in times or not rivals:
        return ["", ""]
    ratio = times["mtbench"] / min(rivals)
    return [f"{ratio:.2f}x {called}", target(f"at most {most}x", ratio <= most)]
