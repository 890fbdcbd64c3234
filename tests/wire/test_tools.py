"""Tools, tool calls and histories on the wire."""

import json
import re

import pytest
from aiohttp import web

from mtbench_backends.calls import Reply, Request
from mtbench_backends.errors import Refused, UsageError, says_too_long
from mtbench_backends.raw_calls import split_calls
from tests.asking import always, ask, chat, error, run, script
from tests.tool_use import WEATHER, calling, conversation, request, said

PROVIDERS = ["vllm", "openai", "azure", "anthropic", "gemini", "openrouter", "deepseek"]
CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "7", "days": 2}}\n</tool_call>'


def work(sim):
    return [seen.body for seen in sim.requests if "trip" in json.dumps(seen.body)]


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_a_call_is_an_answer_and_the_same_from_every_provider(serve, provider):
    _, plain = await serve(name="candidate", tool_parser="off")
    _, remote = await serve(provider, name="candidate")
    replies, raw = [await run(each, [request(n) for n in range(9)]) for each in (remote, plain)]
    called = [reply for reply in replies if reply.tool_calls]
    assert 0 < len(called) < 9
    for reply in called:
        assert reply.answer.startswith('<tool_call>\n{"name": "weather", "arguments": {"limit": 3')
        assert (reply.finish, reply.thought, "tools" in reply.sent) == ("stop", False, False)
    if provider == "vllm":
        assert [reply.answer for reply in raw] == [reply.answer for reply in replies]


async def test_a_conversation_goes_out_as_it_was_logged(serve):
    sim, remote = await serve("openai", name="candidate")
    messages = [*conversation(0), calling("b"), said("tool", "", tool_call_id="b", name="weather")]
    await remote(Request(messages, 0.0, 99, tools=[WEATHER]))
    (body,) = work(sim)
    messages[-2]["content"] = None
    assert (body["messages"], body["tools"]) == (messages, [WEATHER])


async def test_anthropic_gets_blocks_and_ids_that_it_takes(serve):
    sim, remote = await serve("anthropic", name="candidate")
    step = [calling("fn.weather:0", "b"), said("tool", "second", tool_call_id="b")]
    step.append(said("tool", "first", tool_call_id="fn.weather:0"))
    messages = [said("user", "A trip.", name="ann"), *step, said("system", "Be brief."), *step]
    bare = {"type": "function", "function": {"name": "now"}}
    await remote(Request(messages, 0.0, 99, tools=[WEATHER, bare]))
    (body,) = work(sim)
    assert body["system"] == "Be brief."
    assert body["tools"][0]["input_schema"] == WEATHER["function"]["parameters"]
    *_, calls, results = (message["content"] for message in body["messages"])
    assert calls[0]["input"] == {"city": "Oslo"}
    assert (results[1]["tool_use_id"], results[1]["content"]) == (calls[0]["id"], "first")

    broken = [messages[0], calling("a", arguments="{"), said("tool", "?", tool_call_id="a")]
    with pytest.raises(Refused, match="not a JSON object"):
        await remote(Request(broken, 0.0, 99))


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"arguments":{"days":2.0,"city":"7"},"name":"weather"}</tool_call>\nIt is',
        '<tool_call>[{"name": "weather", "arguments": {"city": "7", "days": 2}}]</tool_call>',
        "<tool_call>\n<function=weather>\n<parameter=city>\n7\n</parameter>\n"
        "<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>",
        "<tool_call>weather<arg_key>city</arg_key><arg_value>7</arg_value>"
        "<arg_key>days</arg_key><arg_value>2</arg_value></tool_call>",
        '[TOOL_CALLS] [{"name": "weather", "arguments": {"city": "7", "days": 2}, "id": "x"}]',
        '[TOOL_CALLS]weather[ARGS]{"city": "7", "days": 2}',
        '{"name": "weather", "parameters": {"city": "7", "days": 2}}',
        f'<think>Say <tool_call>{{"name": "no", "arguments": {{}}}}</tool_call></think>\n\n{CALL}',
    ],
)
def test_every_form_of_a_call_gives_one_answer(text):
    before, calls = split_calls(text, [WEATHER])
    assert Reply(before, tool_calls=calls).answer == CALL


