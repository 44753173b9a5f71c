"""Read a whole column of a table as an array of codes, numbers or times."""

from collections import Counter

import numpy as np

from factorline.arrays import FloatArray
from factorline.errors import InputError
from factorline.io.scan import quote_literal
from factorline.io.table import Table
from factorline.schema.columns import CodedColumn
from factorline.schema.numbers import MISSING_VALUES, coerce_number, infer_decimal_mark, is_missing
from factorline.schema.timestamps import (
    COMPACT_DAY,
    FORMAT_FAMILIES,
    ISO_8601,
    UNIX_TIME_UNITS,
    list_interpretations,
    parse_timestamp,
)

_MISSING_LITERALS = ", ".join(map(quote_literal, sorted(MISSING_VALUES)))
_FILLED_CELLS = f"FROM cells WHERE cell IS NOT NULL AND lower(cell) NOT IN ({_MISSING_LITERALS})"
_FORMAT_SAMPLE_SIZE = 200
_SECONDS_PER_DAY = 86_400
_SPREADSHEET_EPOCH_DAY = 25_569
"""1970-01-01 as a spreadsheet's day number, which counts from 1899."""
_MAX_SPREADSHEET_DAY = 60_000
_TIME_FORMAT_ADVICE = "Say how they are written with --time-format, such as '%d/%m/%Y %H:%M'."


def read_codes(table: Table, column: str) -> CodedColumn:
    """Return `column` dictionary-encoded, with sorted values."""
    _, distinct_cells, matches = table.query_column(
        column,
        "CREATE OR REPLACE TEMP TABLE known AS SELECT DISTINCT cell FROM cells WHERE cell IS NOT NULL ORDER BY cell",
        "FROM known",
        "SELECT cells.rowid AS row, known.rowid AS code FROM cells JOIN known USING (cell)",
    )
    codes = np.full(table.row_count, -1, dtype=np.int32)
    codes[matches["row"]] = matches["code"]
    return CodedColumn(distinct_cells["cell"].tolist(), codes)


def read_numbers(table: Table, column: str) -> FloatArray:
    """Return `column` as floats, NaN for a blank. One decimal mark is inferred for the whole column."""
    values, codes = read_codes(table, column)

    def describe_first_cell(invalid_codes: list[int]) -> str:
        return _describe_cell(table, column, int(np.isin(codes, invalid_codes).argmax()))

    decimal_mark = infer_decimal_mark(values)
    numbers = np.array([*(coerce_number(value, decimal_mark) for value in values), np.nan])
    invalid_codes = [code for code in np.isnan(numbers[:-1]).nonzero()[0].tolist() if not is_missing(values[code])]
    if invalid_codes:
        raise InputError(f"{describe_first_cell(invalid_codes)} is not a number like the others. Correct or clear it.")
    ambiguous_codes = [
        code for code, value in enumerate(values) if "," in value and coerce_number(value, ",") != numbers[code]
    ]
    if ambiguous_codes and decimal_mark != infer_decimal_mark(values, ","):
        raise InputError(
            f"{describe_first_cell(ambiguous_codes)} fits both 1,234.5 and 1.234,5. "
            "Write its numbers without thousands separators."
        )
    return numbers[codes]


def read_days(table: Table, column: str, time_format: str | None = None) -> FloatArray:
    """Return `column` as days since 1970, NaN for a blank.

    Without `time_format`, one format family must parse every cell; several may if their results agree. A number is
    a Unix time, a spreadsheet's day number, or a day such as 20240131.
    """
    seconds_by_format = {}
    invalid_rows = []
    for name in [time_format] if time_format else _detect_format_families(table, column):
        seconds, invalid_row = _convert_column(table, column, name, is_family=not time_format)
        if invalid_row is None:
            seconds_by_format[name] = seconds
        else:
            invalid_rows.append(invalid_row)
    if not seconds_by_format:
        cell = _describe_cell(table, column, max(invalid_rows))
        raise InputError(f"{cell} is not a time like the others. {_TIME_FORMAT_ADVICE}")
    (name, seconds), *alternatives = seconds_by_format.items()
    for alternative_name, alternative_seconds in alternatives:
        mismatch_mask = (seconds != alternative_seconds) & ~np.isnan(seconds)
        if mismatch_mask.any():
            cell = _describe_cell(table, column, int(mismatch_mask.argmax()))
            raise InputError(f"{cell} fits both {name} and {alternative_name}. {_TIME_FORMAT_ADVICE}")
    return seconds / _SECONDS_PER_DAY


