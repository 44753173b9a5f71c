"""The weight of an event type, and the events that arrived after a version was trained."""

import math
import re
from bisect import insort
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

from factorline.schema.record import normalize_column_name

_EVENT_WEIGHTS = (
    (math.nan, "impression|shown|remove"),
    (0.0, "dislike|unlike|thumbsdown|downvote|notinterested|skip|hid|refund|return|cancel"),
    (7.0, "purchas|buy|bought|order|transaction|loan|borrow|checkout"),
    (3.0, "like|thumbsup|upvote|save|bookmark|favo|wishlist|cart|basket"),
)
"""The default weights, by a pattern in the type's name. The first match applies."""
_MAX_ORDERED_EVENT_COUNT = 512
"""At least this many of a user's latest events keep their order."""


def get_event_weight(event_type: str, custom_weights: Mapping[str, float] | None) -> float:
    """Return the weight of `event_type`. NaN drops the event, and 0 retracts the user's earlier events on the item."""
    key = normalize_column_name(event_type)
    for name, weight in (custom_weights or {}).items():
        if normalize_column_name(name) == key:
            return weight
    return next((weight for weight, pattern in _EVENT_WEIGHTS if re.search(pattern, key)), 1.0)


class EventSummary(NamedTuple):
    """One user's recent events on one item."""

    total_weight: float
    resets_history: bool
    """Whether one of them retracted all earlier events, including those of the stored history."""


class _OrderedEvent(NamedTuple):
    timestamp: str
    """In ISO 8601 and UTC, which sorts as text. An event without one has the latest of the earlier events."""
    arrival: int
    """Orders the events without a timestamp. It is 0 for the others, so equal timestamps stay simultaneous."""
    item_id: str


class RecentEvents:
    """One thread may add events while others read."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._get_event_weight = lru_cache(256)(partial(get_event_weight, custom_weights=settings["event_weights"]))
        self._summaries_by_user: dict[str, dict[str, EventSummary]] = {}
        self._ordered_events_by_user: dict[str, list[_OrderedEvent]] = {}
        self._event_count = 0

    def add_event(self, event: Mapping[str, Any]) -> None:
        """`event` has `user_id` and `item_id`, and may have `event`, `weight` and `timestamp`. Add in arrival order."""
        type_weight = self._get_event_weight(event["event"]) if "event" in event else 1.0
        weight = type_weight * event.get("weight", 1.0)
        if math.isnan(weight):
            return
        summaries = self._summaries_by_user.setdefault(event["user_id"], {})
        if weight:
            total_weight, resets_history = summaries.get(event["item_id"], (0.0, False))
            summaries[event["item_id"]] = EventSummary(total_weight + weight, resets_history)
            self._insert_ordered_event(event)
        else:
            summaries[event["item_id"]] = EventSummary(0.0, resets_history=True)
            self._remove_ordered_events(event["user_id"], event["item_id"])

    def get_user_events(self, user_id: str) -> dict[str, EventSummary]:
        """Return a snapshot of the user's summaries by item id, in the order of each item's first event."""
        return self._summaries_by_user.get(user_id, {}).copy()

    def get_user_sequence(self, user_id: str) -> tuple[list[str], list[int]]:
        """Return the item ids of the user's latest events in time order, and a step that simultaneous ones share."""
        events = self._ordered_events_by_user.get(user_id, []).copy()
        steps_by_time: dict[tuple[str, int], int] = {}
        steps = [steps_by_time.setdefault(event[:2], len(steps_by_time)) for event in events]
        return [event.item_id for event in events], steps

    def _remove_ordered_events(self, user_id: str, item_id: str) -> None:
        events = self._ordered_events_by_user.get(user_id, [])
        self._ordered_events_by_user[user_id] = [event for event in events if event.item_id != item_id]

    def _insert_ordered_event(self, event: Mapping[str, Any]) -> None:
        events = self._ordered_events_by_user.setdefault(event["user_id"], [])
        self._event_count += 1
        if event.get("timestamp"):
            insort(events, _OrderedEvent(str(event["timestamp"]), 0, event["item_id"]))
        else:
            events.append(_OrderedEvent(events[-1].timestamp if events else "", self._event_count, event["item_id"]))
        if len(events) > 2 * _MAX_ORDERED_EVENT_COUNT:
            del events[:-_MAX_ORDERED_EVENT_COUNT]
