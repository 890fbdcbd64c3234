"""Batches from the user's side: the command, its bill, and what it leaves at the provider."""

import asyncio
import shutil
import signal

import pytest
from aiohttp import web

import mtbench
from tests.batching.desk import HOURS, ITEMS, KEY, QUESTIONS, creates, dropped, scores
from tests.lab import about, reply, rows, write_benchmark

at_anthropic = pytest.mark.parametrize("desk", ["anthropic"], indirect=True)
at_azure = pytest.mark.parametrize("desk", ["azure"], indirect=True)


def test_one_batch_gives_the_same_scores_at_half_price_and_leaves_nothing(anywhere, clean):
    desk = anywhere
    done = desk.run(desk.model("a"), desk.model("b"), "--batch")
    assert scores(done) == clean(desk, "a", "b")
    assert (desk.sizes(), desk.billed()) == ([2 * ITEMS], (2 * ITEMS, 0))
    assert desk.batches.leftovers() == []
    judging = [row["reply"] for row in rows(desk.out, "calls") if "judge" in row["identity"]]
    assert sum(each["usage"]["dollars"] for each in judging) == pytest.approx(desk.dollars())
    assert f"a batch of {2 * ITEMS} requests" in done.err
    stored = b"".join(p.read_bytes() for p in (desk.out / "batches").rglob("*.jsonl"))
    assert KEY.encode() not in stored and b"127.0.0.1" not in stored

    desk.batches.intercept = pytest.fail
    assert scores(desk.run(desk.model("a"), desk.model("b"))) == clean(desk, "a", "b")
    assert desk.billed() == (2 * ITEMS, 0)


def test_a_run_submits_and_leaves_and_a_moved_folder_collects(anywhere, clean):
    desk, desk.batches.seconds = anywhere, HOURS
    for _ in range(2):
        left = desk.run(desk.model(), "--submit-only")
        assert left.status == 3
        assert "Run the same command again to collect" in left.err
    desk.out = shutil.move(desk.out, desk.home / "elsewhere")
    desk.batches.seconds = 0
    assert scores(desk.run(desk.model(), "--submit-only")) == clean(desk, "a")
    assert (desk.sizes(), desk.batches.leftovers()) == ([ITEMS], [])


def test_a_run_at_full_price_collects_what_is_pending(desk, clean):
    desk.submitted()
    assert scores(desk.run(desk.model("a"), desk.model("b"))) == clean(desk, "a", "b")
    assert desk.billed() == (ITEMS, ITEMS)


def test_results_that_a_command_did_not_ask_for_are_kept(desk, clean):
    desk.submitted()
    assert scores(desk.run(desk.model("b"), "--batch")) == clean(desk, "b")
    assert desk.batches.leftovers() == []
    assert scores(desk.run(desk.model("a"), "--batch")) == clean(desk, "a")
    assert desk.sizes() == [ITEMS, ITEMS]


def test_ctrl_c_leaves_the_batch_running(desk, clean):
    desk.batches.seconds = HOURS
    job = desk.start(*desk.arguments(desk.model(), "--batch"))
    desk.until(lambda: desk.batches.jobs and desk.batches.jobs[0].state == "in_progress")
    job.send_signal(signal.SIGINT)
    stopped = desk.finish(job)
    assert (stopped.status, desk.batches.jobs[0].state) == (130, "in_progress")
    assert "--cancel-batches" in stopped.err
    desk.batches.seconds = 0
    assert scores(desk.run(desk.model(), "--batch")) == clean(desk, "a")
    assert desk.sizes() == [ITEMS]


@pytest.mark.parametrize("arrived", [True, False])
def test_a_lost_create_call_is_sent_again_only_if_it_never_arrived(anywhere, clean, arrived):
    desk, lost = anywhere, []

    async def lose(request, answer):
        if not creates(request) or lost:
            return await answer(request)
        lost.append(arrived and await answer(request))
        return dropped(request)

    desk.batches.intercept, desk.batches.listed_after = lose, 0.5
    assert scores(desk.run(desk.model(), "--batch")) == clean(desk, "a")
    assert (desk.sizes(), desk.batches.leftovers()) == ([ITEMS], [])


@at_anthropic
def test_a_batch_like_ours_from_another_folder_is_left_alone(desk, clean):
    desk.submitted()

    async def lose(request, answer):
        if creates(request):
            desk.batches.intercept = None
            return dropped(request)
        return await answer(request)

    desk.out, desk.batches.intercept, desk.batches.page = desk.home / "ours", lose, 1
    assert scores(desk.run(desk.model(), "--batch")) == clean(desk, "a")
    assert desk.sizes() == [ITEMS, ITEMS]
    assert desk.batches.leftovers() == [desk.batches.jobs[0].id]


def test_two_jobs_in_one_folder_send_each_request_once(desk, clean):
    assert desk.run(desk.model(), judge=False).status == 0
    desk.batches.seconds = 1
    jobs = [desk.start(*desk.arguments(desk.model(), "--batch")) for _ in range(2)]
    assert [scores(desk.finish(job)) for job in jobs] == [clean(desk, "a")] * 2
    assert desk.sizes() == [ITEMS]


