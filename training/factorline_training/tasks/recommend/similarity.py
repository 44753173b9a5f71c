"""Fit the model of which items are chosen together. It gives the similarity term of the score."""

from itertools import pairwise

import numpy as np
from scipy.linalg import inv
from scipy.sparse import csr_array, diags_array, vstack

from factorline.arrays import FloatArray, IntArray, argsort_by_row_and_score
from factorline.scoring.csr import CsrMatrix
from factorline.scoring.user_knn import UserKnn
from factorline_training.sparse import get_row_indices

_MAX_EASE_ITEM_COUNT = 5000
_EASE_NEIGHBOUR_COUNT = 64
_MAX_ENTRIES_PER_QUERY = 12_000
_MAX_ENTRY_COUNT = 24_000_000
_MAX_BLOCK_PRODUCT_COUNT = 4_000_000
_MAX_USER_KNN_PAIR_COUNT = 4_000_000
"""Each process that loads the version holds two more copies of the pairs."""
_USER_BLOCK_SIZE = 2048
_DENSE_SHARE = 0.03
"""For a user who has this share of the items, a dense product is less work than a sparse one."""


def fit_similarity(history_weights: csr_array) -> CsrMatrix | UserKnn:
    """Return the most accurate model that the size of `history_weights`, users by items, allows.

    An item-to-item matrix has few entries per row, all positive, and a zero diagonal.
    """
    user_items = csr_array(
        (np.ones_like(history_weights.data), history_weights.indices, history_weights.indptr), history_weights.shape
    )
    item_counts = np.bincount(user_items.indices, minlength=user_items.shape[1])
    if np.count_nonzero(item_counts) <= _MAX_EASE_ITEM_COUNT:
        return CsrMatrix.from_scipy(_fit_ease(user_items, item_counts))
    users_per_query = item_counts @ item_counts / np.count_nonzero(np.diff(user_items.indptr))
    if users_per_query <= _MAX_ENTRIES_PER_QUERY and user_items.nnz <= _MAX_USER_KNN_PAIR_COUNT:
        return UserKnn.from_histories(CsrMatrix.from_scipy(user_items))
    return CsrMatrix.from_scipy(_compute_cooccurrence(user_items, item_counts))


def _fit_ease(user_items: csr_array, item_counts: IntArray) -> csr_array:
    """Return the largest weights of a ridge regression of each item on all others (EASE; Steck 2019).

    P = (X'X + lambda I)^-1,   B[j, i] = -P[j, i] / P[i, i]
    """
    warm_items = item_counts.nonzero()[0]
    gram = _compute_gram_matrix(user_items[:, warm_items])
    gram[np.diag_indices(len(warm_items))] += 2.5 * item_counts[warm_items].mean()
    weights = inv(gram, overwrite_a=True, check_finite=False, assume_a="pos")
    weights /= -weights.diagonal()
    neighbour_count = min(_EASE_NEIGHBOUR_COUNT, len(warm_items))
    best = np.argpartition(weights, -neighbour_count, axis=1)[:, -neighbour_count:]
    values = np.take_along_axis(weights, best, 1)
    rows, ranks = (values > 0).nonzero()
    return csr_array(
        (values[rows, ranks], (warm_items[rows], warm_items[best[rows, ranks]])), shape=(len(item_counts),) * 2
    )


def _compute_gram_matrix(user_items: csr_array) -> FloatArray:
    is_dense = np.diff(user_items.indptr) > _DENSE_SHARE * user_items.shape[1]
    dense_rows = user_items[is_dense]
    sparse_rows = user_items[~is_dense]
    gram: FloatArray = (sparse_rows.T.tocsr() @ sparse_rows).toarray()
    for start in range(0, dense_rows.shape[0], _USER_BLOCK_SIZE):
        block = dense_rows[start : start + _USER_BLOCK_SIZE].toarray()
        gram += block.T @ block
    return gram


def _compute_cooccurrence(user_items: csr_array, item_counts: IntArray) -> csr_array:
    """Return co-occurrences, discounted for active users and popular items (after RP3beta; Paudel et al. 2016).

    W[j, i] = sum over users u of X[u, j] X[u, i] / (size(u)^0.5 count(j)^0.7 count(i)^0.3)
    """
    history_lengths = np.diff(user_items.indptr)
    item_counts = np.maximum(item_counts, 1)
    mean_length = history_lengths[history_lengths > 0].mean()
    max_neighbour_count = min(_MAX_ENTRIES_PER_QUERY / mean_length, _MAX_ENTRY_COUNT / len(item_counts))
    neighbour_count = int(np.clip(max_neighbour_count, 8, 500))
    to_users = (diags_array(item_counts**-0.7) @ user_items.T).astype(np.float32).tocsr()
    user_discounts = diags_array(np.maximum(history_lengths, 1) ** -0.5)
    to_items = (user_discounts @ user_items @ diags_array(item_counts**-0.3)).astype(np.float32)
    cumulative_products = (user_items.T @ history_lengths.astype(np.float64)).cumsum()
    block_starts = cumulative_products.searchsorted(np.arange(0, cumulative_products[-1], _MAX_BLOCK_PRODUCT_COUNT))
    block_offsets = np.unique([0, *block_starts, len(item_counts)])
    blocks = []
    for start, stop in pairwise(block_offsets):
        block = to_users[start:stop] @ to_items
        rows = get_row_indices(block)
        block.data[block.indices == rows + start] = 0
        order = argsort_by_row_and_score(rows, block.data)
        block.data[order[np.arange(block.nnz) - block.indptr[rows] >= neighbour_count]] = 0
        block.eliminate_zeros()
        blocks.append(block.copy())
    return vstack(blocks, "csr")
