"""The two measures: how far probes lie apart, and whether grades have moved."""

import pytest

from benchmarks.regrading import rater, rates, umpire
from mtbench_backends.calls import Token
from mtbench_backends.identity.probe import ROUNDING, Sample, distance

TAIL = {f"word {rank}": -2.0 - rank / 4 for rank in range(17)}


def probe(text, *tops):
    return [Sample(text, [Token(max(top.values()), top) for top in tops])] * 3


def test_a_near_tie_that_falls_the_other_way_is_within_rounding():
    one = probe("A cat", {"A": -1.0, "The": -1.05, **TAIL, "last": -7.0}, {" cat": -0.1})
    other = probe("The dog", {"The": -1.0, "A": -1.06, **TAIL, "next": -7.02}, {" dog": -3.0})
    assert 0 < distance(one, other) == distance(other, one) < ROUNDING / 10


def test_a_likely_token_that_the_other_does_not_show_is_far():
    one, other = (probe(word, {word: -0.5, **TAIL}) for word in ("A", "The"))
    assert distance(one, other) > ROUNDING


def test_minus_infinity_and_missing_logprobs_measure_nothing():
    one, other = (probe("A", {"A": -1.0, "never": floor}) for floor in (-9999.0, -1e30))
    assert distance(one, other) == distance(one, probe("B")) == distance(one, None) == 0


@pytest.mark.parametrize("noise", [0.0, 0.1, 0.3])
async def test_noise_is_one_judge_and_leniency_another(noise):
    alike, asked = await rates(rater(noise), rater(noise), 200)
    assert alike >= 0.99 and asked < 20
    for leniency in (0.9, -0.9):
        assert (await rates(rater(noise), rater(noise, leniency=leniency), 200))[0] <= 0.025


async def test_a_few_changed_games_are_one_judge_and_opposite_ones_another():
    assert (await rates(umpire(0.1), umpire(0.1), 200))[0] >= 0.99
    assert (await rates(umpire(0.05), umpire(0.7), 200))[0] <= 0.02
