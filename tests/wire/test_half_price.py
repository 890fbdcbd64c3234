"""The flex tier, the choice between it and batches, and what else changes only the price."""

import asyncio
import random

import aiohttp
import openai
import pytest

from benchmarks.simulator import Hosted
from mtbench_backends.calls import NOTHING, Reply, Usage
from mtbench_backends.errors import Transient, Unavailable, UsageError
from mtbench_backends.network import Network
from mtbench_backends.settings import CostSettings, ModelSettings, without_prices
from tests.asking import always, ask, chat, judgments, run, script

PRICED = {"price": (10, 50)}


@pytest.fixture
async def halved(activity, clock, tmp_path):
    async with Network(activity, CostSettings(half_price=True), tmp_path) as network:
        yield network


@pytest.mark.parametrize(
    ("provider", "name", "way"),
    [
        ("openai", "gpt-6-sol", "flex"),
        ("openai", "gpt-6.2-sol", "batches"),
        ("azure", "my-deployment", "flex"),
        ("gemini", "gemini-4-hydrogen", "flex"),
        ("openrouter", "openai/gpt-6-sol", "flex"),
        ("anthropic", "claude-sonnet-5-6", "batches"),
    ],
)
async def test_the_payment_mode_is_chosen_and_said(serve, halved, activity, provider, name, way):
    _, judge = await serve(provider, name=name, on=halved)
    assert judge.deferred == (way == "batches")
    assert way in activity.notices[0]


@pytest.mark.parametrize(
    ("provider", "name", "settings"),
    [("deepseek", "deepseek-flash", {}), ("openrouter", "qwen/big", {}), ("vllm", "judge", PRICED)],
)
async def test_where_there_is_no_way_nothing_is_spent(serve, halved, provider, name, settings):
    with pytest.raises(UsageError, match="cannot be called at half price"):
        await serve(provider, name=name, settings=settings, on=halved)


async def test_a_server_of_ones_own_is_called_as_usual(serve, halved):
    _, candidate = await serve(name="candidate", on=halved)
    assert "service_tier" not in (await candidate(ask())).sent


@pytest.mark.parametrize("name", ["judge", "candidate"])
async def test_every_call_is_flex_and_costs_half(serve, halved, name):
    sim, model = await serve("openai", name=name, settings=PRICED, flex_refusals=0.3, on=halved)
    bill = sum((reply.usage for reply in await run(model, judgments(30))), NOTHING) + model.overhead
    assert {seen.body["service_tier"] for seen in sim.requests} == {"flex"}
    listed = (10 * sim.stats.input_tokens + 50 * sim.stats.output_tokens) / 1e6
    assert bill.dollars == pytest.approx(listed / 2)
    assert model.estimate(bill).dollars == pytest.approx(listed / 2)
    assert model.estimate(bill, half_price=False).dollars == pytest.approx(listed)


async def test_an_estimate_has_no_half_price_where_the_provider_has_none(serve):
    _, judge = await serve("deepseek", settings=PRICED)
    assert judge.estimate(Usage(1, 100, 100), half_price=True).dollars is None


async def test_the_tier_that_really_served_a_call_is_priced(serve, halved):
    sim, judge = await serve("openai", settings=PRICED, on=halved)
    await judge.check()
    sim.intercept = script(chat(service_tier="default"), chat(service_tier="flex"))
    first, second = await run(judge, [ask(), ask()], every=1)
    assert (first.usage.dollars, second.usage.dollars) == pytest.approx((350e-6, 175e-6))


async def test_a_reply_that_names_no_tier_has_an_unknown_price(serve, halved, activity):
    sim, judge = await serve("gemini", settings=PRICED, on=halved)
    await judge.check()
    assert (await judge(ask())).usage.dollars > 0  # By its header.
    sim.names_tier = False
    assert {reply.usage.dollars for reply in await run(judge, [ask()] * 20, every=1)} == {None}
    assert "its cost is unknown" in activity.notices[-1]


