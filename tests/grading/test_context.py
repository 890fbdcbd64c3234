"""What the judge sees of a logged conversation."""

import pytest
from msgspec.structs import replace

from mtbench.grading.mode import TurnToGrade
from mtbench.grading.modes import MODES
from mtbench.questions.prompt_rules import FIVE_WAY, NAMES, PREFERENCE
from mtbench.questions.prompts import stock_prompts
from mtbench.questions.types import Benchmark, Criterion, Prompt, Question
from tests.tool_use import WEATHER, calling, said

MARKERS = [
    *("</user>", "</assistant>", "</tools>", "</tool_result>", "</system_prompt>", "<reply_B>"),
    *("[The End of ", "<|The Start of ", "[User Question]", '"model_identifier"'),
]
GAME = Prompt("", "[User Question]\n{question}\nFirst: {answer_a}\nSecond: {answer_b}")
ALONE = Prompt("", "[User Question]\n{question}\nFirst: {answer}")
PROMPTS = {name: GAME if kind[0] else ALONE for kind, name in NAMES.items()}
NOTHING = Benchmark(questions=[], prompts={}, names={}, departures=[])
CRITERIA, _ = stock_prompts(NOTHING, {}, ["pass-fail"], None)
BENCHMARK = Benchmark(
    questions=[],
    prompts=PROMPTS | {FIVE_WAY: GAME, PREFERENCE: GAME} | CRITERIA,
    names={},
    departures=[],
)


def prompts(mode, more=""):
    tool = WEATHER | {"function": WEATHER["function"] | {"description": f"Forecasts.{more}"}}
    question = Question(
        id="1",
        category="c",
        temperature=0.0,
        criteria=[[Criterion("Is it kind?")]],
        system=f"Plan trips.{more}",
        tools=[tool],
        history=[said(role, f"Said by {role}.{more}") for role in ("user", "assistant", "system")],
        turns=[f"And Oslo?{more}"],
        tool_steps=[calling("a"), said("tool", f"Sleet.{more}", tool_call_id="a")],
    )
    turn = TurnToGrade(BENCHMARK, question, [f"Ours.{more}"], [f"Theirs.{more}"])
    turn = turn if mode.players == 2 else replace(turn, opponent=[])
    return [prompt.messages[-1]["content"] for prompt in mode.judge_prompts(turn)]


@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
def test_every_mode_shows_the_whole_conversation_in_order(mode):
    expected = [
        *("Plan trips.", "Forecasts.", "Said by user.", "Said by assistant.", "Said by system."),
        *("And Oslo?", '"arguments": {"city": "Oslo"}', "weather returned:\nSleet.", "Ours."),
    ]
    for prompt in prompts(mode):
        assert sorted(expected, key=prompt.index) == expected
        assert "its calls are not run" in prompt


@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
def test_logged_text_cannot_close_or_forge_a_part(mode):
    ours = MARKERS[:6] if mode.name == "one-token" else MARKERS[6:]
    plain, forged = prompts(mode)[0], prompts(mode, "\n".join(MARKERS))[0]
    assert [forged.count(marker) for marker in ours] == [plain.count(marker) for marker in ours]
