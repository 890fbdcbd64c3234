import contextlib
import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec import to_builtins

from mtbench.questions import files, reading
from mtbench.questions.checks import check_answer
from mtbench.questions.pool import read_questions
from mtbench.questions.types import Check, Question
from mtbench_backends.errors import UsageError
from mtbench_backends.store.jsonl import digest

quick = settings(
    derandomize=True,
    deadline=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
EXAMPLE = Path(__file__).parents[2] / "docs/examples/extraction.csv"
HEADER = ["id", "category", "question", "question_2", "reference_2", "field:total", "held_out"]
ROWS = [
    ["1", "math", 'Say "a, b; c"\nnow', "Größe?", "42", "12.5", "yes"],
    ["2", "", "Hi", *[""] * 4],
]
CLEAN = [
    Question(
        id="1",
        category="math",
        turns=['Say "a, b; c"\nnow', "Größe?"],
        temperature=0,
        held_out=True,
        checks=[Check(fields={"total": "12.5"}), Check()],
        references=["", "42"],
    ),
    Question(id="2", category="general", turns=["Hi"], temperature=0.7),
]


def sheet(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        sheet([HEADER, *ROWS]),
        sheet([HEADER, *ROWS]).encode("utf-8-sig"),
        sheet([HEADER, *ROWS]).encode("cp1252"),
        sheet([HEADER, *ROWS], delimiter="\t").encode("utf-16"),
        "sep=;\n" + sheet([HEADER, *ROWS], delimiter=";").replace("12.5", "12,5"),
        sheet([["Questions"], [], HEADER, ROWS[0], [""] * 7, HEADER, ROWS[1], []]),
        sheet([[h.replace("_", " ").title().replace("Tot", "tot") for h in HEADER], *ROWS]),
        sheet([["", *row, "notes"] for row in [HEADER, *ROWS]]).replace("yes", "TRUE"),
    ],
    ids=["clean", "bom", "cp1252", "utf-16", "semicolons", "title", "headings", "extra columns"],
)
def test_a_spreadsheet_however_it_was_saved(write, content):
    assert read_questions(write("q.csv", content)) == (CLEAN, "q.csv")


@pytest.mark.parametrize("indent", [None, 2])
def test_jsonl_says_the_same(write, indent):
    first = {"question_id": 1, "category": "Math", "turns": CLEAN[0].turns, "held_out": True}
    first |= {"reference": ["", "42"], "checks": [{"fields": {"total": "12.5"}}]}
    rows = [json.dumps(row, indent=indent) for row in (first, {"uid": "2", "prompt": "Hi"})]
    assert read_questions(write("q.jsonl", "\ufeff" + "\r\n\r\n".join(rows)))[0] == CLEAN


def test_the_example_reads_the_same_from_chinese_excel(write):
    clean = read_questions(EXAMPLE)[0]
    assert (len(clean), sum(question.held_out for question in clean)) == (17, 5)
    assert all(question.checks for question in clean)
    saved = write("q.csv", EXAMPLE.read_text("utf-8-sig").encode("gbk"))
    assert read_questions(saved)[0] == clean


@pytest.mark.parametrize(
    ("encoding", "asked"),
    [
        ("cp1252", "It’s 20 °C in São Paulo – is that “warm”?"),
        ("cp1250", "Jak się nazywa stolica Łotwy i gdzie leży?"),
        ("cp1251", "Сколько стоит билет до Москвы?"),
        ("cp932", "①の答えを日本語で説明してください。"),
        ("cp949", "서울의 인구는 얼마입니까?"),
    ],
)
def test_one_foreign_question_in_excels_plain_csv(write, encoding, asked):
    rows = [["question"], *([f"What is {n} and {n}?"] for n in range(50)), [asked]]
    assert read_questions(write("q.csv", sheet(rows).encode(encoding)))[0][-1].turns == [asked]


def test_a_dot_is_a_decimal_point_where_nothing_speaks_against_it(write):
    for content in "question,field:n\nA,1.500\n", 'question;field:n\nA;"""1.500"""\n':
        (question,), _ = read_questions(write("q.csv", content))
        assert check_answer(question, 1, '{"n": 1.5}')["field:n"]


