"""Batches from the user's side: the command, its bill, and what it leaves at the provider."""

import asyncio
import shutil
import signal

import pytest
from aiohttp import web

import mtbench
from tests.batching.batch_lab import HOURS, ITEMS, KEY, QUESTIONS, creates, dropped, scores
from tests.lab import about, reply, rows, write_benchmark

at_anthropic = pytest.mark.parametrize("lab", ["anthropic"], indirect=True)
at_azure = pytest.mark.parametrize("lab", ["azure"], indirect=True)


def test_one_batch_gives_the_same_scores_at_half_price_and_leaves_nothing(anywhere, clean):
    lab = anywhere
    done = lab.run(lab.model("a"), lab.model("b"), "--batch")
    assert scores(done) == clean(lab, "a", "b")
    assert (lab.sizes(), lab.billed()) == ([2 * ITEMS], (2 * ITEMS, 0))
    assert lab.batches.leftovers() == []
    judging = [row["reply"] for row in rows(lab.out, "calls") if "judge" in row["identity"]]
    assert sum(each["usage"]["dollars"] for each in judging) == pytest.approx(lab.dollars())
    assert f"a batch of {2 * ITEMS} requests" in done.err
    stored = b"".join(p.read_bytes() for p in (lab.out / "batches").rglob("*.jsonl"))
    assert KEY.encode() not in stored and b"127.0.0.1" not in stored

    lab.batches.intercept = pytest.fail
    assert scores(lab.run(lab.model("a"), lab.model("b"))) == clean(lab, "a", "b")
    assert lab.billed() == (2 * ITEMS, 0)


def test_a_run_submits_and_leaves_and_a_moved_folder_collects(anywhere, clean):
    lab, lab.batches.seconds = anywhere, HOURS
    for _ in range(2):
        left = lab.run(lab.model(), "--submit-only")
        assert left.status == 3
        assert "Run the same command again to collect" in left.err
    lab.out = shutil.move(lab.out, lab.home / "elsewhere")
    lab.batches.seconds = 0
    assert scores(lab.run(lab.model(), "--submit-only")) == clean(lab, "a")
    assert (lab.sizes(), lab.batches.leftovers()) == ([ITEMS], [])


def test_a_run_at_full_price_collects_what_is_pending(lab, clean):
    lab.submitted()
    assert scores(lab.run(lab.model("a"), lab.model("b"))) == clean(lab, "a", "b")
    assert lab.billed() == (ITEMS, ITEMS)


def test_results_that_a_command_did_not_ask_for_are_kept(lab, clean):
    lab.submitted()
    assert scores(lab.run(lab.model("b"), "--batch")) == clean(lab, "b")
    assert lab.batches.leftovers() == []
    assert scores(lab.run(lab.model("a"), "--batch")) == clean(lab, "a")
    assert lab.sizes() == [ITEMS, ITEMS]


def test_ctrl_c_leaves_the_batch_running(lab, clean):
    lab.batches.seconds = HOURS
    job = lab.start(*lab.arguments(lab.model(), "--batch"))
    lab.until(lambda: lab.batches.jobs and lab.batches.jobs[0].state == "in_progress")
    job.send_signal(signal.SIGINT)
    stopped = lab.finish(job)
    assert (stopped.status, lab.batches.jobs[0].state) == (130, "in_progress")
    assert "--cancel-batches" in stopped.err
    lab.batches.seconds = 0
    assert scores(lab.run(lab.model(), "--batch")) == clean(lab, "a")
    assert lab.sizes() == [ITEMS]


@pytest.mark.parametrize("arrived", [True, False])
@pytest.mark.slow
def test_a_lost_create_call_is_sent_again_only_if_it_never_arrived(anywhere, clean, arrived):
    lab, lost = anywhere, []

    async def lose(request, answer):
        if not creates(request) or lost:
            return await answer(request)
        lost.append(arrived and await answer(request))
        return dropped(request)

    lab.batches.intercept, lab.batches.listed_after = lose, 0.5
    assert scores(lab.run(lab.model(), "--batch")) == clean(lab, "a")
    assert (lab.sizes(), lab.batches.leftovers()) == ([ITEMS], [])


@at_anthropic
def test_a_batch_like_ours_from_another_folder_is_left_alone(lab, clean):
    lab.submitted()

    async def lose(request, answer):
        if creates(request):
            lab.batches.intercept = None
            return dropped(request)
        return await answer(request)

    lab.out, lab.batches.intercept, lab.batches.page = lab.home / "ours", lose, 1
    assert scores(lab.run(lab.model(), "--batch")) == clean(lab, "a")
    assert lab.sizes() == [ITEMS, ITEMS]
    assert lab.batches.leftovers() == [lab.batches.jobs[0].id]


def test_two_jobs_in_one_folder_send_each_request_once(lab, clean):
    assert lab.run(lab.model(), judge=False).status == 0
    lab.batches.seconds = 1
    jobs = [lab.start(*lab.arguments(lab.model(), "--batch")) for _ in range(2)]
    assert [scores(lab.finish(job)) for job in jobs] == [clean(lab, "a")] * 2
    assert lab.sizes() == [ITEMS]


