from msgspec.structs import replace

from mtbench.folder.results import PastGate
from mtbench.folder.rows import GateRun
from mtbench.statistics.history import history
from tests.statistics.results import scored

DAY = 86400


def result(day, score, judge="judge"):
    found = scored("nightly", [score] * 4, judge=judge, id=f"p{day}", identity=f"w{day}")
    return replace(found, plan=replace(found.plan, at=day * DAY))


def gate_run(day, status, rate):
    about = {"v": 2, "label": "nightly", "baseline": "base", "judge": "judge", "status": status}
    about["conditions"] = "the same"
    run = GateRun(at=day * DAY, plan=f"p{day}", identity=f"w{day}", win_rate=rate, **about)
    return PastGate(run, None, None, [])


def test_gate_runs_follow_earlier_results():
    results = [result(4, 1), result(2, 9, "kind"), result(1, 6), result(0, 7)]
    found = history(
        "nightly", results, [gate_run(3, 0, 0.5), gate_run(4, 2, None), gate_run(5, 1, 0.3)]
    )
    assert (found.label, found.rows()[1]["date"]) == ("nightly", "1970-01-02T00:00:00+00:00")
    assert [(n.weights, n.outcome, n.measure, n.value, n.series) for n in found.nights] == [
        ("w0", "complete", "score", 7, 0),
        ("w1", "complete", "score", 6, 0),
        ("w2", "complete", "score", 9, 1),
        ("w3", "passed", "win_rate", 0.5, 2),
        ("w4", "not compared", "win_rate", None, 2),
        ("w5", "worse", "win_rate", 0.3, 2),
    ]
