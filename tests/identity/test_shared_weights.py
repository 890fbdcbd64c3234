"""Labels whose servers begin with equal weights: neither hides a swap from the other."""

import asyncio
import shlex

import pytest

from benchmarks.simulator import Simulator
from tests.identity.quirks import Quirks, revision_in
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


def dying_after(simulator, quirks, answers):
    async def intercept(request, body):
        if quirks.worked < answers:
            return await quirks(request, body)
        failure = simulator.error("server_error")
        failure.headers["x-should-retry"] = "false"
        return failure

    simulator.intercept = intercept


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
    dying_after(lab.server, swapping, 6)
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


def test_a_candidate_with_the_judges_weights_costs_no_verdict_again(lab):
    lab.run(lab.model())
    slowed(lab.judge, 0, probes=0.05)
    lab.forget_requests()
    assert lab.run(f"big=judge@{lab.server.url}").status == 0
    assert len(work(lab.judge)) == 16


@pytest.fixture
def prompted(lab):
    """Two labels for one served model, which share no reply."""
    write_benchmark(lab.questions.parent, count=40)
    (lab.home / "prompted.toml").write_text('[model.brief]\nsystem = "Be brief."')
    config = f"--config={lab.home / 'prompted.toml'}"
    return f"plain={lab.model()}", f"brief={lab.model()}", config, "--concurrency=4", "--wait=0.2"


def test_a_label_that_begins_late_voids_nothing_that_a_probe_had_confirmed(lab, server, prompted):
    server.wanders = True  # So no replay can confirm anything.
    dying_after(lab.server, server, 90)
    assert lab.run(*prompted).status == 3
    lab.server.intercept = server
    assert lab.run(*prompted).status == 0
    assert 160 <= server.worked < 160 + 80  # Not the first label's 80 answers again.


def test_a_stored_result_stands_through_another_labels_outage(lab, server, prompted):
    plain, brief, *options = prompted
    score = lab.run(plain).models["plain"]["score"]
    dying_after(lab.server, server, 80 + 76)
    done = lab.run(brief, plain, *options)
    assert (done.status, done.models["plain"]["score"]) == (3, score)


def test_each_label_resumes_with_its_own_revision(lab, server, prompted):
    lab.server.logprobs, server.wanders = False, True
    dying_after(lab.server, server, 120)
    done = lab.run(*prompted)
    lab.server.intercept = server
    assert lab.command(*shlex.split(done.err.splitlines()[-1])[1:]).status == 0
    # The label that is identified second may first test a few of the other's answers.
    assert 160 <= server.worked < 200


def test_a_probed_label_takes_no_unprobed_reply_of_a_stated_one(lab, replica):
    revision = lab.run(lab.model(), "--limit=4").models["a"]["identity"].partition("#")[2]
    slowed(lab.server, 0.01).after(30, weights={"a": "worse"})
    done = lab.run(f"stated={lab.model()}#{revision}", f"probed={lab.model()}", "--concurrency=4")
    assert (done.status, done.models["probed"]["score"]) == (3, None)


@pytest.mark.parametrize("promoted", [False, True])
def test_a_server_that_is_down_is_offered_its_own_labels_revision(lab, promoted):
    lab.server.weights["a"] = "nightly"
    with Simulator().running() as gone:
        baseline, nightly = f"baseline=a@{gone.url}", f"nightly={lab.model()}"
        own = lab.run(baseline)
        lab.run(nightly)
        if promoted:  # This run finds every answer stored, and so writes no revision.
            gone.weights["a"] = "nightly"
            own = lab.run(baseline)
    down = lab.run(baseline, "--wait=0.2")
    assert own.models["baseline"]["identity"].endswith(f"#{revision_in(down)}")


def test_a_label_is_tested_against_the_revision_that_it_used_last(lab):
    lab.server.logprobs = False
    first = lab.run(lab.model()).models["a"]["identity"]
    lab.server.weights["a"] = "nightly"
    lab.run(lab.model())
    del lab.server.weights["a"]
    lab.run(f"{lab.model()}#{first.partition('#')[2]}")  # It writes no revision.
    lab.forget_requests()
    assert lab.run(lab.model()).models["a"]["identity"] == first
    assert work(lab.judge) == []
