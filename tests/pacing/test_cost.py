import asyncio
import subprocess
import sys

import pytest
from aiohttp import web
from genai_prices import Usage as Tokens
from genai_prices import calc_price

from benchmarks.simulator import Hosted
from mtbench_backends.calls import NOTHING, Reply, Usage
from mtbench_backends.errors import Unavailable, UsageError
from mtbench_backends.network import Network
from mtbench_backends.settings import CostSettings
from tests.asking import always, ask, chat, hang_up, judgments, run

PRICED = {"price": (10, 50)}


def bill(sim):
    return (10 * sim.stats.input_tokens + 50 * sim.stats.output_tokens) / 1e6


@pytest.mark.parametrize("prompt", [2000, 300_000])
async def test_prices_are_those_of_the_list_with_its_discounts_and_tiers(serve, prompt):
    usage = {
        "prompt_tokens": prompt,
        "completion_tokens": 300,
        "prompt_tokens_details": {"cached_tokens": 1024},
    }
    _, judge = await serve("openai", name="gpt-6-sol", intercept=always(lambda: chat(usage=usage)))
    tokens = Tokens(input_tokens=prompt, output_tokens=300, cache_read_tokens=1024)
    listed = calc_price(tokens, "gpt-6-sol", provider_id="openai").total_price
    assert (await judge(ask())).usage.dollars == pytest.approx(float(listed))


async def test_tokens_that_a_provider_reports_apart_are_counted(serve):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 5}
    message = {"content": [], "stop_reason": "end_turn", "usage": usage}
    _, judge = await serve("anthropic", intercept=always(lambda: web.json_response(message)))
    assert (await judge(ask())).usage.input_tokens == 100

    totals = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}
    _, judge = await serve("gemini", intercept=always(lambda: chat(usage=totals)))
    assert (await judge(ask())).usage.output_tokens == 105


async def test_an_unknown_price_is_not_zero(serve):
    for provider in ("openai", "vllm"):
        _, judge = await serve(provider)
        assert (await judge(ask())).usage.dollars is None
        assert judge.estimate(Usage(1, 100, 100)).dollars is None
    _, judge = await serve("openai", settings=PRICED, intercept=always(lambda: chat(usage=None)))
    assert (await judge(ask())).usage.dollars is None


async def test_replies_and_overhead_add_up_to_the_bill(serve):
    sim, judge = await serve("anthropic", settings=PRICED)
    await asyncio.gather(judge.check(), judge.check(), judge.probe(ask()))
    replies = await run(judge, judgments(10))
    assert judge.overhead.calls == 2
    assert sum((r.usage for r in replies), judge.overhead).dollars == pytest.approx(bill(sim))


async def test_the_budget_is_never_passed_by_any_number_of_models(serve, activity):
    async with Network(activity, CostSettings(max_cost=3)) as capped:
        first = await serve("openai", settings=PRICED, pace=Hosted(), on=capped)
        second = await serve("anthropic", settings=PRICED, pace=Hosted(), on=capped)
        _, free = await serve(on=capped)
        batches = await asyncio.gather(*(run(r, judgments(200)) for _, r in (first, second)))
        assert isinstance(await free(ask()), Reply)

    assert 2.7 < bill(first[0]) + bill(second[0]) <= 3
    assert {type(outcome) for batch in batches for outcome in batch} == {Reply, Unavailable}
    assert "--max-cost" in str(batches[0][-1])
    assert batches[0][-1].paid == NOTHING


def billing(usage_for):
    """A judge that takes a while, and whose true bill is kept in the list."""
    output = []

    async def intercept(request, body):
        tokens, usage = usage_for(body, len(output))
        output.append(tokens)
        await asyncio.sleep(tokens / 70)
        return chat("Fine. " * 100, usage=usage)

    return intercept, output


@pytest.mark.parametrize("dollars", [0.5, 5])
@pytest.mark.parametrize("check_thinks", [0, 200])
async def test_thinking_billed_beyond_max_tokens_does_not_pass_the_budget(
    serve, activity, dollars, check_thinks
):
    def usage_for(body, number):
        tokens = 10 + (5000 + number * 997 % 4000 if number else check_thinks)
        return tokens, {"prompt_tokens": 9, "completion_tokens": 10, "total_tokens": 9 + tokens}

    intercept, output = billing(usage_for)
    async with Network(activity, CostSettings(max_cost=dollars)) as capped:
        settings = {"price": (0, 10)}
        _, model = await serve(name="candidate", settings=settings, intercept=intercept, on=capped)
        outcomes = await run(model, [ask(max_tokens=1024)] * 200)
    assert 0.5 * dollars < sum(output) * 10e-6 <= dollars
    assert type(outcomes[-1]) is Unavailable


@pytest.mark.parametrize("told", [{}, {"completion_tokens": None}, {"completion_tokens": 0}])
async def test_a_missing_count_is_unknown_and_counts_as_all_of_max_tokens(serve, activity, told):
    intercept, output = billing(lambda body, _: (body["max_tokens"], {"prompt_tokens": 9} | told))
    async with Network(activity, CostSettings(max_cost=0.5)) as capped:
        _, judge = await serve(settings=PRICED, intercept=intercept, on=capped)
        first, *_ = await run(judge, [ask()] * 50)
    assert 0.3 < sum(output) * 50e-6 <= 0.5
    assert (first.usage.dollars, first.usage.output_tokens) == (None, 150)


async def test_a_large_budget_slows_nothing(serve, activity):
    async with Network(activity, CostSettings(max_cost=50)) as capped:
        sim, judge = await serve(settings={"price": (1, 5)}, pace=Hosted(), on=capped)
        await run(judge, judgments(300))
    assert sim.stats.peak_in_flight == 300


async def test_an_attempt_whose_bill_we_never_saw_counts_in_full(serve, activity):
    async def works_then_drops(request, body):
        return hang_up(request)

    async with Network(activity, CostSettings(max_cost=0.35)) as capped:
        sim, judge = await serve("openai", settings=PRICED, on=capped)
        await judge.check()
        sim.intercept = works_then_drops
        with pytest.raises(Unavailable, match="spending limit"):
            await judge(ask())
    assert len(sim.requests) == 1 + 3


async def test_a_budget_is_refused_when_the_price_is_unknown(serve, activity):
    async with Network(activity, CostSettings(max_cost=0)) as capped:
        with pytest.raises(UsageError, match="--judge-price"):
            await serve("openai", on=capped)


def test_a_run_that_makes_no_call_imports_nothing_heavy():
    code = """if True:
        import os, sys
        from mtbench_backends.activity import Activity
        from mtbench_backends.settings import ModelSettings
        from mtbench_backends.network import Network

        os.environ["OPENAI_BASE_URL"] = "http://127.0.0.1:1/v1"
        Network(Activity()).provider("openai", "gpt-6-sol", ModelSettings(), judge=True).expect(9)
        print(*{"genai_prices", "pydantic", "aiohttp"} & sys.modules.keys())
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
