import functools
import re

import anthropic
import openai
import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import ValidationError, convert, json

from benchmarks.simulator import Simulator
from mtbench_backends.calls import Reply, Request
from mtbench_backends.errors import Error, Refused, UsageError
from mtbench_backends.settings import ModelSettings
from mtbench_backends.wire.address import Address
from mtbench_backends.wire.dialects import ANTHROPIC, OPENAI, decode
from mtbench_backends.wire.failures import Response, classify
from mtbench_backends.wire.providers import SERVER
from tests.asking import ask, chat, error, run, script

SYSTEM = {"role": "system", "content": "Be fair."}
USER = {"role": "user", "content": "Rate this."}
JUDGMENT = Request([SYSTEM, USER], 0.0, 2048, seed=3)


def assert_alike(ours, theirs, *headers):
    assert (ours.path, ours.body) == (theirs.path, theirs.body)
    for name in ("Content-Type", *headers):
        assert ours.headers[name] == theirs.headers[name]


@pytest.mark.parametrize("provider", ["openai", "azure"])
async def test_requests_match_the_openai_sdk(serve, provider):
    sim, judge = await serve(provider, key="sk-1", settings={"effort": "none"})
    reply = await judge(JUDGMENT)
    url = sim.url if provider == "openai" else f"{sim.origin}/openai/v1"
    async with openai.AsyncOpenAI(base_url=url, api_key="sk-1") as client:
        theirs = await client.chat.completions.create(
            model="judge",
            messages=[SYSTEM, USER],
            temperature=0,
            max_completion_tokens=2048,
            seed=3,
            reasoning_effort="none",
            prompt_cache_options={"mode": "explicit"},
        )
    assert_alike(*sim.requests[-2:], *["Authorization"] * (provider == "openai"))
    assert reply.text == theirs.choices[0].message.content
    assert reply.usage.output_tokens == theirs.usage.completion_tokens


async def test_requests_match_the_azure_sdk_on_its_older_path(serve, network, monkeypatch):
    sim, _ = await serve("azure", key="sk-1")
    url = f"{sim.origin}/openai/deployments/judge/chat/completions?api-version=2024-10-21"
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", url)
    await network.provider("azure", "judge", ModelSettings())(JUDGMENT)
    async with openai.AsyncAzureOpenAI(
        azure_endpoint=sim.origin, api_key="sk-1", api_version="2024-10-21"
    ) as client:
        await client.chat.completions.create(
            model="judge",
            messages=[SYSTEM, USER],
            temperature=0,
            max_completion_tokens=2048,
            seed=3,
            prompt_cache_options={"mode": "explicit"},
        )
    assert_alike(*sim.requests[-2:], "api-key")


async def test_requests_match_the_anthropic_sdk(serve):
    sim, judge = await serve("anthropic", key="sk-1", settings={"effort": "low"}, thinking_tokens=9)
    reply = await judge(JUDGMENT)
    async with anthropic.AsyncAnthropic(base_url=sim.origin, api_key="sk-1") as client:
        theirs = await client.messages.create(
            model="judge",
            system="Be fair.",
            messages=[USER],
            max_tokens=16_384,
            output_config={"effort": "low"},
        )
    assert_alike(*sim.requests[-2:], "Authorization", "anthropic-version")
    assert (reply.reasoning, reply.text) == (theirs.content[0].thinking, theirs.content[1].text)


@pytest.mark.parametrize(
    ("provider", "rejects"),
    [
        ("openai", ["temperature", "system", "max_completion_tokens"]),
        ("openrouter", ["temperature"]),
        ("deepseek", ["max_tokens"]),
        ("gemini", ["seed", "temperature"]),
        ("vllm", ["system", "top_k", "min_p"]),
    ],
)
async def test_a_rejected_field_is_adapted_once(serve, activity, provider, rejects):
    sim, judge = await serve(provider, rejects=rejects)
    await judge.check()
    replies = await run(judge, [JUDGMENT] * 20)
    assert len(sim.requests) == len(rejects) + 1 + 20
    assert len(activity.notices) == len(rejects)
    assert all(field in " ".join(activity.notices) for field in rejects)

    body = sim.requests[-1].body
    assert replies[-1].sent == {name: value for name, value in body.items() if name != "messages"}
    assert 2048 in (body.get("max_tokens"), body.get("max_completion_tokens"))
    assert "\n\n".join(m["content"] for m in body["messages"]) == "Be fair.\n\nRate this."


