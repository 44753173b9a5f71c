"""scikit-learn estimators. They need the `sklearn` extra."""

from importlib.util import find_spec

if not find_spec("sklearn"):
    raise ModuleNotFoundError(
        "factorline_training.estimators needs scikit-learn: pip install 'factorline[sklearn]'", name="sklearn"
    )

from factorline_training.estimators.tables import TableClassifier, TableRegressor
from factorline_training.estimators.texts import TextClassifier

__all__ = ["TableClassifier", "TableRegressor", "TextClassifier"]
