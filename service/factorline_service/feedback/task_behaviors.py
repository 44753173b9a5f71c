"""Everything about feedback, catalogue edits and deletions that depends on the task.

No other module of this package branches on a task's name. A task's own modules are imported inside its methods, because
they load libraries that a process without such a model does not need.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

if TYPE_CHECKING:
    from factorline.artifacts.directory import VersionDirectory
    from factorline.subjects import SubjectKind
    from factorline.tasks.label.labeller import Labeller
    from factorline.tasks.predict.predictor import Predictor
    from factorline.tasks.recommend.recent_events import RecentEvents
    from factorline.tasks.recommend.recommender import Recommender
    from factorline_service.feedback.validator import FeedbackValidator

ModelT = TypeVar("ModelT")
CatalogEdit = dict[str, Any]
DeletionCheck = Callable[[str], bool]
"""Returns whether the user with an id has been deleted."""


class TaskBehavior(ABC, Generic[ModelT]):
    """Each method's default is for a task that lacks the concept."""

    subject_kinds: ClassVar[tuple[SubjectKind, ...]]
    """The kinds of subject that a deletion can name."""
    has_catalog: ClassVar[bool] = True
    evaluates_with_edits: ClassVar[bool] = False
    """Whether `factorline evaluate` applies the catalogue edits to a named model."""

    @abstractmethod
    def create_validator(self, model: ModelT) -> FeedbackValidator:
        """Return a validator for the feedback of one request."""

    def get_subjects(self, row: Mapping[str, Any], id_column: str) -> dict[SubjectKind, object]:
        """Return the values by which a later file supersedes the stored feedback `row`."""
        return {}

    def normalize_edit(self, model: ModelT, edit: CatalogEdit) -> CatalogEdit:
        """Return `edit` with the model's field names. This runs before the id is validated."""
        return edit

    def resolve_edit(self, model: ModelT, edit: CatalogEdit, added_ids: dict[str, str]) -> CatalogEdit:
        """Return `edit` with the id to store it under. `added_ids` collects the new ids of one request."""
        return edit

    def complete_edit(self, model: ModelT, edit: CatalogEdit) -> CatalogEdit:
        """Return the edit to store, given the merged `edit` of one id in a request."""
        return edit

    def apply_edits(self, model: ModelT, edits: Sequence[CatalogEdit]) -> ModelT:
        return model

    def resolve_id(self, model: ModelT, entry_id: str) -> str:
        """Return the catalogue's spelling of an edited id."""
        return entry_id

    def get_entry_indices(self, model: ModelT) -> Mapping[str, int]:
        """Return the index of each catalogue entry, by id."""
        return {}

    def create_event_log(self, model: ModelT) -> RecentEvents | None:
        """Return an empty log, if the task applies feedback before the next training."""
        return None

    def attach_events(self, model: ModelT, events: RecentEvents, is_deleted: DeletionCheck | None) -> ModelT:
        """Return a copy of `model` that reads `events`, which may grow, and treats deleted users as unknown."""
        return model

    def exclude_users(self, model: ModelT, is_deleted: DeletionCheck) -> ModelT:
        """Return a copy of `model` that treats deleted users as unknown, for a task without an event log."""
        return model

    def erase_users(self, version: VersionDirectory, is_deleted: DeletionCheck) -> bool:
        """Remove deleted users from this task's components, if `version` has them. Return whether a file changed."""
        return False


