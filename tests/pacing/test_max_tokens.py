import json
import random
from pathlib import Path

import pytest
from aiohttp import web

from benchmarks.simulator import Hosted, Limits
from mtbench_backends.calls import NOTHING
from tests.asking import ask, error, judgments, run, script

TIGHT = Limits(tokens_per_minute=100_000)
PRICED = {"price": (1, 5)}
REAL = Path(__file__).parents[2].parent / "shared/data/judged/mamba/model_judgment"


def max_tokens_sent(sim):
    return [s.body.get("max_completion_tokens") or s.body["max_tokens"] for s in sim.requests[1:]]


def writing(tokens_for):
    """A judge whose replies have the given lengths."""

    async def intercept(request, body):
        prompt, limit = body["messages"][-1]["content"], body["max_completion_tokens"]
        wanted = tokens_for(prompt)
        choice = {
            "message": {"content": "."},
            "finish_reason": "length" if wanted > limit else "stop",
        }
        usage = {"prompt_tokens": len(prompt) // 4, "completion_tokens": min(wanted, limit)}
        await Hosted().generate(min(wanted, limit))
        return web.json_response({"choices": [choice], "usage": usage})

    return intercept


@pytest.mark.parametrize("provider", ["openai", "azure"])
async def test_a_fitted_limit_changes_no_reply(serve, provider):
    requests = judgments(400)
    _, free = await serve(provider)
    expected = await run(free, requests)
    sim, judge = await serve(provider, limits=TIGHT)
    replies = await run(judge, requests)

    assert [(r.text, r.finish) for r in replies] == [(r.text, r.finish) for r in expected]
    assert max_tokens_sent(sim)[0] < 2048
    prompts = [len(seen.body["messages"][0]["content"]) / 4 for seen in sim.requests[1:]]
    # At OpenAI a limit up to the prompt's size is free, and at Azure every token of it counts.
    below = [
        limit < min(2048, prompt)
        for limit, prompt in zip(max_tokens_sent(sim), prompts, strict=True)
    ]
    assert any(below) == (provider == "azure")


@pytest.mark.parametrize(
    ("provider", "name", "count"),
    [("openai", "judge", 20), ("anthropic", "judge", 200), ("openai", "candidate", 200)],
    ids=["the work fits", "the limit is free", "a candidate"],
)
async def test_the_limit_is_left_alone(serve, provider, name, count):
    sim, remote = await serve(provider, name=name, limits=TIGHT)
    await run(remote, judgments(count))
    assert set(max_tokens_sent(sim)) == {2048}


async def test_a_reply_that_was_cut_off_is_asked_for_again_and_both_are_billed(serve):
    sim, judge = await serve("openai", settings={"tpm": 100_000}, intercept=writing(lambda _: 900))
    reply = await judge(ask())
    assert max_tokens_sent(sim) == [768, 2048]
    assert (reply.finish, reply.sent["max_completion_tokens"]) == ("stop", 2048)
    assert (reply.usage.calls, reply.usage.output_tokens) == (2, 768 + 900)


async def test_a_reply_that_outruns_the_full_limit_is_returned_as_cut_off(serve):
    sim, judge = await serve("openai", intercept=writing(lambda _: 5000))
    assert (await judge(ask())).finish == "length"
    assert max_tokens_sent(sim) == [2048]


async def test_one_long_judgment_does_not_lift_the_limit(serve):
    lengths = writing(lambda prompt: 1900 if prompt == "0" else 200)
    sim, judge = await serve("openai", settings={"tpm": 100_000}, intercept=lengths)
    await run(judge, [ask(str(number)) for number in range(150)])
    assert sorted(max_tokens_sent(sim)) == [768] * 150 + [2048]


@pytest.mark.parametrize(("limit", "share_of_time"), [(4096, 0.65), (16_000, 0.2)])
async def test_arena_hards_judgments_are_charged_far_less_than_their_limit(
    serve, limit, share_of_time
):
    draw = random.Random(0)
    lengths = {
        f"{n} " + "x" * draw.randint(4000, 14_000): draw.randint(500, 1500) for n in range(300)
    }
    sim, judge = await serve("openai", settings={"tpm": 400_000})
    sim.intercept = writing(lambda prompt: lengths.get(prompt, 1))
    replies = await run(judge, [ask(prompt, limit) for prompt in lengths])
    assert {(reply.finish, reply.usage.calls) for reply in replies} == {("stop", 1)}
    with_full_limit = 60 * len(lengths) * limit / 400_000
    assert sim.requests[-1].time - sim.requests[0].time < share_of_time * with_full_limit


async def test_a_verdict_of_one_token_gets_no_thinking_budget(serve):
    sim, judge = await serve("openai", settings={"effort": "low"}, thinking_tokens=50)
    await judge(ask(max_tokens=1, logprobs=5))
    assert max_tokens_sent(sim) == [16]


async def test_a_reply_that_reaches_the_models_own_maximum_is_not_paid_for_twice(serve):
    words = "max_tokens is too large: 2048. This model supports at most 30 completion tokens"
    sim, judge = await serve(intercept=script(error(400, words)))
    assert [(await judge(ask())).usage.calls for _ in range(2)] == [1, 1]
    assert len(sim.requests) == 3


async def extra_bill(serve, tokens_by_prompt):
    _, judge = await serve(
        "openai",
        settings={"tpm": 200_000, **PRICED},
        intercept=writing(lambda prompt: tokens_by_prompt.get(prompt, 1)),
    )
    replies = await run(judge, [ask(prompt) for prompt in tokens_by_prompt])
    assert {reply.finish for reply in replies} == {"stop"}
    needed = sum(len(prompt) // 4 + 5 * tokens for prompt, tokens in tokens_by_prompt.items()) / 1e6
    return sum((reply.usage for reply in replies), NOTHING).dollars / needed - 1


@pytest.mark.skipif(not REAL.exists(), reason="needs the published judgments in ../shared")
@pytest.mark.parametrize("wordiness", [1, 2])
async def test_repeats_add_under_three_percent_on_real_judgments(serve, wordiness):
    rows = map(json.loads, (REAL / "gpt-4_single.jsonl").read_bytes().splitlines())
    lengths = {row["user_prompt"]: wordiness * len(row["judgment"]) // 4 for row in rows}
    assert await extra_bill(serve, lengths) < 0.03


async def test_the_limit_grows_for_a_judge_that_always_writes_at_length(serve):
    lengths = {f"{number} " + "x" * 2000: 1000 for number in range(1600)}
    assert await extra_bill(serve, lengths) < 0.03


@pytest.mark.parametrize("provider", ["openai", "anthropic", "vllm"])
async def test_a_judge_that_thinks_gets_a_budget_for_it(serve, activity, provider):
    _, judge = await serve(provider, thinking_tokens=5000)
    reply = await judge(ask())
    assert "[[" in reply.text
    assert reply.sent.get("max_completion_tokens", reply.sent.get("max_tokens")) == 16_384
    assert any("thinks" in notice for notice in activity.notices)


async def test_a_candidate_that_thinks_keeps_the_protocols_limit(serve):
    _, candidate = await serve(name="candidate", thinking_tokens=5000)
    reply = await candidate(ask(max_tokens=1024))
    assert (reply.text, reply.finish, reply.usage.calls) == ("", "length", 1)
