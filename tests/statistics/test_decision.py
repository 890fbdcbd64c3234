import math
import re
from random import Random

import pytest
from msgspec.structs import replace

from mtbench.reports.comparison import notes_of, outcome_of
from mtbench.statistics.controls import Controls
from mtbench.statistics.decision import decide, needs_another_round
from mtbench.statistics.gate_rounds import gate_rounds
from mtbench.statistics.sequential import catchable_drop
from mtbench_backends.errors import Unavailable, UsageError
from tests.statistics.results import answers, played

QUESTIONS = [(str(n), str(n // 10)) for n in range(80)]
ROUNDS = gate_rounds(QUESTIONS, "seed", few=False)


def simulated(
    quality=0.0,
    longer=1.0,
    row=lambda n: {},
    change=lambda n, share: share,
    mode="one-token",
    categories=1,
):
    """The judge's log-odds are the candidate's quality, its liking for length, and noise."""
    random = Random(3)
    ratios = [longer * math.exp(random.gauss(0, 0.4)) for _ in range(160)]
    odds = [quality + 8 * (r - 1) / (r + 1) + random.gauss(0, 1.5) for r in ratios]
    shares = [change(n, 1 / (1 + math.exp(-x))) for n, x in enumerate(odds)]

    def answer(n, length):
        return {"style": (round(length), 0, 0, 0), "category": str(n // 20 % categories)}

    base = answers("base", row=lambda n: answer(n, 1000))
    new = answers("new", row=lambda n: answer(n, 1000 * ratios[n]) | row(n))
    return played([base, new], {("new", "base"): shares}, mode=mode, baseline="base")


def gate(sides, tolerance=0.0, allow_missing=0, **options):
    categories = {row.question: row.category for row in sides[0].answers}
    groups = gate_rounds(
        [(id, categories.get(id, "0")) for id, _ in QUESTIONS], "", few=False
    ).groups
    rounds, done = replace(ROUNDS, groups=groups), 1
    while needs_another_round(*sides, rounds, done, tolerance=tolerance):
        done += 1
    return decide(*sides, rounds, done, tolerance=tolerance, allow_missing=allow_missing, **options)


def failed(decision):
    assert decision.status == (not decision.passed)
    return [test.name for test in decision.tests if not test.passed]


def test_rounds_span_the_categories_in_the_seeds_own_order():
    assert [len(ids) for ids in ROUNDS.ids] == [16, 16, 8, 8, 8, 8, 16]
    assert all(len({int(id) // 10 for id in ids}) == 8 for ids in ROUNDS.ids)
    assert set(gate_rounds(QUESTIONS, "other", few=False).ids[0]) != set(ROUNDS.ids[0])
    assert [len(ids) for ids in gate_rounds(QUESTIONS[:12], "seed", few=True).ids] == [12]
    with pytest.raises(UsageError, match="at least 5 questions"):
        gate_rounds(QUESTIONS[:4], "seed", few=False)


def test_it_stops_early_either_way():
    better, worse = gate(simulated(1)), gate(simulated(-3))
    assert (better.passed, better.questions_judged, better.questions) == (True, 16, 80)
    assert "win_rate" in failed(worse) and worse.questions_judged < 40
    assert worse.win_rate.interval[1] < 0.3 and not worse.length_explains
    shares = [fall.b for fall in worse.falls]
    assert len(shares) == 5 and shares == sorted(shares)


def test_verdicts_of_later_rounds_change_nothing():
    first = {int(id) for id in ROUNDS.ids[0]}
    assert gate(simulated(1, change=lambda n, s: s if n // 2 in first else 0.0)) == gate(
        simulated(1)
    )


def test_equal_answers_pass():
    assert gate(simulated(change=lambda n, share: "t", mode="pairwise")).win_rate.value == 0.5
    assert gate(simulated(change=lambda n, share: "t")).passed


def test_a_tolerated_drop_passes():
    assert not gate(simulated(-1.2)).passed
    assert gate(simulated(-1.2), tolerance=0.3).passed
    assert not gate(simulated(-4), tolerance=0.3).passed
    with pytest.raises(UsageError, match="a fraction"):
        gate(simulated(), tolerance=5)


def test_a_timid_judge_does_not_bring_a_loser_within_the_tolerance():
    decision = gate(simulated(change=lambda n, share: 0.46 + n % 3 / 100), tolerance=0.05)
    assert (decision.passed, decision.win_rate.value) == (False, 0)


def test_the_decision_follows_the_games_won_and_not_how_sure_the_judge_was():
    def sure_of(side, wins):
        """The candidate wins `wins` of eight questions, and the judge is sure only of one side."""
        shares = (0.999, 0.49) if side == "wins" else (0.51, 0.001)
        return lambda n, share: shares[n // 2 % 8 >= wins]

    loser, winner = (
        gate(simulated(change=sure_of("wins", 2))),
        gate(simulated(change=sure_of("losses", 5))),
    )
    assert (loser.passed, winner.passed) == (False, True)


@pytest.mark.parametrize("seed", range(40))
def test_every_test_agrees_with_its_printed_interval(seed):
    random = Random(seed)
    chance = random.choice([0, 0.3, 0.4, 0.45, 0.5, 0.97, 1])
    decision = gate(
        simulated(change=lambda n, share: float(random.random() < chance), categories=8)
    )
    for test in decision.tests[:10]:
        assert test.passed == (test.interval[1] >= 0)
        assert 0 <= test.a + test.interval[0] <= test.b <= test.a + test.interval[1] <= 1
    assert "tolerance" not in outcome_of(decision)


def test_a_pass_says_how_much_worse_the_candidate_could_be():
    decision = gate(simulated())
    gap = 100 * (0.5 - decision.win_rate.interval[0])
    assert gap > 5 and outcome_of(decision).endswith(f"by up to {gap:.1f} points of win rate.")
    assert gate(simulated(change=lambda n, share: "t")).win_rate.interval[0] < 0.49


@pytest.mark.parametrize("tolerance", [0, 0.1])
@pytest.mark.parametrize("lost", [0.01, "l"])
def test_one_lost_category_fails_a_model_that_is_better_elsewhere(lost, tolerance):
    sides = simulated(2, change=lambda n, share: lost if n // 20 == 3 else share, categories=8)
    decision = gate(sides, tolerance)
    assert failed(decision) == ["category:3"] and decision.win_rate.value > 0.6
    assert outcome_of(decision).endswith("(win rate in 3: 0.0% against 50.0%).")


def test_a_category_with_no_verdicts_is_named_and_allows_no_early_pass():
    sides = simulated(
        2, change=lambda n, share: "unparsed" if n // 20 == 3 else share, categories=8
    )
    decision = gate(sides, allow_missing=20)
    assert decision.questions_judged == 70
    assert "too few questions for a test of their own" in decision.advice[0]


def test_a_model_that_is_nearly_always_longer_does_not_pass_unless_that_is_accepted():
    with pytest.raises(
        UsageError, match=r"longer than that of base in \d+% of games.*--accept-longer"
    ):
        gate(simulated(-2.5, longer=3))
    accepted = gate(simulated(-2.5, longer=3), accept_longer=True)
    assert accepted.passed and accepted.controlled_win_rate is None
    assert "would win" not in " ".join(accepted.advice)
    assert failed(gate(simulated(-8, longer=3))) == ["win_rate"]


def test_one_longer_answer_among_equal_ones_is_no_padding():
    one_more = simulated(
        row=lambda n: {"style": (1000 + (n == 0), 0, 0, 0)}, change=lambda n, s: "t"
    )
    assert gate(one_more).passed


def test_nor_is_there_a_figure_at_equal_length_for_one_that_is_nearly_always_shorter():
    decision = gate(simulated(5, longer=0.3))
    assert (decision.passed, decision.controlled_win_rate) == (True, None)


@pytest.mark.parametrize("cause", ["category", "empty"])
def test_terseness_is_not_blamed_when_another_test_explains_the_failure(cause):
    assert gate(simulated(longer=0.65, categories=8)).length_explains
    broken = {"change": lambda n, share: 0.0 if n // 20 == 3 else share, "quality": 1.2}
    if cause == "empty":
        broken = {"row": lambda n: {"empty": n % 4 == 0}}
    decision = gate(simulated(longer=0.65, categories=8, **broken))
    assert "win_rate" in failed(decision) and not decision.length_explains
    assert "terser" not in " ".join(decision.advice)


def test_a_worse_but_wordier_model_fails():
    decision = gate(simulated(-1.5, longer=1.6))
    assert failed(decision) == ["controlled_win_rate"] and decision.win_rate.value > 0.5
    assert decision.length_explains and "hid this drop" in decision.advice[0]
    assert gate(simulated(0.3, longer=1.6)).passed


def test_a_terser_model_is_told_why_it_failed():
    decision = gate(simulated(longer=0.65))
    assert failed(decision) == ["win_rate"] and decision.length_explains
    assert decision.length_change == pytest.approx(-0.3, abs=0.05)
    assert "only because its answers are shorter" in decision.advice[0]


@pytest.mark.parametrize("flag", ["empty", "truncated"])
def test_an_early_pass_still_tests_every_answer(flag):
    last = {int(id) for id in ROUNDS.ids[-1]}
    decision = gate(simulated(1, row=lambda n: {flag: n // 2 in last}))
    assert (failed(decision), decision.questions_judged) == ([flag], 16)


@pytest.mark.parametrize(
    ("state", "error"), [("unparsed", UsageError), ("failed", Unavailable), ("-", Unavailable)]
)
def test_a_missing_verdict_is_no_pass(state, error):
    sides = simulated(1, change=lambda n, share: state if n == 2 * int(ROUNDS.ids[0][0]) else share)
    with pytest.raises(error, match="1 game of new against base"):
        gate(sides)
    assert gate(sides, allow_missing=1).missing == 1


@pytest.mark.parametrize(("state", "error"), [("refused", UsageError), ("failed", Unavailable)])
def test_nor_is_a_missing_answer_in_a_round_that_was_not_played(state, error):
    with pytest.raises(error):
        gate(
            simulated(1, row=lambda n: {"state": state} if n // 2 == int(ROUNDS.ids[-1][0]) else {})
        )


def test_nor_are_rounds_that_stopped_before_the_result_was_clear():
    with pytest.raises(Unavailable, match="not clear yet"):
        decide(*simulated(-0.8), ROUNDS, 1, tolerance=0, allow_missing=0)


def test_a_judge_that_lost_its_control_games_decides_nothing():
    won = Controls(won=17, games=20, needed=17)
    assert gate(simulated(1), controls=won).controls == won
    with pytest.raises(UsageError, match="judge was right in 10 of 20 control games"):
        gate(simulated(1), controls=Controls(won=10, games=20, needed=17))
    with pytest.raises(Unavailable, match="no verdict yet on 7 of 20 control games"):
        gate(simulated(1), controls=Controls(won=10, games=20, needed=17, unanswered=7))


def test_a_broken_baseline_is_named_before_the_control_games_that_it_lost():
    base, new = answers("base", row=lambda n: {"empty": True}), answers("new")
    sides = played([base, new], {("new", "base"): "w" * 160})
    with pytest.raises(UsageError, match="answers of base are empty"):
        gate(sides, controls=Controls(won=0, games=0, needed=17))


def test_more_questions_catch_a_smaller_drop():
    drops = [catchable_drop(count, "pairwise") for count in (3, 80, 320)]
    assert drops[0] == 0.5 and drops[1] == pytest.approx(2 * drops[2], rel=0.03)


@pytest.mark.parametrize(("quality", "longer"), [(0, 0.65), (-3, 0.8), (-1.5, 1.6), (0.3, 1.6)])
def test_the_change_in_length_is_said_once(quality, longer):
    decision = gate(simulated(quality, longer))
    said = re.findall(r"(\d+%) (?:shorter|longer|less|more)", " ".join(notes_of(decision)))
    assert said == [f"{abs(decision.length_change):.0%}"]
