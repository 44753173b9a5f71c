"""Score a file that formats numbers and dates differently from the training file."""

from datetime import UTC, datetime, timedelta
from math import isnan
from typing import Any

from factorline.arrays import FloatArray
from factorline.io.table import Table
from factorline.io.values import read_days
from factorline.schema.numbers import infer_decimal_mark, parse_number
from factorline.schema.record import Schema
from factorline.schema.timestamps import DateFormats, is_timestamp

_SAMPLE_QUERY = "SELECT DISTINCT cell FROM cells WHERE cell IS NOT NULL ORDER BY hash(cell) LIMIT 100"
_EPOCH = datetime.fromtimestamp(0, UTC)


class DialectNormalizer:
    """Replaces cells in another dialect by floats and datetimes, one batch at a time.

    Args:
        table: The file to score.
        file_columns: The file's name for each of the model's columns that it has.
        schema: The model's columns, with the training file's decimal marks and date formats.
        time_format: The user's `strptime` format for this file, if any.
    """

    def __init__(self, table: Table, file_columns: dict[str, str], schema: Schema, time_format: str | None) -> None:
        self._training_marks = {
            name: schema.columns[name].decimal_mark for name in schema.list_columns("number") if name in file_columns
        }
        self._file_marks = dict(self._training_marks)
        self._days: dict[str, FloatArray] = {}
        for name in filter(file_columns.__contains__, schema.list_columns("date")):
            formats = schema.columns[name].date_formats
            sample = table.query_column(file_columns[name], _SAMPLE_QUERY)[0]["cell"].tolist()
            if time_format and time_format not in formats and _are_mostly_dates(sample, (time_format,)):
                self._days[name] = read_days(table, file_columns[name], time_format)
            elif not _are_mostly_dates(sample, formats):
                self._days[name] = read_days(table, file_columns[name])

    def normalize_batch(self, columns: dict[str, list[Any]], first_row: int) -> None:
        """Update `columns` in place. They hold the rows from index `first_row` on, by the model's column names."""
        for name, training_mark in self._training_marks.items():
            file_mark = infer_decimal_mark(columns[name], self._file_marks[name])
            self._file_marks[name] = file_mark
            if file_mark != training_mark:
                columns[name] = [_convert_number(cell, file_mark) for cell in columns[name]]
        for name, days in self._days.items():
            batch_days = days[first_row : first_row + len(columns[name])].tolist()
            columns[name] = [
                None if isnan(day) else _EPOCH + timedelta(seconds=round(day * 86_400)) for day in batch_days
            ]


def _are_mostly_dates(cells: list[str], formats: DateFormats) -> bool:
    """Up to a quarter of `cells` may be invalid: the featurizer then rejects them, with their line numbers."""
    return 4 * sum(not is_timestamp(cell, formats) for cell in cells) <= len(cells)


def _convert_number(cell: str, decimal_mark: str) -> str | float:
    """Return `cell` as a float, which no decimal mark affects. An invalid cell is left for the featurizer to reject."""
    try:
        return parse_number(cell, decimal_mark)
    except ValueError:
        return cell
