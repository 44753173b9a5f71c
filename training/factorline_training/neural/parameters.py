"""Sparse parameters: tables of which a step touches only the batch's rows, with row-wise Adagrad as their optimizer."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor

from factorline.arrays import FloatArray, IntArray
from factorline.encoders.embedding_bag import QuantizedEmbedding
from factorline_training.neural import distributed
from factorline_training.sparse import CsrArrays, compact_columns, compute_row_norms, drop_entries
from factorline_training.specs import EmbeddingSpec

_MAX_DISTINCT_INITIAL_ROWS = 16_384
_EXPORT_BATCH_SIZE = 4096
_MAX_PINNED_BYTES = 2**26


def to_device(array: NDArray[Any], device: torch.device) -> Tensor:
    """A batch goes through pinned memory, so that the host prepares the next step while the GPU runs this one."""
    values = torch.from_numpy(array)
    if device.type == "cuda" and array.nbytes <= _MAX_PINNED_BYTES:
        return values.contiguous().pin_memory().to(device, non_blocking=True)
    return values.to(device)


def multiply_sparse(matrix: CsrArrays | csr_array, dense: Tensor) -> Tensor:
    """Return `matrix @ dense` on the device of `dense`."""
    return torch.nn.functional.embedding_bag(
        to_device(matrix.indices, dense.device).long(),
        dense,
        to_device(matrix.indptr, dense.device).long(),
        mode="sum",
        per_sample_weights=to_device(matrix.data, dense.device),
        include_last_offset=True,
    )


class _Read(NamedTuple):
    """A value that was computed from a table in the current step."""

    value: Tensor
    rows: IntArray | None
    """The table's rows that it depends on, or None for all."""
    backward_matrices: list[CsrArrays]
    """Multiplied in turn with the gradient of `value`, they give the gradient of `rows`."""


class SparseParameter:
    """Each read is a leaf of the autograd graph. `apply_gradients` propagates its gradient to the table's rows."""

    def __init__(self, weight: Tensor, rate: float, initial_accumulator: float) -> None:
        """`rate` scales a step's learning rate. `initial_accumulator` starts each row's sum of squared gradients."""
        self.weight = weight
        self._rate = rate
        self._accumulators = torch.full(weight.shape[:1], initial_accumulator, device=weight.device)
        self._reads: list[_Read] = []

    def read_rows(self, rows: IntArray) -> Tensor:
        """`rows` must be distinct."""
        return self._record_read(self.weight.index_select(0, to_device(rows, self.weight.device)), rows, [])

    def read_all_rows(self) -> Tensor:
        """For a step of fixed shape, whose gradient is dense."""
        return self._record_read(self.weight.detach(), None, [])

    def _record_read(self, value: Tensor, rows: IntArray | None, backward_matrices: list[CsrArrays]) -> Tensor:
        if torch.is_grad_enabled():
            self._reads.append(_Read(value.requires_grad_(), rows, backward_matrices))
        return value

    @torch.no_grad()
    def apply_gradients(self, rate: float | Tensor) -> None:
        """Take one Adagrad step for each read since the last call, with the gradients of all ranks."""
        for value, rows, backward_matrices in self._reads:
            gradient = value.grad
            if gradient is None:
                continue
            if rows is None:
                gradient = distributed.sum_over_ranks(gradient.contiguous())
                self._accumulators += torch.linalg.vector_norm(gradient, dim=1).square_()
                self.weight.addcmul_(gradient, self._accumulators.rsqrt().mul_(-rate * self._rate)[:, None])
                continue
            for matrix in backward_matrices:
                gradient = multiply_sparse(matrix, gradient)
            if distributed.get_rank_count() > 1:
                rows, gradient = _sum_duplicate_rows(*distributed.gather_rows(rows, gradient))
            device_rows = to_device(rows, gradient.device).long()
            accumulators = self._accumulators.index_select(0, device_rows)
            accumulators += torch.linalg.vector_norm(gradient, dim=1).square_()
            self._accumulators.index_copy_(0, device_rows, accumulators)
            step_sizes = accumulators.rsqrt_().mul_(-rate * self._rate)
            self.weight.index_add_(0, device_rows, gradient.mul_(step_sizes[:, None]))
        self.discard_reads()

    def discard_reads(self) -> None:
        self._reads.clear()

    def get_state_tensors(self) -> list[Tensor]:
        return [self.weight, self._accumulators]


def _sum_duplicate_rows(rows: IntArray, gradient: Tensor) -> tuple[IntArray, Tensor]:
    unique_rows, inverse = np.unique(rows, return_inverse=True)
    sums = gradient.new_zeros(len(unique_rows), gradient.shape[1])
    return unique_rows, sums.index_add_(0, to_device(inverse, gradient.device), gradient)


class EmbeddingTable(SparseParameter):
    """A table of vectors, read as weighted sums of features."""

    lengths: FloatArray
    """Each feature's weight in the norm of an input."""

    def __init__(self, spec: EmbeddingSpec, dimensions: int, device: torch.device) -> None:
        # Sampling every number of a large table takes longer than an epoch, and rows may well start equal.
        distinct_count = min(spec.size, _MAX_DISTINCT_INITIAL_ROWS)
        initial_rows = torch.randn(distinct_count, dimensions) * (spec.start_length / dimensions**0.5)
        weight = initial_rows.to(device).index_select(0, torch.randperm(spec.size).to(device) % distinct_count)
        super().__init__(weight, spec.rate, initial_accumulator=30.0)
        self.update_spec(spec)

    def update_spec(self, spec: EmbeddingSpec) -> None:
        self._spec = spec
        self.lengths = np.ones(spec.size, dtype=np.float32) if spec.parts is None else compute_row_norms(spec.parts)

    def sum_features(self, features: CsrArrays, random: np.random.Generator | None) -> Tensor:
        """Return the weighted sum of each row of `features`. A feature's parts are summed once for the whole batch."""
        used_features, compact_features, transposed_features = compact_columns(features)
        if self._spec.parts is None:
            return self._record_read(multiply_sparse(features, self.weight), used_features, [transposed_features])
        parts = drop_entries(self._spec.parts[used_features], self._spec.part_dropout, random)
        sums = multiply_sparse(compact_features, multiply_sparse(parts, self.weight))
        if not torch.is_grad_enabled():
            return sums
        used_rows, _, transposed_parts = compact_columns(parts)
        return self._record_read(sums, used_rows, [transposed_features, transposed_parts])

    @torch.no_grad()
    def export_table(self) -> QuantizedEmbedding:
        """Return the table with each feature's parts summed, in int8."""
        parts = self._spec.parts
        quantized_rows = torch.empty(self.weight.shape, dtype=torch.int8)
        scales = torch.empty(self._spec.size)
        for start in range(0, self._spec.size, _EXPORT_BATCH_SIZE):
            batch = slice(start, start + _EXPORT_BATCH_SIZE)
            vectors = self.weight[batch].clone() if parts is None else multiply_sparse(parts[batch], self.weight)
            batch_scales = vectors.abs().amax(dim=1) / 127
            scales[batch] = batch_scales
            quantized_rows[batch] = vectors.div_(batch_scales.clamp(min=1e-20)[:, None]).round_()
        return QuantizedEmbedding(quantized_rows.numpy(), scales.numpy(), self.lengths)
