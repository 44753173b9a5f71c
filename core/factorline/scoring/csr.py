"""Sparse matrices as they are served: read a few rows at a time from memory-mapped arrays."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from factorline.arrays import FloatArray, IntArray, concatenate_ranges, find_run_offsets, sort_with_order
from factorline.artifacts.stored_keys import stored_as

_MAX_DENSE_COLUMNS_PER_VALUE = 16
"""Up to this many columns per summed value, accumulating into a dense array is faster than sorting."""


def sum_runs(values: FloatArray, run_lengths: IntArray) -> FloatArray:
    """Return the sum of each consecutive run of `values`. A run's length may be 0."""
    run_indices = np.arange(len(run_lengths)).repeat(run_lengths)
    return np.bincount(run_indices, values, len(run_lengths)).astype(np.float64, copy=False)


def sum_by_column(columns: IntArray, values: FloatArray, width: int) -> tuple[IntArray, FloatArray]:
    """Return the distinct `columns`, which are below `width`, sorted, and the sum of their positive `values`."""
    if width <= _MAX_DENSE_COLUMNS_PER_VALUE * len(columns):
        sums = np.bincount(columns, values).astype(np.float64, copy=False)
        nonzero_columns = (sums > 0).nonzero()[0]
        return nonzero_columns, sums[nonzero_columns]
    sorted_columns, order = sort_with_order(columns)
    starts = find_run_offsets(sorted_columns)[:-1]
    return sorted_columns[starts], np.add.reduceat(values[order], starts, dtype=np.float64)


@dataclass(frozen=True)
class CsrMatrix:
    indptr: IntArray = stored_as("bounds")
    indices: IntArray = stored_as("columns")
    data: FloatArray = stored_as("weights")
    width: int = stored_as("width")

    @classmethod
    def from_scipy(cls, matrix: Any) -> Self:
        """Copy a SciPy CSR `matrix`, after sorting its indices in place."""
        matrix.sort_indices()
        indptr = matrix.indptr.astype(np.int64)
        return cls(indptr, matrix.indices.astype(np.int32), matrix.data.astype(np.float32), int(matrix.shape[1]))

    def get_row(self, row: int) -> tuple[IntArray, FloatArray]:
        entries = slice(self.indptr[row], self.indptr[row + 1])
        return self.indices[entries].astype(np.int64), self.data[entries]

    def gather_rows(self, rows: IntArray, row_weights: FloatArray) -> tuple[IntArray, FloatArray, IntArray]:
        """Return the concatenated columns of `rows`, their values times `row_weights`, and each row's length."""
        starts = self.indptr[rows]
        lengths = self.indptr[rows + 1] - starts
        entries = concatenate_ranges(starts, lengths)
        return self.indices.take(entries), self.data.take(entries) * row_weights.repeat(lengths), lengths

    def compute_contributions(self, rows: IntArray, row_weights: FloatArray, column: int) -> FloatArray:
        """Return what each of `rows` adds to `column` of their weighted sum."""
        columns, values, lengths = self.gather_rows(rows, row_weights)
        return sum_runs(values * (columns == column), lengths)

    def sum_rows(self, rows: IntArray, row_weights: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return the weighted sum of `rows`, whose values are positive, as sorted columns and their sums."""
        columns, values, _ = self.gather_rows(rows, row_weights)
        return sum_by_column(columns, values, self.width)
