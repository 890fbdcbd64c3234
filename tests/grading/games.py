"""Games as a run would have stored them."""

import math
import random

from mtbench.folder.records import scored_verdict
from mtbench.folder.rows import Answer, Verdict
from mtbench.grading.mode import Score
from mtbench.grading.modes import MODES
from mtbench_backends.calls import CallRef

_ITEM = {"v": 2, "category": "c", "turn": 1}


def verdict(question, mode, readings, sample=0):
    row = Verdict(grading="g", question=question, sample=sample, state="failed", **_ITEM)
    return scored_verdict(row, MODES[mode], readings)


def answer(question, characters=0, style=(), sample=0):
    return Answer(
        plan="p",
        question=question,
        sample=sample,
        state="answered",
        call=CallRef("key", "file", 0, 0),
        style=(characters, 0, 0, 0),
        official_style=style,
        **_ITEM,
    )


def styled_games(seed, questions=300):
    """Three models before a judge that likes length and Markdown: the sides of a style fit."""
    draw = random.Random(seed).random

    def written(id, wordy):
        tokens = int(wordy * (50 + 600 * draw()))
        return answer(id, style=(tokens, *(int(wordy * most * draw()) for most in (3, 12, 8))))

    ids = [f"q{n}" for n in range(questions)]
    baseline, sides = [written(id, 1.0) for id in ids], {}
    for label, skill, wordy in [("plain", 0.5, 0.6), ("wordy", -0.5, 2.0), ("weak", -1.5, 1.0)]:
        answers, verdicts = [written(id, wordy) for id in ids], []
        for own, other in zip(answers, baseline, strict=True):
            (m, *marks), (b, *other_marks) = own.official_style, other.official_style
            lead = skill + 2 * (m - b) / (m + b) + 0.03 * (sum(marks) - sum(other_marks))
            lead += 3 * (draw() - 0.5)  # Both games of a question share this.
            seen = [lead + math.log(1 / draw() - 1) / 2 for _ in range(2)]
            readings = [
                Score(0.5 if abs(x) < 0.3 else float(x > 0), 3.0 if abs(x) > 2 else 1.0)
                for x in seen
            ]
            verdicts.append(verdict(own.question, "five-way", readings))
        sides[label] = verdicts, answers, baseline
    return sides
