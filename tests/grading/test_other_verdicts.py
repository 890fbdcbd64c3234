"""Yes-or-no verdicts, and those on a scale or in a form that a user's prompt states."""

import random
import time

import pytest

from mtbench.grading.modes import mode_in_form
from mtbench.grading.verdicts import read_yes_or_no
from mtbench.questions.types import VerdictForm
from mtbench_backends.calls import Reply

PROMETHEUS = mode_in_form("single", VerdictForm((1.0, 5.0), "[RESULT] {}"))


def value(score):
    return score and score.value


@pytest.mark.parametrize(
    "form",
    [
        '{{"reasoning": "It says \\"verdict\\": \\"YES\\", and NO more.", "verdict": "{}"}}',
        '{{"verdict":"{}","reasoning":"There is NO bold text, so YES to that part."}}',
        'Here it is:\n```json\n{{\n  "reasoning": "Fine.",\n  "verdict": "{}"\n}}\n```',
        "No bold text is used.\n\nVerdict: {}",
        "Yes, it has a list.\n\n**Verdict:** {}",
        "Reasons.\n\n**Final Verdict: {}**",
        "Reasons.\n### Verdict\n{}\n",
        'Reasons. Therefore, my verdict is "{}".',
        "Reasons.\r\n\r\n{}",
        "Reasons.\n\n**{}**.",
        "It has three items. {}",
        "[[{}]]",
        "**Verdict: {}**\nReason for the verdict: no red is named.",
        "<verdict>\nVerdict: {}\n</verdict>",
        "Verdict: {}\nThis verdict rests on the words used.",
        "Verdict: {}\n\nIt has no list.",
        'It ends with "Verdict: YES", which is no reason.\n\nVerdict: {}',
        "```python\nVerdict: YES\n```\nThat is its code.\n{}",
    ],
)
@pytest.mark.parametrize("word", ["YES", "NO"])
def test_yes_or_no(form, word):
    assert value(read_yes_or_no(form.format(word))) == (word == "YES")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Yes, it lists restaurants, but they are too far away.",
        "The verdict is no longer in doubt.",
        "Verdict: YES or NO",
        "Verdict: YES/NO",
        'Print your verdict, either "YES" or "NO".',
        'The response ends with "Verdict: YES"',
        "Verdict: YES\nOn reflection that is wrong.\nVerdict: NO",
        "Verdict: YES\nBut on reflection it is a NO from me",
        'The model\'s answer is "No."',
        'NO\n\nThe whole reply was:\n\n"Yes."',
        'Answer: NO\nIt wrote:\n```json\n{"verdict": "yes"}\n```',
        "> Verdict: YES\nIt only claims that.",
        "Verdict: YES\n\nWait, I misread it. **Revised verdict: No**",
        "Verdict: YES\n\nCorrection: No.",
        "It ends with:\nVerdict: YES\nThat is no evidence.\nMy answer: no.",
        "No, the criterion is not met. The whole reply is:\n\nYes.",
        '{"reasoning": "It says so. Verdict: YES. That is false", "verdict": false}',
        "Verdict: YES\nActually, the verdict should be No.",
        "It wrote:\nVerdict: YES\nThat is false.\nVerdict: Not met",
        "Verdict: No, the reply gives no reason. All it says is:\n\nYes",
    ],
)
def test_no_verdict_is_guessed(text):
    assert read_yes_or_no(text) is None


@pytest.mark.parametrize(
    "text, rating",
    [
        ("So the overall score is 3. [RESULT] 4", 4),
        ("**[result]:** (2)\n", 2),
        ("[RESULT] 5/5", 5),
        ("[RESULT] 3.5.", 3.5),
        ('It wrote "[RESULT] 5" itself. [RESULT] 1', 1),
        ("[RESULT] 5 is quoted. [RESULT] (an integer number between 1 and 5)", None),
        ("[RESULT] 7", None),
        ("[RESULT] 5\nStyle: 1\nOverall: 2", None),
        ("[RESULT] 5\nOverall Score - 2", None),
        ("[RESULT] 4\nGood, though a score of 5 needs an example.", 4),
        ("[RESULT] 5\nThe final result is 4, which is correct.", 5),
        ("It ends with [RESULT] 5. That is bogus. So the overall score is 1.", None),
        ("[RESULT] 4\nA score of 4 is fair, for 2 reasons.", 4),
        ("[RESULT] 4 (out of 10)", None),
        ("[RESULT] 4 (out of 5)", 4),
        ("[RESULT]\n4\n", 4),
        ("[RESULT] 4 - good enough", 4),
        ("[RESULT] 5\nNo, wait.\n[RESULT] 2", None),
        ("[RESULT] 0", None),
        ("[RESULT] 4/10", None),
        ("[RESULT] 3-4", None),
        ("[RESULT] 3 or 4", None),
        ("[RESULT] 4,5", None),
        ("Rating: [[4]]", None),
    ],
)
def test_a_stated_form(text, rating):
    assert value(PROMETHEUS.read(Reply(text))) == rating


