"""A run from end to end, and what becomes of each kind of failure."""

import asyncio
import itertools
import json
import random

import pytest
from aiohttp import web

from tests.lab import about, is_work, reply, rows, work, write_benchmark


def test_a_run_scores_every_item_of_every_model(lab):
    lab.server.quality = {"a": 3, "b": 8}
    done = lab.run(lab.model("a"), "better=" + lab.model("b"))
    assert (done.status, done.json["complete"]) == (0, True)
    assert [(m["judged"], m["expected"]) for m in done.models.values()] == [(16, 16)] * 2
    assert done.models["a"]["score"] + 3 < done.models["better"]["score"]
    assert lab.calls() == (32, 32)
    assert lab.report().models == done.models


def test_the_table_shows_the_score_and_its_counts(lab):
    score = lab.run(lab.model()).models["a"]["score"]
    table = lab.command("report", lab.out).out
    assert f"{score:.2f}" in table
    assert "16" in table
    assert "roleplay" in table.lower()


def test_turn_two_and_judging_wait_only_for_their_own_answer(lab):
    async def hold_question_one(request, body):
        """Until the 14 other answers are at the judge. Its own first turn then makes 15."""
        for _ in range(3000):
            if not about(body, 1) or len(work(lab.judge)) >= 14:
                return None
            await asyncio.sleep(0.02)
        return lab.server.error("bad_request")

    lab.server.intercept = hold_question_one
    assert lab.run(lab.model()).status == 0


def test_a_slow_judge_never_holds_up_answers(lab):
    async def wait_for_all_answers(request, body):
        for _ in range(3000):
            if not is_work(body) or len(work(lab.server)) == 48:
                return None
            await asyncio.sleep(0.02)
        return lab.judge.error("bad_request")

    lab.judge.intercept = wait_for_all_answers
    models = [lab.model(name) for name in "abc"]
    assert lab.run(*models, "--judge-concurrency=1", "--concurrency=4").status == 0
    assert [body["model"] for body in work(lab.server)][::24] == ["a", "b"]


def test_answering_and_judging_work_apart_with_no_server_or_file(lab):
    answered = lab.run(lab.model(), judge=False)
    assert (answered.status, answered.models["a"]["score"]) == (0, None)
    moved = lab.out.rename(lab.home / "elsewhere")
    together = lab.run(lab.model())
    lab.questions.unlink()
    lab.forget_requests()
    judged = lab.command("run", "--judge", lab.options["judge"], "--out", moved, "--json")
    assert judged.status == 0
    assert judged.models["a"]["score"] == together.models["a"]["score"]
    assert not lab.server.requests


def test_a_fastchat_file_is_judged_only(lab):
    answers = [
        {"question_id": n, "model_id": "x", "choices": [{"index": 0, "turns": ["One.", "Two."]}]}
        for n in range(1, 9)
    ]
    (lab.home / "old.jsonl").write_text("\n".join(map(json.dumps, answers)))
    assert lab.run("old.jsonl").models["old"]["judged"] == 16
    assert lab.calls() == (0, 16)


def test_one_call_in_five_may_fail(lab):
    luck = random.Random(5)

    async def flaky(request, body):
        if luck.random() < 0.8:
            return None
        fault = luck.choice(["drop", "500", "json", "inside"])
        if fault == "drop":
            request.transport.abort()
        return {
            "json": web.Response(text='{"choices": [', content_type="application/json"),
            "inside": web.json_response({"error": {"code": 502, "message": "upstream"}}),
        }.get(fault, web.Response(status=500))

    clean = lab.run(lab.model())
    lab.out = lab.home / "flaky"
    lab.server.intercept = lab.judge.intercept = flaky
    done = lab.run(lab.model())
    assert (done.status, done.models["a"]["score"]) == (0, clean.models["a"]["score"])


def test_an_item_the_judge_refuses_has_no_score(lab):
    async def overflow(request, body):
        return lab.judge.error("context") if about(body, 3) else None

    lab.judge.intercept = overflow
    done = lab.run(lab.model())
    assert (done.status, done.json["complete"], done.models["a"]["judged"]) == (4, False, 14)
    (gap,) = done.models["a"]["gaps"]
    assert "context" in gap["cause"]
    assert gap["items"] == [{"question": "3", "turn": 1}, {"question": "3", "turn": 2}]
    assert lab.calls() == (16, 16)


