"""Labels whose servers begin with equal weights: neither hides a swap from the other."""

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


@pytest.mark.parametrize("logprobs", [True, False])
@pytest.mark.parametrize(("swapped_takes", "other_takes"), [(0.01, 0.05), (0.05, 0.01)])
def test_a_swap_at_one_server_leaves_the_others_score_alone(
    lab, replica, swapped_takes, other_takes, logprobs
):
    lab.server.logprobs = replica.logprobs = logprobs
    lab.run(lab.model(), "--limit=4")  # So that each finds a stored revision that fits.
    slowed(lab.server, swapped_takes).after(12, weights={"a": "worse"})
    slowed(replica, other_takes, probes=0.05)
    both = f"swapped={lab.model()}", f"kept=a@{replica.url}", "--concurrency=8"
    done, shown, again = lab.run(*both), lab.report(), lab.run(*both)
    assert (done.status, again.status) == (3, 0)
    assert done.models["swapped"]["score"] is shown.models["swapped"]["score"] is None
    kept = {each.models["kept"]["score"] for each in (done, shown, again)}
    assert kept == {clean_score(lab, f"a@{replica.url}")}
    assert again.models["swapped"]["score"] == clean_score(lab, lab.model())


def test_the_users_word_for_one_server_is_no_evidence_for_another(lab, replica):
    revision = lab.run(lab.model(), "--limit=4").models["a"]["identity"].partition("#")[2]
    lab.server.weights["a"] = "worse"
    done = lab.run(f"stated={lab.model()}#{revision}", f"kept=a@{replica.url}")
    assert done.models["kept"]["score"] == clean_score(lab, f"a@{replica.url}")


@pytest.mark.parametrize("logprobs", [True, False])
def test_a_swap_at_one_address_puts_both_its_labels_in_doubt(lab, replica, logprobs):
    lab.server.logprobs = logprobs
    lab.run(lab.model(), "--limit=4")
    slowed(lab.server, 0.01).after(70, weights={"a": "worse"})
    done = lab.run(f"one={lab.model()}", f"two={lab.model()}")
    assert done.status == 3
    assert "#" not in done.err.splitlines()[-1]  # A #REV would bring the void answers back.
    for shown in (done, lab.report("--only=one", "--only=two")):
        assert [model["score"] for model in shown.models.values()] == [None, None]


def test_replies_of_a_server_that_died_unprobed_count_for_no_other(lab, replica):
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
    scores = {done.models["kept"]["score"], lab.run(kept).models["kept"]["score"]}
    assert (done.status, scores) == (3, {clean_score(lab, f"a@{replica.url}")})


@pytest.mark.parametrize("slow_at_first", [True, False])
def test_each_label_finds_its_own_answers_again(lab, replica, slow_at_first):
    both = f"one={lab.model()}", f"two=a@{replica.url}"
    slowed(replica if slow_at_first else lab.server, 0, probes=0.05)
    first = lab.run(*both)
    assert (len(work(replica)), *lab.calls()) == (80, 80, 80)  # Equal texts are judged once.
    slowed(replica, 0)
    slowed(lab.server, 0, probes=0.05)
    again = lab.run(*both)
    assert (len(work(replica)), *lab.calls()) == (80, 80, 80)
    assert again.status == 0
    assert [m["identity"] for m in again.models.values()] == [
        m["identity"] for m in first.models.values()
    ]


def test_a_swap_at_one_judge_leaves_no_verdict_with_the_other(lab, replica):
    with Simulator(judge=True).running() as other:
        slowed(lab.judge, 0.01).after(4, weights={"judge": "lenient"}, leniency=3)
        slowed(other, 0.05, probes=0.02)
        kept = f"--judge=kept=judge@{other.url}"
        both = f"--judge=swapped=judge@{lab.judge.url}", kept, "--judge-concurrency=8"
        assert lab.run(lab.model(), *both).status == 0
        other.requests.clear()
        assert (lab.run(lab.model(), *both).status, work(other)) == (0, [])
        score = lab.report("--judge=kept").models["a"]["score"]
        assert score == clean_score(lab, lab.model(), kept)
