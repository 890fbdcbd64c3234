import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from mtbench.statistics.intervals import estimate, mean_of, t_quantile


@pytest.mark.parametrize("freedom", [1, 2, 3, 4, 7, 79, 80, 9999])
@pytest.mark.parametrize("chance", [0.8, 0.975, 0.99998])
def test_quantiles_are_scipys(chance, freedom):
    assert t_quantile(chance, freedom) == pytest.approx(stats.t.ppf(chance, freedom), rel=1e-6)


def test_a_mean_is_a_t_test_on_the_questions_means():
    turns = [(3, 5), (9, 9), (1, 2), (7, 10), (6, 6)]
    values = {(str(q), t): s for q, scores in enumerate(turns) for t, s in enumerate(scores)}
    expected = stats.ttest_1samp([sum(pair) / 2 for pair in turns], 0).confidence_interval()
    assert mean_of(values).interval() == pytest.approx(tuple(expected))


def test_repeating_a_question_does_not_narrow_the_interval():
    once = {(str(q), 0): score for q, score in enumerate([2, 9, 4, 7, 7])}
    thrice = {(q, n): score for (q, _), score in once.items() for n in range(3)}
    assert estimate(thrice, (1, 10)).interval == pytest.approx(estimate(once, (1, 10)).interval)


def test_equal_values_keep_a_width_and_one_question_has_no_interval():
    low, high = estimate({(str(q),): 1.0 for q in range(10)}).interval
    assert low < 0.75 and high == pytest.approx(1)
    assert estimate({("q", 1): 0.0, ("q", 2): 1.0}).interval is None
    assert estimate({}) is None


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([1, 1.5, 3, 7.3, 10]), min_size=3, max_size=40))
def test_an_interval_holds_its_mean_and_stays_on_the_scale(scores):
    found = estimate({(str(n // 2), n): score for n, score in enumerate(scores)}, (1, 10))
    low, high = found.interval
    assert 1 <= low < high <= 10
    assert low - 1e-9 <= found.value <= high + 1e-9