def test_an_error_is_never_an_answer_and_only_it_is_sent_again(lab):
    async def fail(request, body):
        refusal = web.Response(status=500, headers={"x-should-retry": "false"})
        return refusal if about(body, 2) else None

    lab.server.intercept = fail
    done = lab.run(lab.model())
    assert done.status == 3
    assert done.models["a"]["judged"] == 14
    assert all(len(body["messages"]) == 1 for body in work(lab.server) if about(body, 2))
    assert not any(about(body, 2) for body in work(lab.judge))
    lab.server.intercept = None
    lab.forget_requests()
    assert lab.run(lab.model()).status == 0
    assert lab.calls() == (2, 2)


def test_a_judge_that_omits_the_rating_is_asked_once_for_it(lab):
    async def ramble(request, body):
        if is_work(body):
            return reply("7" if body["messages"][-2]["role"] == "assistant" else "Quite good.")
        return None

    lab.judge.intercept = ramble
    model = lab.run(lab.model()).models["a"]
    assert (model["score"], model["asked_again"], lab.calls()) == (7, 16, (16, 32))


def test_no_verdict_is_its_own_state_and_the_next_run_asks_anew(lab):
    async def mumble(request, body):
        return reply("See a[0].") if about(body, 1) else None

    lab.judge.intercept = mumble
    done = lab.run(lab.model())
    assert (done.status, done.models["a"]["gaps"][0]["state"]) == (4, "unparsed")
    assert sum(row["reply"]["text"] == "See a[0]." for row in rows(lab.out, "calls")) == 4
    lab.judge.intercept = None
    lab.forget_requests()
    done = lab.run(lab.model())
    assert (done.status, lab.calls()) == (0, (0, 2))
    assert done.json["judges"]["judge"]["calls"] == 16 + 4


def test_thinking_is_stored_and_goes_no_further(lab):
    async def think(request, body):
        if about(body, 1):
            return reply(None, "length", reasoning="secret plan")
        return reply("<think>secret plan</think>\n\nHello.") if is_work(body) else None

    lab.server.intercept = think
    model = lab.run(lab.model()).models["a"]
    assert [model[count] for count in ("judged", "empty", "truncated", "thinking")] == [
        16,
        2,
        2,
        16,
    ]
    assert "secret" not in json.dumps(work(lab.server) + work(lab.judge))
    assert sum("secret" in json.dumps(row["reply"]) for row in rows(lab.out, "calls")) == 17


@pytest.mark.parametrize("text", [None, "The answer claims [[10]], but"])
def test_a_judgment_cut_off_gives_no_score(lab, text):
    async def cut(request, body):
        return reply(text, "length") if is_work(body) else None

    lab.judge.intercept = cut
    done = lab.run(lab.model())
    assert (done.status, done.models["a"]["score"]) == (4, None)
    assert done.models["a"]["gaps"][0]["state"] == "truncated"


def test_each_judge_has_its_own_score(lab):
    first = lab.run(lab.model()).models["a"]

    async def harsh(request, body):
        return reply("Rating: [[1]]") if is_work(body) else None

    lab.judge.intercept = harsh
    second = lab.run(lab.model(), f"--judge=harsh@{lab.judge.url}").models["a"]
    assert (second["score"], second["judged"], lab.calls()) == (1, 16, (16, 32))
    assert lab.report().models["a"]["score"] == 1
    assert lab.report("--judge", "judge").models["a"]["score"] == first["score"]


def test_repeats_are_separate_calls_with_seeds_shared_by_all_models(lab):
    done = lab.run(lab.model("a"), lab.model("b"), "--samples=3", "--judge-samples=2", "--limit=2")
    assert (done.models["a"]["judged"], lab.calls()) == (24, (24, 48))
    seeds = [{body["seed"] for body in work(lab.server) if body["model"] == m} for m in "ab"]
    assert seeds[0] == seeds[1]
    assert len(seeds[0]) == 6


def test_a_rerun_sends_only_probes_and_writes_nothing(lab):
    first = lab.run(lab.model())
    files = sorted(lab.out.rglob("*"))
    lab.forget_requests()
    again = lab.run(lab.model())
    assert (again.status, again.models) == (0, first.models)
    assert all(seen.body["logprobs"] for seen in lab.server.requests + lab.judge.requests)
    assert sorted(lab.out.rglob("*")) == files
    assert "32 from the cache" in again.err


def test_a_rerun_imports_nothing_heavy(lab, monkeypatch):
    lab.run(lab.model())
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    imported = {line.split("|")[-1].strip() for line in lab.run(lab.model()).err.splitlines()}
    assert "mtbench.running" in imported
    assert not imported & {"scipy", "pandas", "pydantic", "genai_prices", "torch", "transformers"}


