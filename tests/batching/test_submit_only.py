"""A run that submits and leaves must end, also on a server that never repeats itself."""

import pytest

from tests.batching.desk import HOURS, ITEMS, scores
from tests.identity.quirks import BF16, Quirks
from tests.lab import about, work, write_benchmark


@pytest.fixture
def noisy(desk):
    return Quirks(desk.server, noise=BF16, wanders=True)


def submit(desk, model=None):
    return desk.run(model or desk.model(), "--submit-only")


@pytest.mark.parametrize("by", ["the same command", "the last line"])
def test_it_ends_with_one_batch_and_the_next_run_answers_afresh(desk, noisy, by):
    again = desk.last_line_of if by == "the last line" else lambda _: submit(desk)
    runs = desk.until_it_ends(lambda: submit(desk), again)
    assert [run.status for run in runs] == [3, 0] and runs[-1].json["complete"]
    assert (desk.sizes(), len(work(desk.server))) == ([ITEMS], ITEMS)
    assert (submit(desk).status, len(work(desk.server))) == (3, 2 * ITEMS)


@pytest.mark.parametrize("by", ["the same command", "the last line"])
def test_the_gate_ends_too(desk, noisy, by):
    write_benchmark(desk.home / "bench", 40)
    desk.server.quality = {"a": 8, "b": 4}

    def gate(*_):
        return desk.gate(desk.model("a"), f"new={desk.model('b')}", "--submit-only")

    runs = desk.until_it_ends(gate, desk.last_line_of if by == "the last line" else gate)
    assert (runs[-1].status, len(work(desk.server))) == (1, 160)


def test_other_weights_or_another_label_are_answered_afresh(desk, noisy):
    desk.batches.seconds = HOURS
    submit(desk)
    submit(desk, f"later={desk.model()}")
    assert len(work(desk.server)) == 2 * ITEMS
    desk.server.weights["a"], noisy.noise = "other weights", 0
    submit(desk)
    assert len(work(desk.server)) == 3 * ITEMS


def test_the_last_line_collects_when_the_server_has_gone(desk, noisy):
    desk.submitted()

    async def gone(request, body):
        return desk.server.error("overloaded")

    desk.server.intercept = gone
    stuck = submit(desk)
    assert stuck.status == 3
    assert (desk.last_line_of(stuck).status, desk.sizes()) == (0, [ITEMS])


def test_a_login_is_not_printed(desk, noisy):
    desk.batches.seconds = HOURS
    left = submit(desk, desk.model().replace("://", "://me:hunter22@"))
    assert left.status == 3 and "hunter22" not in left.err + left.out
    last = left.err.splitlines()[-1]
    assert "run the same command again, and add #" in last and last.endswith(desk.model())


def test_answers_that_nobody_collected_for_weeks_are_not_kept(desk, noisy):
    desk.submitted()
    desk.backdate(days=14)
    assert_a_new_checkpoint_is_seen(desk, noisy)


def assert_a_new_checkpoint_is_seen(desk, noisy, *more):
    """Its logprobs are within the noise, and its answers are far worse."""
    noisy.steps, desk.server.quality, desk.batches.seconds = 10, {"a": 2}, 0
    desk.forget_requests()
    done = desk.run(desk.model(), "--batch", *more)
    assert done.models["a"]["score"] < 4 and "does not ask them again" not in done.err


@pytest.mark.parametrize(
    "by", ["no model", "cancelling", "cancelling too late", "another failing", "other settings"]
)
def test_answers_are_not_kept_once_their_batches_are_over(desk, noisy, by):
    desk.server.quality = {"a": 9}
    other = [desk.model("b")] if by == "another failing" else []
    desk.submitted(*other)
    if by == "no model":
        assert desk.command("run", "--judge=openai:judge", "--out", desk.out, "--batch").status == 0
    elif by == "another failing":
        desk.server.models = {"a"}
        assert desk.run(desk.model(), *other, "--batch").status == 2
        desk.server.models = None
    elif by == "other settings":  # It fetches the batch, and has no use for it.
        assert desk.run(desk.model(), "--judge-max-tokens=999").status == 0
    else:
        desk.batches.seconds = HOURS if by == "cancelling" else 0
        assert desk.command("run", "--cancel-batches", "--out", desk.out).status == 0
    assert_a_new_checkpoint_is_seen(desk, noisy, *other)


