"""Choose the pairs that a recommender is measured on, so that a retraining mostly chooses the same ones."""

from dataclasses import dataclass

import numpy as np

from factorline.arrays import BoolArray, FloatArray, IntArray
from factorline_training.evaluation.split import hash_ids
from factorline_training.tasks.recommend.events import InteractionEvents
from factorline_training.tasks.recommend.pairs import InteractionPairs

MIN_VALIDATION_USERS = 30
"""Fewer users are too few to choose among settings."""
_MAX_VALIDATION_USERS = 3000
_SAMPLED_SHARE = 0.15
_LATEST_SHARE = 0.1
_MAX_LATEST_PAIR_COUNT = 30_000
_MAX_SEQUENCE_END_PAIR_COUNT = 12_000
_MIN_SPANNING_USER_COUNT = 500
_COLD_SHARE = 0.04
_MAX_COLD_ITEM_COUNT = 500
_MAX_COLD_ITEM_PAIR_SHARE = 0.02
"""An item with a larger share of all pairs is never held out as a cold item."""


@dataclass(frozen=True)
class LogSplit:
    held_out_mask: BoolArray
    """The pairs of which the validation model learns no event."""
    held_out_event_mask: BoolArray
    """The events of those pairs, and the repeats of other pairs in the validation period."""
    validation_users: IntArray
    new_item_mask: BoolArray
    """The items that were first chosen in the validation period."""
    holds_out_latest: bool
    """False if the held-out pairs are a sample."""
    start_days: FloatArray
    """For each user, when their validation period starts. It is infinite if they have none."""
    has_clock: bool
    """Whether the times of different users are comparable."""


def split_log(
    events: InteractionEvents,
    pairs: InteractionPairs,
    user_ids: list[str],
    item_ids: list[str],
    described_mask: BoolArray,
) -> LogSplit:
    """Hold out the latest events or, if that gives too few users, a sample of pairs by a hash of their ids.

    All pairs of a few items of `described_mask` are held out too, to tune and measure how cold items are ranked.
    """
    user_keys = hash_ids(user_ids)
    item_keys = hash_ids(item_ids)
    is_positive = pairs.strengths > 0
    has_clock = not events.has_position_times()
    start_days = _find_period_starts(pairs) if has_clock else _find_sequence_ends(pairs, user_keys)
    held_out_mask = pairs.first_days >= start_days[pairs.users]
    validation_users = select_validation_users(pairs, held_out_mask, user_keys)
    holds_out_latest = len(validation_users) >= MIN_VALIDATION_USERS
    if not holds_out_latest:
        start_days[:] = np.inf
        has_several_pairs = _count_chosen_pairs(pairs, is_positive) > 1
        validation_users = _select_lowest_keys(user_keys, has_several_pairs, _MAX_VALIDATION_USERS)
        pair_keys = _combine_keys(user_keys[pairs.users], item_keys[pairs.items])
        held_out_mask = (pair_keys < _SAMPLED_SHARE) & np.isin(pairs.users, validation_users)
    new_item_mask = np.bincount(pairs.items, ~held_out_mask, len(item_keys)) == 0

    item_counts = np.bincount(pairs.items, minlength=len(item_keys))
    is_eligible = described_mask & (item_counts > 0) & (item_counts < _MAX_COLD_ITEM_PAIR_SHARE * len(pairs.users))
    cold_items = _select_lowest_keys(1 - item_keys, is_eligible & (item_keys > 1 - _COLD_SHARE), _MAX_COLD_ITEM_COUNT)
    held_out_mask |= np.isin(pairs.items, cold_items)
    if not is_positive[~held_out_mask].any():
        held_out_mask[:] = False
        start_days[:] = np.inf
    event_mask = build_event_mask(events, pairs, held_out_mask, start_days)
    return LogSplit(held_out_mask, event_mask, validation_users, new_item_mask, holds_out_latest, start_days, has_clock)


def select_validation_users(pairs: InteractionPairs, held_out_mask: BoolArray, user_keys: FloatArray) -> IntArray:
    """Return a sample of the users who have chosen items both inside and outside `held_out_mask`."""
    has_held_out_pair = _count_chosen_pairs(pairs, held_out_mask) > 0
    has_training_pair = _count_chosen_pairs(pairs, ~held_out_mask) > 0
    return _select_lowest_keys(user_keys, has_held_out_pair & has_training_pair, _MAX_VALIDATION_USERS)


