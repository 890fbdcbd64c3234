"""Questions with criteria, and models and judges whose verdicts are known in advance."""

import json
import re

import mtbench
from mtbench import Function

_ASKED = re.compile(
    r"(?:<MODEL_RESPONSE>|Start of Assistant's Reply\])\n(.*)\n(?:</MODEL_RESPONSE>|\[The End of "
    r"Assistant's Reply\]).*(?:<CRITERIA>|Start of the Criterion\])\n(.*?)\n(?:</CRIT|\[The End)",
    re.DOTALL,
)


def save(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def has(word):
    return f'Does it say "{word}"?'


def questions(count, words=("red", "green", "blue"), categories=("art", "law")):
    return [
        {
            "id": n,
            "category": categories[n % len(categories)],
            "prompt": f"Describe {n}.",
            "criteria": [has(word) for word in words],
        }
        for n in range(count)
    ]


def saying(label, words_for):
    """A model. `words_for` gets the number in the user's last message."""

    async def answer(request):
        numbers = re.findall(r"\d+", request.messages[-1]["content"])
        words = words_for(int(numbers[-1])) if numbers else "hello"
        return words and f"{words} and then item{''.join(numbers)} of {label}"

    return Function(answer, label, revision="1")


class Reader:
    """A judge that says yes if the answer has the criterion's quoted words."""

    def __init__(self, decide=lambda found, criterion: found, label="reader"):
        self.prompts, self._decide = [], decide
        self.function = Function(self._judge, label, revision="1")

    async def _judge(self, request):
        prompt = request.messages[0]["content"]
        if not (asked := _ASKED.search(prompt)):
            return "OK"
        self.prompts.append(prompt)
        found = re.search(r'"(.*)"', asked[2])[1] in asked[1]
        verdict = self._decide(found, asked[2])
        return "I cannot say." if verdict is None else f"So.\nVerdict: {'YES' if verdict else 'NO'}"


def graded(tmp_path, rows, *models, judge=None, command=mtbench.run, **options):
    path = save(tmp_path / "questions.jsonl", rows)
    judge = (judge or Reader()).function
    options |= {"questions": path, "mode": "pass-fail", "judge": judge, "out": tmp_path / "out"}
    return (
        command(list(models), **options) if command is mtbench.run else command(*models, **options)
    )
