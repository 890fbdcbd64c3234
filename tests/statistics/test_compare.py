import pytest
from msgspec.structs import replace
from scipy import stats

from mtbench.statistics.compare import compare
from mtbench_backends.calls import NOTHING
from mtbench_backends.errors import UsageError
from tests.statistics.results import PROTOCOL, answers, noisy, played, scored

GOOD = scored("good", noisy(7, 1))
EQUAL = noisy(7, 2)


def cut(index):
    return {"truncated": index == 0}


def failed(comparison):
    assert comparison.passed == all(test.passed for test in comparison.tests)
    return [test.name for test in comparison.tests if not test.passed]


def test_only_a_drop_beyond_noise_and_tolerance_fails():
    bad = scored("bad", noisy(6, 2))
    assert failed(compare(GOOD, bad)) == ["score"]
    assert failed(compare(GOOD, bad, tolerance=0.5)) == ["score"]
    assert compare(GOOD, bad, tolerance=1.5).passed
    assert compare(bad, GOOD).passed
    assert compare(GOOD, scored("equal", EQUAL)).passed


def test_the_interval_is_a_paired_t_tests():
    means = [[sum(s[n : n + 2]) / 2 for n in range(0, 160, 2)] for s in (EQUAL, noisy(7, 1))]
    row = compare(GOOD, scored("equal", EQUAL)).rows()[0]
    assert (row["low"], row["high"]) == pytest.approx(stats.ttest_rel(*means).confidence_interval())
    assert row["high"] - row["difference"] < row["detectable"] < 0.7


def test_no_visible_noise_does_not_promise_to_catch_any_drop():
    a, b = (answers(label, 24, lambda n: {"checks": {"exact": True}}) for label in "ab")
    assert compare(a, b).tests[0].detectable > 0.3


def test_the_questions_that_fell_most_come_first():
    falls = compare(scored("a", [9] * 8), scored("b", [9, 8, 9, 10, 9, 1, 5, 8])).falls
    assert [(f.question, f.turn, f.a, f.b) for f in falls] == [
        ("2", 2, 9, 5),
        ("3", 1, 9, 6.5),
        ("0", 2, 9, 8.5),
    ]


@pytest.mark.parametrize("flag", ["empty", "truncated"])
def test_a_jump_in_broken_answers_fails_whatever_the_tolerance(flag):
    jumped = scored("b", EQUAL, row=lambda n: {flag: n % 10 == 0})
    assert failed(compare(GOOD, jumped, tolerance=5)) == [flag]
    assert compare(GOOD, scored("b", EQUAL, row=lambda n: {flag: n < 3})).passed


def test_imported_answers_do_not_count_as_never_truncated():
    imported = scored("imported", noisy(7, 1), row=lambda n: {"usage": NOTHING})
    assert compare(imported, scored("b", EQUAL, row=lambda n: {"truncated": n % 4 == 0})).passed


def fields(wrong):
    return lambda n: {"checks": {"field:name": True, "field:city": n >= wrong}}


def test_checks_gate_beside_a_score_and_alone():
    judged = compare(scored("a", EQUAL, row=fields(0)), scored("b", EQUAL, row=fields(40)))
    assert failed(judged) == ["check:all", "check:field:city"]
    a, b = answers("a", row=fields(0)), answers("b", row=fields(40))
    assert failed(compare(a, b)) == failed(judged)
    assert compare(a, b, tolerance=0.25).passed
    with pytest.raises(UsageError, match="a fraction"):
        compare(a, b, tolerance=5)


def test_pairwise_results_gate_directly_or_through_a_baseline():
    games = {("strong", "base"): "wwwt" * 40, ("weak", "base"): "lltw" * 40}
    strong, weak, base = played([answers(n) for n in ("strong", "weak", "base")], games)
    assert failed(compare(strong, weak)) == failed(compare(strong, base)) == ["win_rate"]
    (test, *_) = compare(base, weak).tests
    assert (test.a, test.b, test.passed) == (0.5, 0.375, False)
    assert compare(weak, strong).passed and compare(base, strong).passed


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (scored("b", EQUAL, judge="kind"), r"judge \(judge against kind\)"),
        (scored("b", EQUAL, served_as=lambda n: "v2"), "two judges .* came from v1, v2"),
        (scored("b", EQUAL, served_as=lambda n: f"v{n // 99}"), "two judges .* came from v0, v1"),
        (
            scored("b", EQUAL, settings={"max_tokens": 9}, row=cut),
            "limit of 9 tokens truncated 1 answer ",
        ),
        (
            scored("b", EQUAL, protocol=PROTOCOL | {"max_tokens": "9"}, row=cut),
            "good had a limit of 1024",
        ),
        (scored("b", EQUAL, weights="good"), "the same weights"),
        (replace(scored("b", EQUAL), failed="no such folder"), "no such folder"),
        (scored("b", EQUAL, identity="good", protocol=PROTOCOL | {"questions": "x"}), "questions"),
        (scored("b", EQUAL, identity="good"), "the same weights"),
        (scored("b", ["failed", None, *EQUAL[2:]]), "158 of 160.*--allow-missing 2"),
        (scored("b", [None] * 160), "160 items"),
        (answers("b"), r"b \(not judged\)"),
        (replace(scored("b", EQUAL), doubt="the server changed"), "the server changed"),
    ],
)
def test_a_broken_run_never_passes(other, message):
    for sides in ((GOOD, other), (other, GOOD)):
        with pytest.raises(UsageError, match=message if sides[0] is GOOD else None):
            compare(*sides)