async def test_thinking_among_the_parts_of_the_content_gets_a_thinking_budget(network):
    async with Simulator(provider="mistral", thinking_tokens=3000).serving() as sim:
        judge = network.server("judge", sim.url, ModelSettings(), judge=True)
        reply = await judge(JUDGMENT)
    assert (reply.reasoning, reply.finish) == ("Weighing it.", "stop")
    assert reply.answer.endswith("]]")


async def test_calls_in_flight_share_one_adaptation(serve, activity):
    _, model = await serve(rejects=["max_tokens", "temperature"])
    assert all(isinstance(reply, Reply) for reply in await run(model, [ask()] * 20))
    assert len(activity.notices) == 2


async def test_neutral_sampling_values_are_sent(serve):
    _, model = await serve(name="candidate")
    assert (await model(ask(seed=7))).sent == {
        "model": "candidate",
        "temperature": 0,
        "max_tokens": 2048,
        "seed": 7,
        "top_p": 1,
        "top_k": -1,
        "min_p": 0,
        "repetition_penalty": 1,
        "presence_penalty": 0,
        "frequency_penalty": 0,
    }


@pytest.mark.parametrize(
    "response",
    [
        lambda: error(400, "temperature must be at most 2", param="temperature"),
        lambda: error(400, "Unsupported image in: What temperature does water boil at?", param="x"),
        lambda: web.json_response(
            {"detail": [{"loc": ["messages"], "msg": "unknown", "input": {"temperature": 0}}]},
            status=422,
        ),
    ],
)
async def test_temperature_is_not_dropped_for_being_mentioned(serve, response):
    _, model = await serve(intercept=script(response()))
    with pytest.raises(Refused):
        await model(ask())
    assert (await model(ask())).sent["temperature"] == 0


async def test_the_users_fields_pass_through(serve):
    extra = {"top_p": 0.9, "service_tier": "flex", "seed": None}
    _, model = await serve(settings={"extra": extra, "chat_template_kwargs": {"thinking": False}})
    sent = (await model(ask(seed=1))).sent
    assert (sent["top_p"], sent["service_tier"], "seed" in sent) == (0.9, "flex", False)
    assert sent["chat_template_kwargs"] == {"thinking": False}


@pytest.mark.parametrize(
    ("chosen", "field"),
    [({"effort": "low"}, "reasoning_effort"), ({"extra": {"top_k": 5}}, "top_k")],
)
async def test_the_users_fields_are_never_adapted_away(serve, chosen, field):
    _, judge = await serve(settings=chosen, rejects=[field])
    with pytest.raises(UsageError, match=f"your setting of {field}"):
        await judge(ask())


async def test_extra_fields_cannot_raise_max_tokens(serve):
    with pytest.raises(UsageError, match="cannot set max_tokens, n"):
        await serve(settings={"extra": {"n": 4, "max_tokens": 10**6}})


@pytest.mark.parametrize(
    "value",
    [10**24, float("nan"), {1, 2}, "\ud83d", functools.reduce(lambda x, _: [x], range(5000), 1)],
    ids=["huge", "nan", "set", "surrogate", "deep"],
)
def test_extra_fields_that_json_cannot_hold_are_refused(value):
    for name in ("extra", "chat_template_kwargs"):
        with pytest.raises(ValidationError, match=name):
            convert({name: {"x": value}}, ModelSettings)


async def test_numbers_as_keys_are_sent_and_keyed_as_text(serve):
    given = {"extra": {"logit_bias": {50256: -100}}}
    _, model = await serve(settings=given)
    assert (await model(ask())).sent["logit_bias"] == {"50256": -100}
    assert ModelSettings(**given).affecting_replies() == {"extra": {"logit_bias": {"50256": -100}}}


