"""What the estimators share: parameters as settings, class names, and pickling."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

import factorline
import factorline_training
from factorline.artifacts.copies import TemporaryVersion
from factorline.bulk import BulkOptions, compute_results
from factorline.errors import InputError
from factorline.io.options import inherit_reader_options
from factorline.io.result_layout import Result
from factorline.schema.numbers import coerce_number, is_missing
from factorline.schema.record import normalize_column_name
from factorline.schema.values import format_cell, normalize_category


class FactorlineEstimator(BaseEstimator):  # type: ignore[misc]
    """Every parameter of a subclass, except `random_state` and `settings`, is a keyword of `train`."""

    random_state: int | np.random.RandomState | None
    settings: Mapping[str, Any] | None
    model_: Any

    @property
    def report_(self) -> Any:
        check_is_fitted(self, "model_")
        return self.model_.report

    def __getstate__(self) -> dict[str, Any]:
        """joblib sends estimators to its workers. The model travels as the bytes of its version's files."""
        state = dict(super().__getstate__())
        if "model_" in state:
            state["model_"] = {path.name: path.read_bytes() for path in self.model_.version_directory.path.iterdir()}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "model_" in state:
            temporary_version = TemporaryVersion()
            temporary_version.path.mkdir()
            for name, content in state["model_"].items():
                (temporary_version.path / name).write_bytes(content)
            model = factorline.load(temporary_version.path)
            model.temporary_version = temporary_version
            state = state | {"model_": model}
        super().__setstate__(state)

    def _train_model(self, table: Any, **fixed_settings: Any) -> None:
        """Set `model_`. `fixed_settings` describe `table`, and override the parameters."""
        parameters = self.get_params(deep=False)
        del parameters["random_state"], parameters["settings"]
        keywords = {name: value for name, value in parameters.items() if value is not None}
        keywords |= {"progress": False, "seed": self._choose_seed()}
        keywords |= {**(self.settings or {}), **fixed_settings}
        # A parameter grid from NumPy has NumPy scalars.
        keywords = {name: value.item() if isinstance(value, np.generic) else value for name, value in keywords.items()}
        with _convert_input_errors():
            self.model_ = factorline_training.train(table, **keywords)

    def _compute_results(self, table: Any, top: int = 1) -> list[Result]:
        options = BulkOptions(inherit_reader_options(self.model_.settings, {}), top=top)
        with _convert_input_errors():
            return compute_results(self.model_, table, options, lambda notice: None)[1]

    def _choose_seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))


def encode_classes(y: NDArray[Any]) -> tuple[NDArray[Any], list[str], list[str]]:
    """Return the sorted classes of `y`, their names in the model, and the name for each element of `y`."""
    check_classification_targets(y)
    classes, class_indices = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"A classifier needs at least 2 classes in y, but y has only 1 class: {classes[0]!r}.")
    names = _choose_class_names(classes)
    return classes, names, [names[index] for index in class_indices.tolist()]


def choose_unused_name(name: str, column_names: list[str]) -> str:
    """Return `name`, with a suffix if a reader could not tell it from one of `column_names`."""
    used_keys = set(map(normalize_column_name, column_names))
    while normalize_column_name(name) in used_keys:
        name += "_y"
    return name


def is_missing_value(value: Any) -> bool:
    """Return whether an element of an object array is None, NaN, or pandas' `NA` or `NaT`."""
    return not isinstance(value, str) and (is_missing(value) or type(value).__name__ in ("NAType", "NaTType"))


def _choose_class_names(classes: NDArray[Any]) -> list[str]:
    """Use each class's own text, unless training would merge two (`a` and `A`) or read one as blank (`NA`)."""
    names = [format_cell(str(value)) for value in classes.tolist()]
    keys: set[str | float] = set()
    for name in names:
        number = coerce_number(name, ".")
        keys.add(normalize_category(name) if np.isnan(number) else number)
    if len(keys) == len(names) and all(name == " ".join(name.split()) and not is_missing(name) for name in names):
        return names
    return [f"class_{index}" for index in range(len(names))]


@contextmanager
def _convert_input_errors() -> Iterator[None]:
    """scikit-learn's convention for invalid data or parameters is `ValueError`."""
    try:
        yield
    except InputError as error:
        raise ValueError(str(error)) from error