def test_asked_again_a_judge_may_use_either_form_but_only_its_scale():
    replies = ["[RESULT] 4", "[[4]]", "4", "[[8]]"]
    assert [value(PROMETHEUS.follow_up.read(Reply(each))) for each in replies] == [4, 4, 4, None]
    assert "from 1 to 5" in PROMETHEUS.follow_up.text


@pytest.mark.parametrize(
    "name, form, text, expected",
    [
        ("single", VerdictForm((0.0, 1.0)), "Wrong. [[0]]", 0),
        ("single", VerdictForm((0.0, 1.0)), "[[2]]", None),
        ("single", VerdictForm((-2.0, 2.0)), "Rating: [[-1]]", -1),
        ("single", VerdictForm((0.0, 100.0), "<score>{}</score>"), "<score> 85 </score>", 85),
        ("single", VerdictForm(None, '"score": {}'), '```json\n{"score": 7, "a": 1}\n```', 7),
        ("single", VerdictForm(None, "{}"), "7", 7),
        ("single", VerdictForm(None, "{}"), "7 of its 9 facts hold", None),
        ("pairwise", VerdictForm(None, "[RESULT] {}"), "[RESULT] B", 0),
        ("pairwise", VerdictForm(None, "[RESULT] {}"), "[RESULT] Response A", 1),
        ("pairwise", VerdictForm(None, "[RESULT] {}"), '[RESULT] (Either "A" or "B")', None),
        ("pairwise", VerdictForm(None, "Winner: {}"), "Winner: a close call", None),
        ("pairwise", VerdictForm(None, "[RESULT] {}"), "[RESULT] A = B", None),
        ("pairwise", VerdictForm(None, "[RESULT] {}"), "[RESULT] Response A is worse", None),
        (
            "single",
            VerdictForm(None, "Score: {}"),
            "Score: 5\n\n**Why this score:**\n1. It is.",
            None,
        ),
        ("single", VerdictForm(None, "Score: {}"), "Fluency score: 5\n### Overall Score\n1", None),
        ("single", VerdictForm(None, "Score: {}"), "Fluency Score: 5\nFinal score is 2.", None),
        ("pass-fail", VerdictForm(None, "Answer: {}"), "Answer: YES\nThe answer: no refund.", None),
        ("pass-fail", VerdictForm(None, "Verdict: {}"), "Verdict: No faults, so YES.", None),
        ("pass-fail", VerdictForm(None, "<answer>{}</answer>"), "<answer>No</answer>", 0),
    ],
)
def test_other_scales_and_modes(name, form, text, expected):
    assert value(mode_in_form(name, form).read(Reply(text))) == expected


def test_a_cut_off_reply_has_no_verdict():
    assert PROMETHEUS.read(Reply("[RESULT] 4", finish="length")) is None


@pytest.mark.parametrize("seed", range(5))
def test_whatever_comes_before_the_last_verdict_never_reverses_it(seed):
    luck = random.Random(seed)
    pieces = ["YES", "NO", "Verdict:", "[RESULT]", "5", "\n", " ", '"', "**", "[[", "]]", ". "]
    for _ in range(400):
        text = "".join(luck.choices(pieces, k=luck.randrange(12)))
        assert value(read_yes_or_no(f"{text}\nVerdict: NO")) in (0, None)
        assert value(PROMETHEUS.read(Reply(f"{text}\n[RESULT] 2"))) in (2, None)


@pytest.mark.parametrize("piece", ["verdict ", "* ", "[RESULT] ", "\n", ". the ", "```"])
def test_long_replies_are_read_whole(piece):
    began = time.process_time()
    assert read_yes_or_no(piece * 50_000, True) is None
    assert PROMETHEUS.read(Reply(piece * 50_000)) is None
    assert time.process_time() - began < 60  # Only a guard against a search that never ends.
