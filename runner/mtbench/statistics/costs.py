"""What results cost. What is not known is None, and never zero."""

from collections import defaultdict

from msgspec.structs import replace

from mtbench.folder.results import Result
from mtbench.statistics.types import Cost
from mtbench_backends.calls import Usage


def model_cost(result: Result, gpu_hour_price: float | None) -> Cost:
    cost = _total([row.usage for row in result.answers])
    if not result.gpu_time:
        return cost
    rents = [
        row.dollars if gpu_hour_price is None else row.seconds / 3600 * gpu_hour_price
        for row in result.gpu_time
    ]
    # A checkpoint's calls cost only their GPU time, but a cascade may also have called an API.
    calls = cost.dollars if any(row.stage for row in result.answers) else 0.0
    seconds = sum(row.seconds for row in result.gpu_time)
    return replace(cost, dollars=_known_sum([calls, *rents]), gpu_seconds=seconds)


def judge_costs(results: list[Result]) -> dict[str, Cost]:
    # A game stands in both its players' results, and is paid for once.
    gradings = {graded.grading.id: graded for result in results for graded in result.gradings}
    usages: dict[str, list[Usage]] = defaultdict(list)
    for graded in gradings.values():
        usages[graded.grading.judge] += [row.usage for row in graded.verdicts]
    return {judge: _total(found) for judge, found in usages.items()}


def _total(usages: list[Usage]) -> Cost:
    calls = sum(usage.calls for usage in usages)
    paid = [usage for usage in usages if usage.calls]  # Imported rows made no call of ours.
    input_tokens = sum(usage.input_tokens for usage in paid)
    output_tokens = sum(usage.output_tokens for usage in paid)
    counted = input_tokens + output_tokens > 0
    seconds = sum(usage.seconds for usage in paid)
    return Cost(
        calls=calls,
        input_tokens=input_tokens if counted else None,
        output_tokens=output_tokens if counted else None,
        dollars=_known_sum([usage.dollars for usage in paid]) if paid else None,
        latency=seconds / len(paid) if seconds else None,
    )


def _known_sum(amounts: list[float | None]) -> float | None:
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if len(known) == len(amounts) else None