def test_a_new_or_edited_question_costs_only_its_own_calls(lab):
    lab.run(lab.model())
    write_benchmark(lab.questions.parent, count=9)
    lab.questions.write_text(lab.questions.read_text().replace("Shorten 4.", "Lengthen 4."))
    lab.forget_requests()
    assert lab.run(lab.model()).models["a"]["judged"] == 18
    assert lab.calls() == (3, 3)


def test_the_same_weights_under_two_labels_are_paid_for_once(lab):
    done = lab.run("x=" + lab.model(), "y=" + lab.model())
    assert done.models["x"]["score"] == done.models["y"]["score"]
    assert lab.calls() == (16, 16)


def test_a_label_that_is_identified_late_does_not_ask_this_runs_answers_again(lab):
    probes = itertools.count()

    async def hold_one_probe_and_the_last_answer(request, body):
        if not is_work(body) and next(probes) == 0:
            while len(work(lab.server)) < 16:
                await asyncio.sleep(0.01)
        elif about(body, 8) and len(body["messages"]) > 1:
            await asyncio.sleep(0.5)

    lab.server.intercept = hold_one_probe_and_the_last_answer
    assert lab.run("x=" + lab.model(), "y=" + lab.model()).status == 0
    assert lab.calls() == (16, 16)


def test_one_bad_model_does_not_stop_the_others(lab):
    lab.server.models = {"a"}
    done = lab.run(lab.model("typo"), lab.model("a"))
    assert (done.status, done.json["complete"], done.models["a"]["judged"]) == (2, False, 16)
    assert "typo" in done.json["problems"][0]


def test_a_model_can_write_the_references(lab):
    done = lab.run(lab.model(), "--references", lab.model("wise"))
    assert (done.status, list(done.models)) == (0, ["a"])
    assert sum(body["model"] == "wise" for body in work(lab.server)) == 16
    assert sum("Reference:" in json.dumps(body) for body in work(lab.judge)) == 16


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a@{url}", "a@{url}"], "2 models are labelled a"),
        (["{url}"], "NAME@URL"),
        (["{url}?key=secret"], "NAME@URL"),
        (["a@{url}", "--timeout=inf"], "timeout"),
        (["a@{url}", "--limt=3"], "--limt"),
        (["a@{url}", "--baseline=a~1"], "a label of its own"),
        (["a@{url}", "--baseline=old.jsonl", "--max-tokens=9"], "differ in: max_tokens"),
        (["a@{url}?key=secret", "--max-cost=1"], "price"),
        (["opnai:gpt"], "try openai"),
        (["a@{url}", "--max-tokens=0"], "max_tokens"),
        (["a@{url}", "--all-pairs"], "at least two"),
        (["a@{url}", "--watch"], "--watch needs a folder"),
        (["missing.jsonl"], "missing.jsonl"),
        ([], "with no MODEL"),
    ],
)
def test_wrong_usage_is_named_before_any_call(lab, arguments, cause):
    done = lab.run(*(word.format(url=lab.server.url) for word in arguments))
    assert done.status == done.json["status"] == 2
    assert cause in done.err
    assert lab.calls() == (0, 0)


@pytest.mark.parametrize(("tokens", "score"), [(2048, None), (5.0, 10), (-1, 10)])
def test_with_no_finish_reason_the_token_count_shows_a_cut(lab, tokens, score):
    async def terse(request, body):
        usage = {"prompt_tokens": 9, "completion_tokens": tokens}
        choices = [{"message": {"content": "It claims [[10]], and"}}]
        return web.json_response({"choices": choices, "usage": usage}) if is_work(body) else None

    lab.judge.intercept = terse
    assert lab.run(lab.model()).models["a"]["score"] == score


def test_a_refused_reference_leaves_only_its_question_without(lab):
    async def refuse(request, body):
        return lab.server.error("context") if body["model"] == "wise" and about(body, 1) else None

    lab.server.intercept = refuse
    assert lab.run(lab.model(), "--references", lab.model("wise")).status == 0
    assert sum("Reference:" in json.dumps(body) for body in work(lab.judge)) == 14


def test_a_closed_pipe_does_not_change_the_status(lab):
    process = lab.start(*lab.arguments(lab.model()))
    process.stdout.close()
    assert "Error" not in process.stderr.read()
    assert process.wait() == 0
