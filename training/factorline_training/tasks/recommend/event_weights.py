"""Weigh a log's events by type and amount, and apply returns and retractions."""

import numpy as np

from factorline.arrays import BoolArray, FloatArray, IntArray, find_run_offsets
from factorline.io.events import EventLog
from factorline.schema.record import normalize_column_name
from factorline.tasks.recommend.recent_events import get_event_weight
from factorline_training.progress import ProgressReporter

_MAX_LISTED_TYPE_COUNT = 20
_QUANTITY_TOLERANCE = 1e-9


def compute_event_weights(
    events: EventLog, custom_weights: dict[str, float] | None, progress: ProgressReporter
) -> FloatArray:
    """Return each event's weight: positive if it counts, 0 if it only marks the item as seen, NaN if it is dropped.

    `custom_weights` overrides the default weights by type. An event of weight 0 or with a negative quantity is a
    reversal: see `_apply_reversals`.
    """
    type_weights = _compute_type_weights(events.kinds.values, custom_weights, progress)[events.kinds.codes]
    weights = type_weights * np.nan_to_num(events.amounts, nan=1.0)
    is_return = (events.quantities < 0) & ~np.isnan(weights)
    if is_return.any():
        return_count = np.count_nonzero(is_return)
        progress.report_notice(f"{return_count:,} events have a negative quantity, and take back earlier purchases.")
    weights[is_return] = 0
    if (weights == 0).any():
        _apply_reversals(events, weights, type_weights)
    return weights


def _compute_type_weights(
    event_types: list[str], custom_weights: dict[str, float] | None, progress: ProgressReporter
) -> FloatArray:
    """Return the weight of each of `event_types`, followed by that of an event without a type."""
    weights_by_type = {event_type: get_event_weight(event_type, custom_weights) for event_type in event_types}
    if weights_by_type:
        descriptions = [
            f"{event_type[:40]} {weight:g}".replace(" nan", " is dropped")
            for event_type, weight in list(weights_by_type.items())[:_MAX_LISTED_TYPE_COUNT]
        ]
        progress.report_notice(f"Events weigh: {', '.join(descriptions)} (--event-weight).")
    type_keys = set(map(normalize_column_name, weights_by_type))
    unused_types = [name for name in custom_weights or () if normalize_column_name(name) not in type_keys]
    if unused_types:
        listed_types = ", ".join(unused_types[:_MAX_LISTED_TYPE_COUNT])
        progress.report_notice(f"The log has no events of these weighted types: {listed_types}.")
    return np.array([*weights_by_type.values(), 1.0])


def _apply_reversals(events: EventLog, weights: FloatArray, type_weights: FloatArray) -> None:
    """Update `weights` in place for the events of weight 0.

    One with a quantity takes back that many units from the pair's latest purchases. If units remain, it is dropped
    together with the purchases that it used up. Otherwise, or without a quantity, it sets all of the pair's events up
    to its time to 0. An event without a time counts as the oldest.
    """
    keys = events.users.codes.astype(np.int64) * len(events.items.values) + events.items.codes
    rows = (np.isin(keys, keys[weights == 0]) & ~np.isnan(weights)).nonzero()[0]
    days = np.nan_to_num(events.days[rows], nan=-np.inf)
    rows = rows[np.lexsort((events.quantities[rows], weights[rows] == 0, days, keys[rows]))]
    offsets = find_run_offsets(keys[rows])
    starts = offsets[:-1]
    lengths = np.diff(offsets)
    pair_indices = np.arange(len(starts)).repeat(lengths)
    is_reversal = weights[rows] == 0

    # A view may have a default quantity of 1, so only the pair's events of the heaviest type are purchases.
    choice_weights = np.where(is_reversal, 0, type_weights[rows])
    is_purchase = ~is_reversal & (choice_weights == np.maximum.reduceat(choice_weights, starts).repeat(lengths))
    units = np.nan_to_num(np.abs(events.quantities[rows]))
    is_dropped = _match_partial_returns(pair_indices, is_purchase & (units > 0), is_reversal, units)

    order = np.arange(len(rows))
    last_retractions = np.maximum.reduceat(np.where(is_reversal & ~is_dropped, order, -1), starts).repeat(lengths)
    weights[rows[is_dropped]] = np.nan
    weights[rows[order <= last_retractions]] = 0


def _match_partial_returns(
    pair_indices: IntArray, is_purchase: BoolArray, is_reversal: BoolArray, units: FloatArray
) -> BoolArray:
    """Return a mask of the reversals after which units remain, and of the purchases that reversals used up.

    The arguments are parallel arrays of events, sorted by pair and time. `units` is 0 for an unknown quantity.
    """
    is_dropped = np.zeros(len(units), dtype=bool)
    has_units = np.isin(pair_indices, pair_indices[is_reversal & (units > 0)])
    indices = (has_units & (is_purchase | is_reversal)).nonzero()[0]
    open_purchases: list[tuple[int, float]] = []
    current_pair = -1
    for index, pair, count in zip(
        indices.tolist(), pair_indices[indices].tolist(), units[indices].tolist(), strict=True
    ):
        if pair != current_pair:
            open_purchases.clear()
            current_pair = pair
        if is_purchase[index]:
            open_purchases.append((index, count))
            continue
        unmatched_count = count or np.inf
        while open_purchases and unmatched_count > _QUANTITY_TOLERANCE:
            purchase, purchased_count = open_purchases.pop()
            if purchased_count > unmatched_count + _QUANTITY_TOLERANCE:
                open_purchases.append((purchase, purchased_count - unmatched_count))
            else:
                is_dropped[purchase] = True
            unmatched_count -= purchased_count
        is_dropped[index] = bool(open_purchases)
    return is_dropped
