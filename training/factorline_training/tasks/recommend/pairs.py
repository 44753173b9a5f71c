"""A log aggregated to one entry for each (user, item) pair, and the weights from recency and repeats."""

import time
from dataclasses import dataclass, fields, replace

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    argsort_by_row_and_score,
    find_run_offsets,
    sort_with_order,
)
from factorline_training.progress import ProgressReporter

_MIN_DECAY_WEIGHT = 0.02
_SECONDS_PER_DAY = 24 * 3600
_LATE_TIME_COMPRESSION = 1e-4


@dataclass(frozen=True)
class InteractionPairs:
    """Sorted by user and then by item."""

    shape: tuple[int, int]
    users: IntArray
    items: IntArray
    strengths: FloatArray
    """log2(1 + the sum of the events' weights), so one view is 1 and a thousand are 10."""
    first_days: FloatArray
    last_days: FloatArray
    has_time: BoolArray

    @classmethod
    def from_events(
        cls, shape: tuple[int, int], users: IntArray, items: IntArray, weights: FloatArray, days: FloatArray
    ) -> "InteractionPairs":
        """Aggregate events, given as parallel arrays. Those whose `days` is NaN count as the oldest."""
        keys, order = sort_with_order(users.astype(np.int64) * shape[1] + items)
        offsets = find_run_offsets(keys)
        starts = offsets[:-1]
        weights = weights[order]
        days = days[order]
        has_time = np.isfinite(days)
        days = np.where(has_time, days, days[has_time].min() if has_time.any() else 0.0)
        total_weights = np.add.reduceat(weights, starts)
        return cls(
            shape=shape,
            users=users[order[starts]],
            items=items[order[starts]],
            strengths=np.log2(1 + total_weights).astype(np.float32),
            first_days=np.minimum.reduceat(days, starts),
            last_days=np.maximum.reduceat(days, starts),
            has_time=has_time[starts],
        )

    def select_pairs(self, selection: BoolArray | IntArray) -> "InteractionPairs":
        return replace(self, **{field.name: getattr(self, field.name)[selection] for field in fields(self)[1:]})

    def to_matrix(self, values: FloatArray) -> csr_array:
        """Return the matrix of users by items that has one of `values` for each pair."""
        indptr = self.users.searchsorted(np.arange(self.shape[0] + 1)).astype(np.int32)
        return csr_array((values.astype(np.float32), self.items, indptr), shape=self.shape)

    def compute_history_weights(self, half_life: float) -> FloatArray:
        """Return each pair's weight in its user's profile. Age counts from the user's latest event."""
        offsets = find_run_offsets(self.users)
        latest_days = np.maximum.reduceat(self.last_days, offsets[:-1]).repeat(np.diff(offsets))
        return self.strengths * _compute_decay(latest_days - self.last_days, half_life)

    def compute_trend_weights(self, half_life: float) -> FloatArray:
        """Return each pair's weight in its item's popularity. Age counts from the end of the log."""
        return self.strengths * _compute_decay(self.last_days.max() - self.last_days, half_life)

    def compute_history_mask(self, max_history: int) -> BoolArray:
        """Return the pairs to train on: each user's latest `max_history` that have a positive strength."""
        mask = self.strengths > 0
        if np.bincount(self.users).max() > max_history:
            permutation = np.random.default_rng(0).permutation(len(mask))  # Breaks ties in time uniformly.
            recency = np.where(mask, self.last_days - self.last_days.max(), -np.inf).astype(np.float32)
            order = permutation[argsort_by_row_and_score(self.users[permutation], recency[permutation])]
            ranks = np.arange(len(order)) - self.users.searchsorted(self.users)
            mask[order[ranks >= max_history]] = False
        return mask


def _compute_decay(ages: FloatArray, half_life: float) -> FloatArray:
    return np.maximum(0.5 ** (ages / half_life), _MIN_DECAY_WEIGHT)


def clean_event_days(days: FloatArray, progress: ProgressReporter) -> FloatArray:
    """Return `days` with NaN for outliers, such as 0 or the year 2100, which would set the log's duration and end.

    A few past times long after the rest are typical of feedback on an old log. They are moved to its end, in order.
    """
    has_time = np.isfinite(days)
    if not has_time.any():
        return days
    first_day, last_day = np.quantile(days[has_time], [0.005, 0.995])
    duration = last_day - first_day
    if duration > 0:
        has_time &= (days >= first_day - 2 * duration) & (days <= last_day + duration / 4)
        is_late = ~has_time & (days > last_day) & (days < time.time() / _SECONDS_PER_DAY + 1)
        if is_late.any():
            end_day = days[has_time].max()
            days = np.where(is_late, end_day + (days - end_day) * _LATE_TIME_COMPRESSION, days)
            has_time |= is_late
    if not has_time.all():
        progress.report_notice(
            f"{np.count_nonzero(~has_time):,} events have no time, or one far from the rest, and count as the oldest."
        )
    return np.where(has_time, days, np.nan)