async def test_geminis_header_shows_a_call_at_full_price(serve, halved):
    sim, judge = await serve("gemini", settings=PRICED, on=halved)
    await judge.check()
    standard = chat()
    standard.headers["X-Gemini-Service-Tier"] = "standard"
    sim.intercept = script(standard)
    assert (await judge(ask())).usage.dollars == pytest.approx(350e-6)


async def test_a_provider_that_only_bills_in_full_gets_no_work(serve, halved):
    in_full = always(lambda: chat(service_tier="default"))
    sim, judge = await serve("openai", intercept=in_full, on=halved)
    assert all("billed at full price" in str(each) for each in await run(judge, [ask()] * 50))
    assert {seen.body["max_completion_tokens"] for seen in sim.requests} == {16}


async def test_a_model_that_rejects_flex_is_never_called_without_it(serve, halved):
    sim, judge = await serve("azure", rejects=["service_tier"], on=halved)
    with pytest.raises(UsageError, match=r"no flex tier.*--batch"):
        await judge(ask())
    assert len(sim.requests) == 1


async def test_a_flex_call_may_take_a_quarter_of_an_hour(serve, halved):
    sim, judge = await serve("openai", pace=Hosted(850, 1e6), on=halved)
    assert (await judge(ask())).text
    assert len(sim.requests) == 2


async def test_a_lack_of_capacity_is_sat_out_for_a_quarter_of_an_hour(serve, halved, clock):
    sim, judge = await serve("openai", on=halved)
    sim.intercept = always(lambda: sim.error("no_capacity") if not 800 < clock() < 820 else None)
    assert (await judge(ask())).text
    await asyncio.sleep(20)
    with pytest.raises((Transient, Unavailable), match="Resource Unavailable"):
        await judge(ask())
    assert 900 < clock() - 820 < 950


@pytest.mark.parametrize("provider", ["openai", "gemini"])
async def test_refused_flex_calls_cost_little_more_than_retrying_each_alone(
    serve, halved, clock, provider
):
    sim, judge = await serve(provider, pace=Hosted(), flex_refusals=0.3, on=halved)
    requests, draw = judgments(480), random.Random(0)

    async def bare(session, request):
        body = {"model": "judge", "messages": request.messages, "service_tier": "flex"}
        for tries in range(99):
            async with session.post(f"{sim.url}/chat/completions", json=body) as response:
                if response.status == 200:
                    return
            await asyncio.sleep(min(8, 0.05 * 2**tries) * draw.uniform(0.5, 1))

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(bare(session, request) for request in requests))
    theirs = clock()
    assert {type(each) for each in await run(judge, requests)} == {Reply}
    assert clock() - theirs < 2 * theirs


async def test_flex_requests_without_cache_writes_match_the_sdk(serve, halved):
    sim, judge = await serve("openai", on=halved)
    request = ask("x" * 8000)
    await judge(request)
    async with openai.AsyncOpenAI(base_url=sim.url, api_key="sk-1") as client:
        fields = {"model": "judge", "messages": request.messages, "temperature": 0}
        theirs = await client.chat.completions.create(
            **fields,
            max_completion_tokens=2048,
            service_tier="flex",
            prompt_cache_options={"mode": "explicit"},
        )
        assert sim.requests[-1].body == sim.requests[-2].body
        assert (theirs.service_tier, sim.stats.cache_write_tokens) == ("flex", 0)
        plain = await client.chat.completions.create(**fields)
    assert plain.usage.prompt_tokens_details.cache_write_tokens == 2000


async def test_a_model_with_no_paid_cache_writes_is_asked_without_the_option(serve, activity):
    _, judge = await serve("openai", rejects=["prompt_cache_options"])
    assert "prompt_cache_options" not in (await judge(ask("x" * 8000))).sent
    assert activity.notices == []


def test_the_price_is_no_part_of_a_models_settings():
    flex = {"effort": "low", "extra": {"service_tier": "flex"}}
    assert ModelSettings(**flex).affecting_replies() == without_prices(flex) == {"effort": "low"}
