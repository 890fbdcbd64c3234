import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from mtbench.folder.rows import GpuTime, Origin
from mtbench.grading.mode import Mode
from mtbench.grading.modes import MODES
from mtbench.statistics.compare import compare
from mtbench.statistics.summary import overview, summarise
from mtbench.statistics.types import Provenance, QuestionTurn, Report
from mtbench_backends.calls import NOTHING, Usage
from tests.statistics.results import PROTOCOL, answers, noisy, played, scored


def test_a_whole_result():
    report = summarise([scored("a", [8, 6, 4, 2])])
    model = report.models["a"]
    assert (report.complete, report.status, report.advice) == (True, 0, [])
    assert (model.score, model.judged, model.expected) == (5, 4, 4)
    assert (model.turns, model.categories) == ({"1": 6, "2": 4}, {"a": 7, "b": 3})
    assert msgspec.json.decode(msgspec.json.encode(report), type=Report) == report


@pytest.mark.parametrize(
    ("last", "status"),
    [("failed", 3), (None, 3), ("refused", 4), ("unparsed", 4), ("truncated", 4)],
)
def test_a_failure_is_named_and_never_scored(last, status):
    report = summarise([scored("a", [8, 8, 8, last])])
    model = report.models["a"]
    assert (report.complete, report.status, model.score, model.judged) == (False, status, 8, 3)
    assert [(gap.state, gap.items) for gap in model.gaps] == [
        (last or "missing", [QuestionTurn("1", 2)])
    ]


@pytest.mark.parametrize(("state", "status"), [("refused", 4), ("failed", 3)])
def test_a_lost_answer_leaves_its_verdicts_undone(state, status):
    def row(index):
        return {"state": state, "error": "too long"} if index == 3 else {}

    games = played([answers("a", 4), answers("b", 4, row)], {("a", "b"): "wwl-"})
    for results in ([answers("a", 4, row)], [scored("a", [5, 5, 5, None], row=row)], games):
        report = summarise(results)
        assert report.status == status
        assert [gap.cause for m in report.models.values() for gap in m.gaps] == ["too long"]


def test_answers_alone_are_done_and_have_no_score():
    whole = answers("a", 4)
    report = summarise([whole])
    assert (report.status, report.models["a"].score) == (0, None)
    assert summarise([replace(whole, answers=whole.answers[:3])]).status == 3


def test_answers_in_doubt_give_no_number():
    result = answers("a", 4, lambda index: {"checks": {"exact": True}})
    report = summarise([replace(result, doubt="the weights changed")])
    model = report.models["a"]
    assert (report.status, model.state, model.score, model.checks) == (3, "doubt", None, {})


def test_partly_judged_results_are_never_ranked():
    dropped = scored("dropped", [10] * 140 + [None] * 20, dropped=True)
    whole = [scored("a", noisy(7, 1)), scored("b", noisy(4, 2))]
    report = summarise([dropped, *whole])
    assert (report.status, report.models["dropped"].state) == (0, "dropped")
    assert report.groups[0].ranking == ["a", "b"] and report.groups[0].lead.beyond_noise
    begun = scored("begun", [10] * 20 + [None] * 140)
    assert summarise([begun, *whole]).groups[0].ranking == ["a", "b"]


def test_other_protocols_and_held_out_questions_stand_apart():
    held_out = scored("a", [2] * 4, held_out=True, protocol=PROTOCOL | {"questions": "held"})
    report = summarise([scored("a", [5] * 4), scored("b", [9] * 4, judge="kind"), held_out])
    assert [(group.labels, group.lead) for group in report.groups] == [([n], None) for n in "aba"]
    assert (report.models["a"].score, report.held_out["a"].score) == (5, 2)
    assert any(
        "cannot be compared, because they differ in: judge" in line for line in report.advice
    )
    rows = [(row["label"], row["held_out"], row["group"], row["score"]) for row in report.rows()]
    assert rows == [("a", False, 1, 5), ("b", False, 2, 9), ("a", True, 3, 2)]


def test_two_judges_behind_one_name_make_no_score():
    report = summarise([scored("a", [5] * 4, served_as=lambda index: f"judge-v{index // 3}")])
    model = report.models["a"]
    assert (report.status, model.state, model.score) == (3, "doubt", None)
    assert model.judge_served_as == {"judge-v0": 3, "judge-v1": 1}
    assert "judge-v0, judge-v1" in model.doubt and report.groups[0].ranking == []


def test_two_judges_behind_one_name_share_no_ranking():
    lenient = scored("b", [9] * 8, served_as=lambda index: "v2")
    report = summarise([scored("a", [5] * 8), lenient, scored("c", [4] * 8)])
    assert [group.ranking for group in report.groups] == [["a", "c"], ["b"]]
    assert "differ in: model behind the judge's name" in report.advice[-1]


