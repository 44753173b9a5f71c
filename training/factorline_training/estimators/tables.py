"""The `predict` task as a scikit-learn classifier and regressor."""

from collections.abc import Mapping
from datetime import date
from itertools import pairwise
from numbers import Real
from typing import Any, Self

import numpy as np
import orjson
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, column_or_1d, validate_data

from factorline.arrays import FloatArray
from factorline.io.frames import find_frame_adapter
from factorline.io.result_layout import FrameColumn, Result
from factorline.settings import ColumnType, ModelKind
from factorline_training.estimators.base import (
    FactorlineEstimator,
    choose_unused_name,
    encode_classes,
    is_missing_value,
)

_SPARSE_COLUMN = "features"
"""The one column that holds all entries of a sparse matrix, as libFM's `index:value` pairs."""


class _TableEstimator(FactorlineEstimator):
    def __init__(
        self,
        model: ModelKind | None = None,
        *,
        preset: str | None = None,
        dimensions: int | None = None,
        epochs: int | None = None,
        learning_rate: float = 1.0,
        column_types: Mapping[str, ColumnType] | None = None,
        device: str = "auto",
        random_state: int | np.random.RandomState | None = 0,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.model = model
        self.preset = preset
        self.dimensions = dimensions
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.column_types = column_types
        self.device = device
        self.random_state = random_state
        self.settings = settings

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    @property
    def feature_importances_(self) -> FloatArray:
        """The report's `importance` of each column of `X`, which is 0 for a column that the model ignores."""
        check_is_fitted(self, "model_")
        if self._is_sparse:
            raise AttributeError(
                "feature_importances_ is not available, because a sparse X is one column to the model."
            )
        importances = {entry["column"]: entry["importance"] for entry in self.report_["importance"]}
        return np.array([importances.get(name, 0.0) for name in self._column_names])

    def _validate_inputs(self, X: Any, is_training: bool) -> Any:
        """Return a data frame as it is, and anything else as an array or a CSR matrix."""
        if find_frame_adapter(X):
            return validate_data(self, X, reset=is_training, skip_check_array=True)
        if isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U":
            X = np.array(X, dtype=object)  # Otherwise NumPy turns the numbers of mixed rows into text.
        return validate_data(
            self,
            X,
            reset=is_training,
            dtype=None,
            accept_sparse="csr",
            ensure_all_finite="allow-nan",
            ensure_min_samples=2 if is_training else 1,
        )

    def _validate_target(self, X: Any, y: Any, dtype: Any) -> NDArray[Any]:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        values = column_or_1d(check_array(y, ensure_2d=False, dtype=dtype, input_name="y", estimator=self), warn=True)
        check_consistent_length(X, values)
        return values

    def _fit_table(self, X: Any, target_name: Any, target: FrameColumn, **target_settings: Any) -> None:
        """Train on the validated `X` and `target`, which is named `target_name` if that is a string."""
        self._is_sparse = sparse.issparse(X)
        default_names = [f"x{index}" for index in range(self.n_features_in_)]
        self._column_names: list[str] = []
        for column_name in getattr(self, "feature_names_in_", default_names):
            self._column_names.append(choose_unused_name(column_name, self._column_names))
        if self._is_sparse:
            self._column_names = [_SPARSE_COLUMN]
            target_settings["column_types"] = {_SPARSE_COLUMN: "sparse"}
        has_name = isinstance(target_name, str) and target_name.strip()
        name = choose_unused_name(target_name if has_name else "target", self._column_names)
        self._train_model(self._build_table(X, {name: target}), task="predict", target=name, **target_settings)

    def _predict_table(self, X: Any) -> list[Result]:
        check_is_fitted(self, "model_")
        return self._compute_results(self._build_table(self._validate_inputs(X, is_training=False), {}))

    def _build_table(self, X: Any, extra_columns: dict[str, FrameColumn]) -> Any:
        """Return a source for `open_table` that has the columns of `X` under the model's names, and `extra_columns`."""
        adapter = find_frame_adapter(X)
        if self._is_sparse:
            columns = [_format_sparse_rows(sparse.csr_array(np.asarray(X) if adapter else X))]
        elif adapter:
            return adapter.drop_index().rename_columns(self._column_names).append_columns(extra_columns)
        else:
            columns = [_convert_column(column) for column in (X.toarray() if sparse.issparse(X) else X).T]
        extra_arrays = {name: _convert_column(np.asarray(column.values)) for name, column in extra_columns.items()}
        return dict(zip(self._column_names, columns, strict=True)) | extra_arrays


class TableClassifier(ClassifierMixin, _TableEstimator):  # type: ignore[misc]
    """Predicts one of two or more classes from a data frame, an array or a sparse matrix.

    Columns may hold numbers, categories, dates, sets or text, and need no encoding, scaling or imputation.

    Args:
        model: The kind of model. With None, the task's default.
        preset: `accurate` adds a pretrained encoder for text columns.
        dimensions: The length of the factor vectors.
        epochs: For a neural model, the maximum number of passes over the data.
        learning_rate: For a neural model, a multiplier of the default step sizes.
        column_types: Types that override inference, by column name. An array's columns are x0, x1 and so on.
        device: `auto`, `cpu` or `cuda`.
        random_state: The seed.
        settings: Any other keywords of `factorline_training.train`.

    Attributes:
        classes_: The sorted classes.
        model_: The trained `Predictor`, which can be saved and served.
        report_: Its report.
        feature_importances_: Each column's share of the importance.
    """

    def fit(self, X: Any, y: Any) -> Self:
        X = self._validate_inputs(X, is_training=True)
        self.classes_, self._class_names, row_names = encode_classes(self._validate_target(X, y, dtype=None))
        target_settings = {"objective": "softmax"}
        if len(self.classes_) == 2:
            target_settings = {"objective": "logistic", "positive": self._class_names[1]}
        self._fit_table(X, getattr(y, "name", None), FrameColumn(str, row_names), **target_settings)
        return self

    def predict_proba(self, X: Any) -> FloatArray:
        """Return the probability of each of `classes_`, with one row for each row of `X`."""
        results = self._predict_table(X)
        if len(self.classes_) == 2:
            probabilities = np.array([result["score"] for result in results])
            return np.column_stack((1 - probabilities, probabilities))
        rows = [[result["probabilities"][name] for name in self._class_names] for result in results]
        return np.array(rows).reshape(len(results), len(self.classes_))

    def predict(self, X: Any) -> NDArray[Any]:
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]


