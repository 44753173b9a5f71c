"""A version's users and items: convert a request's ids and rows to the indices and features that the scorer takes."""

from collections.abc import Callable, Container, Iterable, Mapping
from copy import copy
from dataclasses import dataclass
from itertools import chain
from numbers import Integral
from typing import Any, Self

import numpy as np

from factorline.arrays import EMPTY_INDICES, EMPTY_WEIGHTS, FloatArray, IntArray, get_sparse_values, search_sorted
from factorline.artifacts.directory import VersionDirectory
from factorline.errors import InputError
from factorline.features.pipeline import FeaturePipeline
from factorline.scoring.csr import CsrMatrix
from factorline.scoring.event_sequences import EMPTY_HISTORY, EventHistory
from factorline.subjects import list_spellings
from factorline.tasks.recommend.cold_items import ItemContent
from factorline.tasks.recommend.entries import EntrySchema, ItemNames
from factorline.tasks.recommend.item_embeddings import join_item_text
from factorline.tasks.recommend.recent_events import EventSummary, RecentEvents
from factorline.tasks.recommend.scorer import AddedEvent, ItemScorer, UserProfile, merge_posted_items
from factorline.tasks.recommend.segment import ItemOverlay, get_cold_items, get_segment_content
from factorline.tasks.recommend.signals import MAX_ADDED_EVENT_COUNT

EMPTY_PROFILE_BIAS = -10
"""In the index of users, the bias of a user with no history and no attributes."""
_MAX_IGNORED_COUNT = 50


@dataclass(frozen=True)
class EntityIds:
    users: list[str]
    """A deleted user's id is empty."""
    items: list[str]


class IgnoredInputs(dict[str, None]):
    """An ordered set of messages about the parts of a request that the model does not know."""

    def add_messages(self, messages: Iterable[str]) -> None:
        self.update(dict.fromkeys(messages))

    def to_list(self) -> list[str]:
        messages = list(self)
        if len(messages) <= _MAX_IGNORED_COUNT:
            return messages
        return [*messages[:_MAX_IGNORED_COUNT], f"and {len(messages) - _MAX_IGNORED_COUNT:,} more"]


