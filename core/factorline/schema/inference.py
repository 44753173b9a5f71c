"""Infer the type of a column from its name and cells. Every task uses these rules."""

import math
import re
from collections import Counter
from collections.abc import Mapping

from factorline.schema.columns import CodedColumn, sample_cells
from factorline.schema.lists import NO_SEPARATOR, choose_separator, parse_list, split_cell
from factorline.schema.numbers import MAX_EXACT_INTEGER, coerce_number, infer_decimal_mark
from factorline.schema.record import Column, Schema, normalize_column_name
from factorline.schema.timestamps import find_candidate_formats, infer_date_formats
from factorline.schema.values import SPARSE_PAIRS, parse_vector

ID_NAME = re.compile(r"(?i:(?:^|[\s_.-])(?:id|uuid|key|zip|zipcode|postcode)$)|[a-z](?:Id|ID)$")
_NUMERIC_CODE = re.compile(r"0\d|[-+\d.]*\d_\d")
"""Codes such as 012 and 1_2, which `float` would parse as 12."""
_SMALL_SAMPLE_SIZE = 50
_MAX_CELL_LENGTH = 500
_MIN_NUMERIC_FRACTION = 0.95


def infer_schema(
    columns: Mapping[str, CodedColumn],
    column_types: Mapping[str, str] | None = None,
    time_format: str | None = None,
    strict: bool = True,
) -> Schema:
    """Return the schema of `columns`, without those of type `ignore`.

    Args:
        columns: The cells of each column.
        column_types: Types that override inference, by column name in any letter case. Other names are skipped.
        time_format: The user's `strptime` format for dates, if any.
        strict: Whether an ambiguous order of day and month raises an InputError.
    """
    declared_types = {normalize_column_name(name): column_type for name, column_type in (column_types or {}).items()}
    described_columns = {}
    for name, cells in columns.items():
        column_type = declared_types.get(normalize_column_name(name)) or infer_column_type(name, cells, time_format)
        if column_type != "ignore":
            described_columns[name] = describe_column(name, column_type, cells, time_format, strict)
    return Schema(described_columns)


def describe_column(
    name: str, column_type: str, cells: CodedColumn, time_format: str | None = None, strict: bool = True
) -> Column:
    """Infer the separator, decimal mark or date formats of `cells`, whichever `column_type` has."""
    if column_type == "number":
        return Column(column_type, decimal_mark=infer_decimal_mark(cells.values))
    if column_type == "date":
        return Column(column_type, date_formats=tuple(infer_date_formats(name, cells.values, time_format, strict)))
    if column_type == "set":
        return Column(column_type, separator=choose_separator(sample_cells(cells)))
    if column_type == "sparse":
        return Column(column_type, separator=" ")
    return Column(column_type)


def infer_column_type(name: str, cells: CodedColumn, time_format: str | None = None) -> str:
    """Return `id`, `vector`, `date`, `sparse`, `number`, `set`, `category` or `text`."""
    if ID_NAME.search(name):
        return "id"
    sample = sample_cells(cells)
    if not sample:
        return "category"
    if all(cell[0] == "[" and _is_vector(cell) for cell in sample[:_SMALL_SAMPLE_SIZE]):
        return _infer_list_type(sample[:_SMALL_SAMPLE_SIZE])
    distinct_cells = list(dict.fromkeys(sample))
    if find_candidate_formats(distinct_cells[:_SMALL_SAMPLE_SIZE], time_format):
        return "date"
    if all(map(SPARSE_PAIRS.fullmatch, distinct_cells)) and any(" " in cell for cell in distinct_cells):
        return "sparse"
    # Repeated integers beyond float precision are codes, and would collide as floats.
    is_repeated = 2 * len(distinct_cells) <= len(sample)
    if is_repeated and all(map(str.isdecimal, distinct_cells)) and max(map(float, distinct_cells)) >= MAX_EXACT_INTEGER:
        return "id"
    return _infer_string_type(sample)


def _infer_list_type(sample: list[str]) -> str:
    """Lists of numbers are vectors if they have one length or contain fractions, and sets otherwise."""
    lengths = {len(vector) for vector in map(parse_vector, sample) if vector is not None}
    has_fractions = any("." in cell for cell in sample)
    return "vector" if lengths and (len(lengths) == 1 or has_fractions) else "set"


def _infer_string_type(full_sample: list[str]) -> str:
    full_counts = Counter(full_sample)  # Each distinct cell is examined once.
    counts: Counter[str] = Counter()
    for cell, count in full_counts.items():
        counts[cell[:_MAX_CELL_LENGTH]] += count
    if _is_numeric(counts):
        return "number"
    list_count = sum(
        count for cell, count in full_counts.items() if cell.startswith(("[", "{")) and parse_list(cell) is not None
    )
    if 2 * list_count > len(full_sample) or _is_delimited(counts):
        return "set"
    is_repeated_phrase = 2 * len(counts) <= len(full_sample) and _compute_mean_word_count(counts) <= 4
    is_single_token = all(cell.isascii() and " " not in cell for cell in counts)
    return "category" if is_repeated_phrase or is_single_token else "text"


def _is_numeric(counts: Counter[str]) -> bool:
    total_count = counts.total()
    invalid_count = 0
    decimal_mark = infer_decimal_mark(list(counts))
    for cell, count in counts.items():
        if math.isnan(coerce_number(cell, decimal_mark)):
            invalid_count += count
            if (total_count - invalid_count) / total_count < _MIN_NUMERIC_FRACTION:
                return False
    return not any(map(_NUMERIC_CODE.match, counts))


def _is_delimited(counts: Counter[str]) -> bool:
    if choose_separator(counts) == NO_SEPARATOR:
        return False
    separator = choose_separator(list(counts.elements()))
    if separator == "," and counts.total() > 1 and all(cell.count(",") == 1 for cell in counts):
        return False  # Names such as "Austen, Jane".
    member_counts: Counter[str] = Counter()
    for cell, count in counts.items():
        for member in split_cell(cell, separator):
            member_counts[member.strip()] += count
    if member_counts.total() <= 1.05 * counts.total():
        return False
    mean_word_count = _compute_mean_word_count(member_counts)
    is_repeated = 2 * len(member_counts) <= member_counts.total()
    return (is_repeated and mean_word_count <= 3) or (separator in "|;" and mean_word_count <= 2)


def _compute_mean_word_count(counts: Counter[str]) -> float:
    return sum(len(cell.split()) * count for cell, count in counts.items()) / max(counts.total(), 1)


def _is_vector(cell: str) -> bool:
    try:
        parse_vector(cell)
    except ValueError:
        return False
    return "_" not in cell
