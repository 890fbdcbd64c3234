import random

import pytest

from mtbench.questions.pool import read_pool, read_questions
from mtbench_backends.errors import UsageError


def criteria_in(path):
    return [[[c.name for c in turn] for turn in q.criteria] for q in read_questions(path)[0]]


@pytest.mark.parametrize(
    "name, content",
    [
        ("list.jsonl", [{"prompt": "Hi", "criteria": ["Kind?", "Short?"]}]),
        ("lines.jsonl", [{"prompt": "Hi", "Criteria": "- Kind?\n\n- Short?"}]),
        ("lines.csv", 'question,criteria\nHi,"1. Kind?\r\n2) Short?"\r\n'),
        ("json.csv", 'question,criteria\nHi,"[""Kind?"", ""Short?""]"\n'),
        ("columns.csv", "Question;Criterion 2;Criterion 1;Criterion 3\nHi;Short?;Kind?;\n"),
        (
            "hints.csv",
            "question,Criterion 1,Criterion 2 (optional),criterion 3\nHi,Kind?,Short?,#N/A",
        ),
        ("expected.csv", "question,criterion,expected\nHi,Kind?,Yes\nHi,Short?,"),
        ("plural.csv", "question,criteria 1,criteria 2\nHi,Kind?,Short?\n"),
        ("rows.csv", "id,question,criterion\n1,Hi,Short?\n1,Hi,Kind?\n1,Hi,Kind?\n"),
        ("twice.jsonl", [{"prompt": "Hi", "criteria": ["Kind?", "Short?", "Kind? "]}]),
        (
            "log.jsonl",
            [
                {"messages": [{"role": "user", "content": "Hi"}], "criterion": each}
                for each in ("Short?", "Kind?")
            ],
        ),
    ],
)
def test_each_way_of_writing_them_gives_the_same(write, name, content):
    assert criteria_in(write(name, content)) == [[["Kind?", "Short?"]]]


@pytest.mark.parametrize(
    "more, expected",
    [
        ({"criteria_2": ["A?", "B?"], "criteria": "N/A"}, [[], ["A?", "B?"]]),
        ({"criteria": [["A?"], ["B?", "C?"]]}, [["A?"], ["B?", "C?"]]),
        ({"criteria": [["A?"], []]}, [["A?"], []]),
        ({"criteria 1": "A?", "criteria 2": "B?\nC?"}, [["A?"], ["B?", "C?"]]),
        ({"criteria_2": [{"criterion": "A?", "expected": "No"}]}, [[], ["A? (expects no)"]]),
        ({"criteria_2": [{"criterion": "A?", "expected": "FALSCH"}]}, [[], ["A? (expects no)"]]),
        ({"criteria_1": "A?", "Expected verdict": "NO"}, [["A? (expects no)"], []]),
    ],
)
def test_each_turn_has_its_own(write, more, expected):
    assert criteria_in(write("q.jsonl", [{"turns": ["One", "Two"], **more}])) == [expected]


@pytest.mark.parametrize(
    "more, message",
    [
        ({"criteria": [["A?"]]}, "one for each of 2 turn"),
        ({"criteria 3": "A?"}, "say which one"),
        ({"criteria": "A?", "criteria_2": "B?"}, "say which one"),
        ({"criteria": ["A?", "B?"]}, "say which one"),
        ({"criterion 1": "A?", "criterion 2": "B?"}, "say which one"),
        ({"criteria_1": "A?", "Points": -10}, "all criteria have equal weight"),
        ({"criteria_1": "A?\nB?", "expected": "no"}, "exactly one criterion"),
        ({"criteria_1": "It must not:\n- promise a refund"}, "no lead-in"),
        ({"criteria_1": "1. Has it one of\n   - refund\n   - voucher"}, "no indented"),
        ({"criteria_1": [{"criterion": "A?", "points": 5}]}, 'unknown key "points"'),
        ({"criteria_1": [7]}, "in words"),
        ({"criteria": "['A?', 'B?']"}, "not a valid JSON list"),
        ({"criteria_1": [{"criterion": "A?", "expected": "maybe"}]}, "yes or no"),
        ({"criteria_1": [{"criterion": "A?", "expected": "x"}]}, "yes or no"),
        ({"criteria_1": ["A?", {"criterion": "A?", "expected": False}]}, "both yes and no"),
        ({"criteria_1": [f"Is it {n}?" for n in range(201)]}, "at most 200"),
        ({"critera": ["A?"]}, 'rename it "criteria"'),
    ],
)
def test_a_fault_is_named_with_its_line(write, more, message):
    path = write("q.jsonl", [{"prompt": "Fine"}, {"turns": ["One", "Two"], **more}])
    with pytest.raises(UsageError, match=f"q.jsonl:2: .*{message}"):
        read_questions(path)


def test_both_releases_of_multichallenge_give_the_same_question(write, tmp_path):
    import pyarrow.parquet

    roles, texts = ["user", "assistant", "user"], ["No nuts.", "Noted.", "A cake?"]
    listed = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
    old = {"QUESTION_ID": "a1", "AXIS": "MEMORY", "CONVERSATION": listed}
    old |= {"TARGET_QUESTION": "Has it\nnuts? ", "PASS_CRITERIA": "NO"}
    new = {key.lower(): value for key, value in old.items()} | {"num_turns": 3}
    new["conversation"] = {"role": roles, "content": texts}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([new]), tmp_path / "test.parquet")
    (first,), (second,) = (
        read_pool(path, "multichallenge").questions
        for path in (write("old.jsonl", [old]), tmp_path / "test.parquet")
    )
    assert first == second
    assert (first.id, first.category, first.temperature) == ("a1", "MEMORY", 0)
    assert (first.history, first.turns) == (listed[:2], ["A cake?"])
    assert [(c.text, c.expected) for c in first.criteria_of(1)] == [("Has it\nnuts? ", False)]


@pytest.mark.parametrize("seed", range(20))
def test_any_value_gives_criteria_or_a_message(write, seed):
    luck = random.Random(seed)

    def value(depth):
        simple = [None, "", "A?", "- B\n", 3, True, "[", '["C?"]', "[[]]", {"criterion": "D?"}, {}]
        if depth and luck.random() < 0.5:
            return [value(depth - 1) for _ in range(luck.randrange(3))]
        return luck.choice(simple)

    for _ in range(25):
        heading = luck.choice(["criteria", "criterion", "criteria 1", "criterion 2"])
        path = write("q.jsonl", [{"turns": ["x"] * luck.randint(1, 2), heading: value(3)}])
        try:
            (question,) = read_questions(path)[0]
        except UsageError as error:
            assert "q.jsonl:1: " in str(error)
        else:
            assert len(question.criteria) in (0, len(question.turns))


def test_in_a_log_too_a_fault_in_criteria_is_an_error(write):
    rows = [
        {"messages": [{"role": "user", "content": f"Hi {n}"}], "criteria": "A?"} for n in range(20)
    ]
    rows[7]["criteria"] = [{"criterion": "A?", "points": -5}]
    with pytest.raises(UsageError, match=r"log\.jsonl:8: "):
        read_questions(write("log.jsonl", rows))
