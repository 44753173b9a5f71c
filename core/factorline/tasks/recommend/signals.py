"""The signals of one user's events: the candidates that they add to the first stage's, and the features of a pair."""

from functools import cached_property

import numpy as np

from factorline.arrays import FloatArray, IntArray, concatenate_ranges, search_sorted, select_top_indices
from factorline.scoring import session_knn, transitions
from factorline.scoring.csr import sum_by_column, sum_runs
from factorline.scoring.privacy import PrivacyMask
from factorline.tasks.recommend.scorer import ItemScorer, UserProfile

MAX_ITEM_COUNT = 2048
"""Of one call of `compute_features`."""
_RECENT_EVENT_COUNT = 25
"""The transitions and the content of this many of the latest events are read."""
MAX_ADDED_EVENT_COUNT = _RECENT_EVENT_COUNT - 1
"""Of those, this many may be on added items. They take their position weights, and have content but no transitions."""
_POSITION_DECAYS = np.array([0.0, 0.6, 0.85, 0.98])
_LAST, _SHORT, _MEDIUM, _LONG = range(len(_POSITION_DECAYS))
_CUMULATIVE_WEIGHTS = np.pad((_POSITION_DECAYS[:, None] ** np.arange(_RECENT_EVENT_COUNT)).cumsum(1), ((0, 0), (1, 0)))
"""Decays by counts: the total weight of that many latest events."""
_RETRIEVAL_MIX = np.array([0.5, 0.5, 0.5, 0.05])
"""The weight of each decay in the transition score that proposes candidates."""
_TRANSITION_CANDIDATE_COUNT = 50
_REPEAT_CANDIDATE_COUNT = 45
_REPEAT_HALF_LIVES = np.array([1 / 48, 1 / 6, np.inf])
_REPEAT_RETRIEVAL_COLUMN = 1
_REPEAT_POPULARITY_EXPONENT = 0.25
_MIN_AGE = 1 / 256
"""Half-lives and ages are shares of the log's duration."""

_REPEAT_WIDTH = 2 * len(_REPEAT_HALF_LIVES) + 5
_VOTE_WIDTH = len(session_knn.VOTE_WEIGHTS)
_TRANSITION_WIDTH = len(transitions.KERNELS) * (len(_POSITION_DECAYS) + 2)
_REPEAT_COLUMNS = slice(_REPEAT_WIDTH)
_VOTE_COLUMNS = slice(_REPEAT_WIDTH, _REPEAT_WIDTH + _VOTE_WIDTH)
_TRANSITION_COLUMNS = slice(_VOTE_COLUMNS.stop, _VOTE_COLUMNS.stop + _TRANSITION_WIDTH)


