"""Cluster the embeddings of the training texts, for `factorline.encoders.pretrained.clusters`."""

import faiss
import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import FloatArray, normalize_vectors
from factorline.encoders.pretrained.clusters import find_nearest_clusters

_MIN_CLUSTER_COUNT = 32
_MAX_CLUSTER_COUNT = 4096
_TEXTS_PER_CLUSTER = 5
_SAMPLES_PER_CLUSTER = 16
_MIN_CLUSTER_SIZE = 3
"""A version must not hold the vector of a single text, because deleting that text would not remove it."""
_ITERATION_COUNT = 4
_BATCH_SIZE = 512


def fit_centroids(vectors: FloatArray, label_count: int, seed: int) -> FloatArray | None:
    """Return the centroids of spherical k-means on `vectors`, or None if there would be too few to gain from.

    With more than `label_count` clusters, a model overfits.
    """
    cluster_count = min(label_count, len(vectors) // _TEXTS_PER_CLUSTER, _MAX_CLUSTER_COUNT)
    if cluster_count < _MIN_CLUSTER_COUNT:
        return None
    _, distinct_rows = np.unique(vectors[:, 0], return_index=True)
    sample = vectors[np.random.default_rng(seed).permutation(distinct_rows)[: _SAMPLES_PER_CLUSTER * cluster_count]]
    centroids = sample[:cluster_count]
    for _ in range(_ITERATION_COUNT):
        assignments = faiss.knn(sample, centroids, 1, faiss.METRIC_INNER_PRODUCT)[1][:, 0]
        members = csr_array((np.ones(len(sample), dtype=np.float32), (assignments, np.arange(len(sample)))))
        centroids = normalize_vectors(members @ sample)
    centroids = centroids[np.diff(members.indptr) >= _MIN_CLUSTER_SIZE]
    return centroids if len(centroids) >= _MIN_CLUSTER_COUNT else None


def compute_cluster_weights(centroids: FloatArray, vectors: FloatArray) -> csr_array:
    """Return the weights of `find_nearest_clusters` as a matrix of `vectors` by `centroids`."""
    batch_results = [
        find_nearest_clusters(centroids, vectors[start : start + _BATCH_SIZE])
        for start in range(0, len(vectors), _BATCH_SIZE)
    ]
    indices, weights = map(np.concatenate, zip(*batch_results, strict=True))
    indptr = np.arange(len(vectors) + 1) * indices.shape[1]
    return csr_array((weights.ravel(), indices.ravel(), indptr), shape=(len(vectors), len(centroids)))
