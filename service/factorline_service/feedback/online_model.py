"""A version with the changes since its training: catalogue edits, deletions and a recommender's events."""

from functools import partial
from typing import TYPE_CHECKING, Any

import factorline
from factorline.subjects import SubjectHasher
from factorline_service.db.change_counters import ChangeCounters, read_counters
from factorline_service.db.feedback import FeedbackFilter
from factorline_service.db.tombstones import read_deleted_hashes
from factorline_service.feedback.catalog_search import update_search_index
from factorline_service.feedback.task_behaviors import TASK_BEHAVIORS, DeletionCheck
from factorline_service.home import Home
from factorline_service.storage.inputs import TrainingInputs

if TYPE_CHECKING:
    from factorline.tasks.recommend.recent_events import RecentEvents


def load_online_model(home: Home, name: str, number: int | None = None, device: str = "auto") -> Any:
    """Return version `number`, by default the active one, as a server would serve it now."""
    number = number or home.models.get_active_number(name)
    return OnlineModel(home, name, number, read_counters(home.database, name), device).model


class OnlineModel:
    """One thread at a time may call `apply_changes`, while any number of threads query `model`.

    The caller reads `counters` before this class reads the rows that they count, so that no change is missed.
    """

    def __init__(self, home: Home, name: str, number: int, counters: ChangeCounters, device: str = "auto") -> None:
        self.name = name
        self.number = number
        self.rewrite_count = counters.rewrite_count
        self.counters = ChangeCounters()
        self._home = home
        self._trained_position = TrainingInputs.model_validate(home.models.get_version(name, number).inputs).feedback
        self._event_position = self._trained_position
        self.model: Any = factorline.load(home.storage.get_version_directory(name, number), device=device)
        self._behavior = TASK_BEHAVIORS[self.model.task]
        self._edited_model = self.model
        """The model without the events."""
        self._events: RecentEvents | None = None
        self._is_deleted: DeletionCheck | None = None
        self.apply_changes(counters)

    def apply_changes(self, counters: ChangeCounters) -> None:
        """Apply the changes up to `counters`. `model` becomes a new object unless they are only new events."""
        previous_model = self.model
        has_new_edits = counters.edit_count != self.counters.edit_count
        has_new_deletions = counters.deletion_count != self.counters.deletion_count
        has_new_withdrawals = counters.withdrawal_count != self.counters.withdrawal_count

        edits = []
        if has_new_edits:
            edits = self._home.catalog.list_edits(self.name, after=self.counters.edit_count)
            self._edited_model = self._behavior.apply_edits(self._edited_model, edits)
        if has_new_deletions and "user" in self._behavior.subject_kinds:
            self._is_deleted = self._create_deletion_check()
            self._edited_model = self._behavior.exclude_users(self._edited_model, self._is_deleted)

        if self._events is None or has_new_deletions or has_new_withdrawals:
            self._reload_events()
            self._rebuild_model()
        else:
            if counters.feedback_position > self._event_position:
                self._read_events(self._events, self._event_position)
            if has_new_edits:
                self._rebuild_model()
        update_search_index(previous_model, self.model, [edit["id"] for edit in edits])
        self.counters = counters

    def _reload_events(self) -> None:
        events = self._behavior.create_event_log(self._edited_model)
        if events is not None:
            self._read_events(events, self._trained_position)

    def _read_events(self, events: "RecentEvents", position: int) -> None:
        """Add the feedback after `position` to `events`."""
        self._events = None  # If the query fails part-way, the next `apply_changes` reloads all events.
        for stored_feedback in self._home.feedback.read_examples(self.name, FeedbackFilter(after_position=position)):
            events.add_event(stored_feedback.row)
            position = stored_feedback.position
        self._events = events
        self._event_position = position

    def _rebuild_model(self) -> None:
        if self._events is None:
            self.model = self._edited_model
        else:
            self.model = self._behavior.attach_events(self._edited_model, self._events, self._is_deleted)

    def _create_deletion_check(self) -> DeletionCheck:
        deleted_hashes = read_deleted_hashes(self._home.database, self.name)
        return partial(SubjectHasher.from_settings(self.model.settings).is_deleted, deleted_hashes, "user")