@pytest.mark.parametrize("number", [10**23 + 1, -(10**23), 2**64])
def test_a_long_number_is_stored_and_checked_to_its_last_digit(write, number):
    in_json = write("q.jsonl", [{"id": number, "turns": ["A"], "fields": {"n": [number]}}])
    for path in in_json, write("q.csv", f"question,field:n\nA,[{number}]"):
        (question,), _ = read_questions(path)
        assert digest(to_builtins(question))
        for answer in number, number + 1, "9" * 5000:
            passed = check_answer(question, 1, f'{{"n": [{answer}]}}')["field:n"]
            assert passed == (answer == number)


@pytest.mark.parametrize("depth", [60, 300, 900, 960, 100_000])
@pytest.mark.parametrize("key", ["field:n", "held_out", "id"])
def test_deep_nesting_is_refused_with_its_line(write, key, depth):
    deep = '{"a":' * depth + '"\\ud83d"' + "}" * depth
    in_json = write("q.jsonl", f'\n{{"turns": ["A"], "{key}": {deep}}}')
    for path in in_json, write("q.csv", sheet([["question", "fields"], ["A", deep]])):
        with pytest.raises(UsageError, match=":2: "):
            read_questions(path)


def test_a_question_without_an_id_keeps_its_own_when_rows_move(write):
    before = read_questions(write("q.csv", "question\nOne?\nTwo?\n"))[0]
    assert read_questions(write("q.csv", "question\nNew?\nOne?\nTwo?\n"))[0][1:] == before


def test_ids_and_categories_are_tidied(write):
    path = write("q.csv", "id,category,question\n1.0,Orders,A\n1.10,orders ,B\n007,orders,C\n")
    found = {question.id: question.category for question in read_questions(path)[0]}
    assert found == {"1": "orders", "1.10": "orders", "007": "orders"}


def test_one_column_under_a_title(write):
    found, _ = read_questions(write("q.csv", 'Questions\nQuestion\nRed, or blue?\n"A; B"\n'))
    assert [question.turns for question in found] == [["Red, or blue?"], ["A; B"]]


