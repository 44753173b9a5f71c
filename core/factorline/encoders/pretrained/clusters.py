"""Add a learned offset to a text's embedding, from the clusters of training texts that are nearest to it.

A label has one vector, but its texts may form several clusters, as a user has several interests.
"""

from dataclasses import dataclass

import numpy as np

from factorline.arrays import FloatArray, IntArray, normalize_vectors
from factorline.encoders.embedding_bag import QuantizedEmbedding

_NEIGHBOR_COUNT = 24
_INVERSE_TEMPERATURE = 8.0


def find_nearest_clusters(centroids: FloatArray, vectors: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return the indices of the nearest `centroids` of each of `vectors`, nearest first, and their weights.

    A row of weights has unit length. The last weight is 0, so the offset is continuous where the neighbours change.
    """
    neighbor_count = min(_NEIGHBOR_COUNT, len(centroids))
    indices = np.argpartition(vectors @ centroids.T, -neighbor_count, axis=1)[:, -neighbor_count:]
    indices.sort(axis=1)
    # A matrix product's rounding depends on the batch, so each selected cosine is computed again by itself.
    cosines = np.vecdot(centroids[indices], vectors[:, None])
    order = np.argsort(-cosines, axis=1, kind="stable")
    cosines = np.take_along_axis(cosines, order, axis=1)
    weights = np.exp(_INVERSE_TEMPERATURE * (cosines - cosines[:, :1]))
    return np.take_along_axis(indices, order, axis=1), normalize_vectors(weights - weights[:, -1:])


@dataclass(frozen=True)
class ClusterEmbeddings(QuantizedEmbedding):
    """One learned offset for each k-means cluster of the training texts."""

    stored_kind = "cluster_embeddings"

    centroids: FloatArray

    def compute_offsets(self, vectors: FloatArray) -> FloatArray:
        indices, weights = find_nearest_clusters(self.centroids, vectors)
        terms, _ = self.compute_terms(weights.ravel(), indices.ravel())
        return terms.reshape(*indices.shape, -1).sum(axis=1)
