"""--cancel-batches stops every batch of the folder, whatever else is named or gone."""

import pytest

from benchmarks.simulator import Simulator
from tests.batching.batch_lab import HOURS, ITEMS, KEY, scores


def states(simulator):
    return [job.state for job in simulator.batches.jobs]


def left_running(lab, *more):
    lab.submitted(*more)
    lab.batches.seconds = HOURS


def cancel(lab, *more, **options):
    return lab.command("run", "--cancel-batches", "--out", lab.out, "--json", *more, **options)


def test_cancelling_needs_no_model_and_keeps_what_was_finished(anywhere, clean):
    lab = anywhere
    left_running(lab)
    cancelled = cancel(lab)
    assert cancelled.status == 0, cancelled.err
    assert f"was cancelled with {ITEMS // 2} of {ITEMS} replies" in cancelled.err
    assert (lab.sizes(), lab.batches.leftovers()) == ([ITEMS], [])
    lab.batches.seconds = 0
    assert scores(lab.run(lab.model(), "--batch")) == clean(lab, "a")
    assert (lab.sizes(), lab.billed()) == ([ITEMS, ITEMS // 2], (ITEMS, 0))


def test_the_senders_command_cancels_with_its_server_gone_and_ends_with_the_rest(lab, clean):
    with Simulator().running() as lab.server:
        left_running(lab)
    cancelled = lab.run(lab.model(), "--submit-only", "--cancel-batches")
    assert (cancelled.status, states(lab.judge)) == (3, ["cancelled"])
    assert lab.report().models["a"]["state"] == "unfinished"
    with lab.server.running():
        runs = lab.until_it_ends(lambda: cancelled, lab.last_line_of)
    assert scores(runs[-1]) == clean(lab, "a")
    assert lab.billed() == (ITEMS, 0)


@pytest.mark.parametrize("judge", [[], ["--judge=anthropic:another", "--judge-key-env=THEIRS"]])
def test_naming_no_judge_or_another_cancels_too_and_sends_no_other_key(lab, judge):
    left_running(lab)
    lab.forget_requests()
    cancel(lab, lab.model(), *judge, env={"THEIRS": "sk-of-another-provider"})
    assert states(lab.judge) == ["cancelled"]
    assert lab.server.requests == lab.judge.requests == []


def test_a_missing_key_stops_only_its_own_providers_batches(lab):
    left_running(lab)
    with Simulator(provider="anthropic").running() as other:
        other.batches.seconds = HOURS
        second = (lab.model(), "--judge=anthropic:judge-2", "--submit-only")
        assert lab.run(*second, env=other.environment).status == 3
        stuck = cancel(lab, env=other.environment | {"ANTHROPIC_API_KEY": ""})
        assert stuck.status == 2 and "ANTHROPIC_API_KEY" in stuck.err
        assert (states(lab.judge), states(other)) == (["cancelled"], ["in_progress"])
        assert cancel(lab, env=other.environment).status == 0
        assert states(other) == ["cancelled"]


def test_the_judges_own_key_is_used(lab):
    left_running(lab)
    keys = {"OPENAI_API_KEY": "sk-wrong", "OURS": KEY}
    assert cancel(lab, "--judge-key-env=OURS", env=keys).status == 0
    assert states(lab.judge) == ["cancelled"]


def test_a_batch_that_may_be_under_another_key_is_not_called_cancelled(lab):
    left_running(lab)
    lab.batches.jobs[0].deleted = True
    stuck = cancel(lab)
    assert stuck.status == 2 and "Use the key that submitted it" in stuck.err
    lab.batches.jobs[0].deleted = False
    assert (cancel(lab).status, states(lab.judge)) == (0, ["cancelled"])


def test_after_an_outage_the_last_line_cancels(lab):
    left_running(lab)

    async def down(request, answer):
        return lab.judge.error("server_error")

    lab.batches.intercept = down
    failed = cancel(lab, "--wait=0")
    assert failed.status == 3
    lab.batches.intercept = None
    assert (lab.last_line_of(failed).status, states(lab.judge)) == (0, ["cancelled"])


def test_a_cancelled_gate_does_not_pass(lab):
    left_running(lab)
    done = lab.gate(lab.model("a"), lab.model("b"), "--cancel-batches", "--junit=gate.xml")
    assert (done.status, states(lab.judge)) == (3, ["cancelled"])
    assert "--cancel-batches" in (lab.home / "gate.xml").read_text()
    assert done.err.splitlines()[-1].startswith(f"mtbench gate {lab.model('a')} {lab.model('b')}")


def test_a_misspelt_folder_is_not_taken_for_one_with_nothing_pending(lab):
    done = cancel(lab)
    assert done.status == 2 and "there is no run folder" in done.err


def given_up(lab):
    """By the sender's command, under another account."""
    left_running(lab)
    with Simulator(provider=lab.judge.provider, key=KEY).running() as other:
        done = lab.run(lab.model(), "--cancel-batches", env=other.environment)
        assert done.status == 3 and "was abandoned" in done.err
        again = cancel(lab, env=other.environment)
        assert again.status == 0 and "does not know the batch" in again.err
    assert states(lab.judge) == ["in_progress"]


@pytest.mark.slow
def test_a_batch_that_was_given_up_is_cancelled_with_the_right_key(anywhere, clean):
    lab = anywhere
    given_up(lab)
    assert (cancel(lab).status, states(lab.judge)) == (0, ["cancelled"])
    assert lab.batches.leftovers() == [] and "no pending batch" in cancel(lab).err
    lab.batches.seconds = 0
    assert scores(lab.run(lab.model(), "--batch")) == clean(lab, "a")
    assert lab.billed() == (ITEMS, 0)


def test_a_batch_that_was_given_up_is_cancelled_after_its_requests_were_sent_again(lab):
    given_up(lab)
    assert lab.run(lab.model()).status == 0
    assert (cancel(lab).status, states(lab.judge)) == (0, ["cancelled"])


@pytest.mark.parametrize(
    ("lab", "state"), [("openai", "in_progress"), ("azure", "cancelled")], indirect=["lab"]
)
def test_days_later_it_is_tried_only_where_batches_do_not_expire(lab, state):
    given_up(lab)
    lab.backdate(days=3)
    assert (cancel(lab).status, states(lab.judge)) == (0, [state])


def test_the_last_line_finishes_though_the_config_file_cancels(lab):
    left_running(lab)
    (lab.home / "cancel.toml").write_text("Cancel-Batches = true\n")
    cancelled = lab.run(lab.model(), "--config=cancel.toml")
    assert (cancelled.status, states(lab.judge)) == (3, ["cancelled"])
    assert lab.last_line_of(cancelled).status == 0


@pytest.mark.parametrize("command", ["run", "gate"])
@pytest.mark.parametrize("named", [True, False])
def test_a_dry_run_names_the_batches_and_leaves_them_alone(lab, command, named):
    left_running(lab)
    lab.forget_requests()
    more = lab.arguments(lab.model("a"), lab.model("b"))[1:] if named else ["--out", lab.out]
    done = lab.command(command, *more, "--cancel-batches", "--dry-run")
    [job] = lab.batches.jobs
    assert (done.status, job.state, lab.server.requests) == (0, "in_progress", [])
    assert f"openai:judge with {ITEMS} requests ({job.id})" in done.err


@pytest.mark.parametrize("more", [[], ["--judge=openai:judge"], ["./gone", "./gone-too"]])
def test_the_gate_cancels_with_no_models_or_no_judge(lab, more):
    left_running(lab)
    done = lab.command("gate", *more, "--cancel-batches", "--out", lab.out)
    assert (done.status, states(lab.judge)) == (0, ["cancelled"]), done.err
    assert done.out.strip() == "No batches are pending."
