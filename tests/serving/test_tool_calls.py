"""Checkpoints that are given tools."""

import pytest

import mtbench
from benchmarks.serving.machine import TEMPLATE, TEMPLATE_WITH_TOOLS, save_checkpoint
from mtbench_backends.serving.template import has_readable_calls
from tests.serving.using import flags
from tests.tool_use import write_log

WRITTEN = "<tool_call>{{ call.function | tojson }}</tool_call>"
UNREADABLE = TEMPLATE_WITH_TOOLS.replace(WRITTEN, "<call>{{ call.function.name }}()</call>")
PARSER = "--vllm-args=--enable-auto-tool-choice --tool-call-parser hermes"


def save(lab, template):
    write_log(lab.questions)
    (save_checkpoint(lab.home / "model", "a") / "chat_template.jinja").write_text(template)


def answers(lab):
    return {item["question"]: item["answer"] for item in mtbench.items(lab.out, text=True)}


def test_calls_need_no_flag_and_read_as_a_parser_gives_them(lab, machine):
    save(lab, TEMPLATE_WITH_TOOLS)
    done = lab.run("model")
    assert done.status == 0, done.err
    assert "--tool-call-parser" not in flags(machine)
    raw = answers(lab)
    assert any(answer.startswith('<tool_call>\n{"name": "weather"') for answer in raw.values())

    save(lab, UNREADABLE)
    lab.out = lab.home / "parsed"
    assert lab.run("model", PARSER).status == 0
    assert answers(lab) == raw


def test_gemma_gets_vllms_parser(lab, machine):
    save(lab, UNREADABLE + "{# <|channel> #}")
    assert lab.run("model").status == 0
    assert flags(machine)["--tool-call-parser"] == "gemma4"


@pytest.mark.parametrize(
    ("template", "words", "starts"),
    [
        (TEMPLATE, "the chat template of model ignores tools", 0),
        (UNREADABLE, "--tool-call-parser NAME", 0),
        (TEMPLATE_WITH_TOOLS.replace("tool_calls", "other"), "of model ignores tool calls", 1),
    ],
)
def test_a_template_that_cannot_do_it_is_named(lab, machine, template, words, starts):
    save(lab, template)
    done = lab.run("model")
    assert (done.status, lab.calls(), len(machine.events("start"))) == (2, (0, 0), starts)
    assert words in done.err


@pytest.mark.parametrize(
    ("written", "readable"),
    [
        ('{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}}', True),
        ("[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}", True),
        ("<tool_call>{{ f.name }}(text={{ f.arguments.text | tojson }})</tool_call>", False),
    ],
)
def test_the_template_shows_whether_its_calls_can_be_read(written, readable):
    template = TEMPLATE_WITH_TOOLS.replace(WRITTEN, "{% set f = call.function %}" + written)
    assert has_readable_calls(template) == readable