def parse_id(value: Any, subject: str) -> str:
    """Return `value`, a string or an integer, as an id. `subject` names it in the error message."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, Integral) and not isinstance(value, bool):
        return str(value)
    raise InputError(f"{subject} must be a string, not {str(value)[:40]}.")


def resolve_id(id: str, known_ids: Container[str]) -> str:
    """Return the spelling of `id` that is in `known_ids`, or else the canonical one: `7.0` and `7` are one id."""
    if id in known_ids:
        return id
    spellings = list_spellings("user", id)
    return next((spelling for spelling in spellings if spelling in known_ids), spellings[0])


def _to_list(ids: Iterable[Any], parameter: str) -> list[Any]:
    if isinstance(ids, str) or not isinstance(ids, Iterable):
        raise InputError(f"{parameter} is a list of item ids.")
    return list(ids)


class EntityStore:
    def __init__(self, version: VersionDirectory, scorer: ItemScorer, max_history: int) -> None:
        ids = version.read_component("ids", EntityIds)
        self.scorer = scorer
        self.user_ids = ids.users
        self.item_ids = ids.items
        self.users = {id: index for index, id in enumerate(ids.users) if id}
        self.items: Mapping[str, int] = {id: index for index, id in enumerate(ids.items)}
        self.user_attributes = FeaturePipeline.load(version, "user-attributes")
        self.item_attributes = FeaturePipeline.load(version, "item-attributes")
        self.histories = version.read_component("histories", CsrMatrix)
        """Every item that a user has seen. One that does not count toward their profile has weight 0."""
        self._user_features = version.read_component("user-features", CsrMatrix)
        self._max_history = max_history
        has_names = version.has_component("item-names")
        self.names = version.read_component("item-names", ItemNames) if has_names else ItemNames.from_names([], [])
        self.entry_schema = EntrySchema(self.item_attributes.schema.columns)
        self.overlay = ItemOverlay.from_indices(self.items, scorer.index.size)
        self._recent_events: RecentEvents | None = None
        self._is_deleted: Callable[[str], bool] | None = None

    def apply_overlay(self, overlay: ItemOverlay) -> Self:
        """Return a store that also has the items that `overlay` adds."""
        store = copy(self)
        store.overlay = overlay
        if overlay.id_map.added:
            store.item_ids = self.item_ids[: overlay.indexed_count] + overlay.id_map.added
            store.items = overlay.id_map
        return store

    def attach_events(self, events: RecentEvents, is_deleted: Callable[[str], bool] | None) -> Self:
        """Return a store whose profiles include `events`, and which lacks the users for whom `is_deleted` holds."""
        store = copy(self)
        store._recent_events = events
        store._is_deleted = is_deleted
        return store

    def get_user_index(self, id: Any) -> int:
        """Return -1 if `id` is None, unknown to the version, or deleted."""
        if id is None:
            return -1
        user_id = resolve_id(parse_id(id, "The user"), self.users)
        index = self.users.get(user_id, -1)
        return -1 if index >= 0 and self._is_deleted and self._is_deleted(user_id) else index

    def get_item_indices(self, ids: Iterable[Any], parameter: str, ignored: IgnoredInputs) -> IntArray:
        """Return the indices of the known items among `ids`, in order. `parameter` names `ids` in error messages."""
        indices = self._look_up_items(_to_list(ids, parameter), parameter, ignored)
        return indices[indices >= 0]

    def parse_history(self, history: Iterable[Any], ignored: IgnoredInputs) -> tuple[IntArray, IntArray]:
        """Return the known items of `history` and the step of each. A nested list is one step, sorted by index."""
        ids = _to_list(history, "history")
        steps: IntArray = np.arange(len(ids))
        if any(isinstance(entry, list | tuple) for entry in ids):
            baskets = [entry if isinstance(entry, list | tuple) else [entry] for entry in ids]
            steps = steps.repeat(list(map(len, baskets)))
            ids = list(chain.from_iterable(baskets))
        items = self._look_up_items(ids, "history", ignored)
        order = np.lexsort((items, steps))
        order = order[items[order] >= 0]
        return items[order], steps[order]

    def _look_up_items(self, ids: list[Any], parameter: str, ignored: IgnoredInputs) -> IntArray:
        """Return the index of each of `ids`, or -1 for an unknown one, which is added to `ignored`."""
        indices = np.array([self.items.get(id, -1) if type(id) is str else -1 for id in ids], dtype=np.int64)
        for offset in (indices < 0).nonzero()[0].tolist():
            item_id = parse_id(ids[offset], f"An id in {parameter}")
            indices[offset] = self.items.get(resolve_id(item_id, self.items), -1)
            if indices[offset] < 0:
                ignored.add_messages([f"item {item_id[:80]!r}"])
        return indices

    def build_profile(
        self, user: Any, history: Iterable[Any] | None, attributes: Mapping[str, Any] | None, ignored: IgnoredInputs
    ) -> tuple[UserProfile, IntArray]:
        """Return the profile of `user`, and the sorted items that they have seen.

        `history` adds to the stored history, and `attributes` replace the stored attributes.
        """
        seen_items: IntArray = EMPTY_INDICES
        weights: FloatArray = EMPTY_WEIGHTS
        features: tuple[IntArray, FloatArray] = (EMPTY_INDICES, EMPTY_WEIGHTS)
        stored_items: IntArray = EMPTY_INDICES
        events: dict[str, EventSummary] = {}
        user_index = -1
        user_id = ""
        request_items: IntArray = EMPTY_INDICES
        request_steps: IntArray = EMPTY_INDICES
        if user is not None:
            user_id = resolve_id(parse_id(user, "The user"), self.users)
            events = self._recent_events.get_user_events(user_id) if self._recent_events else {}
            user_index = self.get_user_index(user_id)
            if user_index >= 0:
                seen_items, weights = self.histories.get_row(user_index)
                features = self._user_features.get_row(user_index)
                stored_items = seen_items
            elif not events:
                ignored.add_messages([f"user {user_id[:80]!r}"])
            if events:
                seen_items, weights = self._merge_recent_events(seen_items, weights, events)
        if history is not None:
            request_items, request_steps = self.parse_history(history, ignored)
            seen_items, weights = merge_posted_items(seen_items, weights, request_items, self._max_history)
        if attributes:
            unknown_values: dict[str, None] = {}
            request_features, request_weights = self.user_attributes.encode_row(attributes, unknown_values)
            if len(request_features):
                features = (request_features, request_weights)
            ignored.add_messages(unknown_values)

        is_counted = weights > 0
        added_content = None
        if self.overlay.id_map.added:
            is_added = is_counted & (seen_items >= self.overlay.indexed_count)
            is_counted &= ~is_added
            added_content = self._sum_added_items(seen_items[is_added], weights[is_added])
        items = seen_items[is_counted]
        supplied_items: IntArray = EMPTY_INDICES
        signals = self.scorer.signals
        ordered_events = signals.sequences.get_history(user_index) if signals and user_index >= 0 else EMPTY_HISTORY
        added_events: list[AddedEvent] = []
        if events or history is not None:
            supplied_items = items[~search_sorted(stored_items, items)[1]] if len(stored_items) else items
            if signals:
                ordered_events = self._append_feedback(ordered_events, user_id, events)
                ordered_events = ordered_events.append_events(request_items, request_steps)
                ordered_events, added_events = self._split_events(ordered_events, seen_items[weights > 0])
        profile = UserProfile(
            items,
            weights[is_counted],
            *features,
            added_content=added_content,
            user=user_index,
            supplied_items=supplied_items,
            events=ordered_events,
            added_events=added_events,
        )
        return profile, seen_items

    def encode_item(self, row: Mapping[str, Any], ignored: IgnoredInputs | None = None) -> ItemContent:
        """Return the content of an item's `row`. Unknown columns and values are added to `ignored`."""
        schema = self.item_attributes.schema
        embeddings = self.scorer.text_embeddings
        unknown_values: dict[str, None] = {}
        features, weights = self.item_attributes.encode_row(row, unknown_values)
        embedding = None
        if embeddings:
            cells = schema.create_record(row, {})
            text = join_item_text(schema.columns, cells)
            if text:
                embedding = embeddings.encoder.encode([text])[0]
                # No word is unknown to the pretrained encoder.
                prefixes = tuple(f"{name}: " for name in schema.list_columns("text"))
                unknown_values = {message: None for message in unknown_values if not message.startswith(prefixes)}
        if ignored is not None:
            ignored.add_messages(unknown_values)
        return ItemContent(features, weights, embedding)

    def _append_feedback(self, history: EventHistory, user_id: str, events: dict[str, EventSummary]) -> EventHistory:
        """Return the stored `history` without the items that `events` retract, followed by the user's feedback."""
        if not events or not self._recent_events:
            return history
        retracted_items = [self.items.get(id, -1) for id, summary in events.items() if summary.resets_history]
        if retracted_items:
            history = history.select_events(~np.isin(history.items, retracted_items))
        item_ids, steps = self._recent_events.get_user_sequence(user_id)
        clicked_items = np.array([self.items.get(id, -1) for id in item_ids], dtype=np.int64)
        return history.append_events(clicked_items, np.array(steps, dtype=np.int64))

    def _split_events(self, history: EventHistory, counted_items: IntArray) -> tuple[EventHistory, list[AddedEvent]]:
        """Of the events of `history` on `counted_items`, return those on indexed items, and the latest other ones."""
        is_counted = np.isin(history.items, counted_items)
        is_added = history.items >= self.overlay.indexed_count
        added_events = [
            AddedEvent(history.days[index], get_segment_content(self.overlay, history.items[index]) or ItemContent())
            for index in (is_counted & is_added).nonzero()[0][-MAX_ADDED_EVENT_COUNT:]
        ]
        return history.select_events(is_counted & ~is_added), added_events

    def _merge_recent_events(
        self, stored_items: IntArray, stored_weights: FloatArray, events: dict[str, EventSummary]
    ) -> tuple[IntArray, FloatArray]:
        """As in training, an item weighs log2(1 + the sum of its events' weights), and only the latest items count."""
        summaries = {item: summary for id, summary in events.items() if (item := self.items.get(id)) is not None}
        if not summaries:
            return stored_items, stored_weights
        event_items = np.fromiter(summaries, np.int64)
        total_weights, resets_history = np.array(list(summaries.values())).T
        total_weights[: -self._max_history] = 0
        items = np.union1d(stored_items, event_items)
        weights = get_sparse_values(stored_items, stored_weights, items).astype(np.float32)
        indices = items.searchsorted(event_items)
        weights[indices] = np.log2(np.exp2(weights[indices] * (1 - resets_history)) + total_weights)
        return items, weights

    def _sum_added_items(self, items: IntArray, weights: FloatArray) -> ItemContent | None:
        """Return the weighted sum of the contents of `items`, which the overlay added, or None if that is empty."""
        segment_items = get_cold_items(self.overlay)
        if not len(items) or not segment_items:
            return None
        rows = self.overlay.segment_indices.searchsorted(items)
        sums = weights @ segment_items.features[rows]
        features = sums.nonzero()[0]
        embedding = None if segment_items.text_embeddings is None else weights @ segment_items.text_embeddings[rows]
        if not len(features) and (embedding is None or not embedding.any()):
            return None
        return ItemContent(features, sums[features], embedding)
