"""Choose the type of each input column of a table: the inferred one, unless nothing can be learned from the column."""

import re

import numpy as np

from factorline.schema.columns import CodedColumn, sample_cells
from factorline.schema.inference import ID_NAME, infer_column_type

_ROW_NUMBER_NAME = re.compile(r"unnamed: \d+|index|row", re.IGNORECASE)
_FRACTION = re.compile(r"\d[.,]\d*[1-9]")


def choose_column_type(name: str, cells: CodedColumn, is_key: bool, time_format: str | None) -> str:
    """Return the inferred type, or `ignore` for a constant column or a row id. `is_key` marks user and item ids."""
    has_blanks = bool((cells.codes < 0).any())
    if len(cells.values) + has_blanks < 2:
        return "ignore"
    if is_key:
        return "id"
    if is_row_id(name, cells, time_format):
        return "ignore"
    return infer_column_type(name, cells, time_format)


def is_row_id(name: str, cells: CodedColumn, time_format: str | None = None) -> bool:
    """Return whether the column only identifies rows."""
    if len(cells.values) <= max(20, 0.95 * np.count_nonzero(cells.codes >= 0)):
        return False
    if _ROW_NUMBER_NAME.fullmatch(name) and not any(map(_FRACTION.search, sample_cells(cells))):
        return True
    return bool(ID_NAME.search(name)) or infer_column_type(name, cells, time_format) == "category"
