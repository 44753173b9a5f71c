"""The embedding bag encoder: a row's vector is the weighted sum of its features' embeddings."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import FloatArray, IntArray, find_unique
from factorline.encoders.base import Encoder, SparseRows

NORM_SMOOTHING = 0.3
"""A sum is divided by `hypot(its norm, NORM_SMOOTHING * the input's norm)`, so one with little evidence stays short."""
MIN_INPUT_NORM = 1e-6


class FeatureBags(NamedTuple):
    """`SparseRows` without the cost of constructing a `csr_array`."""

    data: FloatArray
    indices: IntArray
    indptr: IntArray


@dataclass(frozen=True)
class QuantizedEmbedding(Encoder[SparseRows]):
    """An embedding matrix in int8 with one scale per row, which takes a quarter of the memory of float32."""

    stored_kind = "embedding_bag"
    input_type = "bag"

    rows: IntArray
    scales: FloatArray
    lengths: FloatArray
    """Each feature's weight in the input's norm."""

    def encode(self, bags: SparseRows) -> FloatArray:
        """Return a vector of at most unit length for each row of `bags`. No row may be empty."""
        squared_input_norms = np.add.reduceat(np.square(bags.data * self.lengths[bags.indices]), bags.indptr[:-1])
        return normalize_smoothly(self._sum_embeddings(bags), squared_input_norms)

    def pool_features(self, bags: SparseRows) -> FloatArray:
        """Return each row's sum of embeddings divided by its input's norm, as in training. An empty row gives zeros."""
        row_count = len(bags.indptr) - 1
        row_indices = np.arange(row_count).repeat(np.diff(bags.indptr))
        input_norms = np.sqrt(np.bincount(row_indices, np.square(bags.data * self.lengths[bags.indices]), row_count))
        return self._sum_embeddings(bags) / np.maximum(input_norms, MIN_INPUT_NORM, dtype=np.float32)[:, None]

    def _sum_embeddings(self, bags: SparseRows) -> FloatArray:
        indices = bags.indices
        row_count = len(bags.indptr) - 1
        if row_count > 1 and len(indices):
            used_features, columns = find_unique(indices)
        else:
            used_features = indices
            columns = np.arange(len(indices))
        scaled_weights = bags.data * self.scales[indices]
        weight_matrix = csr_array((scaled_weights, columns, bags.indptr), shape=(row_count, len(used_features)))
        return weight_matrix @ self.rows.take(used_features, axis=0).astype(np.float32)

    def compute_terms(self, weights: FloatArray, indices: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return each feature's term in the sum of embeddings, and its term in the input's squared norm."""
        vectors = self.rows.take(indices, axis=0).astype(np.float32)
        vectors *= (weights * self.scales[indices])[:, None]
        return vectors, np.square(weights * self.lengths[indices])


def normalize_smoothly(sums: FloatArray, squared_input_norms: FloatArray) -> FloatArray:
    """Scale each of `sums` to at most unit length, as `NORM_SMOOTHING` describes."""
    return sums / np.sqrt(np.vecdot(sums, sums) + NORM_SMOOTHING**2 * squared_input_norms + 1e-12)[..., None]
