"""The convex FM's objective (Blondel, Fujino and Ueda, 2015). Z is only ever stored as its eigenpairs.

    sum_i loss(y_i, bias + w . x_i + <Z, X_i>) + alpha / 2 |w|^2 + beta |Z|_*

X_i is x_i x_i', with or without its diagonal. The gradient of the loss with respect to Z is G = sum_i loss'_i X_i.
"""

from dataclasses import dataclass, replace

import numpy as np
from numba import njit

from factorline.arrays import FloatArray, IntArray
from factorline.quadratic import Quadratic, square_entries
from factorline_training.shallow.data import Scaling, TrainingRows
from factorline_training.shallow.simd import allocate_matrix, combine_rows, dot_rows


@dataclass(frozen=True)
class LowRankModel:
    """Z = vectors diag(values) vectors'. The arrays are float32."""

    bias: float
    linear: FloatArray
    vectors: FloatArray
    values: FloatArray

    @classmethod
    def create_constant(cls, rows: TrainingRows) -> "LowRankModel":
        feature_count = rows.x.shape[1]
        return cls(
            rows.baseline_score, *(np.zeros(shape, np.float32) for shape in (feature_count, (feature_count, 0), 0))
        )

    def diagonalize_interactions(self) -> "LowRankModel":
        """Return the same Z as orthonormal eigenvectors with nonzero `values`, so that |Z|_* is `sum |values|`."""
        basis, triangle = np.linalg.qr(self.vectors)
        values, rotation = np.linalg.eigh((triangle * self.values) @ triangle.T)
        nonzero_mask = np.abs(values) > 1e-5 * np.abs(values).max(initial=0)
        return replace(self, vectors=basis @ rotation[:, nonzero_mask], values=values[nonzero_mask])

    def export_quadratic(self, scaling: Scaling, binary: bool, diagonal: bool) -> Quadratic:
        arrays = np.array([self.bias]), self.linear[:, None], self.vectors[:, None], self.values
        return scaling.export_quadratic(*arrays, "logistic" if binary else "identity", diagonal)


class DesignOperator:
    """Products of the rows with low-rank matrices, each in one pass and without a rows-by-rank array."""

    def __init__(self, rows: TrainingRows, diagonal: bool) -> None:
        self.rows = rows
        self.diagonal = diagonal
        self._squares = square_entries(rows.x)
        self._csr_arrays = rows.x.indptr.astype(np.uintp), rows.x.indices.astype(np.uint32), rows.x.data

    def compute_scores(self, model: LowRankModel) -> FloatArray:
        scores = self.rows.x @ model.linear + np.float32(model.bias)
        if len(model.values):
            values = _pad_matrix(model.values[None])
            _add_squares(*self._csr_arrays, _pad_matrix(model.vectors), values, np.zeros_like(values), scores)
            if not self.diagonal:
                scores -= self._squares @ (np.square(model.vectors) @ model.values)
        return scores

    def multiply_gradient(self, gradients: FloatArray, vectors: FloatArray) -> FloatArray:
        """Return G @ `vectors`, given the loss's derivative for each row in `gradients`."""
        if not vectors.shape[1]:
            return vectors
        gradients = gradients.astype(np.float32, copy=False)
        product = allocate_matrix(*vectors.shape)
        _add_products(*self._csr_arrays, _pad_matrix(vectors), gradients, allocate_matrix(1, vectors.shape[1]), product)
        product = product[:, : vectors.shape[1]]
        return product if self.diagonal else product - (gradients @ self._squares)[:, None] * vectors


@dataclass(frozen=True)
class ConvexObjective:
    design: DesignOperator
    alpha: float
    beta: float

    def evaluate_model(self, model: LowRankModel) -> tuple[float, FloatArray]:
        """Return the objective, or an upper bound unless the vectors are orthonormal, and each row's gradient."""
        scores = self.design.compute_scores(model)
        rows = self.design.rows
        squared_norms = np.einsum("js,js->s", model.vectors, model.vectors, dtype=np.float64)
        penalty = (
            self.alpha / 2 * np.square(model.linear).sum(dtype=np.float64)
            + self.beta * abs(model.values) @ squared_norms
        )
        return rows.compute_loss(scores) + float(penalty), rows.compute_gradients(scores).astype(np.float32)

    def compute_linear_gradient(self, model: LowRankModel, gradients: FloatArray) -> FloatArray:
        """Return the gradient with respect to the bias and w."""
        return np.r_[gradients.sum(), gradients @ self.design.rows.x + np.float32(self.alpha) * model.linear]

    def compute_linear_curvature(self) -> FloatArray:
        """Return approximate second derivatives with respect to the bias and w."""
        rows = self.design.rows
        return np.r_[
            rows.baseline_curvature * len(rows.y), rows.baseline_curvature * rows.squared_column_norms + self.alpha
        ].astype(np.float32)


def _pad_matrix(matrix: FloatArray) -> FloatArray:
    padded = allocate_matrix(*matrix.shape)
    padded[:, : matrix.shape[1]] = matrix
    return padded


@njit(cache=True, nogil=True, inline="always")
def _project_row(
    indptr: IntArray, indices: IntArray, data: FloatArray, row: int, vectors: FloatArray, out: FloatArray
) -> None:
    """out[0] = x_row @ vectors, unless the row is empty."""
    for entry in range(indptr[row], indptr[row + 1]):
        if entry > indptr[row]:
            combine_rows(out, 0, 1, out, 0, data[entry], vectors, indices[entry])
        else:
            combine_rows(out, 0, 0, vectors, indices[entry], data[entry], vectors, indices[entry])


@njit(cache=True, nogil=True)
def _add_squares(
    indptr: IntArray,
    indices: IntArray,
    data: FloatArray,
    vectors: FloatArray,
    values: FloatArray,
    projection: FloatArray,
    scores: FloatArray,
) -> None:
    for row in range(len(scores)):
        if indptr[row] < indptr[row + 1]:
            _project_row(indptr, indices, data, row, vectors, projection)
            scores[row] += dot_rows(projection, 0, values, 0, True)


@njit(cache=True, nogil=True)
def _add_products(
    indptr: IntArray,
    indices: IntArray,
    data: FloatArray,
    vectors: FloatArray,
    gradients: FloatArray,
    projection: FloatArray,
    out: FloatArray,
) -> None:
    for row in range(len(gradients)):
        _project_row(indptr, indices, data, row, vectors, projection)
        for entry in range(indptr[row], indptr[row + 1]):
            combine_rows(out, indices[entry], 1, out, indices[entry], gradients[row] * data[entry], projection, 0)