def test_a_label_whose_last_run_failed_is_never_complete_or_best():
    stale = replace(scored("nightly", noisy(9, 3)), failed="no such folder")
    report = summarise([stale, scored("a", noisy(7, 1)), scored("b", noisy(4, 2))])
    model, (group,) = report.models["nightly"], report.groups
    assert (report.complete, report.status) == (False, 3)
    assert (model.state, model.failed) == ("failed", "no such folder")
    assert (group.lead.best, group.unranked) == ("a", {"nightly": "its last run failed"})
    assert report.rows()[0]["failed"] == "no such folder"


def test_equal_weights_are_one_player_with_two_names():
    last, final = (scored(label, noisy(7, 1), weights="w") for label in ("last", "final"))
    report = summarise([scored("early", noisy(4, 2)), last, final])
    (group,) = report.groups
    assert (group.ranking, report.models["last"].same_as) == (["last", "final", "early"], ["final"])
    assert (group.lead.runner_up, group.lead.beyond_noise) == ("early", True)
    assert summarise([last, final]).groups[0].lead is None


def test_a_model_out_of_tokens_makes_no_rival_best():
    def row(index):
        return {"empty": True, "truncated": True} if index % 4 else {}

    plain = [scored("a", noisy(7, 1)), scored("b", noisy(4, 2))]
    report = summarise([*plain, scored("thinker", [1] * 160, row=row)])
    (group,) = report.groups
    assert (
        report.models["thinker"].out_of_room
        and "still empty at the token limit" in group.unranked["thinker"]
    )
    assert (group.lead.beyond_noise, group.lead.unmeasured) == (False, ["thinker"])


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"own_temperature": True}, "b did not accept the requested temperature"),
        ({"thinking": True}, "the thinking of b was removed"),
        ({"usage": Usage(dollars=None)}, "the answers of b come from a file"),
    ],
)
def test_answers_made_in_another_way_are_not_official(row, words):
    kept = scored("kept", [5] * 4)
    assert summarise([kept]).groups[0].official
    (group,) = summarise([kept, scored("b", [5] * 4, row=lambda n: row)]).groups
    assert not group.official and group.departures[0].startswith(words)


def test_models_with_their_own_settings_stand_together_and_say_where_they_came_from():
    settings = {"max_tokens": 4096, "system": "Be brief."}
    own = scored("own", [6] * 4, settings=settings, origin=Origin("./run", "mtbench run", "vLLM"))
    report = summarise([scored("a", [5] * 4), own])
    assert [group.ranking for group in report.groups] == [["own", "a"]]
    assert report.models["own"].provenance == Provenance(
        source="./run",
        command="mtbench run",
        date="1970-01-01T00:00:00+00:00",
        system="Be brief.",
        engine="vLLM",
        settings=["a limit of 4096 tokens", "a system prompt"],
    )


def test_a_new_mode_needs_only_its_row(monkeypatch):
    passing = Mode(name="a-new-mode", players=1, judge_prompts=list, read=lambda reply: None)
    monkeypatch.setitem(MODES, passing.name, passing)
    good = scored("good", [1, 1, 1, 0] * 40, mode=passing.name)
    bad = scored("bad", [1, 1, 1, 0, 1, 0, 1, 0] * 20, mode=passing.name)
    report = summarise([bad, good])
    model, (group,) = report.models["good"], report.groups
    assert (model.score, model.saturated, group.scale) == (0.75, False, (0, 1))
    assert 0.6 < model.interval[0] < 0.75 < model.interval[1] < 0.85
    assert (group.lead.best, group.lead.beyond_noise) == ("good", True)
    assert not compare(good, bad).passed and compare(good, bad, tolerance=0.2).passed


def test_models_that_fail_different_checked_questions_are_not_ranked():
    def failing(question):
        def row(index):
            checked = {"checks": {"exact": True}} if index in (0, 2) else {}
            return {"state": "refused"} if index == question else checked

        return row

    (group,) = summarise([answers("a", 16, failing(0)), answers("b", 16, failing(2))]).groups
    assert (group.ranking, list(group.unranked)) == ([], ["a", "b"])


def test_where_two_judges_rank_differently():
    levels = {
        "kind": {"a": 7, "b": 5, "c": 2, "d": 2.05},
        "harsh": {"a": 5, "b": 7, "c": 2.3, "d": 2.25},
    }
    by_judge = {
        judge: [scored(n, noisy(level, 1), judge=judge) for n, level in found.items()]
        for judge, found in levels.items()
    }
    clear, close = overview(by_judge["kind"], by_judge).reversals
    assert (clear.judges, clear.labels, clear.beyond_noise) == (("kind", "harsh"), ("a", "b"), True)
    assert (close.labels, close.beyond_noise) == (("d", "c"), False)


