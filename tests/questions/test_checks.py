import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mtbench.questions.checks import check_answer
from mtbench.questions.pool import read_questions
from mtbench.questions.style import style_of
from mtbench.questions.types import Check, Question
from mtbench_backends.errors import UsageError

quick = settings(derandomize=True, deadline=None, max_examples=100)
documents = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=6,
)


def checked(text, **check):
    question = Question(id="q", category="c", turns=["?"], temperature=0, checks=[Check(**check)])
    return check_answer(question, 1, text)


def test_exact_ignores_only_outer_space_and_unicode_form():
    assert checked(" cafe\u0301\n", exact="café") == {"exact": True}
    assert checked("Café", exact="café") == {"exact": False}


def test_a_pattern_is_searched_for_and_cannot_hang():
    assert checked("共 12 台", pattern=r"\d+ \p{Han}$") == {"pattern": True}
    assert checked("a" * 100_000 + "!", pattern="^(a+)+$") == {"pattern": False}


@pytest.mark.parametrize(
    ("expected", "found", "same"),
    [
        ("12.50", 12.5, True),
        (3, "3", True),
        ("007", 7, False),
        (1, True, False),
        (True, True, True),
        (None, None, True),
        (None, "", False),
        ("12345678901234567891", 12345678901234567890, False),
        ([1, {"a": "x"}], [1.0, {"a": " x"}], True),
        ([1, 2], [2, 1], False),
    ],
)
def test_field_values(expected, found, same):
    assert checked(json.dumps({"f": found}), fields={"f": expected})["field:f"] is same


def test_fields_are_found_by_path_and_in_a_code_block():
    text = 'Here:\n```json\n{"to": {"city": "Oslo"}, "items": [4]}\n```'
    assert checked(text, fields={"to.city": "Oslo", "items.0": 4, "absent": None}) == {
        "valid_json": True,
        "field:to.city": True,
        "field:items.0": True,
        "field:absent": False,
    }


@pytest.mark.parametrize("text", ["", "42", "{'a': 1}", 'So {"a": 1}', '{"a": 1', "[" * 100_000])
def test_without_valid_json_every_field_is_wrong(text):
    assert checked(text, fields={"a": 1}) == {"valid_json": False, "field:a": False}


@quick
@given(st.dictionaries(st.text(max_size=3), documents, max_size=3))
def test_the_expected_document_passes(fields):
    assert all(checked(json.dumps(fields), fields=fields).values())


def test_style_is_counted_outside_code():
    text = "# A\n####### no\n1. **x** and __y__\n  - z\n-no\n```\n# code\n* **code**\n```\n## B"
    assert style_of(text) == (len(text), 2, 2, 2)


@pytest.mark.parametrize("piece", ["\n", " ", "1", "`", "*", "_"])
def test_style_of_long_repetitive_text(piece):
    assert style_of(piece * 300_000) == (300_000, 0, 0, 0)


def test_an_expected_value_may_be_nested_to_the_documented_limit_and_no_deeper(write):
    def with_levels(levels):
        fields = '{"a":' * levels + "1" + "}" * levels
        return write("q.jsonl", f'{{"turns": ["A"], "fields": {fields}}}')

    assert read_questions(with_levels(50))[0][0].checks
    with pytest.raises(UsageError, match="nested more than 50 levels"):
        read_questions(with_levels(51))
