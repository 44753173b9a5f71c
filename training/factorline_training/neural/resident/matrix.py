"""Sparse matrices that are loaded onto the device once, and gathered and multiplied there in arrays of fixed size."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from factorline.arrays import IntArray
from factorline_training.neural.parameters import to_device
from factorline_training.sparse import CsrArrays

_HEADROOM = 1.1
_MIN_PADDING = 256


@dataclass(frozen=True)
class SparsePattern:
    """The positions of a sparse matrix's entries, sorted by row. A position may repeat."""

    rows: Tensor
    columns: Tensor
    row_count: int

    @cached_property
    def indptr(self) -> Tensor:
        row_indices = torch.arange(self.row_count + 1, dtype=self.rows.dtype, device=self.rows.device)
        return torch.searchsorted(self.rows, row_indices)

    @cached_property
    def transposition(self) -> tuple[Tensor, Tensor]:
        """The sorted columns, and the order of the entries that sorts them."""
        columns, order = self.columns.int().sort()
        return columns, order


@dataclass(frozen=True)
class SparseEntries:
    """A sparse matrix on the device. An entry that is padding has the value 0, and False in `mask`."""

    pattern: SparsePattern
    values: Tensor
    mask: Tensor

    def multiply_dense(self, dense: Tensor) -> Tensor:
        """This matrix times `dense`, differentiable in `dense`."""
        return _SparseProduct.apply(dense, self.pattern, self.values)  # type: ignore[no-untyped-call]

    def sum_rows(self, values: Tensor) -> Tensor:
        """For each row, the sum of `values`, which has one number for each entry."""
        return values.new_zeros(self.pattern.row_count).index_add_(0, self.pattern.rows, values)


class _SparseProduct(torch.autograd.Function):
    """Autograd's own sparse backward pass converts the layout at every step, and waits for the device to do so."""

    @staticmethod
    def forward(ctx: Any, dense: Tensor, pattern: SparsePattern, values: Tensor) -> Tensor:
        ctx.parts = pattern, values, len(dense)
        return multiply_csr(pattern, values, dense)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        pattern, values, column_count = ctx.parts
        columns, order = pattern.transposition
        transposed = SparsePattern(columns, pattern.rows[order], column_count)
        return multiply_csr(transposed, values[order], gradient.contiguous()), None, None


def multiply_csr(pattern: SparsePattern, values: Tensor, dense: Tensor) -> Tensor:
    shape = pattern.row_count, len(dense)
    with warnings.catch_warnings(action="ignore"):  # Torch announces that the CSR layout is in beta.
        matrix = torch.sparse_csr_tensor(pattern.indptr, pattern.columns, values, shape, check_invariants=False)
    return matrix @ dense


class ResidentMatrix:
    """A CSR matrix on the device. Its `data` may have several numbers for each entry."""

    def __init__(self, matrix: csr_array | CsrArrays, device: torch.device) -> None:
        self._host_sizes = np.diff(matrix.indptr).astype(np.int64)
        self._max_row_size = int(self._host_sizes.max(initial=0))
        self._sizes = to_device(self._host_sizes, device)
        self._starts = to_device(matrix.indptr.astype(np.int64), device)
        self._columns = to_device(matrix.indices, device)
        self._values = to_device(matrix.data, device)
        self.capacity = 0
        """The maximum number of entries, padding included, that `gather_rows` returns by default."""

    def count_entries(self, rows: IntArray) -> int:
        return int(self._host_sizes[rows].sum())

    def reserve_rows(self, rows: IntArray) -> int:
        """Raise `capacity` if `rows` exceed it, and return it. The headroom keeps most batches in one CUDA graph."""
        entry_count = self.count_entries(rows)
        if entry_count > self.capacity:
            self.capacity = int(_HEADROOM * entry_count) + _MIN_PADDING
        return self.capacity

    def gather_rows(self, rows: Tensor, capacity: int | None = None) -> SparseEntries:
        """The matrix of `rows`, in `capacity` entries. The padding repeats the position of the last entry."""
        if capacity is None:  # cuSPARSE refuses a matrix with more entries than positions.
            capacity = min(self.capacity, len(rows) * self._max_row_size)
        sizes = self._sizes[rows]
        ends = sizes.cumsum(0)
        slots = torch.arange(capacity, device=rows.device)
        mask = slots < ends[-1]
        slots = slots.minimum(ends[-1] - 1)
        row_indices = torch.searchsorted(ends, slots, right=True)
        indices = ((self._starts[rows] + sizes - ends)[row_indices] + slots).clamp_(min=0)
        values = self._values[indices].float()
        values *= mask if values.ndim == 1 else mask[:, None]
        return SparseEntries(SparsePattern(row_indices, self._columns[indices].long(), len(rows)), values, mask)


def load_entries(matrix: csr_array, device: torch.device) -> SparseEntries:
    """The whole of `matrix`, without padding."""
    rows = torch.arange(matrix.shape[0], device=device)
    return ResidentMatrix(matrix, device).gather_rows(rows, matrix.nnz)