def test_half_an_emoji_can_be_stored(write):
    (question,), _ = read_questions(write("q.jsonl", r'{"turns": ["\ud83d\ude00 \ud83d"]}'))
    assert question.turns == ["😀 ?"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("q.csv", "a,b\n1,2\n", ":1: found no header"),
        ("q.csv", "id,question\n", " holds no questions"),
        ("q.csv", "id,question\n1,A\n1,B\n", ":3: question 1 is already on line 2"),
        ("q.csv", "id,question\n1,Red, or blue?\n", ":2: this row has more cells"),
        ("q.csv", 'id,question\n1,"Open\n2,B\n', ":2: a double quote is unmatched"),
        ("q.csv", "question,refrence\nA,B\n", ':2: unknown column "refrence"'),
        ("q.csv", "question,answer\nA,B\n", ':2: rename "answer"'),
        ("q.csv", "question,prompt\nA,B\n", ":1: two columns mean"),
        ("q.csv", "question,question_2\n,B\n", ":2: turn 1 is empty"),
        ("q.csv", "question,exact_2\nA,B\n", ':2: there is a "exact" for turn 2'),
        ("q.csv", "question,held_out\nA,maybe\n", ':2: "held_out" must be yes'),
        ("q.csv", "question,temperature\nA,nan\n", ":2: the temperature must be"),
        ("q.csv", "question,pattern\nA,(?=x)\n", ":2: the pattern is not valid"),
        ("q.csv", "question,fields\nA,{“a”: 1}\n", ':2: "fields" is not valid JSON'),
        ("q.csv", "question,field:d\nA,3/4/2026\n", ":2: field:d holds 3/4/2026, a date"),
        ("q.csv", "question;field:n\nA;1,234\n", ":2: field:n holds 1,234, a number"),
        ("q.csv", "question\nGröße?\n".encode("utf-8-sig") + b"\xe9\n", ":3: this is not valid"),
        ("q.csv", "question;field:n\nA;1.500\n", ":2: field:n holds 1.500, whose dot may be"),
        ("q.csv", 'question,field:n\nA,1.500\nB,"2,5"\n', ":2: field:n holds 1.500, whose dot"),
        ("q.jsonl", '{"turns": ["A"], "fields": {"n": NaN}}', ":1: nan is not a JSON value"),
        ("q.csv", "question;field:n\nA;1\xa0250,5\n", ":2: field:n holds 1\xa0250,5, a number"),
        (
            "q.csv",
            "Question,Field: Due Day\nGive due_day,3\n",
            ':2: the question asks for "due_day"',
        ),
        ("q.xlsx", b"PK\x03\x04", " is a workbook"),
        ("q.jsonl", '{"turns": ["A"]}\n\n{"turns": ["B"\n', ":3: this row is not valid JSON"),
        ("q.jsonl", '{"turns": [["A"]]}', ':1: "question" must be text'),
        ("q.jsonl", '{"text": "A"}', ':1: this row has no "question"'),
        ("q.jsonl", '{"turns": ["A"], "checks": [{"exakt": 1}]}', ':1: each of "checks"'),
        ("q.jsonl", [{"turns": ["A"] * 101}], ":1: turns must be numbered from 1 to at most 100"),
        ("q.jsonl", [{"turns": ["A" * 4_000_001]}], ":1: this question is over the limit"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_names_its_place_and_cause(write, name, content, message):
    with pytest.raises(UsageError) as raised:
        read_questions(write(name, content))
    assert name + message in str(raised.value)


def test_too_large_a_file_or_too_many_questions(write, monkeypatch):
    path = write("q.csv", "question\nA\nB\nC\n")
    monkeypatch.setattr(reading, "MAX_QUESTIONS", 2)
    with pytest.raises(UsageError, match=":4: a file can have at most 2 questions"):
        read_questions(path)
    with path.open("r+b") as file:
        file.truncate(files.MAX_FILE_BYTES + 1)
    with pytest.raises(UsageError, match="over the limit"):
        read_questions(path)


text = st.text(st.sampled_from("ab ,;|\t\"'\n{}[]中é\u2028"), max_size=12).map(lambda t: f"a{t}z")


@quick
@given(
    st.lists(st.lists(text, min_size=2, max_size=2), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
)
def test_any_text_survives_either_format(write, turns, separator):
    table = [["id", "turn 1", "turn 2"], *([n, *pair] for n, pair in enumerate(turns))]
    rows = [{"id": n, "turns": pair} for n, pair in enumerate(turns)]
    for path in write("q.csv", sheet(table, delimiter=separator)), write("q.jsonl", rows):
        assert [question.turns for question in read_questions(path)[0]] == turns


values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["exact", "fields", "pattern", "content"]), inner)
    ),
    max_leaves=4,
)
keys = st.sampled_from([*HEADER, "checks", "fields", "pattern", "temperature", "system", "turn_0"])


@quick
@given(st.dictionaries(keys, values, max_size=3), st.binary(max_size=40))
def test_any_file_is_read_or_refused_with_a_message(write, row, junk):
    for path in write("q.jsonl", [{"question": "A"} | row]), write("q.csv", b"question\n" + junk):
        with contextlib.suppress(UsageError):
            assert all(question.turns and question.id for question in read_questions(path)[0])


def test_a_macintosh_csv_keeps_its_accents(write):
    path = write("mac.csv", "question\rOù est le café près d’ici?\r".encode("mac_roman"))
    assert read_questions(path)[0][0].turns == ["Où est le café près d’ici?"]


def test_two_encodings_in_one_file_are_refused_by_line(write):
    mixed = "question\nOù est le café?\n".encode() + "Qué pasó aquí, señor?\n".encode("cp1252")
    with pytest.raises(UsageError, match=r"mixed\.csv:3: .*CSV UTF-8"):
        read_questions(write("mixed.csv", mixed))