class TableRegressor(RegressorMixin, _TableEstimator):  # type: ignore[misc]
    """Predicts a number. It has the inputs, parameters and attributes of `TableClassifier`, except `classes_`."""

    def fit(self, X: Any, y: Any) -> Self:
        X = self._validate_inputs(X, is_training=True)
        target = FrameColumn(float, self._validate_target(X, y, dtype=np.float64))
        self._fit_table(X, getattr(y, "name", None), target, objective="squared")
        return self

    def predict(self, X: Any) -> FloatArray:
        return np.array([result["score"] for result in self._predict_table(X)])


def _convert_column(column: NDArray[Any]) -> NDArray[Any]:
    """Return `column` as a contiguous array of a type that DuckDB reads."""
    if column.dtype.kind in "biu":
        return np.array(column)
    if column.dtype.kind == "f":
        return np.array(column, dtype=np.float32 if column.dtype == np.float32 else np.float64)
    return np.array([_format_value(value) for value in column], dtype=object)


def _format_value(value: Any) -> str | None:
    if isinstance(value, list | tuple | np.ndarray):
        return orjson.dumps(np.asarray(value).tolist()).decode()
    if isinstance(value, str):
        return str(value)
    if is_missing_value(value):
        return None
    if isinstance(value, Real | date | np.bool_ | np.datetime64):
        return str(value)
    raise TypeError(f"Each value of the X argument must be a string, a number, a date or a list, not {type(value)}.")


def _format_sparse_rows(matrix: sparse.csr_array) -> NDArray[Any]:
    matrix = matrix.astype(np.float64)
    matrix.sum_duplicates()
    matrix.data[np.isnan(matrix.data)] = 0
    matrix.eliminate_zeros()
    pairs = [f"{index}:{value!r}" for index, value in zip(matrix.indices.tolist(), matrix.data.tolist(), strict=True)]
    return np.array([" ".join(pairs[start:end]) for start, end in pairwise(matrix.indptr.tolist())], dtype=object)