def _detect_format_families(table: Table, column: str) -> list[str]:
    """Return the format families that parse the most of the first cells of `column`."""
    (sample,) = table.query_column(column, f"SELECT cell {_FILLED_CELLS} LIMIT {_FORMAT_SAMPLE_SIZE}")
    counts = Counter(name for cell in set(sample["cell"].tolist()) for name in list_interpretations(cell))
    max_count = max(counts.values(), default=0)
    return [name for name in (ISO_8601, *FORMAT_FAMILIES) if counts[name] == max_count]


def _convert_column(table: Table, column: str, name: str, is_family: bool) -> tuple[FloatArray, int | None]:
    """Return each row's Unix time by the format or format family `name`, and the first row that it cannot parse.

    SQL converts the column without a Python object per cell. Only cells that SQL rejects go to `parse_timestamp`.
    """
    formats = FORMAT_FAMILIES.get(name, ()) if is_family else (name,)
    expression = _build_strptime_sql(formats) if formats else _build_iso_sql()
    if is_family and "%Y" in name:  # DuckDB's %Y also matches two digits, so that 01/02/24 would be in the year 24.
        expression = f"CASE WHEN {expression} > -3e10 THEN {expression} END"
    query = f"SELECT rowid, coalesce({expression}, 'nan') AS seconds {_FILLED_CELLS}"
    _, converted = table.query_column(column, "SET TimeZone = 'UTC'", query)
    seconds = np.full(table.row_count, np.nan)
    seconds[converted["rowid"]] = converted["seconds"]
    rejected_rows = np.sort(converted["rowid"][~np.isfinite(converted["seconds"])])
    if not len(rejected_rows):
        return seconds, None
    values, codes = read_codes(table, column)
    for row_index in rejected_rows.tolist():
        try:
            timestamp = parse_timestamp(values[codes[row_index]], formats)
        except ValueError:
            return seconds, row_index
        seconds[row_index] = timestamp.timestamp() if timestamp else np.nan
    return seconds, None


def _build_strptime_sql(formats: tuple[str, ...]) -> str:
    return f"epoch(try_strptime(cell, [{', '.join(map(quote_literal, formats))}]))"


def _build_iso_sql() -> str:
    """Return an SQL expression for the Unix time of a cell that is ISO 8601 or a number."""
    number = "try_cast(cell AS DOUBLE)"
    unit_cases = " ".join(f"WHEN {number} > {threshold:e} THEN {unit:e}" for threshold, unit in UNIX_TIME_UNITS)
    is_spreadsheet = (
        f"(SELECT min({number}) > {_SPREADSHEET_EPOCH_DAY} AND max({number}) < {_MAX_SPREADSHEET_DAY} FROM cells)"
    )
    from_number = (
        f"CASE WHEN {is_spreadsheet} THEN ({number} - {_SPREADSHEET_EPOCH_DAY}) * {_SECONDS_PER_DAY} "
        f"ELSE {number} / CASE {unit_cases} ELSE 1 END END"
    )
    from_compact_day = f"epoch(CASE WHEN cell SIMILAR TO '{COMPACT_DAY}' THEN try_strptime(cell, '%Y%m%d') END)"
    seconds = f"coalesce({from_compact_day}, {from_number}, epoch(try_cast(cell AS TIMESTAMPTZ)))"
    # DuckDB would cast 01/02/24 as a year-first date.
    return rf"CASE WHEN NOT cell SIMILAR TO '\d\d?[-/]\d\d?[-/].*' THEN {seconds} END"


def _describe_cell(table: Table, column: str, row_index: int) -> str:
    (result,) = table.query_column(column, f"SELECT left(cell, 40) AS cell FROM cells WHERE rowid = {row_index}")
    return f"{table.name}, {table.locate_row(row_index)}: {result['cell'][0]!r} in column {column!r}"
