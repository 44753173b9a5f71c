"""Read an input table a second time, so that `--keep-columns` can copy its columns into the output."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import orjson

from factorline.io.documents import ERROR_COLUMN
from factorline.io.table import Table
from factorline.schema.inference import ID_NAME

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

InputRow = tuple[Any, ...]

_FETCH_SIZE = 2048
_MAX_SAFE_INTEGER = 10**15
"""A spreadsheet keeps 15 digits of a number."""
_NUMBER_TYPES = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "FLOAT", "DOUBLE")


@dataclass(frozen=True)
class KeptColumns:
    names: Sequence[str]
    sql_types: Sequence[str]
    """DuckDB's name for the type of each column."""
    rows: Iterator[InputRow]
    """Numbers, booleans, lists and mappings are Python values. Any other cell is text."""
    id_column: str | None = None
    """The column whose values are the results' `id`."""


def read_kept_columns(table: Table, id_column: str | None = None) -> KeptColumns:
    """Stream all columns of `table`, independently of its other readers. It must stay open.

    A Parquet file's columns keep their types. In any other format a column is text, unless it is no id and every
    cell is a number that converts back to the same text. The column `id_column` is known to be an id.
    """
    cursor, copy_name = table.open_cursor()
    indices = [index for index, name in enumerate(table.columns) if name != ERROR_COLUMN]

    def choose_type(index: int) -> str:
        name = table.columns[index]
        if table.sql_types:
            return table.sql_types[index]
        if not table.row_count or name == id_column or ID_NAME.search(name):
            return "VARCHAR"
        return _infer_type(cursor, copy_name, f"c{index}")

    sql_types = [choose_type(index) for index in indices]
    query = f"SELECT {', '.join(f'c{index}' for index in indices)} FROM {copy_name}"
    rows = _read_rows(cursor, query, sql_types) if table.row_count else iter(())
    return KeptColumns([table.columns[index] for index in indices], sql_types, rows, id_column)


def _infer_type(cursor: "DuckDBPyConnection", copy_name: str, column: str) -> str:
    integer = f"try_cast({column} AS BIGINT)"
    number = f"try_cast({column} AS DOUBLE)"
    is_safe = f"{number} > -{_MAX_SAFE_INTEGER} AND {number} < {_MAX_SAFE_INTEGER}"
    is_integer = f"coalesce({is_safe} AND {integer}::VARCHAR = {column}, false)"
    is_float = f"coalesce({is_safe} AND {number}::VARCHAR = {column}, false)"
    query = f"SELECT bool_and({is_integer}), bool_and({is_integer} OR {is_float}) FROM {copy_name} WHERE {column} <> ''"
    ((has_only_integers, has_only_numbers),) = cursor.execute(query).fetchall()
    if has_only_integers:
        return "BIGINT"
    return "DOUBLE" if has_only_numbers else "VARCHAR"


def _read_rows(cursor: "DuckDBPyConnection", query: str, sql_types: list[str]) -> Iterator[InputRow]:
    parsers = [_choose_parser(sql_type) for sql_type in sql_types]
    result = cursor.execute(query)
    while rows := result.fetchmany(_FETCH_SIZE):
        columns = [
            [parse_cell(cell) if cell else None for cell in cells] if parse_cell else cells
            for parse_cell, cells in zip(parsers, zip(*rows, strict=True), strict=True)
        ]
        yield from zip(*columns, strict=True)


def _choose_parser(sql_type: str) -> Callable[[str], Any] | None:
    """Return the function that converts a cell of `sql_type` to a JSON value, or None if it stays text."""
    is_nested = sql_type.endswith("]") or sql_type.startswith(("STRUCT", "MAP"))
    if is_nested or sql_type == "BOOLEAN" or sql_type.removeprefix("U") in _NUMBER_TYPES:
        return _parse_json_cell
    return None


def _parse_json_cell(cell: str) -> Any:
    """An infinity, also inside a list, is not valid JSON and stays text."""
    try:
        return orjson.loads(cell)
    except orjson.JSONDecodeError:
        return cell
