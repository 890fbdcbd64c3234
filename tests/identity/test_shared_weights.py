"""Two servers that begin with equal weights share replies, so neither hides the other's swap."""

import asyncio

import pytest

from benchmarks.simulator import Simulator
from tests.identity.quirks import Quirks
from tests.lab import is_work, work, write_benchmark


@pytest.fixture
def replica(lab):
    write_benchmark(lab.questions.parent, count=40)
    lab.server.quality = {"worse": 1.0}
    with Simulator().running() as simulator:
        yield simulator


def slowed(simulator, seconds, *, probes=0.0):
    """With slow `probes` it is identified second, so the other server gets the first questions."""
    quirks = Quirks(simulator)

    async def intercept(request, body):
        await asyncio.sleep(seconds if is_work(body) else probes)
        return await quirks(request, body)

    simulator.intercept = intercept
    return quirks


def clean_score(lab, *arguments):
    lab.out = lab.home / "fresh"
    return lab.run(*arguments).models["a"]["score"]


@pytest.mark.parametrize(("swapped_takes", "other_takes"), [(0.01, 0.05), (0.05, 0.01)])
def test_a_swap_at_one_server_gives_neither_label_a_blended_score(
    lab, replica, swapped_takes, other_takes
):
    slowed(lab.server, swapped_takes).after(4, weights={"a": "worse"})
    slowed(replica, other_takes, probes=0.05)
    both = f"swapped={lab.model()}", f"kept=a@{replica.url}", "--concurrency=8"
    done = lab.run(*both)
    assert done.status == 3
    for shown in (done, lab.report()):
        assert [model["score"] for model in shown.models.values()] == [None, None]

    again = lab.run(*both)
    assert again.status == 0
    assert again.models["kept"]["score"] == clean_score(lab, f"a@{replica.url}")
    assert again.models["swapped"]["score"] == clean_score(lab, lab.model())


def test_replies_of_a_server_that_died_unprobed_are_tested_before_they_count(lab, replica):
    swapping = Quirks(lab.server)
    swapping.after(2, weights={"a": "worse"})

    async def dying(request, body):
        if swapping.worked < 6:
            return await swapping(request, body)
        failure = lab.server.error("server_error")
        failure.headers["x-should-retry"] = "false"
        return failure

    lab.server.intercept = dying
    slowed(replica, 0.01, probes=0.05)
    kept = f"kept=a@{replica.url}"
    done = lab.run(f"died={lab.model()}", kept, "--concurrency=1", "--wait=0.2")
    assert (done.status, done.models["kept"]["score"]) == (3, None)
    assert any(problem.startswith("kept: it shares") for problem in done.json["problems"])
    assert lab.run(kept).models["kept"]["score"] == clean_score(lab, f"a@{replica.url}")


def test_with_no_swap_each_answer_is_paid_once(lab, replica):
    both = f"one={lab.model()}", f"two=a@{replica.url}"
    assert [lab.run(*both).status, lab.run(*both).status] == [0, 0]
    assert len(work(lab.server)) + len(work(replica)) == 80


def test_a_swap_at_one_judge_leaves_no_verdict_with_the_other(lab, replica):
    with Simulator(judge=True).running() as other:
        slowed(lab.judge, 0.01).after(4, weights={"judge": "lenient"}, leniency=3)
        slowed(other, 0.05, probes=0.02)
        kept = f"--judge=kept=judge@{other.url}"
        both = f"--judge=swapped=judge@{lab.judge.url}", kept, "--judge-concurrency=8"
        assert lab.run(lab.model(), *both).status == 0
        score = lab.report("--judge=kept").models["a"]["score"]
        assert score == clean_score(lab, lab.model(), kept)
