"""The events of a log in a canonical order, which does not depend on the order of the file's rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import BoolArray, FloatArray, IntArray, find_run_offsets, search_sorted, sort_with_order
from factorline.scoring.event_sequences import EventSequences
from factorline_training.evaluation.validation_set import mix_bits
from factorline_training.sparse import get_row_indices
from factorline_training.tasks.recommend.pairs import InteractionPairs

_MIN_REGULAR_GAP_SHARE = 0.9
_MAX_SEQUENCE_LENGTH = 4000
_HASH_BITS = 16


@dataclass(frozen=True)
class InteractionEvents:
    """Sorted by user, then by time, then by item."""

    shape: tuple[int, int]
    """The numbers of users and of items."""
    users: IntArray
    items: IntArray
    weights: FloatArray
    """An event of weight 0 only marks the item as seen."""
    days: FloatArray
    """NaN for an event without a time. It comes first among its user's events."""

    @classmethod
    def from_log(
        cls, shape: tuple[int, int], users: IntArray, items: IntArray, weights: FloatArray, days: FloatArray
    ) -> Self:
        """Sort events that are given as parallel arrays."""
        order = sort_with_order(users.astype(np.int64) * shape[1] + items)[1]
        if np.isfinite(days).any():
            distinct_days, day_ranks = np.unique(np.nan_to_num(days, nan=-np.inf), return_inverse=True)
            order = order[sort_with_order(users[order].astype(np.int64) * len(distinct_days) + day_ranks[order])[1]]
        return cls(shape, users[order], items[order], weights[order], days[order])

    def select_events(self, mask: BoolArray) -> Self:
        return type(self)(self.shape, self.users[mask], self.items[mask], self.weights[mask], self.days[mask])

    def to_pairs(self) -> InteractionPairs:
        return InteractionPairs.from_events(self.shape, self.users, self.items, self.weights, self.days)

    def find_pairs(self, pairs: InteractionPairs) -> IntArray:
        """Return the index of each event's pair in `pairs`, which has all of them."""
        item_count = self.shape[1]
        pair_keys = pairs.users.astype(np.int64) * item_count + pairs.items
        return pair_keys.searchsorted(self.users.astype(np.int64) * item_count + self.items)

    def to_sequences(self, counted_pairs: csr_array, end_day: float, time_scale: float) -> EventSequences:
        """Return each user's latest events that have a weight and a pair in `counted_pairs`, users by items.

        Their days count from `end_day`. Later events are moved back together with their user's earlier ones.
        """
        user_count, item_count = self.shape
        event_keys = self.users.astype(np.int64) * item_count + self.items
        pair_keys = get_row_indices(counted_pairs) * item_count + counted_pairs.indices
        is_counted = (self.weights > 0) & search_sorted(pair_keys, event_keys)[1]
        users = self.users[is_counted]
        days = np.nan_to_num(self.days[is_counted], nan=float(np.nanmin(self.days)))
        indptr = users.searchsorted(np.arange(user_count + 1))
        stops = indptr[users + 1]
        days -= np.maximum(days[stops - 1], end_day)

        steps = ((np.diff(users, prepend=-1) != 0) | (np.diff(days, prepend=np.inf) != 0)).cumsum()
        hashes = mix_bits((event_keys[is_counted] ^ (steps << 40)).astype(np.uint64)) >> np.uint64(64 - _HASH_BITS)
        order = sort_with_order(steps << _HASH_BITS | hashes.astype(np.int64))[1]
        items = self.items[is_counted][order].astype(np.int32)
        is_distinct = (np.diff(steps, prepend=0) != 0) | (np.diff(items, prepend=-1) != 0)
        is_recent = stops - np.arange(len(users)) <= _MAX_SEQUENCE_LENGTH
        return EventSequences(indptr, items, days, item_count, time_scale).select_events(is_distinct & is_recent)

    def has_position_times(self) -> bool:
        """Whether a time is only a position in its user's sequence, so that two users' times are not comparable.

        Then most users start at the same time, advance in equal steps, and stop before the end of the log.
        """
        events = self.select_events(np.isfinite(self.days))
        gaps = np.diff(events.days)[events.users[1:] == events.users[:-1]]
        gaps = gaps[gaps > 0]
        if not len(gaps):
            return False
        offsets = find_run_offsets(events.users)
        return bool(
            np.median(events.days[offsets[:-1]]) == events.days.min()
            and np.median(events.days[offsets[1:] - 1]) < events.days.max()
            and np.isclose(gaps, np.median(gaps), rtol=0.01, atol=0).mean() >= _MIN_REGULAR_GAP_SHARE
        )
