"""Logprobs and verdicts of one token, in the shapes that real servers give."""

import pytest
from aiohttp import web

from mtbench_backends.identity.probe import run_probe
from tests.asking import ask, script

VERDICT = ask(max_tokens=1, logprobs=5)


def token(text, logprob, **top):
    listed = [{"token": each, "logprob": value} for each, value in top.items()]
    return {"token": text, "logprob": logprob, "top_logprobs": listed}


def replying(*tokens):
    message = {"content": "".join(each["token"] for each in tokens)}
    choice = {"message": message, "finish_reason": "stop", "logprobs": {"content": tokens}}
    return script(web.json_response({"choices": [choice]}))


@pytest.mark.parametrize("provider", ["openai", "azure"])
async def test_a_verdict_starts_at_16_tokens_and_only_the_first_counts(serve, provider):
    sim, judge = await serve(provider)
    await judge.check()
    sim.intercept = replying(token("A", -0.1, A=-0.1, B=-2.4), token(", not B", -0.2))
    reply = await judge(VERDICT)
    assert [seen.body["max_completion_tokens"] for seen in sim.requests] == [16, 16]
    assert (reply.text, [each.top for each in reply.tokens]) == ("A", [{"A": -0.1, "B": -2.4}])


async def test_a_verdict_changes_neither_probes_nor_short_answers(serve):
    _, model = await serve("openai", name="candidate")
    before = await run_probe(model)
    await model(VERDICT)
    assert (await run_probe(model)).probe == before.probe
    assert {len(sample.tokens) for sample in before.probe} == {2}
    assert (await model(ask(max_tokens=8))).usage.output_tokens == 8


@pytest.mark.parametrize(
    ("shape", "listed", "has_chosen"),
    [
        ({"top_logprobs": "without chosen"}, 4, False),
        ({"top_logprobs": "only chosen"}, 1, True),
        ({"null_logprobs": True}, 4, True),
    ],
)
async def test_the_alternatives_are_those_that_the_server_listed(serve, shape, listed, has_chosen):
    _, model = await serve(**shape)
    tokens = (await model(ask(max_tokens=3, logprobs=5))).tokens
    assert [token.logprob in token.top.values() for token in tokens] == [has_chosen] * 3
    assert len(tokens[0].top) == listed


async def test_a_chosen_token_with_no_logprob_gives_no_chance_to_the_others(serve):
    tokens = token("A", None, A=-0.1, B=-2.4), token("A", None, A=None, B=-2.4), token(".", -0.5)
    _, model = await serve(intercept=replying(*tokens))
    listed, unknown, last = (await model(ask(logprobs=5))).tokens
    assert (listed.logprob, len(listed.top), unknown.top, last.logprob) == (-0.1, 2, {}, -0.5)
