"""The extreme eigenpairs of a symmetric matrix that is available only through matrix products."""

from collections.abc import Callable

import numpy as np

from factorline.arrays import FloatArray
from factorline_training.shallow.simd import VECTOR_WIDTH

STEP_COUNT = 8


def find_extreme_eigenpairs(
    multiply: Callable[[FloatArray], FloatArray], excluded_vectors: FloatArray, random: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Return approximate eigenvalues by decreasing magnitude, and eigenvectors orthogonal to `excluded_vectors`.

    This is block Lanczos. Power iteration would not converge: with only a user and an item in each row, the
    eigenvalues come in pairs of opposite sign, and it oscillates between them.
    """
    dimension, start = excluded_vectors.shape
    basis = np.empty((dimension, start + STEP_COUNT * VECTOR_WIDTH), np.float32, order="F")
    basis[:, :start] = excluded_vectors
    projected_matrix = np.zeros((basis.shape[1],) * 2, np.float32)
    block: FloatArray = random.standard_normal((dimension, VECTOR_WIDTH), dtype=np.float32)
    end = start
    for _ in range(STEP_COUNT):
        block = _orthonormalize_block(block, basis[:, :end])
        if not block.shape[1]:
            break
        block_start = end
        end = end + block.shape[1]
        basis[:, block_start:end] = block
        block = multiply(block)
        projected_matrix[block_start:end, start:end] = block.T @ basis[:, start:end]
    values, rotation = np.linalg.eigh(projected_matrix[start:end, start:end], UPLO="L")
    order = np.argsort(-np.abs(values))[: 2 * VECTOR_WIDTH]
    return values[order], basis[:, start:end] @ rotation[:, order]


def _orthonormalize_block(block: FloatArray, basis: FloatArray) -> FloatArray:
    """Return an orthonormal basis of `block` outside the span of `basis`. A second pass removes rounding errors."""
    for _ in range(2):
        threshold = 1e-9 * np.square(block).sum(dtype=np.float64)
        residual = (block - basis @ (basis.T @ block)).astype(np.float64)
        squares, rotation = np.linalg.eigh(residual.T @ residual)
        significant_mask = squares > threshold
        block = (residual @ (rotation[:, significant_mask] / np.sqrt(squares[significant_mask]))).astype(np.float32)
    return block
