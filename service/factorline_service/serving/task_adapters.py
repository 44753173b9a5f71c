"""What the routes need to know about a model that depends on its task. Nothing else in `api` branches on the task."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from factorline.errors import InputError

if TYPE_CHECKING:  # Importing a task's model loads its libraries, which a server without such a model does not need.
    from factorline.tasks.label.labeller import Labeller
    from factorline.tasks.predict.predictor import Predictor
    from factorline.tasks.recommend.recommender import Recommender

ModelT = TypeVar("ModelT")


class TaskAdapter(Generic[ModelT]):
    """Each method's default is for a task that lacks the concept."""

    operations: ClassVar[tuple[str, ...]]
    """The prediction routes that the task supports, by the last segment of their paths."""
    applies_feedback_online: ClassVar[bool] = False
    """Whether feedback changes the model's predictions before the next training."""
    explains_scores: ClassVar[bool] = False
    """Whether the model's `score` takes `explain`."""
    has_item_table: ClassVar[bool] = False
    """Whether the candidates have attributes that a `filter` can name."""

    def get_threshold(self, model: ModelT) -> float | None:
        """Return the recommended cut-off for scores."""
        return None

    def get_catalog_size(self, model: ModelT) -> int:
        """Return the number of labels or items that a search covers."""
        return 0

    def get_word_counts(self, model: ModelT) -> list[float] | None:
        """Return the model's running counts of all words and of unknown words. The model updates this list."""
        return None

    def list_input_columns(self, model: ModelT) -> list[dict[str, Any]] | None:
        """Return the columns that a row to score may have."""
        return None

    def list_user_ids(self, model: ModelT) -> Iterable[str]:
        """Return the user ids that `audience` can disclose."""
        return ()

    def find_pair_columns(self, model: ModelT, model_name: str) -> tuple[str, str]:
        """Return the keys of the user and of the item in a row to score."""
        return "user_id", "item_id"


class _LabelAdapter(TaskAdapter["Labeller"]):
    operations = ("label", "similar", "embed")

    def get_threshold(self, model: "Labeller") -> float:
        return model.threshold

    def get_catalog_size(self, model: "Labeller") -> int:
        return len(model.labels.ids)

    def get_word_counts(self, model: "Labeller") -> list[float]:
        return model.words


class _RecommendAdapter(TaskAdapter["Recommender"]):
    operations = ("recommend", "score", "similar", "audience")
    applies_feedback_online = True
    has_item_table = True

    def get_catalog_size(self, model: "Recommender") -> int:
        return model.size

    def list_user_ids(self, model: "Recommender") -> Iterable[str]:
        return model.directory.user_ids


class _PredictAdapter(TaskAdapter["Predictor"]):
    operations = ("score",)
    explains_scores = True

    def list_input_columns(self, model: "Predictor") -> list[dict[str, Any]]:
        return model.inputs()

    def find_pair_columns(self, model: "Predictor", model_name: str) -> tuple[str, str]:
        return self._find_column(model, model_name, "user"), self._find_column(model, model_name, "item")

    def _find_column(self, model: "Predictor", model_name: str, role: str) -> str:
        """Return the column that the settings name for `role`, or else one with a conventional name."""
        from factorline.io.events import EVENT_COLUMN_NAMES
        from factorline.schema.record import normalize_column_name

        columns_by_key = {normalize_column_name(column): column for column in model.columns}
        for name in (model.settings.get(f"{role}_column") or "", *EVENT_COLUMN_NAMES[role]):
            column = columns_by_key.get(normalize_column_name(name))
            if column:
                return column
        raise InputError(f"The model {model_name!r} has no {role} column. Send whole `rows` to POST score.")


TASK_ADAPTERS: dict[str, TaskAdapter[Any]] = {
    "label": _LabelAdapter(),
    "recommend": _RecommendAdapter(),
    "predict": _PredictAdapter(),
}
