"""Rows of Parquet files, DataFrames and Python lists, as lines of JSON would give them."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import orjson

from mtbench.questions.columns import column
from mtbench_backends.errors import UsageError

# Its file and line. In place of a line that is no JSON object stands the error that says so.
Row = tuple[Path, int, dict[str, Any] | UsageError]

# A cell that JSON cannot hold. It is refused wherever text is needed, and spoils no ignored column.
_UNREADABLE = {"unreadable": True}


def parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow  # type: ignore[import-untyped]
    import pyarrow.parquet  # type: ignore[import-untyped]

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            batches = file.iter_batches(batch_size=512, use_threads=False)
            float32 = [each.name for each in file.schema_arrow if each.type == pyarrow.float32()]
            rows = chain.from_iterable(map(_rows_of_batch, batches))
            yield from _as_json(path, _with_short_floats(rows, float32), from_table=True)
    except (pyarrow.ArrowException, OSError, KeyError) as error:
        raise UsageError(f"{path} is not a valid Parquet file ({error})") from error


def _rows_of_batch(batch: Any) -> list[dict[str, Any]]:
    def cell(scalar: Any) -> Any:
        try:
            return scalar.as_py(maps_as_pydicts="strict")
        except (OverflowError, UnicodeDecodeError):  # A date out of range, or broken text.
            return _UNREADABLE

    try:
        return list(batch.to_pylist(maps_as_pydicts="strict"))
    except (OverflowError, UnicodeDecodeError):
        names = batch.schema.names
        return [{name: cell(batch[name][row]) for name in names} for row in range(len(batch))]


def rows_in_memory(rows: Any) -> Iterator[Row]:
    import narwhals

    path = Path("questions")
    try:
        frame = narwhals.from_native(rows, eager_only=True, pass_through=True)
        if isinstance(frame, narwhals.DataFrame):
            float32 = [name for name, kind in frame.schema.items() if kind == narwhals.Float32]
            plain = _with_short_floats(frame.iter_rows(named=True), float32)
            yield from _as_json(path, plain, from_table=True)
            return
    except (narwhals.exceptions.NarwhalsError, OverflowError, UnicodeDecodeError) as error:
        raise UsageError(f"the table of questions cannot be read: {error}") from error
    if isinstance(rows, Mapping | bytes) or not isinstance(rows, Iterable):
        raise UsageError("questions must be a path, a list or a DataFrame")
    # A `datasets.Dataset` is a table too, though it is read like a list.
    yield from _as_json(path, map(_as_row, rows), from_table=not isinstance(rows, list | tuple))


def _as_row(item: Any) -> Any:
    if isinstance(item, Path) or (isinstance(item, str) and _names_a_file(item)):
        raise UsageError(
            "questions must be one path or a list of questions, and this list holds the path "
            f"{item}"
        )
    if isinstance(item, Mapping):
        return dict(item)
    listed = item.tolist() if hasattr(item, "tolist") else item
    is_conversation = isinstance(listed, list) and any(isinstance(each, dict) for each in listed)
    return {"messages" if is_conversation else "prompt": item}


def _names_a_file(text: str) -> bool:
    return bool(re.fullmatch(r"\S+\.(jsonl?|csv|parquet)", text[:4096], re.IGNORECASE))


def _with_short_floats(
    rows: Iterable[dict[str, Any]], float32: Collection[str]
) -> Iterator[dict[str, Any]]:
    """A column of 32 bits holds 0.1 as 0.10000000149."""
    import numpy

    for row in rows:
        for name in float32:
            if type(row[name]) is float:
                row[name] = float(str(numpy.float32(row[name])))
        yield row


def _as_json(path: Path, rows: Iterable[dict[str, Any]], *, from_table: bool) -> Iterator[Row]:
    """With no arrays of numpy's, dates or NaN."""
    for number, row in enumerate(rows, 1):
        try:
            data = orjson.dumps(row, default=_plain, option=orjson.OPT_NON_STR_KEYS)
            decoded = orjson.loads(data)
        except (orjson.JSONEncodeError, orjson.JSONDecodeError) as error:
            yield path, number, UsageError(f"{path}:{number}: this row is not JSON ({error})")
            continue
        # Arrays of numpy's show that a list's row was taken from a table.
        if from_table or any(hasattr(value, "ndim") for value in row.values()):
            _refuse_unclear_checks(decoded, f"{path}:{number}")
            decoded = _without_nulls(decoded) if b"null" in data else decoded
        yield path, number, decoded


def _plain(value: Any) -> Any:
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return _UNREADABLE
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _refuse_unclear_checks(row: dict[str, Any], where: str) -> None:
    """A table makes 3.0 of 3 in a column with blanks, and null of a key that others have."""
    for heading, value in row.items():
        if not (meaning := column(heading)) or meaning.name not in ("exact", "fields", "checks"):
            continue
        for each in value if isinstance(value, list) else [value]:
            check = each if meaning.name == "checks" else {meaning.name: each}
            if not isinstance(check, dict):
                continue
            if isinstance(exact := check.get("exact"), float) and exact.is_integer():
                raise UsageError(
                    f'{where}: "{heading}" has {exact}, which in a table may mean "{exact}" or '
                    f'"{exact:.0f}". Store that column as text'
                )
            if _without_nulls(check.get("fields")) != check.get("fields"):
                raise UsageError(
                    f'{where}: "{heading}" has a null, which in a table may mean that the answer '
                    "must say null, or that the field is not checked. Store it as JSON text"
                )


def _without_nulls(value: Any) -> Any:
    """A table gives each object the keys of all others, so a tool would get others' parameters."""
    if isinstance(value, dict):
        return {
            key: inner if isinstance(inner, str) else _without_nulls(inner)
            for key, inner in value.items()
            if inner is not None
        }
    return [_without_nulls(inner) for inner in value] if isinstance(value, list) else value