def test_rows_cover_every_benchmark():
    results = [scored("a", [5] * 4), scored("a", [7] * 4, benchmark="arena-hard-v0.1")]
    rows = [(r["benchmark"], r["group"], r["score"]) for r in overview(results, {}).rows()]
    assert rows == [("mt-bench", 1, 5), ("arena-hard-v0.1", 2, 7)]


@pytest.mark.parametrize("moves", [[3, 2, 0, 0, -2, -1, 0, 0, 0, 0], [1, 0, 0, 0, 0] * 2])
def test_the_gap_from_judging_again_is_no_win(moves):
    first = [min(7, max(3, score)) for score in noisy(6, 1)]
    again = [score + move for score, move in zip(first, moves * 16, strict=True)]
    lead = summarise([scored("first", first), scored("again", again)]).groups[0].lead
    assert lead.difference.value == pytest.approx(0.2) and lead.difference.interval
    assert not lead.beyond_noise


def test_pairing_sees_a_lead_that_overlapping_intervals_hide():
    report = summarise([scored("a", noisy(6.4, 1, noise=0.5)), scored("b", noisy(6, 2, noise=0.5))])
    assert report.models["a"].interval[0] < report.models["b"].interval[1]
    assert report.groups[0].lead.beyond_noise


def test_saturation_and_broken_answers_bring_advice():
    def row(index):
        return {"empty": True, "truncated": True, "thinking": True} if index == 0 else {}

    report = summarise([scored("top", [10, 9] * 4), scored("thinker", [1, 5] * 4, row=row)])
    assert [model.saturated for model in report.models.values()] == [True, False]
    assert "--max-thinking-tokens" in report.advice[0] and "Saturated: top " in report.advice[-1]


def test_checks_and_stages_are_shares_and_rank_a_set_with_no_judge():
    def row(index):
        checks = {"valid_json": index > 0, "field:city": index > 1}
        return {"checks": checks, "stage": "large" if index == 0 else "small"}

    perfect = answers("b", 4, lambda index: {"checks": {"valid_json": True, "field:city": True}})
    report = summarise([answers("a", 4, row), perfect])
    model = report.models["a"]
    shares = {name: found.share for name, found in (model.checks | model.stages).items()}
    assert shares == {
        "all": 0.5,
        "valid_json": 0.75,
        "field:city": 0.5,
        "large": 0.25,
        "small": 0.75,
    }
    assert report.groups[0].ranking == ["b", "a"]


def costing(label, score, usage):
    return scored(label, [score] * 4, row=lambda index: {"usage": usage})


def test_an_unknown_cost_is_never_zero():
    served = costing("served", 5, Usage(1, 10, 20, None, 1.0))
    served = replace(served, gpu_time=[GpuTime(v=1, plan="served", at=0, seconds=1800)])
    results = [served, costing("imported", 5, NOTHING)]
    costs = [model.cost for model in summarise(results).models.values()]
    assert [(cost.dollars, cost.output_tokens) for cost in costs] == [(None, 80), (None, None)]
    priced = summarise(results, gpu_hour_price=3).models.values()
    assert [model.cost.dollars for model in priced] == [1.5, None]


def test_the_frontier_holds_those_that_none_beats_on_both():
    offers = {
        "cheap": (5, 1.0),
        "poor": (4, 2.0),
        "good": (8, 3.0),
        "dear": (8, 4.0),
        "?": (9, None),
    }
    results = [costing(n, score, Usage(1, 1, 1, price)) for n, (score, price) in offers.items()]
    (group,) = summarise(results).groups
    assert (group.frontier, group.frontier_by) == (["cheap", "good"], "dollars")


def test_scores_need_neither_numpy_nor_scipy():
    code = (
        "import sys, mtbench.cli.printing, mtbench.statistics.summary as s;"
        "from tests.statistics.results import scored;"
        "s.summarise([scored('a', [1, 2, 3, 4]), scored('b', [2, 2, 5, 4])]);"
        "print(sorted({'numpy', 'scipy'} & sys.modules.keys()))"
    )
    root = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True) == "[]\n"


def test_the_same_lead_on_every_question_keeps_some_noise():
    def lead(items):
        return summarise([scored("a", [10] * items), scored("b", [1] * items)]).groups[0].lead

    low, high = lead(160).difference.interval
    assert 8.5 < low < high == 9 and lead(160).beyond_noise
    assert lead(4).difference.interval[0] < 0 and not lead(4).beyond_noise


@pytest.mark.parametrize("items", [6, 10, 20, 160])
def test_a_tied_question_never_makes_a_lead_clearer(items):
    def low(scores):
        results = [scored("a", scores), scored("b", [6] * items)]
        return summarise(results).groups[0].lead.difference.interval[0]

    assert low([7] * (items - 2) + [6, 6]) < low([7] * items) < 1
