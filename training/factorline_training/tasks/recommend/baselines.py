"""The simple recommenders that a model is compared with: bestsellers, the user's own items, and co-occurrence.

Each returns one row of item indices for each user, padded with `PADDING_INDEX`.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, diags_array

from factorline.arrays import FloatArray, IntArray, select_top_indices
from factorline.retrieval.candidates import PADDING_INDEX
from factorline.scoring.csr import CsrMatrix
from factorline.tasks.recommend.scorer import UserProfile
from factorline_training.tasks.recommend.pairs import InteractionPairs

BESTSELLER_WINDOW_DAYS = (None, 90, 30, 14, 7, 3, 1)
"""None is the whole log."""
_OWN_ITEMS_HALF_LIFE_DAYS = 60
_MAX_BESTSELLER_COUNT = 10_000
_MIN_DENSE_USER_SHARE = 0.1
"""If an average history shares an item with this share of the users, dense products are faster than sparse ones."""
_MIN_SAMPLED_PAIR_COUNT = 400_000
_MIN_SAMPLED_PAIRS_PER_ITEM = 100
_MAX_BLOCK_SIZE = 64
_MAX_BLOCK_VALUE_COUNT = 8_000_000


@dataclass(frozen=True)
class Bestsellers:
    items: IntArray
    """Best first."""
    window_days: int | None

    @classmethod
    def from_pairs(cls, pairs: InteractionPairs, window_days: int | None) -> "Bestsellers":
        """Order the items by their number of users in the last `window_days` of `pairs`, and then overall."""
        is_chosen = pairs.strengths > 0
        total_counts = np.bincount(pairs.items[is_chosen], minlength=pairs.shape[1])
        if window_days is not None:
            is_chosen &= pairs.last_days > pairs.last_days.max() - window_days
        recent_counts = np.bincount(pairs.items[is_chosen], minlength=pairs.shape[1])
        scores = recent_counts + total_counts / (total_counts.max() + 1)
        return cls(select_top_indices(scores, _MAX_BESTSELLER_COUNT), window_days)


def get_bestsellers_component(include_seen: bool) -> str:
    """Return the name under which a version stores the `Bestsellers` of a view."""
    return "bestsellers-with-seen" if include_seen else "bestsellers"


def rank_fixed_order(items: IntArray, excluded_lists: Sequence[IntArray], top: int) -> IntArray:
    """Return, for each of `excluded_lists`, the first `top` of `items` that are not in it."""
    ranked = np.full((len(excluded_lists), top), PADDING_INDEX)
    for row, excluded in enumerate(excluded_lists):
        best = np.setdiff1d(items[: top + len(excluded)], excluded, assume_unique=True)[:top]
        ranked[row, : len(best)] = best
    return ranked


def rank_own_items(profiles: Sequence[UserProfile], excluded_lists: Sequence[IntArray], fallback: IntArray) -> IntArray:
    """Rank the items that each of `profiles` chose most often. Its row of `fallback` fills a short ranking."""
    return _fill_rankings(map(_count_choices, profiles), excluded_lists, fallback)


def _count_choices(profile: UserProfile) -> tuple[IntArray, FloatArray]:
    """Only a model with a second stage keeps the events. For any other, a history's weights also grow with repeats."""
    events = profile.events
    if not len(events.items):
        return profile.items, profile.weights
    items, item_indices = np.unique(events.items, return_inverse=True)
    weights = 0.5 ** ((events.days.max() - events.days) / _OWN_ITEMS_HALF_LIFE_DAYS)
    return items, np.bincount(item_indices, weights).astype(np.float64)


def rank_cooccurring_items(
    histories: CsrMatrix, profiles: Sequence[UserProfile], excluded_lists: Sequence[IntArray], fallback: IntArray
) -> IntArray:
    """Rank items by the weighted sum of their cosines with each profile's items, as columns of the binary `histories`.

    A profile's row of `fallback` fills a short ranking.
    """
    return _fill_rankings(_compute_cooccurrence_scores(histories, profiles), excluded_lists, fallback)


def _compute_cooccurrence_scores(
    histories: CsrMatrix, profiles: Sequence[UserProfile]
) -> Iterator[tuple[IntArray, FloatArray]]:
    """Yield the items and scores of each of `profiles`, as (profile X') X, so that X'X is never built."""
    item_count = histories.width
    shape = (len(histories.indptr) - 1, item_count)
    user_items = csr_array(((histories.data > 0).astype(np.float32), histories.indices, histories.indptr), shape)
    item_counts = user_items.sum(axis=0).astype(np.float64)
    is_dense = item_counts @ item_counts > _MIN_DENSE_USER_SHARE * shape[0] ** 2
    max_pair_count = max(_MIN_SAMPLED_PAIR_COUNT, _MIN_SAMPLED_PAIRS_PER_ITEM * item_count)
    if is_dense and user_items.nnz > max_pair_count:
        user_items = user_items[np.random.default_rng(0).random(shape[0]) < max_pair_count / user_items.nnz]
    user_items = (user_items @ diags_array(np.maximum(user_items.sum(axis=0), 1) ** -0.5)).astype(np.float32).tocsr()
    item_users = user_items.T.tocsr()

    all_items = np.arange(item_count)
    block_size = int(np.clip(_MAX_BLOCK_VALUE_COUNT // max(user_items.shape), 1, _MAX_BLOCK_SIZE))
    for start in range(0, len(profiles), block_size):
        block = profiles[start : start + block_size]
        weights = np.concatenate([profile.weights for profile in block]).astype(np.float32)
        items = np.concatenate([profile.items for profile in block])
        indptr = np.cumsum([0, *(len(profile.items) for profile in block)])
        queries = csr_array((weights, items, indptr), (len(block), item_count))
        if is_dense:
            for dense_scores in (item_users @ (user_items @ queries.T.toarray(order="C"))).T:
                yield all_items, dense_scores
        else:
            scores = CsrMatrix.from_scipy(queries @ item_users @ user_items)
            yield from map(scores.get_row, range(len(block)))


def _fill_rankings(
    scored_rows: Iterable[tuple[IntArray, FloatArray]], excluded_lists: Sequence[IntArray], fallback: IntArray
) -> IntArray:
    """Return the best items with a positive score from each of `scored_rows`, followed by its row of `fallback`."""
    ranked = fallback.copy()
    top = fallback.shape[1]
    for row, ((items, scores), excluded) in enumerate(zip(scored_rows, excluded_lists, strict=True)):
        indices = select_top_indices(scores, top + len(excluded))
        best = np.setdiff1d(items[indices[scores[indices] > 0]], excluded, assume_unique=True)[:top]
        if len(best) < top:
            best = np.append(best, fallback[row][~np.isin(fallback[row], best)])[:top]
        ranked[row] = best
    return ranked