def test_allowed_missing_items_leave_both_sides():
    a, b = scored("a", [1, 8, 8, 8, 8, 8]), scored("b", ["refused", 8, 8, 8, 8, 8])
    comparison = compare(a, b, allow_missing=1)
    assert (comparison.missing, comparison.tests[0].a, comparison.tests[0].difference) == (1, 8, 0)
    with pytest.raises(UsageError, match="at least two questions"):
        compare(a, scored("b", [None] * 6), allow_missing=100)


def test_nothing_to_measure_and_a_tolerance_that_is_no_number_are_errors():
    with pytest.raises(UsageError, match="--judge"):
        compare(answers("a"), answers("b"))
    with pytest.raises(UsageError, match="--tolerance"):
        compare(GOOD, scored("b", EQUAL), tolerance=float("nan"))


def test_games_before_two_judges_are_not_compared():
    games = {("a", "base"): "wl" * 80, ("b", "base"): "ww" * 80}
    a, b, _ = played(map(answers, ("a", "b", "base")), games, served_as=lambda side, n: side)
    with pytest.raises(UsageError, match="two judges"):
        compare(a, b)


def test_token_limits_that_cut_nothing_are_accepted_and_every_difference_is_named():
    a = scored("a", noisy(7, 1), settings={"system": "One.", "temperature": 0.6})
    higher = PROTOCOL | {"max_tokens": "4096"}
    b = scored("b", EQUAL, protocol=higher, settings={"system": "Two."}, row=cut)
    assert compare(a, b).differences == [
        "Both have a system prompt, but with different values.",
        "Only a has temperature 0.6.",
        "a has a limit of 1024 tokens, and b has a limit of 4096 tokens.",
    ]


def test_a_model_out_of_tokens_fails_and_lets_no_other_pass():
    thinker = scored("thinker", [1] * 160, row=lambda n: {"empty": True, "truncated": True})
    assert "still empty at the token limit" in compare(GOOD, thinker).advice[0]
    with pytest.raises(UsageError, match="still empty at the token limit"):
        compare(thinker, GOOD)


@pytest.mark.parametrize("part", ["questions", "references", "prompts", "judge", "judge_settings"])
def test_a_refusal_shows_no_hash(part):
    b = scored("b", EQUAL)
    grading = replace(b.single.grading, protocol=b.single.grading.protocol | {part: "88e7a19e"})
    with pytest.raises(UsageError, match=part.split("_")[-1]) as refusal:
        compare(GOOD, replace(b, single=replace(b.single, grading=grading)))
    assert "88e7a19e" not in str(refusal.value)


def test_a_timid_judges_games_count_as_won_or_lost():
    base, new = played([answers("base", 32), answers("new", 32)], {("new", "base"): [0.46] * 32})
    comparison = compare(base, new, tolerance=0.05)
    assert (comparison.passed, comparison.tests[0].b) == (False, 0)


def test_no_interval_leaves_its_scale():
    base, new = played([answers("base", 8), answers("new", 8)], {("new", "base"): "wwwwwwwl"})
    assert compare(base, new).tests[0].interval[1] == 0.5
    assert compare(scored("a", [1] * 6), scored("b", [10] * 5 + [1])).tests[0].interval[1] == 9


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (lambda n: {"empty": True}, "160 of the 160 answers of a are empty"),
        (lambda n: {"empty": n % 2 == 1}, "80 of the 160 answers of a are empty"),
    ],
)
def test_a_baseline_that_says_nothing_lets_nothing_pass(row, message):
    with pytest.raises(UsageError, match=message):
        compare(scored("a", [1] * 160, row=row), scored("b", [2] * 160))


def test_equal_scores_do_not_promise_that_nothing_got_worse():
    assert compare(scored("a", EQUAL), scored("b", EQUAL)).tests[0].interval[0] < -0.1


def test_equal_answers_pass_only_if_the_weights_are_shown_to_differ():
    def side(label, **plan):
        return scored(label, EQUAL, row=lambda n: {"text": str(n)}, **plan)

    with pytest.raises(UsageError, match="every answer of b equals that of a"):
        compare(side("a"), side("b", weights="2"))
    assert compare(side("a", weights="1"), side("b", weights="2")).passed
    assert compare(side("a", identity="checkpoint:1"), side("b", identity="checkpoint:2")).passed
