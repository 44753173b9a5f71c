"""Users' events in time order. Consecutive events with one time form a step, within which there is no order."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from factorline.arrays import BoolArray, FloatArray, IntArray


class EventHistory(NamedTuple):
    """One user's events, oldest first."""

    items: IntArray
    days: FloatArray
    """0 is the end of the training log. Later events are positive, and their values only give their order."""

    def append_events(self, items: IntArray, steps: IntArray) -> "EventHistory":
        """Return the history followed by `items`. `steps` counts from 0, and is equal for simultaneous events."""
        first_day = self.days.max(initial=0) + 1
        return EventHistory(np.concatenate((self.items, items)), np.concatenate((self.days, first_day + steps)))

    def select_events(self, mask: BoolArray) -> "EventHistory":
        return EventHistory(self.items[mask], self.days[mask])


EMPTY_HISTORY = EventHistory(np.zeros(0, dtype=np.int32), np.zeros(0))


@dataclass(frozen=True)
class EventSequences:
    """The `EventHistory` of every user, in CSR layout.

    The events of a step are in a pseudo-random order, so any window of events takes an unbiased sample of a step.
    """

    indptr: IntArray
    items: IntArray
    days: FloatArray
    item_count: int
    time_scale: float
    """The log's duration in days. It is 0 if the times are only positions in each user's sequence."""

    def get_history(self, user: int) -> EventHistory:
        events = slice(self.indptr[user], self.indptr[user + 1])
        return EventHistory(self.items[events], self.days[events])

    def get_event_users(self) -> IntArray:
        return np.arange(len(self.indptr) - 1).repeat(np.diff(self.indptr))

    def select_events(self, mask: BoolArray) -> Self:
        indptr = mask.nonzero()[0].searchsorted(self.indptr)
        return type(self)(indptr, self.items[mask], self.days[mask], self.item_count, self.time_scale)
