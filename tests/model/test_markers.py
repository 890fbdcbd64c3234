"""Which part of a reply is its answer."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mtbench_backends.calls import Reply
from mtbench_backends.markers import TEMPLATE_MARKERS

DATA = Path(__file__).parents[3] / "shared" / "data"
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=40)

# What opens the thinking, what stands between it and the answer, and what follows the answer.
FORMS = [
    ("<think>\n", "\n</think>\n\n", ""),
    ("\n<thinking>", "</thinking>", ""),
    ("<think>\n", "\n</think>\n<answer>\n", "\n</answer>"),
    ("<think>", "\n</think>\n\n<response>\n", "\n</response>\n"),
    ("<think:6124c78e>", "</think:6124c78e>", ""),
    ("<seed:think>", "</seed:think>", ""),
    ("<mm:think>", "</mm:think>", ""),
    ("<ifm|think_fast>", "</ifm|think_fast>", ""),
    ("[THINK]", "[/THINK]", ""),
    ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>", "<|END_RESPONSE|>"),
    ("<|channel>thought\n", "<channel|>", "<turn|>"),
    ("◁think▷", "◁/think▷", ""),
    (
        "<|open|>think<|sep|>",
        "<|close|>think<|sep|><|open|>response<|sep|>",
        "<|close|>response<|sep|><|close|>message<|sep|>",
    ),
    ("<|plamo:begin_think:plamo|>", "<|plamo:end_think:plamo|>", ""),
    ("<ctrl1>", "<ctrl2>", ""),
    ("<|content_thinking|>", "<|end_message|><|message_model|><|content_text|>", "<|end_message|>"),
    (
        "<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant<|channel|>final<|message|>",
        "<|return|>",
    ),
    ("analysis", "assistantfinal", ""),
    (" to=self<|message|>", "<|eom|><|start|>assistant to=user<|message|>", "<|eot|>"),
    ("Here is my thought process:\n", "\nHere's my response:\n", ""),
]
words = st.text("ab `\n'\"日.", max_size=30).map(lambda text: f"A{text}.")


@pytest.mark.parametrize(("opening", "between", "ending"), FORMS)
@seeded
@given(thinking=words, answer=words)
def test_only_the_answer_goes_on(opening, between, ending, thinking, answer):
    whole = Reply(opening + thinking + between + answer + ending)
    assert (whole.answer, whole.thought, thinking in whole.thinking) == (answer, True, True)
    cut = Reply(opening + thinking, "length")
    assert (cut.answer, cut.thought) == ("", True)


@pytest.mark.parametrize(("between", "ending"), [form[1:] for form in FORMS[:-3]])
@pytest.mark.parametrize("thinking", ["Hmm.", "an odd ` tick", "```py\nopen", "Not `<think>`."])
def test_thinking_that_the_template_opened(between, ending, thinking):
    assert (
        Reply(f"{thinking}{between}Use `x`:\n```\nx\n```{ending}").answer == "Use `x`:\n```\nx\n```"
    )


@pytest.mark.parametrize(
    "text",
    [
        " Plain. ",
        "Write `</think>` to close it.",
        'Split on "</think>" first.',
        "Use <think> and </think>.",
        "The tag </think> ends it.",
        "Like this:\n```\n</think>\n```",
        "Like this:\n<think>\nplan\n</think>\nanswer",
        "analysis of the poem shows",
        "analysis_df = load()",
        "<answer>\n42\n</answer>",
        "Here's my thought process: two and two make four.",
        "Here is my thought process:\n\n1. Add them.\n\nSo it is 4.",
        "analysisResult = load()",
        "analysisTool.run()",
        "to=self.address",
        "End it so:\n\n    </think>\n\nThen answer.",
        "End it so:\n\t[/THINK]\nThen answer.",
        "<reply>\n  </think>\n</reply>",
        "End it so:\n~~~\n</think>\n~~~\nThen answer.",
        "It wrote:\n> </think>\n\nThat is a tag.",
        "The tags:\n- </think>\n- </b>",
        "The tags:\n1. </think>\n2. </b>",
        "| Qwen | </think> | 3 |",
        "Is the tag </think>? Yes.",
        "Write **</think>** there.",
        "The tag (</think>) ends it.",
        "Write <code></think></code> there.",
        "「</think>」で閉じます。",
    ],
)
def test_a_plain_answer_stays_whole(text):
    assert (Reply(text).answer, Reply(text).thought) == (text, False)


@pytest.mark.parametrize(
    "thinking",
    ["Hmm.\n ", "Hmm. ", "Plan:\n  - add them.", "**Plan**", "It ends so:\n    </think>\nYes.\n"],
)
def test_thinking_ends_at_the_margin_or_after_its_last_words(thinking):
    assert Reply(f"{thinking}</think>**Four**").answer == "**Four**"


def test_words_that_follow_the_thinking_are_the_answer():
    answer = "Here's my thought process: add them"
    for finish in ("stop", "length"):
        assert Reply(f"<think>Hmm.</think>{answer}", finish).answer == answer
        assert Reply(answer, finish, reasoning="Hmm.").answer == answer
        assert Reply(answer, finish, reasoning_tokens=9).answer == answer


@pytest.mark.parametrize("text", ["<think>Hmm", "analysisWe need to add", "to=selfWe need to"])
def test_cut_thinking_from_a_file_with_no_finish_reason_is_no_answer(text):
    assert Reply(text).answer == ""


@pytest.mark.parametrize("markers", TEMPLATE_MARKERS, ids=lambda markers: markers.opening)
def test_the_closing_marker_of_each_known_template_ends_thinking(markers):
    assert Reply(f"Hmm.{markers.closing}Yes.").answer == "Yes."


def test_an_answers_own_tags_stay():
    assert (
        Reply("<think>a</think>So: <response>4</response>").answer == "So: <response>4</response>"
    )


def test_an_empty_block_is_no_thinking():
    reply = Reply("<think>\n\n</think>\n\nYes", "length")
    assert (reply.answer, reply.thought) == ("Yes", False)


def test_content_that_repeats_cut_reasoning_is_no_answer():
    reply = Reply("Let me see", "length", reasoning="Let me see\n")
    assert (reply.answer, reply.thinking) == ("", "Let me see\n")


@pytest.mark.parametrize("unit", ["\n", " ", "`</think>` ", "<think></think>", "analysis", "<"])
def test_a_huge_reply_of_one_thing_is_split(unit):
    text = unit * 200_000
    assert Reply(text).answer in ("", text)


@pytest.mark.skipif(not DATA.exists(), reason="needs ../shared/data")
def test_real_answers_with_and_without_thinking():
    def turns(folder):
        for path in folder.glob("model_answer/*.jsonl"):
            for line in path.read_bytes().splitlines():
                yield from json.loads(line)["choices"][0]["turns"]

    thinking = list(turns(DATA / "judged" / "think"))
    expected = [text.partition("</think>")[2].lstrip() for text in thinking]
    assert [Reply(text).answer for text in thinking] == expected
    assert [Reply(t.removeprefix("<think>")).answer for t in thinking if "</think>" in t] == [
        text for text in expected if text
    ]
    others = [t for f in (DATA / "judged").iterdir() if f.name != "think" for t in turns(f)]
    assert len(others) > 500
    assert [text for text in others if Reply(text).answer != text] == []
