"""User-based kNN, the similarity signal of a sparse log: what the users with the most similar histories chose.

    similarity(v) = sum over the history's items j that v chose of  x[j] / sqrt(count(j) size(v))
    score(i) = sum over the most similar users v who chose i of  similarity(v)^1.5 / count(i)^0.2

`size(v)` is the sum of 1 / sqrt(count) over v's items. The exponent makes one user who shares two items count for more
than two who share one each, which an item-to-item matrix cannot express.

A history that identifies one user would return that user's other items. So the users who match it best are excluded
if they cover most of it, or if they match items that the caller supplied, which anyone can choose as a probe.
So are all users of a supplied item that has only one or two, since other probes could displace them as best matches.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import EMPTY_INDICES, FloatArray, IntArray, get_sparse_values, select_top_indices
from factorline.scoring.csr import CsrMatrix, sum_runs
from factorline.scoring.privacy import MAX_IDENTIFIED_USERS

_MAX_NEIGHBOUR_COUNT = 150
_SIMILARITY_EXPONENT = 1.5


@dataclass(frozen=True)
class UserKnn:
    """Derived from the histories when a version is loaded, so a user who is erased from those is gone from here too."""

    item_users: CsrMatrix
    user_items: CsrMatrix
    popularity_discounts: FloatArray
    """For each item, 1 / count^0.2."""
    rarities: FloatArray
    """For each item, 1 / sqrt(count)."""
    user_norms: FloatArray
    """For each user, sqrt(size). A similarity times this is the overlap with the history, weighted by rarity."""
    query_user: int = -1
    """This user is not their own neighbour. That would raise all their stored items, even those retracted since."""
    supplied_items: IntArray = field(default_factory=lambda: EMPTY_INDICES)
    """The items of the history that come from the request or from feedback, and not from the stored history."""
    max_coverage: float = 2.0
    """The share of a history, weighted by rarity, above which a user is excluded. No share exceeds the default."""

    @classmethod
    def from_histories(cls, histories: CsrMatrix) -> Self:
        shape = (len(histories.indptr) - 1, histories.width)
        user_items = csr_array((np.sign(histories.data), histories.indices, histories.indptr), shape, copy=True)
        item_counts = np.maximum(user_items.sum(axis=0), 1)
        # A user with one item has nothing to suggest, and would be the most similar to all who chose it.
        user_items.data *= (user_items.sum(axis=1) > 1).repeat(np.diff(user_items.indptr))
        user_items.eliminate_zeros()
        rarities = item_counts**-0.5
        discounts = item_counts**-0.2
        item_users = user_items.T.tocsr()
        user_norms = np.sqrt(user_items @ rarities)
        item_users.data = rarities.repeat(np.diff(item_users.indptr)) / user_norms[item_users.indices]
        user_items.data = discounts[user_items.indices]
        return cls(CsrMatrix.from_scipy(item_users), CsrMatrix.from_scipy(user_items), discounts, rarities, user_norms)

    def sum_rows(self, history: IntArray, weights: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return the sorted items of the neighbours of `history`, and their scores."""
        users, similarities = self._find_neighbours(history, weights)
        return self.user_items.sum_rows(users, similarities**_SIMILARITY_EXPONENT)

    def compute_contributions(self, history: IntArray, weights: FloatArray, item: int) -> FloatArray:
        """Return what each item of `history` adds to the score of `item`, which is not in it."""
        users, similarities = self._find_neighbours(history, weights)
        item_weights = self.user_items.compute_contributions(users, np.ones(len(users)), item)
        votes = similarities ** (_SIMILARITY_EXPONENT - 1) * item_weights
        overlapping_users, overlaps, lengths = self.item_users.gather_rows(history, weights)
        return sum_runs(overlaps * get_sparse_values(users, votes, overlapping_users), lengths)

    def score_history_items(self, history: IntArray, weights: FloatArray) -> FloatArray:
        """Return the leave-one-out score of each item of `history`, from the neighbours of the whole history."""
        overlapping_users, overlaps, lengths = self.item_users.gather_rows(history, weights)
        similarities = get_sparse_values(*self._find_neighbours(history, weights), overlapping_users)
        remaining_similarities = np.maximum(similarities - overlaps, 0)
        return sum_runs(remaining_similarities**_SIMILARITY_EXPONENT, lengths) * self.popularity_discounts[history]

    def _find_neighbours(self, history: IntArray, weights: FloatArray) -> tuple[IntArray, FloatArray]:
        users, similarities = self.item_users.sum_rows(history, weights)
        best = np.sort(select_top_indices(similarities, _MAX_NEIGHBOUR_COUNT))
        best = best[users[best] != self.query_user]
        users = users[best]
        similarities = similarities[best]
        min_overlap = self.max_coverage * float(weights @ self.rarities[history])
        identified = self._find_best_matches(users, similarities, min_overlap)
        if len(self.supplied_items):
            matches = self.item_users.sum_rows(self.supplied_items, np.ones(len(self.supplied_items)))
            identified = np.append(identified, self._find_best_matches(users, get_sparse_values(*matches, users), 0.0))
            identified = np.append(identified, np.isin(users, self._find_users_of_private_items()).nonzero()[0])
        if not len(identified):
            return users, similarities
        return np.delete(users, identified), np.delete(similarities, identified)

    def _find_users_of_private_items(self) -> IntArray:
        """Return the users of those `supplied_items` that at most `MAX_IDENTIFIED_USERS` users chose."""
        indptr = self.item_users.indptr
        items = self.supplied_items
        items = items[indptr[items + 1] - indptr[items] <= MAX_IDENTIFIED_USERS]
        return self.item_users.gather_rows(items, np.ones(len(items)))[0]

    def _find_best_matches(self, users: IntArray, similarities: FloatArray, min_overlap: float) -> IntArray:
        """Return the indices into `users` of those with the largest overlaps above `min_overlap`."""
        overlaps = similarities * self.user_norms[users]
        indices = (overlaps > min_overlap).nonzero()[0]
        return indices[select_top_indices(overlaps[indices], MAX_IDENTIFIED_USERS)]
