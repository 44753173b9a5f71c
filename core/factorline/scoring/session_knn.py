"""Similar users at a point in time: what others chose around the moments that resemble a user's latest events.

A context is the window of events around one user's latest choice of an item. A query reads the contexts of its last
item, and weighs each by how much of the query's recent history it contains. The best ones vote for their items.
Unlike a transition between two items, this takes the combination of the recent items into account.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from factorline.arrays import FloatArray, IntArray, select_top_indices
from factorline.scoring.event_sequences import EventSequences
from factorline.scoring.privacy import MAX_IDENTIFIED_USERS

WINDOW_SIZE = 10
"""A context has this many events on each side."""
MAX_CONTEXT_COUNT = 512
"""An item keeps its latest contexts."""
NEIGHBOUR_COUNT = 50
_LAGS = np.arange(-WINDOW_SIZE, WINDOW_SIZE + 1)
_MATCH_WEIGHTS = np.where(_LAGS < 0, 1.0, 0.5) * 0.85 ** np.abs(_LAGS) * (_LAGS != 0)
VOTE_WEIGHTS = np.array([_LAGS == 1, (_LAGS > 0) * 0.7 ** (_LAGS - 1.0), (_LAGS != 0) * 0.3])
"""Channels by positions in a context: the next event, those soon after, and all."""
_BASE_SIMILARITY = 0.1
_SMOOTHING = 0.5


@dataclass(frozen=True)
class SessionKnn:
    padded_items: IntArray
    """All sequences, separated by `WINDOW_SIZE` entries that equal the number of items."""
    indptr: IntArray
    starts: IntArray
    users: IntArray
    """For each item, in CSR layout: where its contexts start in `padded_items`, and whose they are."""

    @classmethod
    def from_sequences(cls, sequences: EventSequences, latest_events: IntArray) -> Self:
        """`latest_events` has the index of each user's latest event on each of their items."""
        event_users = sequences.get_event_users()
        starts = np.arange(len(event_users)) + WINDOW_SIZE * event_users
        size = len(event_users) + WINDOW_SIZE * len(sequences.indptr) + 1
        padded_items = np.full(size, sequences.item_count, dtype=np.int32)
        padded_items[starts + WINDOW_SIZE] = sequences.items

        events = latest_events[np.lexsort((-sequences.days[latest_events], sequences.items[latest_events]))]
        items = sequences.items[events]
        events = events[np.arange(len(events)) - items.searchsorted(items) < MAX_CONTEXT_COUNT]
        indptr = sequences.items[events].searchsorted(np.arange(sequences.item_count + 1))
        return cls(padded_items, indptr, starts[events], event_users[events].astype(np.int32))

    def find_neighbours(
        self, recent_items: IntArray, recent_weights: FloatArray, query_user: int, is_supplied: bool
    ) -> tuple[IntArray, FloatArray]:
        """Return the contexts that match `recent_items` best, as rows of items, and their weights.

        Those of `query_user` are left out. If `is_supplied`, a caller chose some of the items and may be probing for
        someone's sequence, so the contexts of the best matching users are left out too. The votes of
        `MAX_IDENTIFIED_USERS` contexts or fewer would disclose them, so then none is returned.
        """
        entries = slice(self.indptr[recent_items[-1]], self.indptr[recent_items[-1] + 1])
        contexts = self._windows[self.starts[entries]]
        item_weights = np.zeros(len(self.indptr))
        item_weights[recent_items] = recent_weights
        overlaps = item_weights.take(contexts) @ _MATCH_WEIGHTS
        weights = (overlaps + _BASE_SIMILARITY) ** 2
        weights[self.users[entries] == query_user] = -np.inf
        skipped_count = MAX_IDENTIFIED_USERS if is_supplied else 0
        best = select_top_indices(weights, skipped_count + NEIGHBOUR_COUNT)[skipped_count:]
        if len(best) <= MAX_IDENTIFIED_USERS:
            best = best[:0]
        return contexts[best], weights[best] / (weights[best].sum() + _SMOOTHING)

    @cached_property
    def _windows(self) -> IntArray:
        return sliding_window_view(self.padded_items, len(_LAGS))
