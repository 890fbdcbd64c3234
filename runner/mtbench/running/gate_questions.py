"""The gate's questions: all of each benchmark, or with --detect as many as that drop needs."""

from collections import defaultdict
from itertools import chain

from mtbench.grading.mode import Mode
from mtbench.questions.checks import check_answer
from mtbench.questions.pool import QuestionPool, drawn, sizes_of_groups
from mtbench.questions.types import Benchmark
from mtbench.settings import GateSettings
from mtbench.statistics.gate_rounds import refuse_too_few
from mtbench.statistics.sequential import FEWEST_IN_A_CATEGORY, catchable_drop, questions_to_catch
from mtbench.words import some_of
from mtbench_backends.errors import UsageError

_GAMES = {
    "one-token": "one-token verdicts",
    "pairwise": "written verdicts (--mode pairwise)",
    "pass-fail": "criteria",
}


def questions_needed(settings: GateSettings, mode: Mode) -> int | None:
    if not settings.detect:
        return None
    return questions_to_catch(settings.detect, mode.name, settings.win_rate_tolerance)


def refuse_small_pool(
    pools: dict[str, QuestionPool], settings: GateSettings, modes: list[Mode]
) -> None:
    """If it is too small for each of these modes."""
    size = sum(pool.size for pool in pools.values())
    needed = {mode.name: questions_needed(settings, mode) or 0 for mode in modes}
    if size < min(needed.values()):
        counts = ", or ".join(f"{n:,} questions with {_GAMES[mode]}" for mode, n in needed.items())
        titles = " and ".join(pool.title for pool in pools.values())
        least = catchable_drop(size, modes[0].name, settings.win_rate_tolerance)
        instead = f", or use --detect {least + 0.0005:.3f}" if least < 0.499 else ""
        raise UsageError(
            f"--detect {settings.detect:g} needs {counts}, and there are {size:,} in {titles}. "
            f"Add questions{instead}"
        )
    refuse_too_few(sum(len(pool.questions) for pool in pools.values()))


def drawn_for(
    pools: dict[str, QuestionPool], settings: GateSettings, mode: Mode
) -> dict[str, QuestionPool]:
    refuse_small_pool(pools, settings, [mode])
    needed = questions_needed(settings, mode)
    return drawn(pools, needed) if needed else pools


def undersampled_warnings(pools: dict[str, QuestionPool], mode: Mode) -> list[str]:
    """The groups that are large enough for a test, but that the rule will not hear of."""
    names = []
    for pool in pools.values():
        have = sizes_of_groups(pool.questions)
        for group, size in sorted(pool.group_sizes.items()):
            kind, _, name = group.partition(":")
            missed = not have[group] if kind == "category" else mode.by_criteria and have[group] < 2
            names += [name] * (missed and size >= FEWEST_IN_A_CATEGORY)
    advice = (
        "Too few questions were sampled from these categories or criteria, so a drop in one of "
        f"them may go undetected: {some_of(names, 8)}."
    )
    return [advice] if names else []


def all_have_same_checks(pools: dict[str, QuestionPool]) -> bool:
    """Whether all questions have the same checks, or none. A rarer one needs all its answers."""
    questions = [question for pool in pools.values() for question in pool.questions]
    kinds = {
        # Any answer shows which checks there are.
        frozenset(name for turn, _ in enumerate(q.checks, 1) for name in check_answer(q, turn, ""))
        for q in questions
    }
    return len(kinds) == 1


def shared_criteria(benchmark: Benchmark) -> dict[str, frozenset[str]]:
    """The questions of each criterion that several state. The rule tests it, or says why not."""
    ids = defaultdict(set)
    for question in benchmark.questions:
        for criterion in chain(*question.criteria):
            ids[criterion.name].add(question.id)
    shared = {n: frozenset(each) for n, each in ids.items() if len(each) > 1}
    return shared if len(ids) > 1 else {}


def refuse_unchecked(pools: dict[str, QuestionPool]) -> None:
    """For a gate with no judge."""
    for pool in pools.values():
        if not (checked := sum(bool(question.checks) for question in pool.questions)):
            raise UsageError(f"the gate needs a --judge, since {pool.title} has no checks")
        refuse_too_few(checked, "questions with checks, or a --judge")
