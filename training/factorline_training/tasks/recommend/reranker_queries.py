"""The queries that the second stage learns from. They replay the validation period against the validation model.

A stored query has a user's history from before the period, and expects what they chose in it. A session query stops
at a random event of the period, as if the earlier ones had arrived as feedback or in `history`, and expects the rest
of that step: the next item of a sequence, or the other items of a basket.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from factorline.arrays import EMPTY_INDICES, EMPTY_WEIGHTS, IntArray, merge_indices
from factorline.scoring.event_sequences import EventSequences
from factorline.tasks.recommend.scorer import UserProfile, merge_posted_items
from factorline_training.tasks.recommend.interactions import InteractionData

MAX_SESSION_QUERIES_PER_USER = 2
_ANONYMOUS_SHARE = 0.5
"""Of the session queries, these have no stored history."""
_MAX_ANONYMOUS_LENGTH = 20
_NESTED_SHARE = 0.5
"""Of the session queries, these keep simultaneous events in one step. The others are like a flat `history`."""
_EMPTY_PROFILE = UserProfile(EMPTY_INDICES, EMPTY_WEIGHTS, EMPTY_INDICES, EMPTY_WEIGHTS)


class ReplayedQuery(NamedTuple):
    profile: UserProfile
    seen_items: IntArray
    true_items: IntArray
    is_stored: bool


@dataclass(frozen=True)
class QueryReplay:
    interactions: InteractionData
    period_events: EventSequences
    """The events of the validation period on items that the validation model knows."""
    max_history: int
    seed: int

    def generate_queries(self, user: int) -> Iterator[ReplayedQuery]:
        """Yield the queries of `user`, who has events in the period."""
        items, days = self.period_events.get_history(user)
        stored_profile, stored_items = self.interactions.get_profile(user)
        has_clock = bool(self.period_events.time_scale)
        step_starts = days.searchsorted(days, "left")
        step_stops = days.searchsorted(days, "right")
        if len(stored_profile.events.items):
            true_items = items if has_clock else items[: step_stops[0]]
            yield ReplayedQuery(stored_profile, stored_items, merge_indices(true_items), is_stored=True)

        if len(items) == 1:
            return
        random = np.random.default_rng([self.seed, user])
        for stop in (1 + random.permutation(len(items) - 1)[:MAX_SESSION_QUERIES_PER_USER]).tolist():
            profile = stored_profile
            seen_items = stored_items
            start = 0
            if has_clock and random.random() < _ANONYMOUS_SHARE:
                profile = replace(_EMPTY_PROFILE, user=user)
                seen_items = EMPTY_INDICES
                start = step_starts[stop] if step_starts[stop] < stop else 0
                start = max(start, stop - random.integers(1, _MAX_ANONYMOUS_LENGTH + 1))
            posted_items = items[start:stop]
            true_items = merge_indices(items[stop : step_stops[stop]])
            steps = step_starts[start:stop] if random.random() < _NESTED_SHARE else np.arange(start, stop)
            latest = slice(-self.max_history, None)
            profile = self._append_items(profile, posted_items[latest], steps[latest] - steps[0])
            yield ReplayedQuery(profile, merge_indices(seen_items, posted_items), true_items, is_stored=False)

    def _append_items(self, profile: UserProfile, posted_items: IntArray, steps: IntArray) -> UserProfile:
        """`supplied_items` stays empty. Under the privacy rules, the network would learn to evade them."""
        items, weights = merge_posted_items(profile.items, profile.weights, posted_items, self.max_history)
        events = profile.events.append_events(posted_items, steps)
        return replace(profile, items=items, weights=weights, events=events)