class QuerySignals:
    """A pair's features depend only on the profile and the item, and not on the other items of a call.

    A stored network reads them by column, so a change of the features is a change of the version format.
    """

    def __init__(self, scorer: ItemScorer, profile: UserProfile) -> None:
        """`scorer` has a signal index, and `profile` has events."""
        assert scorer.signals
        assert scorer.rare_items
        self._scorer = scorer
        self._index = scorer.signals
        self._profile = profile
        recent_events = slice(len(profile.added_events) - _RECENT_EVENT_COUNT, None)
        self._recent_items = profile.events.items[recent_events].astype(np.int64)
        recent_days = profile.events.days[recent_events]
        self._days = profile.events.days
        """Of all events, with those on added items."""
        if profile.added_events:
            added_days = np.array([event.day for event in profile.added_events])
            self._days = np.sort(np.concatenate((self._days, added_days)))
            merged_days = np.sort(np.concatenate((recent_days, added_days)))
            weights = compute_position_weights(merged_days)
            self._recent_weights = weights[:, merged_days.searchsorted(recent_days)]
            self._added_weights = weights[:, merged_days.searchsorted(added_days)]
        else:
            self._recent_weights = compute_position_weights(recent_days)
            self._added_weights = self._recent_weights[:, :0]

        matrix = self._index.transitions
        starts = matrix.indptr[self._recent_items]
        lengths = matrix.indptr[self._recent_items + 1] - starts
        self._entries = concatenate_ranges(starts, lengths)
        """The transitions from the recent events. `_sources` has the event of each, and `_targets` its item."""
        self._sources = np.arange(len(lengths)).repeat(lengths)
        self._targets = matrix.indices.take(self._entries).astype(np.int64)
        self._contexts, self._context_weights = self._index.sessions.find_neighbours(
            self._recent_items, self._recent_weights[_MEDIUM], profile.user, is_supplied=self._days[-1] > 0
        )
        if self._days[-1] > recent_days[-1]:  # The last step has only added items, which have no contexts.
            self._context_weights[:] = 0
        self._apply_mask(scorer.rare_items.build_mask(profile.items, profile.supplied_items, profile.user), lengths)

    def propose_candidates(self, excluded: IntArray, allowed: IntArray | None) -> IntArray:
        """Return the best items by transitions and by repeats. They are in `allowed` and not in `excluded`."""
        is_eligible = np.full(self._index.transitions.width, allowed is None)
        if allowed is not None:
            is_eligible[allowed] = True
        is_eligible[excluded] = False
        items, scores = self._transition_scores
        is_candidate = is_eligible.take(items)
        candidates = items[is_candidate][select_top_indices(scores[is_candidate], _TRANSITION_CANDIDATE_COUNT)]
        items = self._profile.items
        is_candidate = is_eligible.take(items)
        if not is_candidate.any():
            return candidates
        items = items[is_candidate]
        scores = self._repeat_features[is_candidate, _REPEAT_RETRIEVAL_COLUMN]
        scores = scores * np.exp(_REPEAT_POPULARITY_EXPONENT * self._scorer.weights.popularity[items])
        return np.concatenate((candidates, items[select_top_indices(scores, _REPEAT_CANDIDATE_COUNT)]))

    def compute_features(self, items: IntArray, retrieval_scores: FloatArray, dense_scores: FloatArray) -> FloatArray:
        """Return a row for each of `items` of the index, given their first-stage scores with and without terms."""
        slots = self._create_slots(items)
        item_slots = slots[items]
        columns = [
            self._gather_repeat_features(items),
            self._sum_votes(slots, len(items))[item_slots],
            _sum_transitions(self._gather_transitions(slots, len(items)), self._recent_weights)[item_slots],
            self._compute_content_cosines(items),
            np.array([retrieval_scores, dense_scores, self._scorer.index.vectors[items, -1]]).T,
            self._index.item_statistics.take(items, 0),
            self._query_features[None].repeat(len(items), 0),
        ]
        return np.concatenate(columns, axis=1, dtype=np.float32)

    def ablate_features(self, item: int, features: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return items of the history, and for each a copy of the `features` of `item` without that item's signals."""
        history_items = np.unique(self._recent_items)
        if item in self._profile.items:
            history_items = np.union1d(history_items, [item])
        rows = np.tile(features, (len(history_items), 1))
        roots = self._gather_transitions(self._create_slots(np.array([item])), 1)
        for row, history_item in zip(rows, history_items.tolist(), strict=True):
            weights = self._recent_weights * (self._recent_items != history_item)
            row[_TRANSITION_COLUMNS] = _sum_transitions(roots, weights)[1]
        rows[history_items == self._recent_items[-1], _VOTE_COLUMNS] = 0
        rows[history_items == item, _REPEAT_COLUMNS] = 0
        return history_items, rows

    def _apply_mask(self, mask: PrivacyMask, lengths: IntArray) -> None:
        """Remove the transitions and the votes that `mask` covers. `lengths` counts each recent event's transitions."""
        if mask.is_empty():
            return
        is_public = ~mask.find_masked_entries(self._recent_items, lengths, self._targets)
        self._entries = self._entries[is_public]
        self._sources = self._sources[is_public]
        self._targets = self._targets[is_public]
        votes = self._contexts.ravel()
        is_masked = mask.find_masked_entries(self._recent_items[-1:], np.array([len(votes)]), votes)
        self._contexts[is_masked.reshape(self._contexts.shape)] = self._index.transitions.width

    def _create_slots(self, items: IntArray) -> IntArray:
        """Return, for each item and for the padding of a context, its index in `items` plus 1, or 0 if it is absent."""
        slots = np.zeros(self._index.transitions.width + 1, dtype=np.int16)
        slots[items] = np.arange(1, len(items) + 1)
        return slots

    def _gather_transitions(self, slots: IntArray, item_count: int) -> FloatArray:
        """Return recent events by slots by channels: the square roots of the transitions."""
        channel_roots = self._index.transitions.channel_roots
        target_slots = slots.take(self._targets)
        matches = (target_slots > 0).nonzero()[0]
        cells = self._sources.take(matches) * (item_count + 1) + target_slots.take(matches)
        rows = np.zeros(len(self._recent_items) * (item_count + 1), dtype=np.int64)
        rows[cells] = np.arange(1, len(matches) + 1)
        roots = np.zeros((len(matches) + 1, channel_roots.shape[1]))
        roots[1:] = channel_roots.take(self._entries.take(matches), 0)
        return roots.take(rows, 0).reshape(len(self._recent_items), item_count + 1, -1)

    def _sum_votes(self, slots: IntArray, item_count: int) -> FloatArray:
        """Return slots by channels: the square roots of the votes of the similar contexts."""
        width = self._contexts.shape[1]
        cells = slots.take(self._contexts).astype(np.int64) * width + np.arange(width)
        sums = np.bincount(cells.ravel(), self._context_weights.repeat(width), (item_count + 1) * width)
        return np.sqrt(sums.reshape(-1, width) @ session_knn.VOTE_WEIGHTS.T)

    @cached_property
    def _transition_scores(self) -> tuple[IntArray, FloatArray]:
        matrix = self._index.transitions
        values = matrix.data.take(self._entries) * (_RETRIEVAL_MIX @ self._recent_weights).take(self._sources)
        return sum_by_column(self._targets, values, matrix.width)

    @cached_property
    def _content_profiles(self) -> list[FloatArray]:
        """The mean attributes of the last step's items, and of the recent items."""
        content = self._scorer.content
        features, values, lengths = content.gather_rows(self._recent_items, np.ones(len(self._recent_items)))
        profiles: list[FloatArray] = []
        for decay in (_LAST, _MEDIUM):
            weights = self._recent_weights[decay]
            added_weights = self._added_weights[decay]
            total_weight = weights.sum() + added_weights.sum()
            sums = np.bincount(features, values * (weights / total_weight).repeat(lengths), content.width)
            profile = sums.astype(np.float64, copy=False)
            for event, weight in zip(self._profile.added_events, added_weights, strict=True):
                profile[event.content.features] += event.content.weights * (weight / total_weight)
            profiles.append(profile)
        return profiles

    def _compute_content_cosines(self, items: IntArray) -> FloatArray:
        features, values, lengths = self._scorer.content.gather_rows(items, np.ones(len(items)))
        return np.array([sum_runs(values * profile.take(features), lengths) for profile in self._content_profiles]).T

    def _compute_ages(self, days: FloatArray) -> FloatArray:
        time_scale = self._index.sequences.time_scale
        return np.maximum(-days, 0) / time_scale if time_scale else np.zeros(len(days))

    @cached_property
    def _step_count(self) -> int:
        days = self._days
        return 1 + int(np.count_nonzero(days[1:] != days[:-1]))

    @cached_property
    def _repeat_features(self) -> FloatArray:
        """For each item of the profile: how often and how recently the user chose it."""
        profile = self._profile
        item_count = len(profile.items)
        indices = profile.items.searchsorted(profile.events.items)
        ages = self._compute_ages(profile.events.days)
        counts = [np.bincount(indices, np.exp2(ages / -half_life), item_count) for half_life in _REPEAT_HALF_LIVES]
        columns = [
            *counts,
            *(decayed_counts / (decayed_counts.max() + 1e-9) for decayed_counts in counts),
            counts[-1] / self._step_count,
            np.bincount(indices[-len(self._recent_items) :], self._recent_weights[_LONG], item_count),
            np.bincount(indices[profile.events.days > 0], minlength=item_count),
            profile.weights,
            np.ones(item_count),
        ]
        return np.sqrt(np.array(columns).T)

    def _gather_repeat_features(self, items: IntArray) -> FloatArray:
        indices, is_seen = search_sorted(self._profile.items, items)
        features = np.zeros((len(items), _REPEAT_WIDTH))
        if is_seen.any():
            features[is_seen] = self._repeat_features[indices[is_seen]]
        return features

    @cached_property
    def _query_features(self) -> FloatArray:
        """The user's activity, how much of it is newer than the log, and how much its last items tell."""
        days = self._days
        supplied_count = int(np.count_nonzero(days > 0)) if self._index.sequences.time_scale else 0
        idle_time = self._compute_ages(days[-1:])[0]
        magnitudes: list[float] = [
            len(days),
            len(days) / self._step_count,
            len(self._profile.events.items) / len(self._profile.items),
            idle_time + _MIN_AGE,
            supplied_count + 1,
        ]
        other_features: list[float] = [
            supplied_count > 0,
            supplied_count / len(days),
            self._recent_weights[_LAST] @ self._index.item_statistics[self._recent_items, 0],
            self._transition_scores[1].max(initial=0) ** 0.5,
        ]
        return np.concatenate((np.log(magnitudes), other_features))


def compute_position_weights(days: FloatArray) -> FloatArray:
    """Return decays by events: decay ** (the number of later events), averaged over the events of one step."""
    later_counts = len(days) - days.searchsorted(days, "right")
    inclusive_counts = len(days) - days.searchsorted(days, "left")
    totals = _CUMULATIVE_WEIGHTS.take(inclusive_counts, 1) - _CUMULATIVE_WEIGHTS.take(later_counts, 1)
    return totals / (inclusive_counts - later_counts)


def _sum_transitions(roots: FloatArray, weights: FloatArray) -> FloatArray:
    """Return slots by features, from `roots` as `_gather_transitions` returns them and the events' `weights`.

    The root of a sum favours an item with one strong transition, and the sum of roots one that many events lead to.
    """
    event_count, slot_count, _ = roots.shape
    roots = roots.reshape(event_count, -1)
    sums = np.concatenate((np.sqrt(weights @ np.square(roots)), weights[_SHORT:_LONG] @ roots))
    return sums.T.reshape(slot_count, -1)
