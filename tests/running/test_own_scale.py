import csv

import pytest

import mtbench
from mtbench import Function
from mtbench_backends.errors import UsageError
from tests.criteria import save, saying
from tests.lab import write_benchmark

TEMPLATE = "Task: {instruction}\nReply: {response}\nRubric: {rubric}\nScore it between 1 and 5."
FIVE = {
    "name": "single-v1",
    "prompt_template": TEMPLATE,
    "scale": [1, 5],
    "verdict": "[RESULT] {n}",
}
ROWS = [{"id": n, "turns": [f"First {n}", f"Then {n}"], "rubric": f"Rule {n}"} for n in range(6)]
MODEL = saying("a", lambda n: "good" if n % 2 else "bad")


@pytest.fixture
def rate(tmp_path):
    write_benchmark(tmp_path)  # Its prompts are only what a missing one could fall back on.

    def rate(prompts, good, bad, model=MODEL, rows=ROWS, seen=None, **options):
        async def judge(request):
            text = request.messages[-1]["content"]
            (seen if seen is not None else []).append(text)
            return good if "good" in text else bad

        return mtbench.run(
            [model],
            judge=Function(judge, "judge", revision="1"),
            questions=save(tmp_path / "q.jsonl", rows),
            judge_prompts=save(tmp_path / "own.jsonl", prompts),
            references="none",
            out=tmp_path / "out",
            data_dir=tmp_path / "no downloads",
            **options,
        )

    return rate


def test_one_prompt_of_prometheus_grades_every_turn(rate):
    seen = []
    report = rate([FIVE], "Fine. [RESULT] 5", "Poor. [RESULT] 2", seen=seen)
    assert (report.status, report.models["a"].score, report.groups[0].scale) == (0, 3.5, (1, 5))
    later = next(text for text in seen if "Then 1" in text)
    assert later == TEMPLATE.format(
        instruction="User: First 1\n\nAssistant: good and then item1 of a\n\nUser: Then 1",
        response="good and then item1 of a",
        rubric="Rule 1",
    )


def test_zeros_count(rate):
    row = {"name": "single-v1", "prompt_template": "{answer} Say [[1]] if right, or else [[0]]."}
    with pytest.raises(UsageError, match=r'own.jsonl:1: .*"scale": \[0, 1\]'):
        rate([row], "[[1]]", "[[0]]")
    report = rate([row | {"scale": [0, 1]}], "[[1]]", "[[0]]")
    assert (report.status, report.models["a"].score, report.models["a"].judged) == (0, 0.5, 12)


@pytest.mark.parametrize(
    "prompts, message",
    [
        ([FIVE | {"scale": [5, 1]}], "lowest rating and then the highest"),
        ([FIVE | {"scale": [1, 4]}], "from 1 to 5, but ratings run from 1 to 4"),
        ([FIVE | {"scale": None}], "from 1 to 5, but ratings run from 1 to 10"),
        ([FIVE | {"prompt_template": "{answer} Rate 0-10: [[n]]", "scale": None}], "from 0 to 10"),
        ([FIVE | {"scale": [0, 100]}], "from 1 to 5, but ratings run from 0 to 100"),
        *(
            (
                [{"name": "single-v1", "prompt_template": f"{{answer}}\n{words} Rating: [[n]]"}],
                "from 1 to 5",
            )
            for words in (
                "Give a rating out of 5.",
                "Use a 5-point scale.",
                "Give 1-5 stars.",
                "Rate it from one to five.",
                "Score it 1 through 5.",
                "Say [[1]], [[2]], [[3]], [[4]] or [[5]].",
                "Score 1: bad\nScore 5: good\n",
            )
        ),
        (
            [{"name": "single-v1", "prompt_template": "{answer} [[1]] if right, otherwise 0"}],
            "0 to 1",
        ),
        ([FIVE | {"verdict": "[RESULT]"}], "one placeholder"),
        ([FIVE | {"verdict": ""}], "how it is written"),
        ([FIVE | {"prompt_template": "{response} {reference_answer}"}], "named single-math-v1"),
        ([FIVE | {"name": "single-math-v1"}], "also needs a prompt named single-v1"),
        (
            [FIVE, {"name": "single-math-v1", "prompt_template": "{answer} [[n]]"}],
            "own.jsonl:2: .*must state the same",
        ),
    ],
)
def test_a_prompt_that_would_be_misread_is_refused(rate, prompts, message):
    with pytest.raises(UsageError, match=message):
        rate(prompts, "", "")


def test_a_rubric_slot_needs_a_rubric(rate):
    with pytest.raises(UsageError, match="question 7 has none"):
        rate([FIVE], "", "", rows=[*ROWS, {"id": 7, "prompt": "Hi"}])


def test_results_on_different_scales_never_mix(rate, tmp_path):
    out = tmp_path / "out"
    rate([FIVE], "[RESULT] 5", "[RESULT] 2")
    wide = FIVE | {"scale": [0, 5], "prompt_template": TEMPLATE.replace("1 and", "0 and")}
    rate([wide], "[RESULT] 5", "[RESULT] 0", saying("b", lambda n: "so " + "good" * (n % 2)))
    report = mtbench.report(out)
    assert [(group.labels, group.scale) for group in report.groups] == [
        (["a"], (1, 5)),
        (["b"], (0, 5)),
    ]
    with pytest.raises(UsageError, match=r"the scale \(1 to 5 against 0 to 5\)"):
        mtbench.compare(out, "a", "b")
    with pytest.raises(UsageError, match="a sheet has one scale"):
        mtbench.sheet(out, tmp_path / "votes.csv", ratings=True)
    assert mtbench.export(out).scores == 0

    sheet = tmp_path / "votes.csv"
    mtbench.sheet(out, sheet, ratings=True, only="a")
    header, *rows = csv.reader(sheet.open(encoding="utf-8-sig"))
    assert header[3] == "rating (1 to 5)"

    def agreement(heading):
        with sheet.open("w", newline="") as file:
            csv.writer(file).writerows([["code", heading], *([row[0], "5"] for row in rows)])
        return mtbench.agreement(out, sheet)

    assert agreement(header[3]).ratings[0].bias == -1.5
    with pytest.raises(
        UsageError, match="ratings from 1 to 5, and the votes are ratings from 1 to 10"
    ):
        agreement("rating")
