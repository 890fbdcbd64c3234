"""One report over several benchmarks, or several judges."""

from itertools import combinations, product

from msgspec.structs import replace

from mtbench.folder.results import Result
from mtbench.statistics.ranking import Contest, reversals
from mtbench.statistics.summary import report_and_contests, summarise
from mtbench.statistics.types import Report, Reversal
from mtbench_backends.errors import Status


def overview(
    results: list[Result], by_judge: dict[str, list[Result]], *, gpu_hour_price: float | None = None
) -> Report:
    """The first benchmark's report. `by_judge` has each judge's results, if there are several."""

    def of(benchmark: str, found: list[Result]) -> tuple[Report, list[Contest]]:
        own = [result for result in found if result.plan.benchmark == benchmark]
        report, contests = report_and_contests(own, gpu_hour_price)
        return replace(report, benchmark=benchmark), contests

    reports = {}
    for name in dict.fromkeys(result.plan.benchmark for result in results):
        reports[name], _ = of(name, results)
        judged = {judge: of(name, found) for judge, found in by_judge.items()}
        judged = {judge: each for judge, each in judged.items() if judge in each[0].judges}
        if len(judged) > 1:
            reports[name] = replace(
                reports[name],
                by_judge={judge: report for judge, (report, _) in judged.items()},
                reversals=_reversals([contests for _, contests in judged.values()]),
            )
    if not reports:
        return summarise([])
    every = [each for report in reports.values() for each in (report, *report.by_judge.values())]
    status = min((report.status for report in every if report.status), default=Status.DONE)
    return replace(
        next(iter(reports.values())),
        complete=not status,
        status=int(status),
        benchmarks=reports if len(reports) > 1 else {},
    )


def _reversals(by_judge: list[list[Contest]]) -> list[Reversal]:
    meeting = (pair for judges in combinations(by_judge, 2) for pair in product(*judges))
    found = [reversal for pair in meeting for reversal in reversals(*pair)]
    return sorted(found, key=lambda reversal: not reversal.beyond_noise)
