"""Logged conversations with tools, from the command to all that shows them."""

import csv
import json
import re

import mtbench
from mtbench_backends.errors import says_too_long
from tests.lab import rows, work
from tests.tool_use import WEATHER, conversation, said, write_log


def test_a_log_is_answered_judged_and_shown(lab):
    write_log(lab.questions)
    done = lab.run(lab.model("a"), "--baseline", lab.model("b"), "--mode=one-token")
    assert done.status == 0, done.err
    assert all(body["tools"] == [WEATHER] for body in work(lab.server))
    items = [item for item in mtbench.items(lab.out, text=True) if item["label"] == "a"]
    assert len(items) == 9
    assert not any(item["empty"] for item in items)
    item = next(item for item in items if item["answer"].startswith("<tool_call>"))
    assert item["history"].endswith("ASSISTANT:\nWhere to?")
    assert item["tool_steps"].endswith("TOOL RESULT:\nweather returned:\nSleet, 2 degrees.")
    judged = [body["messages"][-1]["content"] for body in work(lab.judge)]
    assert any(f"<reply_A>\n{item['answer']}\n</reply_A>" in prompt for prompt in judged)
    assert all(prompt.count("<reply_A>") == 1 for prompt in judged)

    shown = lab.command("show", lab.out, item["question"], "a").out
    order = ["You plan", "The forecast", "Where to?", "Describe", "Let me look", "Sleet", '"limit"']
    assert sorted(order, key=shown.index) == order

    assert lab.command("sheet", lab.out, "--to", "votes.csv").status == 0
    with (lab.home / "votes.csv").open(encoding="utf-8-sig") as file:
        cell = next(csv.DictReader(file))["conversation A"]
    assert sorted(order[:-1], key=cell.index) == order[:-1]

    exported = lab.command("export", lab.out)
    assert exported.status == 2
    assert "has a history or tools, which the files of FastChat cannot hold" in exported.err

    lab.forget_requests()
    assert lab.run(lab.model("a"), "--baseline", lab.model("b"), "--mode=one-token").status == 0
    assert not work(lab.judge)


def test_equal_calls_tie_with_no_judge_asked(lab):
    def model(label, arguments):
        async def call(request):
            assert (request.messages[-1]["role"], request.tools) == ("tool", [WEATHER])
            return mtbench.Reply("", tool_calls=[{"name": "weather", "arguments": arguments}])

        return mtbench.Function(call, label)

    write_log(lab.questions)
    a, b = model("a", '{"city":"Oslo","days":2}'), model("b", '{"days": 2.0, "city": "Oslo"}')
    assert mtbench.run(a, baseline=b, **lab.options).complete
    assert {item["outcome"] for item in mtbench.items(lab.out)} == {"tie"}
    assert not work(lab.judge)


def test_a_cascade_keeps_the_tools_their_steps_and_its_call(lab):
    write_log(lab.questions)
    table = {"small": lab.model("small"), "large": lab.model("large"), "thresholds": [1.5, 1.5]}
    assert mtbench.run("cope", model={"cope": table}, **lab.options).complete
    for body in work(lab.server):
        assert (body["messages"][-2:], body["tools"]) == (conversation(0)[-2:], [WEATHER])
    answers = [item["answer"] for item in mtbench.items(lab.out, text=True)]
    assert all(answers)
    assert any(answer.startswith("<tool_call>") for answer in answers)


def test_a_model_that_writes_references_sees_the_conversation(lab):
    write_log(lab.questions, 2)
    assert lab.run(lab.model("a"), f"--references={lab.model('writer')}").status == 0
    written = [body["messages"] for body in work(lab.server) if body["model"] == "writer"]
    assert sorted(written, key=json.dumps) == [conversation(0), conversation(1)]


def test_rows_too_long_for_the_model_or_the_judge_spoil_no_other(lab):
    def long(words):
        return {"id": words, "messages": [said("user", "Well. " * words), *conversation(0)[2:4]]}

    write_log(lab.questions, 4, [long(3000), long(9000)])
    lab.server.context_tokens, lab.judge.context_tokens = 9000, 4000
    done = lab.run(lab.model("a"))
    assert (done.status, done.models["a"]["judged"]) == (4, 4)
    refused = [row for row in rows(lab.out, "results") if row.get("state") == "refused"]
    assert {row["question"] for row in refused} == {"3000", "9000"}
    assert all(says_too_long(row["error"]) for row in refused)


def test_a_server_that_ignores_tools_gets_no_score(lab):
    write_log(lab.questions)
    lab.server.template_ignores = ["tools"]
    done = lab.run(lab.model("a"))
    assert (done.status, lab.calls()) == (2, (0, 0))
    assert "the chat template of a ignores tools" in done.err


def test_questions_that_differ_only_in_their_history_still_get_control_games(lab):
    last = [said("assistant", "Shall I?"), said("user", "Describe it.")]
    write_log(
        lab.questions, 0, [{"messages": [said("user", f"Go {n}."), *last]} for n in range(40)]
    )
    lab.judge.weights = {"judge": "blind"}
    done = lab.command("gate", lab.model("a"), lab.model("b"), *lab.arguments()[1:])
    assert done.status == 2
    assert re.search(r"won \S+ of \d+|of \d+ control", done.err), done.err
