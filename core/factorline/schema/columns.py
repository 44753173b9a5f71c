"""Dictionary-encoded columns, in which each distinct value is parsed once."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import orjson

from factorline.arrays import IntArray
from factorline.errors import InputError
from factorline.schema.numbers import is_missing

ParsedT = TypeVar("ParsedT")
_SAMPLE_SIZE = 5000


class CellError(InputError):
    """A value of the wrong type. The caller, which knows the source, turns the index `row` into a location."""

    def __init__(self, row: int, column: str, value: Any, expected: ValueError) -> None:
        super().__init__(f"{str(value)[:40]!r} in column {column!r} is not {expected}.")
        self.row = row
        self.column = column


class CodedColumn(NamedTuple):
    values: list[str]
    """The distinct non-blank values. They are sorted if the column was read from a file."""
    codes: IntArray
    """For each row, the index of its value, or -1 for a blank."""

    @classmethod
    def from_cells(cls, cells: Iterable[Any]) -> "CodedColumn":
        """Encode `cells` as a file reader would: strings are stripped, and lists and dicts become JSON."""
        value_codes: dict[str, int] = {}
        texts = map(_serialize_cell, cells)
        codes = np.fromiter(
            (value_codes.setdefault(text, len(value_codes)) if text else -1 for text in texts), np.int32
        )
        return cls(list(value_codes), codes)


def _serialize_cell(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple | dict):
        return orjson.dumps(value, default=str, option=orjson.OPT_NON_STR_KEYS).decode()
    return "" if is_missing(value) else str(value)


def parse_distinct_values(column: str, cells: CodedColumn, parse: Callable[[str], ParsedT]) -> list[ParsedT]:
    """Apply `parse` to each of `cells.values`. If it raises a ValueError, raise a CellError for the first such row."""
    parsed_values = []
    errors = {}
    for code, value in enumerate(cells.values):
        try:
            parsed_values.append(parse(value))
        except ValueError as error:
            errors[code] = error.with_traceback(None)
    if errors:
        row_index = int(np.isin(cells.codes, list(errors)).argmax())
        code = int(cells.codes[row_index])
        raise CellError(row_index, column, cells.values[code], errors[code])
    return parsed_values


def sample_cells(cells: CodedColumn) -> list[str]:
    """Return up to 5,000 non-missing cells from evenly spaced rows, duplicates included."""
    codes = cells.codes[cells.codes >= 0]
    sampled_codes = codes[:: 1 + len(codes) // _SAMPLE_SIZE].tolist()
    missing_codes = {code for code in set(sampled_codes) if is_missing(cells.values[code])}
    return [cells.values[code] for code in sampled_codes if code not in missing_codes]
