"""Cold items, which nobody has chosen. Only their row is known, from the item table, an edit or a request."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import EMPTY_INDICES, EMPTY_WEIGHTS, FloatArray, IntArray
from factorline.encoders.embedding_bag import QuantizedEmbedding
from factorline.scoring.query import QueryCombiner

_MAX_BLOCK_VALUE_COUNT = 50_000


class ItemContent(NamedTuple):
    """An item's sorted attribute features with their weights, and the pretrained embedding of its text."""

    features: IntArray = EMPTY_INDICES
    weights: FloatArray = EMPTY_WEIGHTS
    text_embedding: FloatArray | None = None


def encode_rows(embedding: QuantizedEmbedding, matrix: csr_array, combiner: QueryCombiner | None = None) -> FloatArray:
    """Encode any number of rows of `matrix` in blocks. An empty row gives zeros. `combiner` is for users."""
    vectors = np.zeros((matrix.shape[0], embedding.rows.shape[1]), dtype=np.float32)
    nonempty_rows = np.diff(matrix.indptr).nonzero()[0]
    for rows in np.array_split(nonempty_rows, 1 + matrix.nnz // _MAX_BLOCK_VALUE_COUNT):
        if not len(rows):
            continue
        block = matrix if len(rows) == len(vectors) else matrix[rows]
        if combiner is None or combiner.is_plain:
            vectors[rows] = embedding.encode(block)
        else:
            vectors[rows] = combiner.combine_groups([embedding.pool_features(block)])
    return vectors


def compute_cold_vectors(embedding: QuantizedEmbedding, item_count: int, features: csr_array) -> FloatArray:
    """Return a unit vector for each row of `features`. Their rows in `embedding` follow those of `item_count` ids.

    Training uses this too, with the quantized embedding, so a row gets the same vector in the index as in a request.
    """
    shape = (features.shape[0], len(embedding.scales))
    sums = encode_rows(embedding, csr_array((features.data, features.indices + item_count, features.indptr), shape))
    return sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-9)


def stack_features(contents: Sequence[ItemContent], feature_count: int) -> csr_array:
    features = np.concatenate([EMPTY_INDICES, *(content.features for content in contents)])
    weights = np.concatenate([EMPTY_WEIGHTS, *(content.weights for content in contents)])
    indptr = np.cumsum([0, *(len(content.features) for content in contents)])
    return csr_array((weights, features, indptr), (len(contents), feature_count))


@dataclass(frozen=True)
class ColdItems:
    """Items outside the index. A query scores all of them."""

    contents: Sequence[ItemContent]
    features: csr_array
    vectors: FloatArray
    text_embeddings: FloatArray | None
    """None if no item has one. Otherwise an item without one has zeros."""

    @classmethod
    def from_contents(
        cls, contents: Sequence[ItemContent], embedding: QuantizedEmbedding, item_count: int, feature_count: int
    ) -> Self:
        features = stack_features(contents, feature_count)
        text_embeddings = None
        for row, content in enumerate(contents):
            if content.text_embedding is not None:
                if text_embeddings is None:
                    text_embeddings = np.zeros((len(contents), len(content.text_embedding)), dtype=np.float32)
                text_embeddings[row] = content.text_embedding
        return cls(contents, features, compute_cold_vectors(embedding, item_count, features), text_embeddings)
