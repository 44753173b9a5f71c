"""Simple recommenders for a log with times. They share no code with the baselines in Factorline's report."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array

from benchmarks.datasets import Row

Rankings = dict[str, list[str]]
SECONDS_PER_DAY = 86_400
TOP = 10
_BLOCK_SIZE = 512


class LogBaselines:
    """Each `rank_*` method returns the best `TOP` item ids for each of its queries."""

    def __init__(self, rows: Sequence[Row]) -> None:
        """`rows` are the choices, with `user_id`, `item_id`, `timestamp` and optionally `basket_id`."""
        self._rows = rows
        user_ids, self._users = np.unique([row["user_id"] for row in rows], return_inverse=True)
        self._item_ids, self._items = np.unique([row["item_id"] for row in rows], return_inverse=True)
        self._user_indices = {id: index for index, id in enumerate(user_ids.tolist())}
        self._item_indices = {id: index for index, id in enumerate(self._item_ids.tolist())}
        self._times = np.array([float(row["timestamp"]) for row in rows])
        self._age_days = (self._times.max() - self._times) / SECONDS_PER_DAY

    def rank_bestsellers(self, users: Sequence[str], window_days: float, include_seen: bool) -> Rankings:
        """Rank items by their number of users in the last `window_days`."""
        counts = (self._sum_events(self._users, self._age_days < window_days) > 0).sum(axis=0)
        every_user = csr_array(np.ones((len(self._user_indices), 1)))
        return self._rank_for_users(users, every_user, csr_array(counts[None]), include_seen)

    def rank_own_items(self, users: Sequence[str], half_life_days: float) -> Rankings:
        """Rank each user's items by their number of events, which decay with `half_life_days`."""
        counts = self._sum_events(self._users, 0.5 ** (self._age_days / half_life_days))
        return self._rank_for_users(users, counts, diags_array(np.ones(len(self._item_ids))), include_seen=True)

    def rank_cooccurring(self, users: Sequence[str], include_seen: bool) -> Rankings:
        """Rank items by the sum of their cosines with the user's items, as columns of the users-by-items matrix."""
        return self._rank_for_users(users, self._histories, self._item_cosines, include_seen)

    def rank_successors(self, users: Sequence[str]) -> Rankings:
        """Rank unseen items by how often they directly followed the user's last item."""
        order = np.lexsort((self._times, self._users))
        items = self._items[order]
        is_last = np.append(np.diff(self._users[order]) > 0, True)
        sources = (~is_last).nonzero()[0]
        shape = (len(self._item_ids),) * 2
        transitions = csr_array((np.ones(len(sources)), (items[sources], items[sources + 1])), shape)
        last_items = self._sum_events(self._users, is_last[order.argsort()])
        return self._rank_for_users(users, last_items, transitions, include_seen=False)

    def rank_basket_complements(self, baskets: Mapping[str, Sequence[str]], uses_cosines: bool) -> Rankings:
        """Rank other items by the number of baskets that they share with each item of a basket, or by the cosine."""
        basket_indices = np.unique([row["basket_id"] for row in self._rows], return_inverse=True)[1]
        contents = (self._sum_events(basket_indices, np.ones(len(self._rows))) > 0).astype(np.float64)
        similarities = _compute_cosines(contents) if uses_cosines else contents.T @ contents
        entries = [(row, self._item_indices[id]) for row, ids in enumerate(baskets.values()) for id in ids]
        queries = csr_array((np.ones(len(entries)), np.array(entries).T), (len(baskets), len(self._item_ids)))
        return dict(zip(baskets, self._rank_products(queries, similarities, queries), strict=True))

    @cached_property
    def _histories(self) -> csr_array:
        return (self._sum_events(self._users, np.ones(len(self._rows))) > 0).astype(np.float64)

    @cached_property
    def _item_cosines(self) -> Any:
        return _compute_cosines(self._histories)

    def _sum_events(self, rows: NDArray[Any], weights: NDArray[Any]) -> csr_array:
        return csr_array((weights.astype(np.float64), (rows, self._items)), (rows.max() + 1, len(self._item_ids)))

    def _rank_for_users(self, users: Sequence[str], queries: csr_array, weights: Any, include_seen: bool) -> Rankings:
        """`queries` has a row for each user of the log. A user of `users` who is not in the log gets no ranking."""
        known_users = [user for user in users if user in self._user_indices]
        rows = [self._user_indices[user] for user in known_users]
        excluded = None if include_seen else self._histories[rows]
        return dict(zip(known_users, self._rank_products(queries[rows], weights, excluded), strict=True))

    def _rank_products(self, queries: csr_array, weights: Any, excluded: csr_array | None) -> list[list[str]]:
        """Rank items by `queries @ weights`, without the entries of `excluded`. Ties go to the more popular item."""
        tie_breakers = 1e-9 * self._histories.mean(axis=0)
        if not isinstance(weights, np.ndarray) and weights.nnz > np.prod(weights.shape) / 4:
            weights = weights.toarray()
        rankings = []
        for start in range(0, queries.shape[0], _BLOCK_SIZE):
            block = slice(start, start + _BLOCK_SIZE)
            scores = queries[block] @ weights + tie_breakers
            if excluded is not None:
                scores[excluded[block].nonzero()] = -np.inf
            best = np.argpartition(-scores, TOP - 1)[:, :TOP]
            order = np.argsort(-np.take_along_axis(scores, best, 1))
            rankings += self._item_ids[np.take_along_axis(best, order, 1)].tolist()
        return rankings


def _compute_cosines(matrix: csr_array) -> Any:
    """Return the cosines between the columns of the binary `matrix`."""
    normalized = matrix @ diags_array(matrix.sum(axis=0) ** -0.5)
    return (normalized.T @ normalized).tocsr()
