import csv
import os
import random

import pytest

import mtbench
from benchmarks.simulator import Simulator
from mtbench_backends.errors import UsageError
from tests.criteria import Reader, graded, has, questions, save, saying

COIN = random.Random(1)
ALL = saying("base", lambda n: "red green blue")


def gate(tmp_path, rows, candidate, baseline=ALL, **options):
    return graded(tmp_path, rows, baseline, candidate, command=mtbench.gate, **options)


def test_the_score_is_the_share_of_criteria_met(tmp_path):
    rows = questions(4)
    rows[0]["criteria"] = [{"criterion": has("pink"), "expected": "no"}]
    model = saying("a", lambda n: "red green" if n % 2 else "red")
    summary = graded(tmp_path, rows, model).models["a"]
    assert summary.score == pytest.approx((1 + 2 + 1 + 2) / 10)
    assert summary.categories == pytest.approx({"art": 2 / 4, "law": 4 / 6})
    assert {name: (met.count, met.total) for name, met in summary.criteria.items()} == {
        has("pink") + " (expects no)": (1, 1),
        has("red"): (3, 3),
        has("green"): (2, 3),
        has("blue"): (0, 3),
    }
    missed = [row["criteria_missed"] for row in mtbench.items(tmp_path / "out")]
    assert missed == [None, has("blue"), f"{has('green')}\n{has('blue')}", has("blue")]


def test_an_empty_answer_meets_none_and_costs_no_judgment(tmp_path):
    rows = [row | {"criteria": [{"criterion": has("x"), "expected": "no"}]} for row in questions(4)]
    judge = Reader()
    report = graded(tmp_path, rows, saying("a", lambda n: "red" * (n % 2)), judge=judge)
    assert (report.models["a"].score, len(judge.prompts), report.status) == (0.5, 2, 0)


def test_a_criterion_with_no_verdict_is_neither_met_nor_missed(tmp_path):
    unsure = Reader(lambda found, criterion: None if "pink" in criterion else found)
    rows = questions(4)
    rows[0]["criteria"].append(has("pink"))
    report = graded(tmp_path, rows, ALL, judge=unsure)
    summary = report.models["base"]
    assert (report.status, summary.score, summary.judged, summary.expected) == (4, 1, 3, 4)


def test_only_turns_with_criteria_are_judged_and_the_judge_sees_what_came_before(tmp_path):
    rows = [
        {"id": n, "turns": [f"First {n}", f"Then {n}"], "criteria_2": has("red")} for n in range(6)
    ]
    judge = Reader()
    report = graded(tmp_path, rows, ALL, judge=judge)
    assert (report.status, report.models["base"].expected, len(judge.prompts)) == (0, 6, 6)
    assert all("USER:\nFirst" in each and "ASSISTANT:\nred" in each for each in judge.prompts)
    assert not gate(tmp_path, rows, saying("bad", lambda n: "grey")).passed


def test_a_new_criterion_is_all_that_is_paid_for_and_old_results_stay_apart(tmp_path):
    graded(tmp_path, questions(5), saying("old", lambda n: "red"), ALL)
    judge = Reader()
    more = questions(5, ("red", "green", "blue", "pink"))
    assert graded(tmp_path, more, ALL, judge=judge).models["base"].score == 0.75
    assert len(judge.prompts) == 5
    assert [group.labels for group in mtbench.report(tmp_path / "out").groups] == [
        ["base"],
        ["old"],
    ]
    with pytest.raises(UsageError, match="differ in the criteria"):
        mtbench.compare(tmp_path / "out", "old", "base")


def test_a_question_without_criteria_is_refused_before_any_call(tmp_path):
    judge = Reader()
    with pytest.raises(UsageError, match=r"question 9 of questions\.jsonl has none"):
        graded(tmp_path, [*questions(3), {"id": 9, "prompt": "Hi"}], ALL, judge=judge)
    assert not judge.prompts


def test_best_and_compare(tmp_path):
    models = [
        saying(f"m{k}", lambda n, k=k: "red green " + "blue" * (n % 8 < k)) for k in (0, 2, 8)
    ]
    report = graded(tmp_path, questions(80), *models, best=1)
    assert report.groups[0].ranking[0] == "m8" and report.models["m0"].state == "dropped"
    graded(tmp_path, questions(80), *models)
    found = mtbench.compare(tmp_path / "out", "m8", "m0")
    assert [test.name for test in found.tests if not test.passed] == [
        "pass_rate",
        f"criterion:{has('blue')}",
    ]
    assert found.tests[0].difference == pytest.approx(-1 / 3)
    assert mtbench.compare(tmp_path / "out", "m0", "m8").passed