class _LabelBehavior(TaskBehavior["Labeller"]):
    subject_kinds = ("document", "text")
    evaluates_with_edits = True

    def create_validator(self, model: Labeller) -> FeedbackValidator:
        from factorline_service.feedback.document_validator import DocumentValidator

        return DocumentValidator(model)

    def get_subjects(self, row: Mapping[str, Any], id_column: str) -> dict[SubjectKind, object]:
        return {"document": row.get("id"), "text": row["text"]}

    def resolve_edit(self, model: Labeller, edit: CatalogEdit, added_ids: dict[str, str]) -> CatalogEdit:
        from factorline.io.labels import normalize_label_id
        from factorline.tasks.label.label_list import merge_entry_fields

        merge_entry_fields(None, edit)  # Raises InputError for an invalid field.
        label_id = model.resolve_id(edit["id"])
        if label_id not in model.positions:
            label_id = added_ids.setdefault(normalize_label_id(label_id), label_id)
        return edit | {"id": label_id}

    def complete_edit(self, model: Labeller, edit: CatalogEdit) -> CatalogEdit:
        """Add the name that `edit` replaces to its `synonyms`, if this edit or an earlier one has set that list.

        A stored list of synonyms is complete, so that the previous name can be removed from it later.
        """
        from factorline.schema.label_entry import LabelEntry
        from factorline.tasks.label.label_list import add_old_name_as_synonym

        label_id = edit["id"]
        if edit.get("name") is None or label_id not in model.positions:
            return edit
        synonyms = edit["synonyms"] if "synonyms" in edit else model.get_edited_synonyms(label_id)
        trained_entry = model.get_trained_entry(label_id)
        current_name = model.labels.names[model.positions[label_id]]
        if synonyms is None or trained_entry is None or current_name != trained_entry.name:
            return edit
        entry = add_old_name_as_synonym(LabelEntry(label_id, edit["name"], tuple(synonyms)), trained_entry)
        return edit | {"synonyms": list(entry.synonyms)}

    def apply_edits(self, model: Labeller, edits: Sequence[CatalogEdit]) -> Labeller:
        return model.edited(edits)

    def resolve_id(self, model: Labeller, entry_id: str) -> str:
        return model.resolve_id(entry_id)

    def get_entry_indices(self, model: Labeller) -> Mapping[str, int]:
        return model.positions


class _RecommendBehavior(TaskBehavior["Recommender"]):
    """A user's events accumulate, so no file supersedes them."""

    subject_kinds = ("user",)

    def create_validator(self, model: Recommender) -> FeedbackValidator:
        from factorline_service.feedback.event_validator import EventValidator

        return EventValidator(model)

    def normalize_edit(self, model: Recommender, edit: CatalogEdit) -> CatalogEdit:
        return model.directory.entry_schema.normalize_entry(edit)

    def apply_edits(self, model: Recommender, edits: Sequence[CatalogEdit]) -> Recommender:
        return model.edited(edits, lenient=True)  # An edit may name a column that this version's item table lacks.

    def get_entry_indices(self, model: Recommender) -> Mapping[str, int]:
        return model.directory.items

    def create_event_log(self, model: Recommender) -> RecentEvents:
        from factorline.tasks.recommend.recent_events import RecentEvents

        return RecentEvents(model.settings)

    def attach_events(self, model: Recommender, events: RecentEvents, is_deleted: DeletionCheck | None) -> Recommender:
        return model.attach_events(events, is_deleted)

    def erase_users(self, version: VersionDirectory, is_deleted: DeletionCheck) -> bool:
        if not version.has_component("histories"):
            return False

        from factorline.tasks.recommend.erase import erase_users

        return erase_users(version, is_deleted)


class _PredictBehavior(TaskBehavior["Predictor"]):
    subject_kinds = ("user", "document")
    has_catalog = False

    def create_validator(self, model: Predictor) -> FeedbackValidator:
        from factorline_service.feedback.row_validator import RowValidator

        return RowValidator(model)

    def get_subjects(self, row: Mapping[str, Any], id_column: str) -> dict[SubjectKind, object]:
        from factorline.schema.record import normalize_column_name

        id_key = normalize_column_name(id_column)
        return {"document": next((value for name, value in row.items() if normalize_column_name(name) == id_key), None)}

    def exclude_users(self, model: Predictor, is_deleted: DeletionCheck) -> Predictor:
        return model.exclude_users(is_deleted)

    def erase_users(self, version: VersionDirectory, is_deleted: DeletionCheck) -> bool:
        if not version.has_component("target"):
            return False

        from factorline.tasks.predict.erase import erase_table_users

        return erase_table_users(version, is_deleted)


TASK_BEHAVIORS: dict[str, TaskBehavior[Any]] = {
    "label": _LabelBehavior(),
    "recommend": _RecommendBehavior(),
    "predict": _PredictBehavior(),
}
