"""The number parser: decimal commas, thousands separators, currency signs and accounting negatives."""

import math
import re
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

CellT = TypeVar("CellT", str, str | None)

MAX_EXACT_INTEGER = 2**53
"""From this magnitude on, consecutive integers can round to the same float."""
MAX_MAGNITUDE = 1e150
"""Larger numbers are rejected, so that a square is always finite."""
MISSING_VALUES = {"", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "-", "?"}

_SYMBOL_TRANSLATION = str.maketrans("−－＋．，", "--+.,", "$€£¥￥₹%％")
_ACCOUNTING_NEGATIVE = re.compile(r"\((\d[^()]*)\)|(\d[^-]*)-")
_OPPOSITE_MARK = {".": ",", ",": "."}
_SPACE_GROUPED = re.compile(r"[-+]?\d{1,3}(?:[\s'’]\d{3})+(?:[.,]\d*)?")
_GROUPED_BY_DECIMAL_MARK = {
    # Includes Indian grouping, such as 12,34,567.
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(?:(?:,\d{3})+|(?<!\d{3})(?:,\d\d)+,\d{3})(?:\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d*)?"),
}
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+(?:[eE][-+]?\d+)?")
_DECIMAL_MARK_EVIDENCE = {
    ",": re.compile(r",(?!\d{3}(?!\d)|\d\d,)|\.\d{3}[,.]|^\D?0,|\d{4},"),
    ".": re.compile(r"\.(?!\d{3}(?!\d))|,\d{3}[.,]|^\D?0\.|\d{4}\."),
}
"""For each decimal mark, a pattern found only in cells that use it."""


def is_missing(value: Any) -> bool:
    """Return whether `value` is None, NaN or one of `MISSING_VALUES` in any letter case."""
    if isinstance(value, str):
        return len(value) < 16 and value.strip().lower() in MISSING_VALUES
    return value is None or (isinstance(value, float | np.floating) and math.isnan(value))


def infer_decimal_mark(cells: Sequence[str | None], default: str = ".") -> str:
    """Return `default`, unless more of `cells` are valid only with the other decimal mark."""
    alternative = _OPPOSITE_MARK[default]
    alternative_count = _count_evidence(cells, alternative)
    if alternative_count and alternative_count > _count_evidence(cells, default):
        return alternative
    return default


def _count_evidence(cells: Sequence[str | None], decimal_mark: str) -> int:
    group_mark = _OPPOSITE_MARK[decimal_mark]
    search = _DECIMAL_MARK_EVIDENCE[decimal_mark].search
    return sum(1 for cell in cells if cell and (decimal_mark in cell or cell.count(group_mark) > 1) and search(cell))


def unify_decimal_marks(files: list[list[CellT]]) -> list[list[CellT]]:
    """Rewrite one column's cells with a decimal point if the decimal marks of `files` differ.

    If one file has 1,5 and another 1.5, each must be parsed with its own mark, or 1.125 would become 1125.
    """
    marks = [infer_decimal_mark(cells) for cells in files] if len(files) > 1 else []
    if "," not in marks:
        return files
    marked_files = list(zip(files, marks, strict=True))
    if not any(mark == "." == infer_decimal_mark(cells, ",") for cells, mark in marked_files):
        return files
    try:
        return [[cell and repr(parse_number(cell, mark)) for cell in cells] for cells, mark in marked_files]
    except ValueError:  # The column is not numeric.
        return files


def parse_number(value: Any, decimal_mark: str = ".") -> float:
    """Return `value` as a float, or NaN if it is missing.

    Args:
        value: A cell of a file or a value of a request.
        decimal_mark: The column's decimal mark. It decides only the ambiguous cases 1,234 and 1.234.

    Raises:
        ValueError: `value` is not a number. The message names the expected type.
    """
    if decimal_mark == "." or not isinstance(value, str):
        try:  # Fast path: most cells are plain, and `float` is several times as fast as the general case.
            number = float(value)
            if abs(number) < MAX_MAGNITUDE:
                return number
        except (TypeError, ValueError, OverflowError):
            pass
    if is_missing(value):
        return math.nan
    if isinstance(value, str):
        try:
            number = float(_normalize_number(value, decimal_mark))
            if abs(number) < MAX_MAGNITUDE:
                return number
        except ValueError:
            pass
    raise ValueError("a number")


def coerce_number(value: Any, decimal_mark: str) -> float:
    """Like `parse_number`, but return NaN for an invalid `value`."""
    try:
        return parse_number(value, decimal_mark)
    except ValueError:
        return math.nan


def _normalize_number(cell: str, decimal_mark: str) -> str:
    """Return `cell` with a decimal point and without currency signs, per cent signs or thousands separators."""
    cell = cell.translate(_SYMBOL_TRANSLATION).strip()
    negative = _ACCOUNTING_NEGATIVE.fullmatch(cell)
    if negative:
        cell = f"-{(negative[1] or negative[2]).strip()}"
    if _SPACE_GROUPED.fullmatch(cell):
        cell = re.sub(r"[\s'’]", "", cell)
    if not _GROUPED_BY_DECIMAL_MARK[decimal_mark].fullmatch(cell):
        alternative = _OPPOSITE_MARK[decimal_mark]
        if _DECIMAL_COMMA.fullmatch(cell):
            decimal_mark = ","
        elif (cell.count(".") > 1 or "," in cell) and _GROUPED_BY_DECIMAL_MARK[alternative].fullmatch(cell):
            decimal_mark = alternative
        else:
            return cell
    return cell.replace(",", "") if decimal_mark == "." else cell.replace(".", "").replace(",", ".")
