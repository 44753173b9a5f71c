"""One pass over the features of an ordinary FM, shared by coordinate descent and Gibbs sampling.

    score = bias + sum_j w_j x_j + sum_{j < j'} (v_j . v_j') x_j x_j'

The score is linear in one feature's (w_j, v_j), with gradient h = x_j (1, sum_{j' != j} x_j' v_j'). So these are
updated together, by a small ridge regression whose solution is also the mean of their Gaussian conditional.
"""

import numpy as np
from numba import njit

from factorline.arrays import FloatArray, IntArray
from factorline.quadratic import square_entries
from factorline_training.shallow.data import TrainingRows
from factorline_training.shallow.simd import (
    TILE_SIZE,
    VECTOR_WIDTH,
    add_product,
    add_products,
    allocate_matrix,
    combine_rows,
    dot_rows,
    prefetch_row,
)

DEFAULT_RANK = 15
"""With the first-order weight, a feature then fills one SIMD vector."""
_CHUNK_SIZE = 64
"""Rows in one matrix product: few enough for the L1 cache. The next chunk is prefetched meanwhile."""


def compute_factor_scale(rows: TrainingRows, rank: int) -> float:
    """Return the standard deviation of random factors whose interactions have a tenth of the target's variance."""
    squares = square_entries(rows.x)
    pairs = (np.square(squares.sum(axis=1, dtype=np.float64)).mean() - square_entries(squares).sum() / len(rows.y)) / 2
    return float(0.1 / (rank * max(pairs, 1))) ** 0.25


def initialize_weights(rows: TrainingRows, rank: int, factor_scale: float, random: np.random.Generator) -> FloatArray:
    """Row j is (w_j, v_j, zeros). A feature without rows starts, and stays, at zero."""
    feature_count = rows.x.shape[1]
    weights = allocate_matrix(feature_count, rank + 1)
    weights[:, 1 : rank + 1] = 0.3 * factor_scale * random.standard_normal((feature_count, rank), dtype=np.float32)
    weights[rows.squared_column_norms == 0] = 0
    return weights


