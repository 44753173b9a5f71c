"""Leave out the rows whose numeric target is far outside all others and that no column explains."""

import numpy as np

from factorline.arrays import BoolArray, FloatArray, IntArray
from factorline.tasks.predict.predictor import Predictor
from factorline_training.context import TrainingContext
from factorline_training.evaluation.outliers import describe_outliers, find_outliers
from factorline_training.tasks.predict.column_types import choose_column_type
from factorline_training.tasks.predict.dataset import TableDataset
from factorline_training.tasks.predict.gate_inputs import predict_rows

_MAX_CHECKED_ROWS = 5000
"""The active version predicts this many of the latest rows."""
_MIN_STANDARD_DEVIATIONS = 2.0
_MIN_GROUP_SIZE = 3


def drop_outliers(data: TableDataset, truth: FloatArray, active: Predictor | None, context: TrainingContext) -> bool:
    """Remove such rows from `data`, and return whether there were any. `active` must predict the same target."""
    outliers = _find_candidates(data, truth, active)
    if not len(outliers):
        return False
    standard_deviation = np.delete(truth, outliers).std()
    outliers = outliers[np.abs(truth[outliers] - np.median(truth)) > _MIN_STANDARD_DEVIATIONS * standard_deviation]
    outliers = outliers[~_find_explained(data, outliers, context.settings.time_format)]
    if not len(outliers):
        return False
    context.progress.report_notice(describe_outliers(data.target, truth, outliers, data.locate_row))
    keep_mask = np.ones(len(truth), dtype=bool)
    keep_mask[outliers] = False
    data.keep_rows(keep_mask)
    return True


def _find_candidates(data: TableDataset, truth: FloatArray, active: Predictor | None) -> IntArray:
    """Return outliers by the errors of `active`, which also reveal ten times a low value, or else by the median."""
    deviations = truth - np.median(truth)
    candidates = find_outliers(deviations)
    if active is None:
        return candidates
    rows = np.union1d(candidates, np.arange(len(truth))[-_MAX_CHECKED_ROWS:])
    errors = truth[rows] - predict_rows(active, data, rows)
    return candidates if np.isnan(errors).any() else rows[find_outliers(errors)]


def _find_explained(data: TableDataset, outliers: IntArray, time_format: str | None) -> BoolArray:
    """Return the mask of `outliers` that share a rare value. They are a real group, such as a new product."""
    explained_mask = np.zeros(len(outliers), dtype=bool)
    for name, (values, codes) in data.columns.items():
        if name == data.target:
            continue
        row_counts = np.bincount(codes + 1, minlength=len(values) + 1)
        outlier_codes = codes[outliers] + 1
        outlier_counts = np.bincount(outlier_codes, minlength=len(values) + 1)
        is_group = (outlier_counts >= _MIN_GROUP_SIZE) & (2 * outlier_counts > row_counts)
        is_group[0] = False  # Blank cells.
        # A date only tells that the rows were entered together.
        if is_group.any() and choose_column_type(name, data.columns[name], False, time_format) != "date":
            explained_mask |= is_group[outlier_codes]
    return explained_mask
