"""Detect target leakage: one column that by itself predicts the target almost perfectly."""

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import FloatArray, IntArray
from factorline.features.featurizers import Featurizer, PiecewiseLinearFeaturizer
from factorline.tasks.predict.report import ColumnImportance
from factorline_training.tasks.predict.design import DesignMatrix
from factorline_training.tasks.predict.target_data import TargetData

_MAX_CHECKED_COLUMNS = 3
_MIN_ROW_COUNT = 50
_MAX_ROW_COUNT = 10_000
_MIN_ROWS_PER_BIN = 8
_MAX_BIN_COUNT = 256
_MIN_RANK_R2 = 0.95
_MIN_CLASS_R2 = 0.8
"""A copy of a balanced yes/no target with one error in 20 rows reaches this."""


def describe_leakage(
    design: DesignMatrix, target: TargetData, keys: IntArray, importance: list[ColumnImportance]
) -> list[str]:
    """Return a warning for each of the most important columns whose leave-one-out means explain nearly all of `target`.

    A numeric target is replaced by its ranks, so that a heavy tail neither hides a leak nor imitates one. `keys` are
    the rows' hashes: copies of a row count once, because they would predict each other.
    """
    rows = np.unique(keys, return_index=True)[1][:_MAX_ROW_COUNT]
    if len(rows) < _MIN_ROW_COUNT or len(importance) < 2:
        return []
    is_numeric = target.objective == "squared"
    expected = _rank_values(target.y[rows]) if is_numeric else target.get_expected_outputs()[rows]
    expected = expected.reshape(len(rows), -1) - expected.mean(axis=0)
    x = design.x[rows]
    r2_by_column = {entry["column"]: 0.0 for entry in importance[:_MAX_CHECKED_COLUMNS]}
    for featurizer, start in zip(design.features.featurizers, design.features.offsets, strict=False):
        if featurizer.column in r2_by_column:
            codes = _bin_cells(featurizer, x[:, start : start + featurizer.size])
            r2_by_column[featurizer.column] = max(r2_by_column[featurizer.column], _compute_r2(codes, expected))
    return [
        f"The column {column!r} nearly gives the target away: alone it explains {r2:.0%} of the variation. If it is "
        "derived from the target, or not known when you predict, set its column type to ignore."
        for column, r2 in r2_by_column.items()
        if r2 >= (_MIN_RANK_R2 if is_numeric else _MIN_CLASS_R2)
    ]


def _rank_values(values: FloatArray) -> FloatArray:
    """Return ranks from 0 to 1. Equal values share their mean rank."""
    sorted_values = np.sort(values)
    return (sorted_values.searchsorted(values) + sorted_values.searchsorted(values, "right")) / (2 * len(values))


def _bin_cells(featurizer: Featurizer, block: csr_array) -> IntArray:
    """Return each row's quantile bin of a quantity, with one more for blanks, or else a code for its features."""
    if not isinstance(featurizer, PiecewiseLinearFeaturizer):
        return np.unique(block @ np.sqrt(np.arange(1, featurizer.size + 1)), return_inverse=True)[1]
    positions = block @ np.arange(featurizer.size)
    bin_count = min(block.shape[0] // _MIN_ROWS_PER_BIN, _MAX_BIN_COUNT)
    return np.where(positions == len(featurizer.knots), bin_count, (_rank_values(positions) * bin_count).astype(int))


def _compute_r2(codes: IntArray, expected: FloatArray) -> float:
    """Return the R² of predicting the centred `expected` (rows, outputs) by the mean of the other rows of each code."""
    other_counts = (np.bincount(codes)[codes] - 1).clip(1)
    error = sum(
        np.square(values - (np.bincount(codes, values)[codes] - values) / other_counts).sum() for values in expected.T
    )
    total = np.square(expected).sum()
    return float(1 - error / total) if total else 0.0