def test_a_cancelled_gate_does_not_pass_the_next_checkpoint(desk, noisy):
    write_benchmark(desk.home / "bench", 40)
    desk.server.quality, desk.batches.seconds = {"a": 6, "b": 8}, HOURS
    models = desk.model("a"), desk.model("b")
    assert desk.gate(*models, "--submit-only").status == 3
    assert desk.command("run", "--cancel-batches", "--out", desk.out).status == 0
    noisy.steps, desk.server.quality["b"], desk.batches.seconds = 10, 2, 0
    assert desk.gate(*models, "--batch").status == 1


@pytest.mark.parametrize("then", ["the same command", "the finished model alone"])
def test_a_batch_for_one_model_keeps_anothers_answers_only_beside_it(desk, noisy, then):
    desk.server.quality = {"a": 9}
    desk.submitted(desk.model("b"))
    failing = list(desk.batches.jobs[0].bodies.values())[-1]
    desk.batches.script = lambda body: desk.judge.error("overloaded") if body == failing else None
    desk.batches.advance()
    desk.batches.script, desk.batches.seconds = None, HOURS
    left = desk.run(desk.model("a"), desk.model("b"), "--submit-only")
    assert (left.status, desk.sizes()) == (3, [2 * ITEMS, 1])
    desk.batches.seconds = 0
    desk.forget_requests()
    if then == "the same command":
        assert desk.run(desk.model("a"), desk.model("b"), "--submit-only").status == 0
        assert not work(desk.server)
    else:
        [finished] = [name for name, model in left.models.items() if model["state"] == "complete"]
        assert desk.run(desk.model(finished), "--batch").status == 0
        assert len(work(desk.server)) == ITEMS


def test_a_run_at_full_price_collects_without_paying_again(desk, noisy):
    desk.submitted()
    assert desk.run(desk.model()).status == 0
    assert (desk.billed(), len(work(desk.server))) == ((ITEMS, 0), ITEMS)


def test_a_batch_that_another_command_fetched_is_not_paid_for_again(desk, noisy):
    desk.submitted()
    assert desk.run(desk.model("b"), "--batch").status == 0
    assert (submit(desk).status, desk.sizes()) == (0, [ITEMS, ITEMS])


def test_a_race_of_several_rounds_ends_by_either_command(desk, noisy):
    write_benchmark(desk.home / "bench", 40)
    desk.server.quality = {"a": 3, "b": 7.9, "c": 8}

    def race():
        return desk.run(*map(desk.model, "abc"), "--best=1", "--submit-only")

    def again(last):
        return desk.last_line_of(last) if len(desk.sizes()) == 1 else race()

    runs = desk.until_it_ends(race, again)
    assert scores(runs[-1]) and len(desk.sizes()) == 3 and len(work(desk.server)) == 240


def test_weights_that_were_seen_to_change_are_not_kept(desk, noisy):
    desk.submitted()
    desk.batches.seconds = HOURS
    noisy.after(2, named="another")
    write_benchmark(desk.home / "bench", 8)
    assert "the model changed" in submit(desk).err
    write_benchmark(desk.home / "bench", ITEMS // 2)
    assert_a_new_checkpoint_is_seen(desk, noisy)


def test_a_request_that_always_fails_ends_as_it_does_for_a_waiting_run(desk, noisy):
    desk.batches.script = lambda body: desk.judge.error("overloaded") if about(body, 2) else None
    desk.batches.seconds = HOURS
    for _ in range(5):
        last = submit(desk)
        for job in desk.batches.jobs:
            job.created -= HOURS
    assert (last.status, desk.sizes()) == (3, [ITEMS, 2, 2, 2])
    desk.batches.seconds, submitting, desk.out = 0, desk.out, desk.home / "waiting"
    waiting = desk.run(desk.model(), "--batch")
    assert last.models["a"]["gaps"] == waiting.models["a"]["gaps"]
    assert "503" in str(last.models["a"]["gaps"])

    desk.batches.script, desk.out = None, submitting
    assert desk.until_it_ends(lambda: last, desk.last_line_of)[-1].status == 0
    assert desk.sizes()[-1] == 2


def test_a_decided_gate_keeps_nothing_for_the_reasons_that_it_left_in_a_batch(desk, noisy):
    write_benchmark(desk.home / "bench", 40)
    desk.server.quality, desk.batches.seconds = {"a": 6, "b": 2}, HOURS

    def gate(name):
        return desk.gate(desk.model("a") + "#pinned", desk.model(name), "--submit-only")

    assert gate("abandoned").status == 3
    assert desk.until_it_ends(lambda: gate("b"), lambda _: gate("b"))[-1].status == 1
    assert desk.batches.jobs[-1].running
    noisy.steps, desk.server.quality["b"] = 10, 9
    assert desk.until_it_ends(lambda: gate("b"), lambda _: gate("b"))[-1].status == 0
