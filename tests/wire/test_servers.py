"""What the common servers say when a request does not suit them, in their own words."""

import asyncio

import pytest
from aiohttp import web

from mtbench_backends.calls import Reply, Request
from mtbench_backends.errors import Refused, UsageError
from tests.asking import ask, chat, error, run, script

SYSTEM = {"role": "system", "content": "Be fair."}
JUDGMENT = Request([SYSTEM, {"role": "user", "content": "Rate this."}], 0.0, 2048)
VLLM = "This model's maximum context length is 2500 tokens"
SGLANG = "Requested token count exceeds the model's maximum context length of 2500 tokens"
TGI = "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 2500"
ASKED = "You requested a total of 4048 tokens"


@pytest.mark.parametrize(
    ("words", "max_tokens"),
    [
        (f"{VLLM}. However, you requested 4048 tokens (2000 in the messages, 2048 in", 500),
        (f"'max_tokens' is too large: 2048. {VLLM} and your request has 2000 input tokens", 500),
        (f"{VLLM}. You requested 2048 output tokens and have at least 453 input tokens", None),
        ("max_tokens=2048 cannot be greater than max_model_len=max_total_tokens=1024.", None),
        (f"{SGLANG}. {ASKED}: 2000 tokens from the input messages and 2048 tokens for", 500),
        (f"{SGLANG}. {ASKED}: 452 tokens from the input messages and 2048 tokens for", 2047),
        (SGLANG, None),
        (f"{TGI}. Given: 2000 `inputs` tokens and 2048 `max_new_tokens`", 500),
        ("input length and `max_tokens` exceed context limit: 2000 + 2048 > 2500", 500),
        ("max_tokens is too large: 2048. This model supports at most 1000 completion tokens", 1000),
        ("Input validation error: `max_new_tokens` must be <= 1000. Given: 2048", 1000),
        ("max_tokens: 2048 > 1000, which is the maximum allowed number of output tokens", 1000),
        ("Invalid max_tokens value, the valid range of max_tokens is [1, 1000]", 1000),
    ],
)
async def test_max_tokens_that_cannot_fit_is_lowered(serve, words, max_tokens):
    _, model = await serve(intercept=script(error(400, words)))
    assert (await model(ask())).sent.get("max_tokens") == max_tokens


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (400, f"{VLLM}. However, your prompt contains at least 2501 input tokens."),
        (400, "The input (5000 tokens) is longer than the model's context length (4096 tokens)."),
        (422, f"{TGI}. Given: 2600 `inputs` tokens and 2048 `max_new_tokens`"),
        (422, "Input validation error: `inputs` must have less than 4096 tokens. Given: 5000"),
        (500, "request (5000 tokens) exceeds the available context size (4096 tokens), try"),
        (500, "input (5000 tokens) is too large to process. increase the physical batch size"),
        (500, "The model is loaded with context length of only 4096 tokens, which is not enough."),
        (500, "Jinja Exception: Conversation has no user query"),
        (200, "Error rendering prompt with jinja template"),
    ],
)
async def test_a_request_that_can_never_pass_is_sent_once(serve, status, words):
    sim, model = await serve(intercept=script(error(status, words)))
    with pytest.raises(Refused) as caught:
        await model(ask())
    assert (words in str(caught.value), len(sim.requests)) == (True, 1)


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (200, "Unexpected endpoint or method. (POST /api/chat/completions)"),
        (400, "No models loaded. Please load a model in the developer page."),
        (500, "model requires more system memory (9.1 GiB) than is available (4.0 GiB)"),
    ],
)
async def test_a_server_that_can_answer_nothing_stops_at_once(serve, status, words):
    sim, model = await serve(intercept=script(web.json_response({"error": words}, status=status)))
    with pytest.raises(UsageError):
        await model(ask())
    assert len(sim.requests) == 1