class FeatureSweeper:
    """Updates `weights` in place, together with each row's cached score and sum of factors."""

    def __init__(self, rows: TrainingRows, groups: IntArray, bias: float, weights: FloatArray) -> None:
        self.bias = bias
        self.weights = weights
        self._groups = groups.astype(np.intp)
        columns = rows.x.tocsc()
        self._csc_arrays = columns.indptr.astype(np.intp), columns.indices.astype(np.uint32), columns.data
        self._sums = allocate_matrix(len(rows.y), weights.shape[1])
        self._sums[:] = rows.x @ weights
        sums = self._sums[:, 1:]
        factors = weights[:, 1:]
        pairs = np.vecdot(sums, sums) - square_entries(rows.x) @ np.vecdot(factors, factors)
        self.scores = np.float32(bias) + self._sums[:, 0] + 0.5 * pairs
        self.means = allocate_matrix(*weights.shape)
        """The prior mean of each feature's weights."""
        width = weights.shape[1]
        self._buffers = allocate_matrix(_CHUNK_SIZE, width), allocate_matrix(width, width), allocate_matrix(3, width)
        self._vector_slots = (0,) * (width // VECTOR_WIDTH)

    def sweep_features(
        self,
        targets: FloatArray,
        row_weights: FloatArray,
        penalty: FloatArray,
        noise: FloatArray,
        bias_noise: float = 0,
        relaxation: float = 1,
    ) -> None:
        """Reduce `sum_i (row_weight_i (target_i - score_i))^2 + sum_j d_j' penalty[group_j] d_j`, d = weights - means.

        Each feature in turn moves `relaxation` times the step to its minimum, plus `noise` times its conditional
        standard deviation. If `row_weights` has one element, it applies to every row.
        """
        errors = targets - self.scores
        width = self.weights.shape[1]
        precision = row_weights * row_weights
        total_precision = float(precision.mean()) * len(errors)
        bias_step = float((precision * errors).sum()) / total_precision + bias_noise / total_precision**0.5
        self.bias += bias_step
        self._sums[:, 0] = errors - bias_step
        matrices = penalty.astype(np.float32).reshape(-1, width)
        state = self.weights, self.means, self._sums, row_weights.astype(np.float32, copy=False)
        _sweep_features(
            *self._csc_arrays,
            *state,
            self._groups,
            matrices,
            noise,
            float(relaxation),
            *self._buffers,
            self._vector_slots,
        )
        self.scores = (targets - self._sums[:, 0]).astype(np.float32, copy=False)


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
def _sweep_features(
    indptr: IntArray,
    rows: IntArray,
    values: FloatArray,
    weights: FloatArray,
    means: FloatArray,
    sums: FloatArray,
    row_weights: FloatArray,
    groups: IntArray,
    penalty: FloatArray,
    noise: FloatArray,
    relaxation: float,
    jacobian: FloatArray,
    gram: FloatArray,
    work: FloatArray,
    vector_slots: tuple[int, ...],
) -> None:
    """Row i of `sums` holds its error and then its sum of factors, so that accessing it costs one cache line.

    `vector_slots` has one element for each SIMD vector of a row. A tuple's length is part of its type, so with the
    check below the compiler knows every width, and eliminates the loops along rows.
    """
    width = VECTOR_WIDTH * len(vector_slots)
    if not width == weights.shape[1] == sums.shape[1] == jacobian.shape[1] == gram.shape[1] == work.shape[1]:
        raise ValueError("The matrices differ in width.")
    # Rows of `work`.
    rhs = 0
    factors = 1
    step = 2
    errors = np.empty((_CHUNK_SIZE, 1), np.float32)
    last_entry = np.uint64(len(rows) - 1)
    last_weight = np.uint32(len(row_weights) - 1)
    for j in range(len(weights)):
        combine_rows(work, factors, 1, weights, j, 0, weights, j)
        work[factors, 0] = 0
        combine_rows(work, step, 1, means, j, -1, weights, j)
        for s in range(width):
            combine_rows(gram, s, 1, penalty, groups[j] * width + s, 0, weights, j)
            work[rhs, s] = dot_rows(gram, s, work, step, False)

        # gram = penalty + sum_i row_weight_i^2 h_i h_i',  rhs = sum_i row_weight_i^2 error_i h_i - penalty * d_j
        for chunk_start in range(indptr[j], indptr[j + 1], _CHUNK_SIZE):
            row_count = min(_CHUNK_SIZE, indptr[j + 1] - chunk_start)
            for offset in range(row_count):
                entry = np.uint64(chunk_start + offset)  # Unsigned, or each lookup would test for a negative index.
                prefetch_row(sums, rows[min(entry + np.uint64(_CHUNK_SIZE), last_entry)])
                i = rows[entry]
                x = values[entry]
                weight = row_weights[min(i, last_weight)]
                combine_rows(jacobian, offset, weight * x, sums, i, -weight * x * x, work, factors)
                jacobian[offset, 0] = weight * x
                errors[offset, 0] = weight * sums[i, 0]
            for s in range(0, width, TILE_SIZE):
                add_products(gram, s, jacobian, jacobian, row_count)
            add_product(work, rhs, errors, jacobian, row_count)

        # Eliminate to gram = L D L', and solve D L' step = relaxation * L^-1 rhs + sqrt(D) noise.
        for s in range(width):
            gram[s, s] *= np.float32(1 + 1e-5)  # Keeps the matrix positive definite despite rounding.
        for s in range(width):
            inverse = np.float32(-1) / gram[s, s]
            for t in range(s + 1, width):
                multiplier = gram[s, t] * inverse
                combine_rows(gram, t, 1, gram, t, multiplier, gram, s)
                work[rhs, t] += multiplier * work[rhs, s]
            work[step, s] = relaxation * work[rhs, s] + np.sqrt(gram[s, s]) * noise[j, s]
        for s in range(width - 1, -1, -1):
            work[step, s] = delta = work[step, s] / gram[s, s]
            for t in range(s):
                work[step, t] -= gram[t, s] * delta

        combine_rows(weights, j, 1, weights, j, 1, work, step)
        linear = work[step, 0]
        self_interaction = dot_rows(work, factors, work, step, False)
        work[step, 0] = 0
        for offset in range(indptr[j], indptr[j + 1]):
            i = rows[np.uint64(offset)]
            x = values[np.uint64(offset)]
            error = sums[i, 0] - x * (linear + dot_rows(sums, i, work, step, False) - x * self_interaction)
            combine_rows(sums, i, 1, sums, i, x, work, step)
            sums[i, 0] = error