def test_several_calls_keep_their_order_and_the_words_before_them():
    other = CALL.replace("weather", "tides")
    before, calls = split_calls(f"Let me see. {CALL}{other}", [WEATHER])
    assert Reply(before, tool_calls=calls).answer == f"Let me see.\n\n{CALL}\n{other}"


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "weather", "arguments": {}}',  # It has lost its tags, so no server would see it.
        '{"name": "Ann", "age": 3}',
        "Write <tool_call> before a call.",
        f'{CALL}<tool_call>{{"name": "weather"',
        '<tool_call>{"name": 3, "arguments": {}}</tool_call>',
        '<tool_call>{"name": "a", "arguments": "\\ud83d"}</tool_call>',
        "<tool_call>" + "[" * 5000,
    ],
)
def test_what_is_no_whole_call_stays_text(text):
    assert split_calls(text, [WEATHER]) == (text, [])


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [("", "{}"), ("{broken", '"{broken"'), ('{"a":"\\u00e9"}', '{"a": "é"}'), ("2.50", "2.5")],
)
def test_odd_arguments_are_shown(arguments, shown):
    reply = Reply("", tool_calls=[{"name": "f", "arguments": arguments}])
    assert f'"arguments": {shown}}}' in reply.answer


async def test_a_reply_that_claims_a_call_and_has_none_is_asked_again(serve):
    message = {"content": None, "tool_calls": [{"function": {"name": "f", "arguments": {"a": 1}}}]}
    called = web.json_response({"choices": [{"message": message}]})
    _, remote = await serve(name="candidate", intercept=script(chat(None, "tool_calls"), called))
    assert (await remote(ask())).tool_calls == [{"name": "f", "arguments": '{"a":1}'}]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tool_parser": "required"}, "does not support tools.*--enable-auto-tool-choice"),
        ({"rejects": ["tools"]}, "does not support tools"),
        ({"template_ignores": ["tools"]}, "template of candidate ignores tools,"),
        ({"template_ignores": ["tool_calls"]}, "ignores tool calls"),
        ({"template_ignores": ["tool"]}, "ignores tool results"),
        ({"settings": {"extra": {"tools": []}}}, "cannot replace a question's tools"),
    ],
)
async def test_a_server_that_cannot_take_tools_gets_no_question(serve, options, words):
    sim, remote = await serve(name="candidate", **options)
    for outcome in await run(remote, [request(n) for n in range(3)]):
        assert isinstance(outcome, UsageError)
        assert re.search(words, str(outcome))
    assert not work(sim)


async def test_a_system_message_that_the_template_skips_costs_only_its_conversation(serve):
    _, remote = await serve(name="candidate", template_ignores=["system"])
    later = Request([said("user", "Hi"), said("system", "Be brief."), said("user", "So?")], 0.0, 99)
    refused, answered = await run(remote, [later, request()])
    assert isinstance(refused, Refused)
    assert "ignores a system message after the first" in str(refused)
    assert answered.answer


@pytest.mark.parametrize(
    "words",
    [
        "Invalid schema for function 'oven': 'temperature' has a type that is not supported.",
        "Conversation roles must alternate user/assistant/user/assistant/...",
    ],
)
async def test_one_rejected_conversation_changes_nothing_for_the_rest(serve, words):
    async def intercept(_, body):
        return error(400, words) if "trip 0" in json.dumps(body) else None

    sim, remote = await serve(name="candidate", intercept=intercept)
    with pytest.raises(Refused):
        await remote(request(0))
    await remote(request(1))
    assert [(b["messages"], b["temperature"]) for b in work(sim)] == [
        (conversation(n), 0.0) for n in (0, 1)
    ]


async def test_without_the_system_role_a_greeting_stays_the_assistants(serve):
    sim, remote = await serve(name="candidate", rejects=["system"])
    messages = [said("system", "Plan trips."), said("assistant", "Hi."), said("user", "Oslo?")]
    await remote(Request(messages, 0.0, 99))
    assert work(sim)[-1]["messages"] == [said("user", "Plan trips."), *messages[1:]]


def long_history(turns):
    pair = [said("user", "A trip. " * 50), said("assistant", "Fine. " * 50)]
    return Request([*pair * turns, said("user", "So?")], 0.0, 99)


@pytest.mark.parametrize(
    ("provider", "options"),
    [*((provider, {}) for provider in PROVIDERS), ("vllm", {"drops_turns": True})],
)
async def test_a_history_that_does_not_fit_is_refused_alone(serve, provider, options):
    _, remote = await serve(provider, name="candidate", context_tokens=4000, **options)
    fits, refused, after = await run(remote, [long_history(n) for n in (20, 24, 2)])
    assert isinstance(refused, Refused)
    assert says_too_long(str(refused))
    assert fits.answer
    assert after.answer


@pytest.mark.parametrize(
    "response",
    [
        lambda: error(400, "Input tokens exceed the limit.", code="context_length_exceeded"),
        lambda: error(413, "Request exceeds the maximum allowed number of bytes."),
        lambda: error(400, "The input token count (9001) exceeds the maximum number of tokens"),
    ],
)
async def test_an_overflow_is_named_however_the_server_words_it(serve, response):
    _, remote = await serve(name="candidate", intercept=always(response))
    with pytest.raises(Refused) as refused:
        await remote(ask())
    assert says_too_long(str(refused.value))