def test_only_the_rest_of_an_expired_batch_is_sent_again(anywhere, clean):
    desk, desk.batches.expiries = anywhere, [0.75]
    done = desk.run(desk.model(), "--batch")
    assert scores(done) == clean(desk, "a") and f"{ITEMS // 4} expired" in done.err
    assert (desk.sizes(), desk.billed()) == ([ITEMS, ITEMS // 4], (ITEMS, 0))


def test_batches_that_always_expire_end_the_run(desk):
    desk.batches.expiries = [0] * 99
    assert desk.run(desk.model(), "--batch").status == 3
    assert desk.sizes() == [ITEMS] * 4


def test_a_short_queue_is_filled_in_turns(anywhere, clean):
    desk, desk.batches.queue_tokens = anywhere, 2500
    done = desk.run(desk.model("a"), desk.model("b"), "--batch")
    assert scores(done) == clean(desk, "a", "b")
    assert "go in turns" in done.err
    assert (desk.billed(), desk.batches.leftovers()) == ((2 * ITEMS, 0), [])


@pytest.mark.parametrize("desk", ["openai", "anthropic"], indirect=True)
def test_a_queue_that_others_fill_is_waited_for(desk, clean):
    desk.batches.queue_tokens, tries = 0, []
    left = desk.run(desk.model(), "--submit-only")
    assert left.status == 3 and "queue has no room" in left.err

    async def free_it(request, answer):
        tries.extend([1] * creates(request))
        desk.batches.queue_tokens = 0 if len(tries) < 8 else None
        return await answer(request)

    desk.batches.intercept = free_it
    assert scores(desk.run(desk.model(), "--batch")) == clean(desk, "a")
    assert desk.billed() == (ITEMS, 0)


def test_credit_that_ends_in_mid_batch_is_named_and_the_successes_are_kept(anywhere, clean):
    desk, desk.batches.credit = anywhere, 3
    broke = desk.run(desk.model(), "--batch")
    assert broke.status == 3 and "add credit" in broke.err
    desk.batches.credit = None
    assert scores(desk.run(desk.model(), "--batch")) == clean(desk, "a")
    assert (desk.sizes(), desk.billed()) == ([ITEMS, ITEMS - 3], (ITEMS, 0))


def test_an_empty_account_can_still_collect(desk, clean):
    desk.submitted()

    async def no_credit(request, body):
        return desk.judge.error("no_credit")

    desk.judge.intercept = no_credit
    assert scores(desk.run(desk.model(), "--batch")) == clean(desk, "a")


def test_a_failure_is_sent_again_and_a_refusal_is_never_a_score(anywhere):
    desk, faults = anywhere, ["server_error"]

    def script(body):
        if about(body, 1):
            return desk.judge.error("context")
        return desk.judge.error(faults.pop()) if faults else None

    desk.batches.script = script
    done = desk.run(desk.model(), "--batch")
    assert done.status == 4 and done.models["a"]["state"] != "complete"
    assert (desk.sizes(), desk.billed()) == ([ITEMS, 1], (ITEMS - 2, 0))


def test_requests_for_missing_verdicts_share_one_batch(desk):
    def script(body):
        return None if any(m["role"] == "assistant" for m in body["messages"]) else reply("Fine.")

    desk.batches.script = script
    assert desk.run(desk.model(), "--batch").status == 0
    assert desk.sizes() == [ITEMS, ITEMS]


def test_best_takes_few_batches(desk):
    write_benchmark(desk.home / "bench", 40)
    desk.server.quality = {"a": 3, "b": 7.9, "c": 8, "d": 4}
    done = desk.run(*map(desk.model, "abcd"), "--batch", "--best=1")
    assert done.status == 0, done.err
    assert len(desk.sizes()) <= 4 and desk.billed()[0] < 4 * 80


def test_a_paid_candidate_takes_one_batch_for_each_turn(anywhere, clean):
    desk = anywhere
    done = desk.run(f"{desk.judge.provider}:a", "--batch")
    assert done.status == 0, done.err
    assert (desk.sizes(), desk.billed()) == ([QUESTIONS, QUESTIONS, ITEMS], (2 * ITEMS, 0))


def test_a_thinking_judge_is_not_cut_off(anywhere, clean):
    desk, desk.judge.thinking_tokens = anywhere, 3000
    assert scores(desk.run(desk.model(), "--batch")) == clean(desk, "a")
    # Only a first batch can tell at Azure, which takes no check.
    assert desk.sizes() == [ITEMS] * (1 + (desk.judge.provider == "azure"))


@at_azure
def test_a_rejected_field_costs_one_batch_once(desk):
    desk.judge.rejects = ["temperature"]
    assert desk.run(desk.model("a"), "--batch").status == 0
    assert desk.run(desk.model("b"), "--batch").status == 0
    assert (desk.sizes(), desk.billed()) == ([ITEMS] * 3, (2 * ITEMS, 0))


@at_azure
def test_a_batch_that_the_provider_will_not_run_says_why(desk):
    desk.judge.models = ["another"]
    done = desk.run(desk.model(), "--batch")
    assert done.status == 2
    assert "not supported by the Batch API" in done.err and "Global-Batch" in done.err
    assert (desk.sizes(), desk.batches.leftovers()) == ([ITEMS], [])


def test_the_spending_cap_counts_what_earlier_runs_left_pending(desk):
    cap = "--max-cost=20"
    desk.submitted(cap)
    [first] = desk.sizes()
    assert 0 < first < ITEMS
    desk.submitted(cap)
    assert desk.sizes() == [first]
    # What a batch did not cost is free again.
    assert desk.run(desk.model(), "--batch", cap).status == 0
    assert desk.dollars() <= 20 and desk.billed() == (ITEMS, 0)


def test_the_spending_cap_ends_a_run(desk):
    done = desk.run(desk.model("a"), desk.model("b"), "--batch", "--max-cost=8")
    assert done.status == 3 and "--max-cost" in done.err
    assert 0 < desk.dollars() <= 8


def test_a_batch_that_the_provider_does_not_know_is_not_paid_for_again_unasked(desk, clean):
    desk.submitted()
    desk.batches.jobs[0].deleted = True
    stuck = desk.run(desk.model(), "--batch")
    assert stuck.status == 2 and "Use the key that sent it" in stuck.err
    assert desk.run(desk.model(), "--cancel-batches").status == 3
    assert desk.sizes() == [ITEMS]
    assert scores(desk.run(desk.model(), "--batch")) == clean(desk, "a")


def test_results_that_lack_billed_replies_are_fetched_again(desk, clean):
    cut = []

    async def shorten(request, answer):
        response = await answer(request)
        if request.path.endswith("/content") and not cut:
            cut.append(request)
            return web.Response(body=response.body.partition(b"\n")[0])
        return response

    desk.batches.intercept = shorten
    assert scores(desk.run(desk.model(), "--batch")) == clean(desk, "a")
    assert cut and desk.sizes() == [ITEMS]


def test_a_key_that_an_error_quotes_is_not_stored(desk):
    desk.batches.script = lambda body: web.json_response({"error": f"Bad: {KEY}"}, status=400)
    done = desk.run(desk.model(), "--batch")
    stored = b"".join(path.read_bytes() for path in desk.out.rglob("*.jsonl"))
    assert b"Bad: " in stored and KEY not in done.err + done.out + stored.decode()


def test_a_race_of_paid_candidates_can_be_run_by_submitting_and_leaving(desk):
    write_benchmark(desk.home / "bench", 40)
    desk.judge.quality, desk.batches.seconds = {"a": 3, "b": 7.9, "c": 8}, HOURS
    models, statuses = [f"openai:{name}" for name in "abc"], []
    while statuses[-1:] != [0] and len(statuses) < 9:
        statuses.append(desk.run(*models, "--submit-only", "--best=1").status)
        for job in desk.batches.jobs:
            job.created -= HOURS
    assert statuses == [3] * 5 + [0]  # Two turns, and three rounds.
    assert desk.billed()[0] < 2 * 3 * 80 and desk.batches.leftovers() == []


def test_the_gate_takes_few_batches(desk):
    write_benchmark(desk.home / "bench", 40)
    desk.server.quality = {"a": 8, "b": 4}
    done = desk.gate(desk.model("a"), desk.model("b"), "--batch", "--mode=pairwise")
    assert done.status == 1, done.err
    assert 0 < len(desk.sizes()) <= 3 and desk.billed()[1] == 0


@pytest.mark.parametrize(
    ("desk", "shown"),
    [("openai", f"0 of {ITEMS} done"), ("anthropic", f"{ITEMS} requests")],
    indirect=["desk"],
)
def test_a_waiting_run_shows_its_progress_where_the_provider_counts(desk, shown, monkeypatch):
    for name, value in desk.judge.environment.items():
        monkeypatch.setenv(name, value)
    desk.batches.seconds, seen = HOURS, []

    def on_progress(progress):
        if progress.waiting and progress.waiting[0].startswith("batches of judge ("):
            seen.append(progress.waiting[0])
            desk.batches.seconds = 0

    job = mtbench.run_async([desk.model()], batch=True, on_progress=on_progress, **desk.options)
    assert asyncio.run(asyncio.wait_for(job, 120)).complete
    assert seen[0] == f"batches of judge ({shown})"


def test_outcomes_that_were_not_copied_are_not_paid_for_again(desk):
    desk.submitted()
    assert desk.run(desk.model("b"), "--batch").status == 0
    [outcomes] = desk.out.glob("batches/*/outcomes")
    shutil.rmtree(outcomes)
    stuck = desk.run(desk.model("a"), "--batch")
    assert stuck.status == 2 and "is missing or damaged" in stuck.err
    assert desk.sizes() == [ITEMS, ITEMS]


@pytest.mark.parametrize("flag", ["--batch", "--judge-concurrency=1"])
def test_a_spending_cap_below_one_call_is_wrong_usage(desk, flag):
    done = desk.run(desk.model(), flag, "--max-cost=2")
    assert done.status == 2 and "raise --max-cost" in done.err
