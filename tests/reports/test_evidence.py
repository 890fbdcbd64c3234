"""`show` and the gate's reasons, on run folders that real runs wrote."""

import shutil

import mtbench as api
from tests.lab import about, reply


def test_show_has_the_request_the_thinking_and_the_judges_words(lab):
    async def think(request, body):
        return reply("<think>Hmm.</think>Done \x1b[2J[bold].") if about(body, 3) else None

    lab.server.intercept = think
    api.run([lab.model("a"), lab.model("b")], **lab.options)
    first, second = api.show(lab.out, 3, "a")[0].turns
    assert (first.answer.thinking, first.answer.sent["max_tokens"]) == ("<think>Hmm.</think>", 1024)
    assert [message["content"] for message in second.answer.messages][1:] == [
        first.answer.text,
        "Shorten 3.",
    ]
    assert f"[[{first.judgments[0].score:g}]]" in first.judgments[0].reasons

    text = lab.command("show", lab.out, 3, "a", "b").out
    assert text.count(r"| Done \x1b[2J[bold].") >= 2 and "Hmm." in text and "\x1b" not in text
    assert max(map(len, text.splitlines())) <= 80
    assert lab.command("show", lab.out, 99, "a").status == 2


def test_a_game_is_shown_from_each_players_side(lab):
    lab.server.quality = {"a": 10, "b": 1}
    api.run(lab.model("a"), baseline=lab.model("b"), **lab.options)
    sides = api.show(lab.out, 1, "a", "b")
    assert [side.turns[0].judgments[0].outcome for side in sides] == ["beat b", "lost to a"]
    for side in sides:
        (as_a,), _ = side.turns[0].judgments[0].exchanges
        shown_first = as_a.messages[-1]["content"].partition("Assistant B")[0]
        assert side.turns[0].answer.text in shown_first
    (reason,) = api.compare(lab.out, "a", "b").falls[0].reasons
    assert (reason.side, reason.verdict) == ("b", "lost to a")


def test_the_gate_gives_reasons_and_still_decides_without_them(lab):
    lab.server.quality = {"a": 9, "b": 3}
    api.run([lab.model("a"), lab.model("b")], **lab.options)
    fall = api.compare(lab.out, "a", "b").falls[0]
    assert fall.text.endswith(f" {fall.question}.")
    assert [(reason.side, "[[" in reason.text) for reason in fall.reasons] == [
        ("a", True),
        ("b", True),
    ]

    shutil.rmtree(lab.out / "calls")
    bare = api.compare(lab.out, "a", "b")
    assert not bare.passed and "reasons cannot be shown" in bare.advice[0]
