"""One report over several benchmarks, or several judges."""

from msgspec.structs import replace

from mtbench.folder.results import Result
from mtbench.statistics.summary import summarise
from mtbench.statistics.types import Report
from mtbench_backends.errors import Status


def overview(
    results: list[Result], by_judge: dict[str, list[Result]], *, gpu_hour_price: float | None = None
) -> Report:
    """The first benchmark's report. `by_judge` has each judge's results, if there are several."""

    def of(benchmark: str, found: list[Result]) -> Report:
        own = [result for result in found if result.plan.benchmark == benchmark]
        return replace(summarise(own, gpu_hour_price=gpu_hour_price), benchmark=benchmark)

    reports = {}
    for name in dict.fromkeys(result.plan.benchmark for result in results):
        judged = {judge: of(name, found) for judge, found in by_judge.items()}
        judged = {judge: report for judge, report in judged.items() if judge in report.judges}
        reports[name] = replace(of(name, results), by_judge=judged if len(judged) > 1 else {})
    if not reports:
        return summarise([])
    every = [each for report in reports.values() for each in (report, *report.by_judge.values())]
    status = min((report.status for report in every if report.status), default=Status.DONE)
    return replace(
        next(iter(reports.values())),
        complete=not status,
        status=status,
        benchmarks=reports if len(reports) > 1 else {},
    )