def build_event_mask(
    events: InteractionEvents, pairs: InteractionPairs, held_out_mask: BoolArray, start_days: FloatArray
) -> BoolArray:
    """Return which of `events` belong to a pair of `held_out_mask`, or are not before their user's `start_days`."""
    return held_out_mask[events.find_pairs(pairs)] | (events.days >= start_days[events.users])


def _count_chosen_pairs(pairs: InteractionPairs, pair_mask: BoolArray) -> IntArray:
    """Return each user's number of pairs in `pair_mask` that have a positive strength."""
    return np.bincount(pairs.users[pair_mask & (pairs.strengths > 0)], minlength=pairs.shape[0])


def _find_period_starts(pairs: InteractionPairs) -> FloatArray:
    """Return, for each user, the time from which the log has its latest pairs.

    If few users span that time, as in a log of sessions, a later user keeps the earlier half of their pairs as a
    history. Otherwise they keep none, since those would tell the validation model the trends that it must predict.
    """
    days = pairs.first_days[pairs.has_time]
    if not len(days) or not np.ptp(days):
        return np.full(pairs.shape[0], np.inf)
    start_day = np.quantile(days, 1 - min(_LATEST_SHARE, _MAX_LATEST_PAIR_COUNT / len(days)), method="higher")
    start_day = max(start_day, np.nextafter(days.min(), np.inf))
    start_days = np.full(pairs.shape[0], start_day)
    pair_counts = np.bincount(pairs.users, minlength=pairs.shape[0])
    late_counts = np.bincount(pairs.users[pairs.first_days >= start_day], minlength=pairs.shape[0])
    if np.count_nonzero((late_counts > 0) & (late_counts < pair_counts)) < _MIN_SPANNING_USER_COUNT:
        late_users = ((late_counts > 0) & (late_counts == pair_counts)).nonzero()[0]
        start_days[late_users] = _find_suffix_starts(pairs, late_users, pair_counts[late_users] // 2)
    return start_days


def _find_sequence_ends(pairs: InteractionPairs, user_keys: FloatArray) -> FloatArray:
    """For times that are only positions: return, for each user, the time from which they have their last few pairs."""
    pair_counts = np.bincount(pairs.users, minlength=pairs.shape[0])
    users = np.sort(_select_lowest_keys(user_keys, pair_counts > 1, _MAX_SEQUENCE_END_PAIR_COUNT))
    start_days = np.full(pairs.shape[0], np.inf)
    if len(users):
        max_length = round(_MAX_SEQUENCE_END_PAIR_COUNT / len(users))
        lengths = (_LATEST_SHARE * pair_counts[users]).astype(np.int64).clip(1, max_length)
        start_days[users] = _find_suffix_starts(pairs, users, lengths)
    return start_days


def _find_suffix_starts(pairs: InteractionPairs, users: IntArray, lengths: IntArray) -> FloatArray:
    """Return the time of the first of the last `lengths` pairs of each of `users`, but later than their first pair."""
    pairs = pairs.select_pairs(np.isin(pairs.users, users))
    days = pairs.first_days[np.lexsort((pairs.first_days, pairs.users))]
    first_days = days[pairs.users.searchsorted(users)]
    suffix_days = days[pairs.users.searchsorted(users, "right") - np.maximum(lengths, 1)]
    return np.maximum(suffix_days, np.nextafter(first_days, np.inf))


def compute_pair_keys(user_ids: list[str], item_ids: list[str], users: IntArray, items: IntArray) -> FloatArray:
    """Return a number from 0 to 1 for each pair, which depends only on its two ids."""
    return _combine_keys(hash_ids(user_ids)[users], hash_ids(item_ids)[items])


def _combine_keys(user_keys: FloatArray, item_keys: FloatArray) -> FloatArray:
    return (user_keys + 1) * (item_keys + 1) * 104_729 % 1


def _select_lowest_keys(keys: FloatArray, eligible_mask: BoolArray, max_count: int) -> IntArray:
    """Return up to `max_count` eligible indices in the order of their `keys`, so any prefix is a uniform sample."""
    indices = eligible_mask.nonzero()[0]
    return indices[np.argsort(keys[indices], kind="stable")[:max_count]]
