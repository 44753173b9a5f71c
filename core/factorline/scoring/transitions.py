"""How often each item is chosen before, after and together with each other item, as a sparse matrix.

Only events within a window of one user's sequence are paired, and only each item's strongest neighbours are stored.
Time and memory are therefore linear in the number of events.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from factorline.arrays import FloatArray, IntArray, argsort_by_row_and_score, find_unique, sort_with_order
from factorline.scoring.csr import CsrMatrix
from factorline.scoring.event_sequences import EventSequences

WINDOW_SIZE = 16
"""An event is paired with this many events on each side."""
_MIN_NEIGHBOUR_COUNT = 16
_MAX_NEIGHBOUR_COUNT = 200
_MAX_ENTRY_COUNT = 12_000_000
"""A large catalogue stores fewer neighbours for each item, to stay near this."""
_COUNT_SMOOTHING = 5
_STEP_GAPS = np.arange(-WINDOW_SIZE - 1, WINDOW_SIZE + 2)
"""From a source event to a target event. The first and the last stand for the events of other users."""
KERNELS = np.array(
    [
        _STEP_GAPS == 1,  # Next.
        (_STEP_GAPS > 0) * 0.7 ** (_STEP_GAPS - 1.0),  # Soon after.
        (_STEP_GAPS < 0) * 0.7 ** (-_STEP_GAPS - 1.0),  # Shortly before.
        _STEP_GAPS == 0,  # In the same step.
        np.full(len(_STEP_GAPS), 0.25),  # Anywhere in the window.
    ]
) * (np.abs(_STEP_GAPS) <= WINDOW_SIZE)
"""Channels by step gaps: what a pair of events adds to each channel."""
_STRENGTH_WEIGHTS = np.array([1.0, 1.0, 0.3, 2.0, 0.5])
_BLOCK_EVENT_COUNT = 8192
_MAX_DENSE_CELLS_PER_PAIR = 2


@dataclass(frozen=True, kw_only=True)
class TransitionMatrix(CsrMatrix):
    """Source items by target items, without a diagonal. `data` is a weighted sum of the channels."""

    channel_roots: FloatArray
    """Entries by rows of `KERNELS`: the square root of the kernel's sum over all pairs of events, after that sum is
    divided by the geometric mean of both items' smoothed user counts."""

    @classmethod
    def from_sequences(cls, sequences: EventSequences, event_weights: FloatArray, user_counts: FloatArray) -> Self:
        """`event_weights` weighs each event as a source, and `user_counts` has the number of users of each item."""
        counter = _TransitionCounter(sequences, event_weights, user_counts)
        sorted_items, events = sort_with_order(sequences.items)
        block_offsets = np.unique([0, *sorted_items.searchsorted(sorted_items[::_BLOCK_EVENT_COUNT]), len(events)])
        blocks = [counter.count_block(events[start:stop]) for start, stop in pairwise(block_offsets)]
        no_entries = (events[:0], events[:0], np.zeros((0, len(KERNELS)), dtype=np.float32))
        sources, targets, channels = map(np.concatenate, zip(no_entries, *blocks, strict=True))
        indptr = sources.searchsorted(np.arange(sequences.item_count + 1))
        strengths = (channels @ _STRENGTH_WEIGHTS).astype(np.float32)
        return cls(
            indptr,
            targets.astype(np.int32),
            strengths,
            sequences.item_count,
            channel_roots=np.sqrt(channels).astype(np.float16),
        )


class _TransitionCounter:
    def __init__(self, sequences: EventSequences, event_weights: FloatArray, user_counts: FloatArray) -> None:
        days = sequences.days
        step_increments = np.diff(days, prepend=days[:1]).astype(bool).astype(np.int64)
        step_increments[np.diff(sequences.get_event_users(), prepend=-1) != 0] = WINDOW_SIZE + 1
        steps = step_increments.cumsum()
        padded_steps = np.pad(steps, WINDOW_SIZE, constant_values=(0, steps.max(initial=0) + WINDOW_SIZE + 1))
        self._padded_steps = padded_steps
        self._padded_items = np.pad(sequences.items, WINDOW_SIZE)
        self._item_count = sequences.item_count
        self._event_weights = event_weights
        self._item_scales = (user_counts + _COUNT_SMOOTHING) ** -0.5
        entries_per_item = _MAX_ENTRY_COUNT // max(int(np.count_nonzero(user_counts)), 1)
        self._neighbour_count = np.clip(entries_per_item, _MIN_NEIGHBOUR_COUNT, _MAX_NEIGHBOUR_COUNT)

    def count_block(self, events: IntArray) -> tuple[IntArray, IntArray, FloatArray]:
        """Return the sources, targets and channels of the entries of the source `events`, which are sorted by item."""
        windows = events[:, None] + np.arange(2 * WINDOW_SIZE + 1)
        steps = self._padded_steps[windows]
        items = self._padded_items[windows].astype(np.int64)
        gaps = steps - steps[:, WINDOW_SIZE, None]
        source_items = items[:, WINDOW_SIZE, None]
        is_pair = (np.abs(gaps) <= WINDOW_SIZE) & (items != source_items)
        first_key = source_items[0, 0] * self._item_count
        keys = (source_items * self._item_count - first_key + items)[is_pair]
        gap_indices = gaps[is_pair] + (WINDOW_SIZE + 1)
        weights = self._event_weights[events].repeat(is_pair.sum(axis=1))

        cell_count = int(keys.max(initial=0)) + 1
        entry_keys: IntArray
        if cell_count <= _MAX_DENSE_CELLS_PER_PAIR * len(keys):
            is_used = np.zeros(cell_count, dtype=bool)
            is_used[keys] = True
            entry_keys = is_used.nonzero()[0]
            entries = (is_used.cumsum() - 1)[keys]
        else:
            entry_keys, entries = find_unique(keys)
        sources, targets = np.divmod(entry_keys + first_key, self._item_count)
        sums = [np.bincount(entries, kernel[gap_indices] * weights, len(entry_keys)) for kernel in KERNELS]
        channels = np.column_stack(sums) * (self._item_scales[sources] * self._item_scales[targets])[:, None]

        order = argsort_by_row_and_score(sources, (channels @ _STRENGTH_WEIGHTS).astype(np.float32))
        best = np.sort(order[np.arange(len(order)) - sources.searchsorted(sources) < self._neighbour_count])
        return sources[best], targets[best], channels[best].astype(np.float32)
