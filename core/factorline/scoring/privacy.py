"""Keep item-to-item similarities from disclosing the history of a user whom a few rare items identify.

A rare item is similar to whatever its few users chose. `UserKnn` can exclude such a user's votes. Stored similarities
are sums over users, so here those from the identifying items to that user's items are masked instead.
An item with only one or two other users identifies them whatever else the history holds, so its whole row is masked.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import EMPTY_INDICES, BoolArray, FloatArray, IntArray, select_top_indices
from factorline.scoring.csr import CsrMatrix, sum_runs

MAX_COVERAGE = 0.999
"""The share of a stored history above which another user who has those items counts as identified by it.

That is all of it, up to rounding. Users who share most of a stored history are its best predictors.
"""
MAX_IDENTIFIED_USERS = 2
"""If more users than this match equally well, the history does not identify any one of them."""
_MAX_RARE_ITEM_USERS = 20
"""One user accounts for too little of the similarities of an item that has more users than this."""


class PrivacyMask(NamedTuple):
    """Covers all entries from `private_items`, and those from `source_items` to `target_items`."""

    private_items: IntArray
    source_items: IntArray
    target_items: IntArray

    def is_empty(self) -> bool:
        return not len(self.private_items) and not len(self.target_items)

    def find_masked_entries(self, rows: IntArray, lengths: IntArray, columns: IntArray) -> BoolArray:
        """Return which of `columns`, the concatenated entries of `rows` with their `lengths`, are masked."""
        is_masked = np.isin(rows, self.private_items).repeat(lengths)
        if len(self.target_items):
            is_masked |= np.isin(rows, self.source_items).repeat(lengths) & np.isin(columns, self.target_items)
        return is_masked


@dataclass(frozen=True, kw_only=True)
class MaskedCsrMatrix(CsrMatrix):
    """A similarity matrix whose entries under `mask` read as 0."""

    mask: PrivacyMask

    def gather_rows(self, rows: IntArray, row_weights: FloatArray) -> tuple[IntArray, FloatArray, IntArray]:
        columns, values, lengths = super().gather_rows(rows, row_weights)
        values[self.mask.find_masked_entries(rows, lengths, columns)] = 0
        return columns, values, lengths


@dataclass(frozen=True)
class RareItemIndex:
    histories: CsrMatrix
    is_rare: BoolArray
    item_users: CsrMatrix
    """Items by users, with entries only for the rare items."""

    @classmethod
    def from_histories(cls, histories: CsrMatrix) -> Self:
        is_chosen = histories.data > 0
        is_rare = np.bincount(histories.indices[is_chosen], minlength=histories.width) <= _MAX_RARE_ITEM_USERS
        shape = (len(histories.indptr) - 1, histories.width)
        is_indexed = is_chosen & is_rare[histories.indices]
        user_items = csr_array((is_indexed, histories.indices, histories.indptr), shape, copy=True)
        user_items.eliminate_zeros()
        return cls(histories, is_rare, CsrMatrix.from_scipy(user_items.T.tocsr()))

    def mask_similarity(
        self, similarity: CsrMatrix, history: IntArray, supplied_items: IntArray, query_user: int
    ) -> CsrMatrix:
        """Return `similarity` as it may be used for `history`. `query_user` is the user whose history it is, or -1."""
        mask = self.build_mask(history, supplied_items, query_user)
        if mask.is_empty():
            return similarity
        return MaskedCsrMatrix(similarity.indptr, similarity.indices, similarity.data, similarity.width, mask=mask)

    def build_mask(self, history: IntArray, supplied_items: IntArray, query_user: int) -> PrivacyMask:
        """Return the entries that would disclose the few other users whom `history` identifies."""
        rare_items = history[self.is_rare[history]]
        if not len(rare_items):
            return PrivacyMask(EMPTY_INDICES, EMPTY_INDICES, EMPTY_INDICES)
        users, _, lengths = self.item_users.gather_rows(rare_items, np.ones(len(rare_items)))
        other_user_counts = sum_runs(users != query_user, lengths)
        private_items = rare_items[(other_user_counts > 0) & (other_user_counts <= MAX_IDENTIFIED_USERS)]
        return PrivacyMask(private_items, *self._find_identifying_items(history, supplied_items, query_user))

    def _find_identifying_items(
        self, history: IntArray, supplied_items: IntArray, query_user: int
    ) -> tuple[IntArray, IntArray]:
        """Return the items of `history` that together identify a few other users, and all items of those users."""
        is_rare = self.is_rare[history]
        min_overlap = MAX_COVERAGE * len(history)
        source_items: IntArray = EMPTY_INDICES
        users: IntArray = EMPTY_INDICES
        if len(supplied_items):
            source_items = supplied_items[self.is_rare[supplied_items]]
            users = self._identify_users(source_items, 0, query_user)
        if np.count_nonzero(is_rare) > min_overlap:
            covering_users = self._identify_users(history[is_rare], min_overlap, query_user)
            if len(covering_users):
                source_items = history[is_rare]
                users = np.union1d(users, covering_users)
        if not len(users):
            return EMPTY_INDICES, EMPTY_INDICES
        return source_items, self.histories.gather_rows(users, np.ones(len(users)))[0]

    def _identify_users(self, items: IntArray, min_overlap: float, query_user: int) -> IntArray:
        """Return the few users who have more than `min_overlap` of `items`, and more than everyone else has."""
        if not len(items):
            return EMPTY_INDICES
        users, overlaps = self.item_users.sum_rows(items, np.ones(len(items)))
        overlaps[users == query_user] = 0
        best = select_top_indices(overlaps, MAX_IDENTIFIED_USERS + 1)
        if len(best) > MAX_IDENTIFIED_USERS:
            min_overlap = max(min_overlap, float(overlaps[best[-1]]))
        return users[overlaps > min_overlap]
