"""--cancel-batches stops every batch of the folder, whatever else is named or gone."""

import pytest

from benchmarks.simulator import Simulator
from tests.batching.desk import HOURS, ITEMS, KEY, scores


def states(simulator):
    return [job.state for job in simulator.batches.jobs]


def left_running(desk, *more):
    desk.submitted(*more)
    desk.batches.seconds = HOURS


def cancel(desk, *more, **options):
    return desk.command("run", "--cancel-batches", "--out", desk.out, "--json", *more, **options)


def test_cancelling_needs_no_model_and_keeps_what_was_finished(anywhere, clean):
    desk = anywhere
    left_running(desk)
    cancelled = cancel(desk)
    assert cancelled.status == 0, cancelled.err
    assert f"was cancelled with {ITEMS // 2} of {ITEMS} replies" in cancelled.err
    assert (desk.sizes(), desk.batches.leftovers()) == ([ITEMS], [])
    desk.batches.seconds = 0
    assert scores(desk.run(desk.model(), "--batch")) == clean(desk, "a")
    assert (desk.sizes(), desk.billed()) == ([ITEMS, ITEMS // 2], (ITEMS, 0))


def test_the_senders_command_cancels_with_its_server_gone_and_ends_with_the_rest(desk, clean):
    with Simulator().running() as desk.server:
        left_running(desk)
    cancelled = desk.run(desk.model(), "--submit-only", "--cancel-batches")
    assert (cancelled.status, states(desk.judge)) == (3, ["cancelled"])
    assert desk.report().models["a"]["state"] == "unfinished"
    with desk.server.running():
        runs = desk.until_it_ends(lambda: cancelled, desk.last_line_of)
    assert scores(runs[-1]) == clean(desk, "a")
    assert desk.billed() == (ITEMS, 0)


@pytest.mark.parametrize("judge", [[], ["--judge=anthropic:another", "--judge-key-env=THEIRS"]])
def test_naming_no_judge_or_another_cancels_too_and_sends_no_other_key(desk, judge):
    left_running(desk)
    desk.forget_requests()
    cancel(desk, desk.model(), *judge, env={"THEIRS": "sk-of-another-provider"})
    assert states(desk.judge) == ["cancelled"]
    assert desk.server.requests == desk.judge.requests == []


def test_a_missing_key_stops_only_its_own_providers_batches(desk):
    left_running(desk)
    with Simulator(provider="anthropic").running() as other:
        other.batches.seconds = HOURS
        second = (desk.model(), "--judge=anthropic:judge-2", "--submit-only")
        assert desk.run(*second, env=other.environment).status == 3
        stuck = cancel(desk, env=other.environment | {"ANTHROPIC_API_KEY": ""})
        assert stuck.status == 2 and "ANTHROPIC_API_KEY" in stuck.err
        assert (states(desk.judge), states(other)) == (["cancelled"], ["in_progress"])
        assert cancel(desk, env=other.environment).status == 0
        assert states(other) == ["cancelled"]


def test_the_judges_own_key_is_used(desk):
    left_running(desk)
    keys = {"OPENAI_API_KEY": "sk-wrong", "OURS": KEY}
    assert cancel(desk, "--judge-key-env=OURS", env=keys).status == 0
    assert states(desk.judge) == ["cancelled"]


def test_a_batch_that_may_be_under_another_key_is_not_called_cancelled(desk):
    left_running(desk)
    desk.batches.jobs[0].deleted = True
    stuck = cancel(desk)
    assert stuck.status == 2 and "Use the key that sent it" in stuck.err
    desk.batches.jobs[0].deleted = False
    assert (cancel(desk).status, states(desk.judge)) == (0, ["cancelled"])


def test_after_an_outage_the_last_line_cancels(desk):
    left_running(desk)

    async def down(request, answer):
        return desk.judge.error("server_error")

    desk.batches.intercept = down
    failed = cancel(desk, "--wait=0")
    assert failed.status == 3
    desk.batches.intercept = None
    assert (desk.last_line_of(failed).status, states(desk.judge)) == (0, ["cancelled"])


def test_a_cancelled_gate_does_not_pass(desk):
    left_running(desk)
    done = desk.gate(desk.model("a"), desk.model("b"), "--cancel-batches", "--junit=gate.xml")
    assert (done.status, states(desk.judge)) == (3, ["cancelled"])
    assert "--cancel-batches" in (desk.home / "gate.xml").read_text()
    assert done.err.splitlines()[-1].startswith(f"mtbench gate {desk.model('a')} {desk.model('b')}")


def test_a_misspelt_folder_is_not_taken_for_one_with_nothing_pending(desk):
    done = cancel(desk)
    assert done.status == 2 and "there is no run folder" in done.err


def given_up(desk):
    """By the sender's command, under another account."""
    left_running(desk)
    with Simulator(provider=desk.judge.provider, key=KEY).running() as other:
        done = desk.run(desk.model(), "--cancel-batches", env=other.environment)
        assert done.status == 3 and "given up" in done.err
        again = cancel(desk, env=other.environment)
        assert again.status == 0 and "does not know the batch" in again.err
    assert states(desk.judge) == ["in_progress"]


def test_a_batch_that_was_given_up_is_cancelled_with_the_right_key(anywhere, clean):
    desk = anywhere
    given_up(desk)
    assert (cancel(desk).status, states(desk.judge)) == (0, ["cancelled"])
    assert desk.batches.leftovers() == [] and "no pending batch" in cancel(desk).err
    desk.batches.seconds = 0
    assert scores(desk.run(desk.model(), "--batch")) == clean(desk, "a")
    assert desk.billed() == (ITEMS, 0)


def test_a_batch_that_was_given_up_is_cancelled_after_its_requests_were_sent_again(desk):
    given_up(desk)
    assert desk.run(desk.model()).status == 0
    assert (cancel(desk).status, states(desk.judge)) == (0, ["cancelled"])


@pytest.mark.parametrize(
    ("desk", "state"), [("openai", "in_progress"), ("azure", "cancelled")], indirect=["desk"]
)
def test_days_later_it_is_tried_only_where_batches_do_not_expire(desk, state):
    given_up(desk)
    desk.backdate(days=3)
    assert (cancel(desk).status, states(desk.judge)) == (0, [state])


def test_the_last_line_finishes_though_the_config_file_cancels(desk):
    left_running(desk)
    (desk.home / "cancel.toml").write_text("Cancel-Batches = true\n")
    cancelled = desk.run(desk.model(), "--config=cancel.toml")
    assert (cancelled.status, states(desk.judge)) == (3, ["cancelled"])
    assert desk.last_line_of(cancelled).status == 0


@pytest.mark.parametrize("command", ["run", "gate"])
@pytest.mark.parametrize("named", [True, False])
def test_a_dry_run_names_the_batches_and_leaves_them_alone(desk, command, named):
    left_running(desk)
    desk.forget_requests()
    more = desk.arguments(desk.model("a"), desk.model("b"))[1:] if named else ["--out", desk.out]
    done = desk.command(command, *more, "--cancel-batches", "--dry-run")
    [job] = desk.batches.jobs
    assert (done.status, job.state, desk.server.requests) == (0, "in_progress", [])
    assert f"openai:judge with {ITEMS} requests ({job.id})" in done.err


@pytest.mark.parametrize("more", [[], ["--judge=openai:judge"], ["./gone", "./gone-too"]])
def test_the_gate_cancels_with_no_models_or_no_judge(desk, more):
    left_running(desk)
    done = desk.command("gate", *more, "--cancel-batches", "--out", desk.out)
    assert (done.status, states(desk.judge)) == (0, ["cancelled"]), done.err
    assert done.out.strip() == "Nothing is pending."