async def test_a_models_own_sampling_is_left_to_it(serve):
    _, model = await serve(name="candidate")
    assert (await model(Request([USER], None, 64))).sent == {"model": "candidate", "max_tokens": 64}


async def test_a_verdict_of_one_token_is_never_sent_without_logprobs(serve):
    for provider in ("openai", "anthropic"):
        sim, judge = await serve(provider, rejects=["logprobs"])
        await judge.check()
        outcomes = await run(judge, [ask(max_tokens=1, logprobs=5)] * 3, every=1)
        assert all("returns no logprobs" in str(outcome) for outcome in outcomes)
        assert all(seen.body["logprobs"] for seen in sim.requests[1:])
        assert not judge.may_give_logprobs


async def test_logprobs_are_read_or_else_done_without(serve, activity):
    _, model = await serve()
    tokens = (await model.probe(ask(max_tokens=4, logprobs=5))).tokens
    assert len(tokens) == 4
    assert all(token.logprob in token.top.values() and len(token.top) > 1 for token in tokens)

    for provider in ("openai", "anthropic"):
        _, model = await serve(provider, rejects=["logprobs"])
        reply = await model.probe(ask(logprobs=5))
        assert (bool(reply.text), reply.tokens) == (True, [])


async def test_a_launched_model_is_shown_by_its_label(network, activity):
    async with Simulator(rejects=["top_k"]).serving() as sim:
        served = {"socket": None, "engine": "vllm", "label": "step-100"}
        reply = await network.launched("model-6835", sim.url, ModelSettings(), **served)(ask())
    assert (reply.sent["model"], activity.notices[0].split()[0]) == ("model-6835", "step-100")


async def test_only_a_launched_vllm_writes_the_frame(network):
    framed = ask(frame=("Rating: [[", "]]"), logprobs=0)
    async with Simulator(intercept=script(chat("7", "length"), chat(), chat())).serving() as sim:
        vllm, transformers = (
            network.launched("m", sim.url, ModelSettings(), socket=None, engine=engine)
            for engine in ("vllm", "transformers")
        )
        reply = await vllm(framed)
        assert (reply.text, reply.finish) == ("Rating: [[7]]", "stop")
        body = sim.requests[0].body
        assert body["messages"][-1] == {"role": "assistant", "content": "Rating: [["}
        assert (body["continue_final_message"], body["add_generation_prompt"]) == (True, False)
        assert body["stop"] == ["]]"]

        assert set((await transformers(framed)).sent) == {
            "model",
            "temperature",
            "top_p",
            "max_tokens",
        }
        assert (await network.server("m", sim.url, ModelSettings())(framed)).text == "Hi."


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (rb'"half \ud83d, whole \ud83d\ude00"', "half \ufffd, whole \U0001f600"),
        (b'"caf\xe9"', "caf\ufffd"),
        (b'"ok", "score": -Infinity', "ok"),
        (b"null", ""),
        (b'[{"type": "thinking", "thinking": []}, {"type": "text", "text": "ok"}]', "ok"),
    ],
)
async def test_odd_text_comes_out_storable(serve, content, text):
    raw = b'{"choices": [{"message": {"content": %s}, "finish_reason": "stop"}]}' % content
    _, model = await serve(intercept=script(web.Response(body=raw)))
    assert json.decode(json.encode(await model(ask())), type=Reply).text == text


KEYS = re.findall(
    r"\w+",
    "choices message content error code detail metadata raw usage prompt_tokens stop_reason type",
)
DOCUMENTS = st.recursive(
    st.none() | st.integers(-9, 600) | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(DOCUMENTS.map(json.encode) | st.binary(), st.sampled_from([200, 400, 403, 429, 500]))
def test_any_body_is_a_reply_or_one_of_our_errors(raw, status):
    for dialect in (OPENAI, ANTHROPIC):
        try:
            assert isinstance(dialect.read(decode(raw)).text, str | None)
        except ValidationError:
            failure = classify(Response(status, {}, raw), Address("http://127.0.0.1", SERVER, None))
            assert isinstance(failure, Error)
            assert str(failure).isprintable()