def test_only_the_rest_of_an_expired_batch_is_sent_again(anywhere, clean):
    lab, lab.batches.expiries = anywhere, [0.75]
    done = lab.run(lab.model(), "--batch")
    assert scores(done) == clean(lab, "a") and f"{ITEMS // 4} expired" in done.err
    assert (lab.sizes(), lab.billed()) == ([ITEMS, ITEMS // 4], (ITEMS, 0))


def test_batches_that_always_expire_end_the_run(lab):
    lab.batches.expiries = [0] * 99
    assert lab.run(lab.model(), "--batch").status == 3
    assert lab.sizes() == [ITEMS] * 4


@pytest.mark.slow
def test_a_short_queue_is_filled_in_turns(anywhere, clean):
    lab, lab.batches.queue_tokens = anywhere, 2500
    done = lab.run(lab.model("a"), lab.model("b"), "--batch")
    assert scores(done) == clean(lab, "a", "b")
    assert "submitted as earlier ones finish" in done.err
    assert (lab.billed(), lab.batches.leftovers()) == ((2 * ITEMS, 0), [])


@pytest.mark.parametrize("lab", ["openai", "anthropic"], indirect=True)
@pytest.mark.slow
def test_a_queue_that_others_fill_is_waited_for(lab, clean):
    lab.batches.queue_tokens, tries = 0, []
    left = lab.run(lab.model(), "--submit-only")
    assert left.status == 3 and "queue is full" in left.err

    async def free_it(request, answer):
        tries.extend([1] * creates(request))
        lab.batches.queue_tokens = 0 if len(tries) < 8 else None
        return await answer(request)

    lab.batches.intercept = free_it
    assert scores(lab.run(lab.model(), "--batch")) == clean(lab, "a")
    assert lab.billed() == (ITEMS, 0)


def test_credit_that_ends_in_mid_batch_is_named_and_the_successes_are_kept(anywhere, clean):
    lab, lab.batches.credit = anywhere, 3
    broke = lab.run(lab.model(), "--batch")
    assert broke.status == 3 and "add credit" in broke.err
    lab.batches.credit = None
    assert scores(lab.run(lab.model(), "--batch")) == clean(lab, "a")
    assert (lab.sizes(), lab.billed()) == ([ITEMS, ITEMS - 3], (ITEMS, 0))


def test_an_empty_account_can_still_collect(lab, clean):
    lab.submitted()

    async def no_credit(request, body):
        return lab.judge.error("no_credit")

    lab.judge.intercept = no_credit
    assert scores(lab.run(lab.model(), "--batch")) == clean(lab, "a")


def test_a_failure_is_sent_again_and_a_refusal_is_never_a_score(anywhere):
    lab, faults = anywhere, ["server_error"]

    def script(body):
        if about(body, 1):
            return lab.judge.error("context")
        return lab.judge.error(faults.pop()) if faults else None

    lab.batches.script = script
    done = lab.run(lab.model(), "--batch")
    assert done.status == 4 and done.models["a"]["state"] != "complete"
    assert (lab.sizes(), lab.billed()) == ([ITEMS, 1], (ITEMS - 2, 0))


def test_requests_for_missing_verdicts_share_one_batch(lab):
    def script(body):
        return None if any(m["role"] == "assistant" for m in body["messages"]) else reply("Fine.")

    lab.batches.script = script
    assert lab.run(lab.model(), "--batch").status == 0
    assert lab.sizes() == [ITEMS, ITEMS]


def test_best_takes_few_batches(lab):
    write_benchmark(lab.home / "bench", 40)
    lab.server.quality = {"a": 3, "b": 7.9, "c": 8, "d": 4}
    done = lab.run(*map(lab.model, "abcd"), "--batch", "--best=1")
    assert done.status == 0, done.err
    assert len(lab.sizes()) <= 4 and lab.billed()[0] < 4 * 80


@pytest.mark.slow
def test_a_paid_candidate_takes_one_batch_for_each_turn(anywhere, clean):
    lab = anywhere
    done = lab.run(f"{lab.judge.provider}:a", "--batch")
    assert done.status == 0, done.err
    assert (lab.sizes(), lab.billed()) == ([QUESTIONS, QUESTIONS, ITEMS], (2 * ITEMS, 0))


def test_a_thinking_judge_is_not_cut_off(anywhere, clean):
    lab, lab.judge.thinking_tokens = anywhere, 3000
    assert scores(lab.run(lab.model(), "--batch")) == clean(lab, "a")
    # Only a first batch can tell at Azure, which takes no check.
    assert lab.sizes() == [ITEMS] * (1 + (lab.judge.provider == "azure"))


@at_azure
def test_a_rejected_field_costs_one_batch_once(lab):
    lab.judge.rejects = ["temperature"]
    assert lab.run(lab.model("a"), "--batch").status == 0
    assert lab.run(lab.model("b"), "--batch").status == 0
    assert (lab.sizes(), lab.billed()) == ([ITEMS] * 3, (2 * ITEMS, 0))


@at_azure
def test_a_batch_that_the_provider_will_not_run_says_why(lab):
    lab.judge.models = ["another"]
    done = lab.run(lab.model(), "--batch")
    assert done.status == 2
    assert "not supported by the Batch API" in done.err and "Global-Batch" in done.err
    assert (lab.sizes(), lab.batches.leftovers()) == ([ITEMS], [])


def test_the_spending_cap_counts_what_earlier_runs_left_pending(lab):
    cap = "--max-cost=20"
    lab.submitted(cap)
    [first] = lab.sizes()
    assert 0 < first < ITEMS
    lab.submitted(cap)
    assert lab.sizes() == [first]
    # What a batch did not cost is free again.
    assert lab.run(lab.model(), "--batch", cap).status == 0
    assert lab.dollars() <= 20 and lab.billed() == (ITEMS, 0)


@pytest.mark.slow
def test_the_spending_cap_ends_a_run(lab):
    done = lab.run(lab.model("a"), lab.model("b"), "--batch", "--max-cost=8")
    assert done.status == 3 and "--max-cost" in done.err
    assert 0 < lab.dollars() <= 8


def test_a_batch_that_the_provider_does_not_know_is_not_paid_for_again_unasked(lab, clean):
    lab.submitted()
    lab.batches.jobs[0].deleted = True
    stuck = lab.run(lab.model(), "--batch")
    assert stuck.status == 2 and "Use the key that submitted it" in stuck.err
    assert lab.run(lab.model(), "--cancel-batches").status == 3
    assert lab.sizes() == [ITEMS]
    assert scores(lab.run(lab.model(), "--batch")) == clean(lab, "a")


def test_results_that_lack_billed_replies_are_fetched_again(lab, clean):
    cut = []

    async def shorten(request, answer):
        response = await answer(request)
        if request.path.endswith("/content") and not cut:
            cut.append(request)
            return web.Response(body=response.body.partition(b"\n")[0])
        return response

    lab.batches.intercept = shorten
    assert scores(lab.run(lab.model(), "--batch")) == clean(lab, "a")
    assert cut and lab.sizes() == [ITEMS]


def test_a_key_that_an_error_quotes_is_not_stored(lab):
    lab.batches.script = lambda body: web.json_response({"error": f"Bad: {KEY}"}, status=400)
    done = lab.run(lab.model(), "--batch")
    stored = b"".join(path.read_bytes() for path in lab.out.rglob("*.jsonl"))
    assert b"Bad: " in stored and KEY not in done.err + done.out + stored.decode()


def test_a_race_of_paid_candidates_can_be_run_by_submitting_and_leaving(lab):
    write_benchmark(lab.home / "bench", 40)
    lab.judge.quality, lab.batches.seconds = {"a": 3, "b": 7.9, "c": 8}, HOURS
    models, statuses = [f"openai:{name}" for name in "abc"], []
    while statuses[-1:] != [0] and len(statuses) < 9:
        statuses.append(lab.run(*models, "--submit-only", "--best=1").status)
        for job in lab.batches.jobs:
            job.created -= HOURS
    assert statuses == [3] * 5 + [0]  # Two turns, and three rounds.
    assert lab.billed()[0] < 2 * 3 * 80 and lab.batches.leftovers() == []


def test_the_gate_takes_few_batches(lab):
    write_benchmark(lab.home / "bench", 40)
    lab.server.quality = {"a": 8, "b": 4}
    done = lab.gate(lab.model("a"), lab.model("b"), "--batch", "--mode=pairwise")
    assert done.status == 1, done.err
    assert 0 < len(lab.sizes()) <= 3 and lab.billed()[1] == 0


@pytest.mark.parametrize(
    ("lab", "shown"),
    [("openai", f"0 of {ITEMS} done"), ("anthropic", f"{ITEMS} requests")],
    indirect=["lab"],
)
def test_a_waiting_run_shows_its_progress_where_the_provider_counts(lab, shown, monkeypatch):
    for name, value in lab.judge.environment.items():
        monkeypatch.setenv(name, value)
    lab.batches.seconds, seen = HOURS, []

    def on_progress(progress):
        if progress.waiting and progress.waiting[0].startswith("batches of judge ("):
            seen.append(progress.waiting[0])
            lab.batches.seconds = 0

    job = mtbench.run_async([lab.model()], batch=True, on_progress=on_progress, **lab.options)
    assert asyncio.run(asyncio.wait_for(job, 120)).complete
    assert seen[0] == f"batches of judge ({shown})"


def test_outcomes_that_were_not_copied_are_not_paid_for_again(lab):
    lab.submitted()
    assert lab.run(lab.model("b"), "--batch").status == 0
    [outcomes] = lab.out.glob("batches/*/outcomes")
    shutil.rmtree(outcomes)
    stuck = lab.run(lab.model("a"), "--batch")
    assert stuck.status == 2 and "is missing or damaged" in stuck.err
    assert lab.sizes() == [ITEMS, ITEMS]


@pytest.mark.parametrize("flag", ["--batch", "--judge-concurrency=1"])
def test_a_spending_cap_below_one_call_is_wrong_usage(lab, flag):
    done = lab.run(lab.model(), flag, "--max-cost=2")
    assert done.status == 2 and "raise --max-cost" in done.err
