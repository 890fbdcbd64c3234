"""A model's results on several benchmarks as one result, so that one rule can decide on all."""

from typing import TypeVar

from msgspec.structs import replace

from mtbench.folder.results import Graded, Result
from mtbench.folder.rows import Answer, Verdict

_Row = TypeVar("_Row", Answer, Verdict)


def pooled_name(benchmark: str, name: str) -> str:
    """Of a question or a category. Two benchmarks may use the same ones."""
    return f"{benchmark}/{name}"


def split_pooled_name(name: str) -> tuple[str, str]:
    benchmark, _, own = name.partition("/")
    return benchmark, own


def pooled_sides(by_benchmark: list[tuple[Result, Result]]) -> tuple[Result, Result]:
    """The baseline's and the candidate's."""
    return _pooled([a for a, _ in by_benchmark]), _pooled([b for _, b in by_benchmark])


def _pooled(results: list[Result]) -> Result:
    """Each has at most one grading, against the same model. A single result stays as it is."""
    first, *others = results
    if not others:
        return first
    plan = replace(first.plan, expected=sum(result.plan.expected for result in results))
    return replace(
        first,
        plan=plan,
        answers=[_renamed(row, result) for result in results for row in result.answers],
        pairs=[_pooled_games(results)] if all(result.pairs for result in results) else [],
        doubt=next(filter(None, (result.doubt for result in results)), ""),
        failed=next(filter(None, (result.failed for result in results)), ""),
    )


def _pooled_games(results: list[Result]) -> Graded:
    games = [(result, result.pairs[0]) for result in results]
    theirs = [_renamed(row, own) for own, pair in games for row in pair.opponent_answers.values()]
    _, first = games[0]
    return replace(
        first,
        grading=replace(first.grading, expected=sum(pair.grading.expected for _, pair in games)),
        verdicts=[_renamed(row, own) for own, pair in games for row in pair.verdicts],
        doubt=next(filter(None, (pair.doubt for _, pair in games)), ""),
        opponent_answers={row.item: row for row in theirs},
    )


def _renamed(row: _Row, result: Result) -> _Row:
    question, category = (
        pooled_name(result.plan.benchmark, n) for n in (row.question, row.category)
    )
    return replace(row, question=question, category=category)