async def test_calls_that_share_a_context_go_fewer_at_once(serve, clock):
    running = []

    async def one_context(request, body):
        running.append(size := len(body["messages"][0]["content"]))
        await asyncio.sleep(0.5)
        full = sum(running) > 100
        await asyncio.sleep(0.01)
        running.remove(size)
        return error(500, "Context size has been exceeded.") if full else chat()

    _, model = await serve(intercept=one_context)
    assert {type(each) for each in await run(model, [ask("x" * 30)] * 60)} == {Reply}
    started = clock()
    with pytest.raises(Refused, match="Context size"):
        await model(ask("x" * 101))
    assert clock() - started < 6


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (400, "Only user and assistant roles are supported!"),
        (500, "Jinja Exception: System role not supported"),
        (422, "Ungültige Nachricht"),
    ],
)
async def test_the_system_prompt_moves_whatever_the_wording(serve, activity, status, words):
    async def no_system(request, body):
        return error(status, words) if body["messages"][0]["role"] == "system" else None

    sim, judge = await serve(intercept=no_system)
    assert {type(each) for each in await run(judge, [JUDGMENT] * 5, every=1)} == {Reply}
    assert len(sim.requests) == 6
    assert sim.requests[-1].body["messages"][0]["content"] == "Be fair.\n\nRate this."
    assert "system role" in activity.notices[0]


async def test_the_system_prompt_stays_where_it_was_not_the_cause(serve):
    sim, judge = await serve(intercept=script(error(400), error(400), None, error(400)))
    outcomes = await run(judge, [JUDGMENT] * 4, every=1)
    assert [type(each) for each in outcomes] == [Refused, Reply, Refused, Reply]
    roles = [seen.body["messages"][0]["role"] for seen in sim.requests]
    assert roles == ["system", "user", "system", "system", "system"]


@pytest.mark.parametrize(
    ("words", "param", "alternatives"),
    [
        ("Invalid value for 'top_logprobs': must be less than or equal to 5.", "top_logprobs", 5),
        ("`top_n_tokens` must be >= 0 and <= 5. Given: 20", None, 5),
        ("Requested sample logprobs of 20, which is greater than max allowed: 10", "logprobs", 10),
        ("Too many.", "top_logprobs", 5),
    ],
)
async def test_fewer_alternatives_are_asked_for_before_none(serve, words, param, alternatives):
    _, judge = await serve(intercept=script(error(400, words, param=param)))
    assert len((await judge(ask(max_tokens=1, logprobs=20))).tokens[0].top) == alternatives


@pytest.mark.parametrize(
    "words",
    [
        "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16",
        "Could not finish the message because max_tokens or model output limit was reached.",
    ],
)
async def test_a_verdict_of_one_token_gets_the_smallest_max_tokens_that_is_accepted(serve, words):
    _, judge = await serve(intercept=script(error(400, words)))
    sent = (await judge(ask(max_tokens=1, logprobs=5))).sent
    assert (sent["max_tokens"], sent["top_logprobs"]) == (16, 5)


async def test_a_prompt_that_the_server_cut_gets_no_reply(serve):
    sim, judge = await serve(context_tokens=4096, cuts_prompts=True)
    sizes = [1000, 8200, 16_000, 17_000, 28_000, 16_500]
    outcomes = await run(judge, [ask("x" * size) for size in sizes], every=1)
    assert [type(each) for each in outcomes] == [Reply] * 3 + [Refused] * 3
    assert "truncated the prompt to 2,050 tokens" in str(outcomes[-1])
    assert "OLLAMA_CONTEXT_LENGTH" in str(outcomes[-1])
    assert outcomes[-1].paid.input_tokens == 2050
    assert len(sim.requests) == len(sizes) + 1
    # A whole prompt may happen to have as many tokens as the cut ones.
    assert (await judge(ask("x" * 8200))).usage.input_tokens == 2050


async def test_a_prompt_of_few_tokens_for_its_length_is_not_taken_for_cut(serve):
    async def by_words(request, body):
        words = len(body["messages"][0]["content"].split())
        return chat(usage={"prompt_tokens": words, "completion_tokens": 5})

    sim, judge = await serve(intercept=by_words)
    outcomes = await run(judge, [ask("internationalization " * 2050)] * 3)
    assert ({type(each) for each in outcomes}, len(sim.requests)) == ({Reply}, 4)


async def test_tgis_full_queue_is_an_overload_and_no_rate_limit(serve):
    body = {"error": "Model is overloaded", "error_type": "overloaded"}
    sim, model = await serve()
    sim.intercept = script(*(web.json_response(body, status=429) for _ in range(20)))
    assert {type(each) for each in await run(model, [ask()] * 40)} == {Reply}
    assert sim.requests[-1].time - sim.requests[0].time < 1