def test_the_gate_passes_an_equal_early_and_judges_the_baseline_once(tmp_path):
    judge = Reader()
    first = gate(tmp_path, questions(100), saying("a", lambda n: "red green blue"), judge=judge)
    assert first.passed and first.mode == "pass-fail" and first.win_rate is None
    assert (first.controls.won, first.controls.games) == (20, 20)
    assert first.questions_judged < 100
    gate(tmp_path, questions(100), saying("b", lambda n: "red green blue"), judge=judge)
    own = [p for p in judge.prompts if "contain the words" not in p]
    assert len(own) == len(set(own))


def test_one_criterion_that_collapses_fails_though_another_makes_up_for_it(tmp_path):
    baseline, swapped = saying("base", lambda n: "red green"), saying("a", lambda n: "red blue")
    decision = gate(tmp_path, questions(40), swapped, baseline)
    (failed,) = [test for test in decision.tests if not test.passed]
    assert (failed.name, failed.a, failed.b) == (f"criterion:{has('green')}", 1, 0)
    fall = decision.falls[0]
    assert fall.answers[0].startswith("red green") and fall.answers[1].startswith("red blue")
    assert f"NOT MET: {has('green')}" in fall.reasons[-1].text


def test_losing_one_of_many_own_criteria_on_every_question_fails(tmp_path):
    rows = [
        row | {"criteria": [f"{has(w)} ({n})" for w in "ABCDEFGHIJ"]}
        for n, row in enumerate(questions(20))
    ]
    whole, less = saying("base", lambda n: "ABCDEFGHIJ"), saying("a", lambda n: "ABCDEFGHI")
    decision = gate(tmp_path, rows, less, whole)
    assert not decision.passed and decision.tests[0].difference == pytest.approx(-0.1)
    assert gate(tmp_path, rows, less, whole, win_rate_tolerance=0.15).passed


@pytest.mark.parametrize("verdict", [lambda: True, lambda: False, lambda: COIN.random() < 0.5])
def test_a_judge_that_does_not_read_fails_the_controls(tmp_path, verdict):
    judge = Reader(lambda found, criterion: verdict())
    with pytest.raises(UsageError, match="of 20 control criteria, and needs 17"):
        gate(tmp_path, questions(40), saying("bad", lambda n: "grey"), judge=judge)
    assert len(judge.prompts) == 20


def test_a_baseline_that_meets_nearly_nothing_lets_nobody_pass(tmp_path):
    baseline = saying("base", lambda n: "red" if n < 2 else "grey")
    with pytest.raises(UsageError, match="even a model that met none would pass"):
        gate(tmp_path, questions(40), saying("a", lambda n: "grey"), baseline)


def test_missing_verdicts_of_either_side_are_no_pass(tmp_path):
    class Unsure(Reader):
        async def _judge(self, request):
            about_base = "of base" in request.messages[0]["content"] and "say" in str(request)
            unsure = about_base and has("blue") in request.messages[0]["content"]
            return "Hm." if unsure else await super()._judge(request)

    with pytest.raises(UsageError, match="cannot be scored"):
        gate(tmp_path, questions(40), saying("a", lambda n: "red green blue"), judge=Unsure())


def test_a_stored_baseline_is_judged_on_the_new_criteria(tmp_path):
    graded(tmp_path, questions(40, ["red"]), ALL)
    decision = gate(tmp_path, questions(40), saying("a", lambda n: "red"), "base")
    assert (decision.tests[0].a, decision.passed) == (1, False)


def test_a_large_set_stops_answering_once_it_is_decided(tmp_path):
    decision = gate(tmp_path, questions(700, ["red"]), saying("a", lambda n: "grey"))
    assert not decision.passed and decision.questions_judged == 64


