"""Parquet files and DataFrames, whose types must not change what is asked or checked."""

import json

import pandas
import pyarrow
import pyarrow.parquet
import pytest

from mtbench.questions.pool import read_pool
from mtbench.questions.sources import InMemory
from mtbench_backends.errors import UsageError


@pytest.fixture
def parquet(tmp_path):
    def parquet(**columns):
        pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "q.parquet")
        return tmp_path / "q.parquet"

    return parquet


@pytest.fixture(params=["Parquet", "DataFrame"])
def questions_in(request, parquet):
    def questions_in(**columns):
        path = parquet(**columns)
        source = path if request.param == "Parquet" else InMemory(pandas.read_parquet(path))
        return read_pool(source).questions

    return questions_in


def test_numbers_are_read_as_they_were_typed(questions_in):
    narrow = {"field:p": pyarrow.array([0.1, None, None], pyarrow.float32())}
    first, second, third = questions_in(question=[*"abc"], exact=[0.5, 2.5, None], **narrow)
    assert (first.checks[0].exact, first.checks[0].fields) == ("0.5", {"p": 0.1})
    assert (second.checks[0].exact, third.checks) == ("2.5", [])


def test_a_whole_number_that_may_have_gained_a_point_is_refused(questions_in):
    with pytest.raises(UsageError, match=r':1: "exact" has 3\.0, .* "3\.0" or "3"'):
        questions_in(question=[*"ab"], exact=[3.0, None])
    assert questions_in(question=["a"], exact=[3])[0].checks[0].exact == "3"


@pytest.mark.parametrize("heading", ["fields", "checks"])
def test_an_expected_null_is_refused_unless_it_is_json_text(questions_in, heading):
    fields = {"n": 1, "coupon": None}
    cell = fields if heading == "fields" else {"fields": fields}
    with pytest.raises(UsageError, match=f':1: "{heading}" has a null.*as JSON text'):
        questions_in(question=["a"], **{heading: [cell]})
    for questions in (
        questions_in(question=["a"], **{heading: [json.dumps(cell)]}),
        read_pool(InMemory(({"question": "a", heading: cell},))).questions,
    ):
        assert questions[0].checks[0].fields == fields


def test_bytes_are_text_or_refused(questions_in):
    assert questions_in(question=["Grüß".encode()], thumbnail=[b"\xff"])[0].turns == ["Grüß"]
    with pytest.raises(UsageError, match=':1: "question" must be text'):
        questions_in(question=[b"\xff"])


def test_a_cell_that_cannot_be_read_spoils_nothing_in_an_ignored_column(parquet):
    when = pyarrow.array([0, -62135596801], pyarrow.timestamp("s"))
    note = pyarrow.array([b"\xe2\x82", b"fine"]).view(pyarrow.string())
    assert read_pool(parquet(question=["a", "b"], when=when, note=note)).size == 2


def test_a_repeated_column_is_named():
    frame = pandas.DataFrame([["a", 1, 2]], columns=["question", "id", "id"])
    with pytest.raises(UsageError, match="'id'"):
        read_pool(InMemory(frame))
