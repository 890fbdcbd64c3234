"""Whatever a run leaves behind, the statistics give numbers or say why they cannot."""

import json
from contextlib import suppress
from itertools import combinations, permutations
from random import Random

import msgspec
import pytest
from msgspec.structs import replace

from mtbench.statistics import decision as rule
from mtbench.statistics.compare import compare
from mtbench.statistics.gate_rounds import gate_rounds
from mtbench.statistics.history import history
from mtbench.statistics.race import plans_to_continue, split_into_rounds
from mtbench.statistics.summary import overview
from mtbench_backends.errors import Unavailable, UsageError
from tests.statistics.results import answers, played, scored


def any_results(random, judge):
    count, trouble = random.choice([1, 2, 4, 16, 40]), random.choice([0, 0.1, 0.5, 1])
    checked = random.sample(range(count), min(count, random.choice([0, 2, 12])))

    def some(usual, odd):
        return random.choice(odd if random.random() < trouble else usual)

    def row(index):
        if (state := some(["answered"], ["failed", "refused", "answered"])) != "answered":
            return {"state": state}
        checks = {name: random.random() < 0.5 for name in ("exact", "pattern") if index in checked}
        broken = some([False], [True, False])
        style = (0, 0, 0, 0) if broken else (random.randrange(900), random.randrange(2), 0, 0)
        return {"checks": checks, "empty": broken, "truncated": broken, "style": style}

    def model(label):
        plan = {"row": row, "weights": some([""], ["", "w"])}
        if random.random() < 0.5:
            return answers(label, count, **plan)
        scores = [some([1, 7, 10], [None, "failed", "unparsed", 80]) for _ in range(count)]
        return scored(label, scores, judge=judge, dropped=some([False], [True, False]), **plan)

    games = {
        pair: [some([*"wltf", 0.9, (0.0, 6)], ["-", "failed", "refused"]) for _ in range(count)]
        for pair in combinations("abc", 2)
        if random.random() < 0.5
    }
    results = played(
        map(model, "abc"),
        games,
        judge,
        baseline=random.choice(["", "c"]),
        mode=random.choice(["pairwise", "one-token"]),
        served_as=lambda side, n: "v1" if trouble < 1 else side,
    )
    return [replace(r, failed=some([""], ["", "", "gone"])) for r in results], (count + 1) // 2


def is_json(found):
    json.dumps(msgspec.to_builtins(found), allow_nan=False)
    return True


@pytest.mark.parametrize("seed", range(6))
def test_nothing_but_a_plain_refusal_is_ever_raised(seed):
    for case in range(seed * 50, seed * 50 + 50):
        (results, count), (others, _) = (any_results(Random(case), judge) for judge in "jk")
        questions = [(str(n), "") for n in range(count)]
        assert is_json(overview(results[case % 2 :], {"j": results, "k": others})), case
        assert is_json(history("a", results, [])), case
        assert plans_to_continue(
            [replace(r, pairs=[]) for r in results], split_into_rounds(questions), 1, 1
        ), case
        for a, b in permutations(results, 2):
            with suppress(UsageError):
                assert is_json(compare(a, b, allow_missing=99)), case
            with suppress(UsageError, Unavailable):
                every, done = gate_rounds(questions, "", few=False), 1
                while rule.needs_another_round(a, b, every, done, tolerance=0):
                    done += 1
                decision = rule.decide(a, b, every, done, tolerance=0, allow_missing=99)
                assert is_json(decision), case
