"""The simulator stands in for every server in our tests, so the official SDKs must accept it."""

import asyncio
import re
import time
from statistics import mean

import anthropic
import openai
import pytest

from benchmarks.simulator import BatchedEngine, Limits, Simulator, writing

KEY = "sk-test"
HELLO = [{"role": "user", "content": "Hello"}]
OPENAI_DIALECTS = ["vllm", "openai", "azure", "gemini", "openrouter", "deepseek"]


def client(sim, key=KEY):
    options = {"api_key": key, "max_retries": 0, "_strict_response_validation": True}
    if sim.provider == "anthropic":
        return anthropic.Anthropic(base_url=sim.origin, **options)
    if sim.provider == "azure":
        return openai.AzureOpenAI(azure_endpoint=sim.origin, api_version="2024-10-21", **options)
    return openai.OpenAI(base_url=sim.url, **options)


def chat(sim, model="a", messages=HELLO, key=KEY, **fields):
    with client(sim, key) as sdk:
        create = sdk.messages.create if sim.provider == "anthropic" else sdk.chat.completions.create
        return create(model=model, messages=messages, **{"max_tokens": 2048} | fields)


def fail_with(sim, fault):
    async def intercept(request, body):
        return sim.error(fault)

    sim.intercept = intercept


@pytest.mark.parametrize("provider", OPENAI_DIALECTS)
def test_openai_sdk_reads_replies_and_their_cap(provider):
    with Simulator(provider=provider, key=KEY).running() as sim:
        whole, cut = chat(sim), chat(sim, max_tokens=3)
    assert whole.choices[0].finish_reason == "stop"
    assert cut.choices[0].finish_reason == "length"
    assert cut.usage.completion_tokens == 3
    assert whole.choices[0].message.content.startswith(cut.choices[0].message.content)


def test_anthropic_sdk_reads_replies_and_thinking_uses_the_cap():
    with Simulator(provider="anthropic", key=KEY, thinking_tokens=50).running() as sim:
        whole, cut = chat(sim, "judge", system="Be fair."), chat(sim, max_tokens=40)
    assert [block.type for block in whole.content] == ["thinking", "text"]
    assert re.search(r"Rating: \[\[\d+\]\]$", whole.content[1].text)
    assert (cut.stop_reason, [block.type for block in cut.content]) == ("max_tokens", ["thinking"])


@pytest.mark.parametrize(
    ("provider", "fault", "error"),
    [
        ("vllm", "context", openai.BadRequestError),
        ("openai", "no_credit", openai.RateLimitError),
        ("openai", "overloaded", openai.InternalServerError),
        ("azure", "filter", openai.BadRequestError),
        ("gemini", "daily_quota", openai.RateLimitError),
        ("openrouter", "filter", openai.PermissionDeniedError),
        ("anthropic", "no_credit", anthropic.BadRequestError),
        ("anthropic", "spend_limit", anthropic.RateLimitError),
        ("anthropic", "overloaded", anthropic.OverloadedError),
    ],
)
def test_sdks_raise_the_matching_error(provider, fault, error):
    with Simulator(provider=provider).running() as sim, pytest.raises(error):
        fail_with(sim, fault)
        chat(sim)


@pytest.mark.parametrize(
    ("provider", "sdk"), [("openai", openai), ("azure", openai), ("anthropic", anthropic)]
)
def test_keys_and_model_names_are_checked(provider, sdk):
    with Simulator(provider=provider, key=KEY, models={"a"}).running() as sim:
        with pytest.raises(sdk.AuthenticationError):
            chat(sim, key="sk-wrong")
        with pytest.raises(sdk.NotFoundError):
            chat(sim, "retired")


def test_a_rejected_field_is_named():
    with Simulator(provider="openai", rejects={"temperature"}).running() as sim:
        assert chat(sim).choices
        with pytest.raises(openai.BadRequestError) as raised:
            chat(sim, temperature=0)
    assert (raised.value.param, raised.value.code) == ("temperature", "unsupported_value")


@pytest.mark.parametrize(
    ("provider", "admitted"),
    [("openai", 3), ("openrouter", 3), ("azure", 2), ("anthropic", 6), ("gemini", 6)],
)
def test_each_provider_charges_in_its_own_way(provider, admitted):
    thousand_tokens = [{"role": "user", "content": "word" * 1000}]
    sim = Simulator(provider=provider, limits=Limits(tokens_per_minute=6000))
    with sim.running(), pytest.raises((openai.RateLimitError, anthropic.RateLimitError)):
        for _ in range(10):
            chat(sim, messages=thousand_tokens, max_tokens=2000)
    assert (sim.stats.answers, sim.stats.refused) == (admitted, 1)


def test_replies_follow_the_weights_across_a_restart():
    def probe():
        choice = chat(sim, logprobs=True, top_logprobs=20, max_tokens=4).choices[0]
        tops = [top.logprob for token in choice.logprobs.content for top in token.top_logprobs]
        return choice.message.content, tops

    sim = Simulator()
    with sim.running():
        url, first = sim.url, probe()
    with sim.running():
        assert (sim.url, probe()) == (url, first)
        sim.weights["a"] = "trained further"
        text, tops = probe()
    assert text != first[0]
    assert mean(abs(new - old) for new, old in zip(tops, first[1], strict=True)) > 0.06


def test_the_judge_tells_good_weights_from_bad():
    def answers(weights, quality):
        return [writing.answer(weights, quality, [("user", f"Q{n}")], 0) for n in range(80)]

    def verdict(prompt):
        return re.findall(r"\[\[(\w+)\]\]", writing.judgment("judge", [("user", prompt)], 0))[-1]

    good, bad = answers("good", 7), answers("bad", 4)
    assert mean(int(verdict(text)) for text in good) == pytest.approx(7, abs=0.5)
    assert mean(int(verdict(text)) for text in bad) == pytest.approx(4, abs=0.5)
    games = [
        verdict(f"[[A]] or [[B]]? {a} The Start of Assistant B {b}")
        for a, b in zip(bad, good, strict=True)
    ]
    assert games.count("B") > 70


def test_the_engine_queues_what_does_not_fit_and_frees_aborted_sequences():
    async def seconds_for_three():
        engine = BatchedEngine(step_seconds=0.001, sequence_seconds=0, max_sequences=1)
        endless = asyncio.create_task(engine.generate(10**9))
        await asyncio.sleep(0)
        endless.cancel()
        started = time.monotonic()
        await asyncio.wait_for(asyncio.gather(*(engine.generate(20) for _ in range(3))), 30)
        return time.monotonic() - started

    assert asyncio.run(seconds_for_three()) >= 0.06