def test_the_sheet_asks_people_what_the_judge_was_asked(tmp_path):
    rows = questions(5)
    rows[0]["criteria"] = [{"criterion": has("red"), "expected": "no"}]
    graded(tmp_path, rows, saying("a", lambda n: "red green"))
    sheet = tmp_path / "votes.csv"
    assert mtbench.sheet(tmp_path / "out", sheet).rows == 13
    votes = list(csv.DictReader(sheet.open(encoding="utf-8-sig")))
    for vote in votes:  # People find only the red.
        vote["verdict (yes/no)"] = "Yes" if "red" in vote["criterion"] else "no"
    with sheet.open("w", newline="") as file:
        writer = csv.DictWriter(file, votes[0])
        writer.writeheader()
        writer.writerows(votes)
    found = mtbench.agreement(tmp_path / "out", sheet)
    assert [(tally.agreeing, tally.compared) for tally in found.tallies] == [(9, 13)]
    assert found.yes_rates == pytest.approx((9 / 13, 5 / 13))
    assert {each.criterion for each in found.disagreements} == {has("green")}


def test_two_judges_are_compared_criterion_by_criterion(tmp_path):
    for judge in Reader(), Reader(lambda found, criterion: True, "lenient"):
        graded(tmp_path, questions(5), saying("a", lambda n: "red green"), judge=judge)
    (tally,) = mtbench.agreement(tmp_path / "out", "lenient").tallies
    assert (tally.agreeing, tally.compared) == (10, 15)


def test_people_read_shares_and_criteria(lab):
    lab.questions = save(lab.home / "own" / "q.jsonl", questions(24))
    lab.server.quality = {"good": 8.5, "bad": 2}
    flags = [flag for flag in lab.arguments("--mode=pass-fail")[1:] if flag != "--json"]
    forecast = lab.command("run", lab.model("good"), *flags, "--dry-run", "--json").json
    assert [model["calls"] for model in forecast["models"]] == [24, 72]
    ran = lab.command("run", lab.model("good"), lab.model("bad"), *flags)
    assert ran.status == 0 and "Criteria met" in ran.out and has("green") in ran.out
    gated = lab.command("gate", lab.model("good"), lab.model("bad"), *flags)
    assert gated.status == 1 and "right on 20 of 20 control criteria" in " ".join(gated.out.split())
    assert gated.out.splitlines()[-1].startswith("FAILED: bad is worse than good (criteria met: ")
    assert f"NOT MET: {has('red')}" in " ".join(lab.command("show", lab.out, 1, "bad").out.split())
    assert "left out, since FastChat" in " ".join(lab.command("export", lab.out).err.split())
    other = lab.run(lab.model("good"), "--judge-prompts", lab.home / "bench/judge_prompts.jsonl")
    assert "--mode pass-fail grades by them" in " ".join(other.err.split())


def test_a_judge_that_turns_lenient_behind_its_name_judges_the_baseline_again(lab):
    lab.questions = save(lab.home / "own" / "q.jsonl", questions(60))
    lab.server.quality = {"base": 6, "worse": 3}
    with Simulator(judge=True, provider="anthropic").running() as host:
        flags = ["--mode=pass-fail", "--judge=anthropic:judge"]
        environment = {"env": os.environ | host.environment}
        assert lab.run(lab.model("base"), *flags, **environment).models["base"]["score"] < 0.7
        host.weights["judge"] = "lenient"
        lab.run(lab.model("worse"), *flags, **environment)
    assert lab.report().models["base"]["score"] == 1


def test_after_a_gate_on_edited_criteria_the_old_verdicts_pass_nobody(tmp_path):
    worse = saying("a", lambda n: "red")
    graded(tmp_path, questions(60, ["red"]), ALL, worse)
    assert not gate(tmp_path, questions(60), worse).passed
    with pytest.raises(UsageError, match="cannot be compared"):
        mtbench.compare(tmp_path / "out", "base", "a")
    assert mtbench.report(tmp_path / "out").models["a"].score < 0.5


def test_a_shared_criterion_with_too_few_questions_is_named(tmp_path):
    rows = questions(40, ["red"])
    for row in rows[:3]:
        row["criteria"].append(has("pink"))
    decision = gate(tmp_path, rows, saying("a", lambda n: "red"))
    assert decision.passed and has("pink") in decision.advice[0]


def test_a_criterion_or_category_that_the_draw_misses_is_named(tmp_path):
    rows = questions(2000, ["red"])
    for row in rows[:8]:
        row |= {"category": "safety", "criteria": [has("pink")]}
    decision = gate(tmp_path, rows, saying("a", lambda n: "red"), detect=0.3)
    assert decision.questions < 60
    assert all(name in " ".join(decision.advice) for name in ("safety", has("pink")))
