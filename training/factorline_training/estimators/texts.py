"""The `label` task as a scikit-learn classifier."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import orjson
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data

from factorline.arrays import FloatArray
from factorline.io.frames import find_frame_adapter
from factorline.io.result_layout import FrameColumn
from factorline.settings import ModelKind
from factorline_training.estimators.base import (
    FactorlineEstimator,
    choose_unused_name,
    encode_classes,
    is_missing_value,
)

_TEXT_COLUMN = "text"


class TextClassifier(ClassifierMixin, FactorlineEstimator):  # type: ignore[misc]
    """Assigns each text one class, or any number of labels if `y` is an indicator matrix.

    `X` is a sequence of strings, or a data frame with a row for each document.

    Args:
        model: The kind of model. With None, the task's default.
        preset: `accurate` adds a pretrained encoder.
        text_columns: The text fields of a data frame. With None, all columns that are not `feature_columns`.
        feature_columns: The category, number, set, date or vector columns of a data frame.
        dimensions: The length of the embeddings.
        epochs: The maximum number of passes over the data.
        learning_rate: A multiplier of the default step sizes.
        device: `auto`, `cpu` or `cuda`.
        random_state: The seed.
        settings: Any other keywords of `factorline_training.train`.

    Attributes:
        classes_: The sorted classes, or the column indices of an indicator matrix.
        model_: The trained `Labeller`, which can be saved and served.
        report_: Its report.
    """

    def __init__(
        self,
        model: ModelKind | None = None,
        *,
        preset: str | None = None,
        text_columns: Sequence[str] | None = None,
        feature_columns: Sequence[str] | None = None,
        dimensions: int | None = None,
        epochs: int | None = None,
        learning_rate: float = 1.0,
        device: str = "auto",
        random_state: int | np.random.RandomState | None = 0,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.model = model
        self.preset = preset
        self.text_columns = text_columns
        self.feature_columns = feature_columns
        self.dimensions = dimensions
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.device = device
        self.random_state = random_state
        self.settings = settings

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        tags.input_tags.string = True
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        if y is None:
            raise ValueError("TextClassifier requires y to be passed, but the target y is None.")
        check_consistent_length(X, y)
        label_cells = FrameColumn(str, [orjson.dumps(names).decode() for names in self._encode_labels(y)])
        adapter = find_frame_adapter(X)
        if adapter:
            validate_data(self, X, skip_check_array=True)
            column_names = adapter.get_column_names()
            text_columns = self.text_columns or [
                name for name in column_names if name not in (self.feature_columns or ())
            ]
            # A column named `id` is no input, and training would replace each row by later rows with its id.
            input_frame = adapter.drop_index().select_columns([*text_columns, *(self.feature_columns or ())])
            labels_column = choose_unused_name("labels", column_names)
            table = input_frame.append_columns({labels_column: label_cells})
        else:
            for name in ("n_features_in_", "feature_names_in_"):
                self.__dict__.pop(name, None)
            text_columns = [_TEXT_COLUMN]
            labels_column = "labels"
            table = {_TEXT_COLUMN: _convert_texts(X), labels_column: np.array(label_cells.values, dtype=object)}
        self._train_model(table, task="label", text_columns=text_columns, labels_column=labels_column)
        return self

    def predict_proba(self, X: Any) -> FloatArray:
        """Return the probability of each of `classes_`. A text without any word gets the training data's rates."""
        check_is_fitted(self, "model_")
        results = self._compute_results(self._build_table(X), top=len(self.classes_))
        column_indices = {name: index for index, name in enumerate(self._class_names)}
        probabilities = np.zeros((len(results), len(self.classes_)))
        for row, result in zip(probabilities, results, strict=True):
            for label in result["labels"]:
                if label["id"] in column_indices:  # A label file in `settings` may have further labels.
                    row[column_indices[label["id"]]] = label["score"]
            if not result["labels"] or not (self._is_multilabel or row.any()):
                row[:] = self._class_rates
        return probabilities if self._is_multilabel else probabilities / probabilities.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> NDArray[Any]:
        """Return each text's most probable class, or an indicator matrix of the labels above the model's threshold."""
        probabilities = self.predict_proba(X)
        if self._is_multilabel:
            return (probabilities >= self.model_.threshold).astype(np.int64)
        return self.classes_[probabilities.argmax(axis=1)]

    def _encode_labels(self, y: Any) -> list[list[str]]:
        """Set the attributes that describe the classes, and return the label names of each row of `y`."""
        self._is_multilabel = type_of_target(y, input_name="y") == "multilabel-indicator"
        if self._is_multilabel:
            indicators = sparse.csr_array(y if sparse.issparse(y) else np.asarray(y)) != 0
            self.classes_: NDArray[Any] = np.arange(indicators.shape[1])
            self._class_names = [f"class_{index}" for index in self.classes_]
            self._class_rates = indicators.mean(axis=0)
            rows = np.split(indicators.indices, indicators.indptr[1:-1])
            return [[self._class_names[index] for index in row] for row in rows]
        values = column_or_1d(y, warn=True)
        self.classes_, self._class_names, row_names = encode_classes(values)
        self._class_rates = np.unique(values, return_counts=True)[1] / len(values)
        return [[name] for name in row_names]

    def _build_table(self, X: Any) -> Any:
        adapter = find_frame_adapter(X)
        if adapter and hasattr(self, "n_features_in_"):
            validate_data(self, X, reset=False, skip_check_array=True)
            return adapter.drop_index().frame
        return {_TEXT_COLUMN: _convert_texts(X)}


def _convert_texts(X: Any) -> NDArray[Any]:
    """Return `X`, which has one dimension or one column, as an array of strings. A missing text is empty."""
    texts = np.asarray(X, dtype=object)
    if texts.ndim == 2 and texts.shape[1] == 1:
        texts = texts[:, 0]
    if texts.ndim != 1:
        raise ValueError(f"X must be a sequence of texts or a data frame, not an array of shape {texts.shape}.")
    for index, text in enumerate(texts):
        if not isinstance(text, str) and not is_missing_value(text):
            raise ValueError(f"X[{index}] must be a string, not {type(text).__name__}.")
    return np.array([str(text) if isinstance(text, str) else "" for text in texts], dtype=object)
