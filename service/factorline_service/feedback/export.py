"""Export a model's feedback with the columns that `train` reads."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice
from typing import IO, Any, BinaryIO, cast

import orjson

from factorline.io.output import OutputFormat, encode_csv, encode_json_lines, escape_formula
from factorline.io.table_writers import TABLE_WRITERS, Schema
from factorline_service.db.feedback import FeedbackFilter
from factorline_service.home import Home

_BATCH_SIZE = 500
_CHUNK_BYTES = 1 << 20
_MAX_EXACT_INTEGER = 10**15 - 1
"""A spreadsheet keeps 15 significant digits."""


def export_feedback(
    home: Home, name: str, feedback_filter: FeedbackFilter, output_format: OutputFormat
) -> Iterator[bytes]:
    """Return the file in chunks, oldest feedback first. Feedback that arrives meanwhile is left out.

    Parquet and xlsx are written before this returns, so an exceeded limit is an error and not a truncated response.
    """
    feedback_filter = replace(feedback_filter, last_position=home.feedback.get_last_position(name))
    if output_format == "jsonl":
        return map(encode_json_lines, _read_batches(home, name, feedback_filter))
    if output_format == "csv":
        return _stream_csv(home, name, feedback_filter)
    schema = _infer_schema(_read_batches(home, name, feedback_filter))
    rows = (
        [_convert_value(row.get(column), column_type) for column, column_type in schema.items()]
        for batch in _read_batches(home, name, feedback_filter)
        for row in batch
    )
    with ExitStack() as cleanup:
        file = cleanup.enter_context(tempfile.TemporaryFile())
        TABLE_WRITERS[output_format](cast(BinaryIO, file), schema, rows)
        cleanup.pop_all()
    return _stream_and_close(file)


def _stream_and_close(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk


def _infer_schema(batches: Iterator[list[dict[str, Any]]]) -> Schema:
    """A column is numeric or boolean only if that type holds all its values exactly. Any other column is text."""
    value_types: dict[str, set[type]] = defaultdict(set)
    for batch in batches:
        for row in batch:
            for column, value in row.items():
                is_long_integer = type(value) is int and abs(value) > _MAX_EXACT_INTEGER
                value_types[column].add(str if is_long_integer else type(value))
    schema: dict[str, type] = {}
    for column, types in value_types.items():
        types.discard(type(None))
        if types == {int, float}:
            schema[column] = float
        elif types in ({int}, {float}, {bool}):
            schema[column] = types.pop()
        else:
            schema[column] = str
    return schema or {"feedback_key": str, "feedback_time": str}


def _convert_value(value: Any, column_type: type | str) -> Any:
    if column_type is str and not isinstance(value, str | None):
        return orjson.dumps(value).decode()
    return value


def _stream_csv(home: Home, name: str, feedback_filter: FeedbackFilter) -> Iterator[bytes]:
    header = list(
        {column: None for batch in _read_batches(home, name, feedback_filter) for row in batch for column in row}
    )
    yield encode_csv([list(map(escape_formula, header))] if header else [], "utf-8-sig")
    for batch in _read_batches(home, name, feedback_filter):
        yield encode_csv([_format_csv_cell(row.get(column)) for column in header] for row in batch)


def _read_batches(home: Home, name: str, feedback_filter: FeedbackFilter) -> Iterator[list[dict[str, Any]]]:
    rows = (
        example.row
        | {"feedback_key": example.key, "feedback_time": datetime.fromtimestamp(example.created_at, UTC).isoformat()}
        for example in home.feedback.read_examples(name, feedback_filter)
    )
    return iter(lambda: list(islice(rows, _BATCH_SIZE)), [])


def _format_csv_cell(value: Any) -> object:
    if isinstance(value, list | dict):
        return orjson.dumps(value).decode()
    return value if isinstance(value, float | int) else escape_formula(value)
