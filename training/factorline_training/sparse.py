"""Sparse-matrix operations of a training batch, on bare CSR arrays because SciPy's checks cost more than the work."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import BoolArray, FloatArray, IntArray, find_run_offsets, sort_with_order


class CsrArrays(NamedTuple):
    data: FloatArray
    indices: IntArray
    indptr: IntArray


def get_row_indices(matrix: CsrArrays | csr_array) -> IntArray:
    """Return the row index of each stored value."""
    return np.arange(len(matrix.indptr) - 1).repeat(np.diff(matrix.indptr))


def compute_row_norms(matrix: csr_array, column_weights: FloatArray | None = None) -> FloatArray:
    values = matrix.data if column_weights is None else matrix.data * column_weights[matrix.indices]
    return np.sqrt(np.bincount(get_row_indices(matrix), np.square(values), matrix.shape[0])).astype(np.float32)


def drop_entries(matrix: CsrArrays | csr_array, probability: float, random: np.random.Generator | None) -> CsrArrays:
    """Apply dropout with `probability` by removing entries, so that later steps do less work."""
    if random is None or not probability:
        return CsrArrays(matrix.data, matrix.indices, matrix.indptr)
    entries = (random.random(len(matrix.data), dtype=np.float32) >= probability).nonzero()[0]
    values = matrix.data[entries] / np.float32(1 - probability)
    return CsrArrays(values, matrix.indices[entries], entries.searchsorted(matrix.indptr))


def compact_columns(matrix: CsrArrays) -> tuple[IntArray, CsrArrays, CsrArrays]:
    """Return the used columns, `matrix` restricted to them, and the transpose of that."""
    columns, order = sort_with_order(matrix.indices)
    run_offsets = find_run_offsets(columns)
    compact_indices = np.empty_like(order)
    compact_indices[order] = np.arange(len(run_offsets) - 1).repeat(np.diff(run_offsets))
    transposed = CsrArrays(matrix.data[order], get_row_indices(matrix)[order], run_offsets)
    return columns[run_offsets[:-1]], CsrArrays(matrix.data, compact_indices, matrix.indptr), transposed


def mask_columns(matrix: csr_array, column_mask: BoolArray) -> csr_array:
    """Return `matrix` with the entries of the columns outside `column_mask` removed."""
    entries = column_mask[matrix.indices].nonzero()[0]
    return csr_array((matrix.data[entries], matrix.indices[entries], entries.searchsorted(matrix.indptr)), matrix.shape)
