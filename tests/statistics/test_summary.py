import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from mtbench.folder.rows import GpuTime
from mtbench.statistics.summary import summarise
from mtbench.statistics.types import Item, Report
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
    assert [(gap.state, gap.items) for gap in model.gaps] == [(last or "missing", [Item("1", 2)])]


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
    assert any("cannot be compared, by: judge" in line for line in report.advice)
    rows = [(row["label"], row["held_out"], row["group"], row["score"]) for row in report.rows()]
    assert rows == [("a", False, 1, 5), ("b", False, 2, 9), ("a", True, 3, 2)]


def test_row_20_a_score_that_mixes_judges_says_so():
    report = summarise([scored("a", [5] * 4, served_as=lambda index: f"judge-v{index // 3}")])
    assert report.models["a"].judge_served_as == {"judge-v0": 3, "judge-v1": 1}
    assert "judge-v0, judge-v1" in report.advice[0]


@pytest.mark.parametrize("moves", [[3, 2, 0, 0, -2, -1, 0, 0, 0, 0], [1, 0, 0, 0, 0] * 2])
def test_row_28_the_gap_from_judging_again_is_no_win(moves):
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
    assert "--max-tokens" in report.advice[0] and "Saturated: top " in report.advice[-1]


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
