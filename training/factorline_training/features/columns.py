"""Fit the featurizers of one column, and encode the column by encoding each distinct value once."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import FloatArray
from factorline.features.featurizers import (
    DATE_PARTS,
    MAX_COMMON_VALUES,
    CategoryFeaturizer,
    DateFeaturizer,
    Featurizer,
    NumberFeaturizer,
    PiecewiseLinearFeaturizer,
    SetFeaturizer,
    SparseCell,
    SparseFeaturizer,
    VectorFeaturizer,
)
from factorline.schema.columns import CodedColumn, parse_distinct_values
from factorline.schema.inference import describe_column
from factorline.schema.numbers import parse_number
from factorline.schema.record import Column
from factorline.schema.timestamps import DateFormats, parse_timestamp
from factorline.schema.values import parse_sparse_pairs, parse_vector

FittedColumn = tuple[Featurizer, csr_array]
"""A featurizer, and the matrix of the training rows by its features."""

_MIN_ROWS_PER_KNOT = 30
_MAX_EXACT_KNOT_COUNT = 32
_MAX_INTERVAL_COUNT = 16


def fit_column(name: str, column_type: str, cells: CodedColumn, time_format: str | None) -> list[FittedColumn]:
    """Fit the featurizers of a column of any `column_type` but text. Only a date column has more than one.

    Raises:
        CellError: A cell is not of `column_type`.
    """
    column = describe_column(name, column_type, cells, time_format)
    if column_type == "number":
        return [_fit_number(name, cells, column.decimal_mark)]
    if column_type == "date":
        return _fit_date(name, cells, column.date_formats)
    fit_featurizer = {
        "id": _fit_category,
        "category": _fit_category,
        "set": _fit_set,
        "sparse": _fit_sparse,
        "vector": _fit_vector,
    }[column_type]
    featurizer = fit_featurizer(name, cells, column)
    encoded_values = parse_distinct_values(name, cells, lambda cell: featurizer.encode(cell, []))
    encoded_values.append(featurizer.encode(None, []))  # Code -1, a blank, selects the last row.
    return [(featurizer, stack_cells(encoded_values, featurizer.size)[cells.codes])]


def stack_cells(cells: Iterable[SparseCell], feature_count: int) -> csr_array:
    """Return a matrix with one row for each of `cells`."""
    index_lists, value_lists = zip(*cells, strict=True)
    indptr = np.cumsum([0, *map(len, index_lists)], dtype=np.int32)
    values = np.fromiter(chain.from_iterable(value_lists), np.float32)
    indices = np.fromiter(chain.from_iterable(index_lists), np.int32)
    return csr_array((values, indices, indptr), shape=(len(index_lists), feature_count))


def encode_quantities(featurizer: PiecewiseLinearFeaturizer, quantities: FloatArray) -> csr_array:
    """Vectorised `featurizer.encode_quantity`, for columns in which every row may have a different value."""
    knot_count = len(featurizer.knots)
    interpolated = np.interp(quantities, featurizer.knots, np.arange(knot_count))
    positions = np.where(np.isnan(quantities), knot_count, interpolated)
    nearest_knots = np.ceil(positions - 0.5)
    remainders = positions - nearest_knots
    values = np.stack((1 - np.abs(remainders), np.abs(remainders)), axis=1).astype(np.float32)
    indices = np.stack((nearest_knots, nearest_knots + np.sign(remainders)), axis=1).astype(np.int32)
    nonzero_mask = values > 0
    indptr = np.append(0, nonzero_mask.sum(axis=1).cumsum()).astype(np.int32)
    return csr_array((values[nonzero_mask], indices[nonzero_mask], indptr), shape=(len(quantities), featurizer.size))


def choose_knots(quantities: FloatArray) -> list[float]:
    """Return every distinct value of `quantities` if there are few, and otherwise quantiles."""
    observed = quantities[~np.isnan(quantities)]
    distinct_values, counts = np.unique(observed, return_counts=True)
    if len(distinct_values) <= max(2, min(_MAX_EXACT_KNOT_COUNT, len(observed) // _MIN_ROWS_PER_KNOT)):
        return distinct_values.tolist() or [0.0]
    interval_count = int(np.clip(len(observed) ** 0.5 / 8, 2, _MAX_INTERVAL_COUNT))
    # Counts are capped, so that a frequent value such as 0 does not take most of the quantiles.
    cumulative_counts = np.minimum(counts, len(observed) / interval_count).cumsum()
    tail_levels = [0.02, 0.98] if interval_count > 8 else []
    levels = np.concatenate((np.linspace(0, 1, interval_count + 1), tail_levels))
    return np.unique(distinct_values[cumulative_counts.searchsorted(levels * cumulative_counts[-1])]).tolist()


def _fit_number(name: str, cells: CodedColumn, decimal_mark: str) -> FittedColumn:
    numbers = np.array([*parse_distinct_values(name, cells, lambda cell: parse_number(cell, decimal_mark)), np.nan])
    featurizer = NumberFeaturizer(name, choose_knots(numbers[cells.codes]), decimal_mark)
    return featurizer, encode_quantities(featurizer, numbers)[cells.codes]


def _fit_date(name: str, cells: CodedColumn, formats: DateFormats) -> list[FittedColumn]:
    timestamps = [*parse_distinct_values(name, cells, lambda cell: parse_timestamp(cell, formats)), None]
    fitted_columns: list[FittedColumn] = []
    for part, extract_part in DATE_PARTS.items():
        quantities = np.array([extract_part(timestamp) if timestamp else np.nan for timestamp in timestamps])
        distinct_values = np.unique(quantities[~np.isnan(quantities)]).tolist()
        if part == "time" or len(distinct_values) > 1:
            knots = choose_knots(quantities[cells.codes]) if part == "time" else distinct_values
            featurizer = DateFeaturizer(name, knots, part, list(formats))
            fitted_columns.append((featurizer, encode_quantities(featurizer, quantities)[cells.codes]))
    return fitted_columns


def _fit_category(name: str, cells: CodedColumn, column: Column) -> Featurizer:
    featurizer = CategoryFeaturizer(name, [], is_id=column.type == "id")
    common_values: dict[str, str] = {}
    if not featurizer.is_id:
        counts = np.bincount(cells.codes + 1)[1:]
        for code in np.argsort(-counts, kind="stable")[:MAX_COMMON_VALUES].tolist():
            common_values.setdefault(featurizer.normalize_value(cells.values[code]), cells.values[code])
    keys = set(map(featurizer.normalize_value, cells.values))
    if (cells.codes < 0).any():
        keys.add("")
    return replace(featurizer, values=sorted(keys), common_values=list(common_values.values()))


def _fit_set(name: str, cells: CodedColumn, column: Column) -> Featurizer:
    featurizer = SetFeaturizer(name, [], column.separator)
    members = set(chain.from_iterable(map(featurizer.extract_keys, cells.values)))
    return replace(featurizer, values=sorted(members))


def _fit_sparse(name: str, cells: CodedColumn, column: Column) -> Featurizer:
    """A feature is scaled only if its magnitude exceeds 1, so indicators and fractions stay unchanged."""
    scales: dict[str, float] = {}
    for amounts in parse_distinct_values(name, cells, parse_sparse_pairs):
        for index, amount in amounts.items():
            scales[index] = max(scales.get(index, 1.0), abs(amount))
    indices = sorted(scales, key=lambda index: (len(index), index))
    return SparseFeaturizer(name, indices, [scales[index] for index in indices])


def _fit_vector(name: str, cells: CodedColumn, column: Column) -> Featurizer:
    """Each dimension is standardised, and the vector is scaled to a norm near 1, like other featurizers' outputs."""
    vectors = [vector for vector in parse_distinct_values(name, cells, parse_vector) if vector is not None]
    vectors = vectors or [np.zeros(1)]
    dimension_count = Counter(map(len, vectors)).most_common(1)[0][0]
    matrix = np.array([vector for vector in vectors if len(vector) == dimension_count])
    deviations = matrix.std(axis=0)
    scales = np.where(deviations > 0, deviations, 1) * dimension_count**0.5
    return VectorFeaturizer(name, matrix.mean(axis=0).tolist(), scales.tolist())
