"""Stacking: reduce a text's many features to one out-of-fold prediction of the target."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import BoolArray, FloatArray, IntArray
from factorline.features.stacking import combine_ridge_outputs
from factorline.schema.columns import CodedColumn
from factorline_training.evaluation.split import hash_texts
from factorline_training.tasks.predict.target_data import TargetData

_FOLD_COUNT = 5
_FIT_COUNT = _FOLD_COUNT + 2
"""One fit without each fold, one on all training rows (for the validation rows), and one on all rows."""
_L2_PENALTY = 1.0
_MAX_ITERATIONS = 30
_MAX_LEVEL_COUNT = 11
_MIN_ROWS_PER_LEVEL = 50
_CLASSES_PER_BATCH = 10
"""Bounds the solver's memory, which is proportional to rows times fits times classes."""
_MIN_SCORE_SCALE = 0.1
"""Keeps the scores of an uninformative text small."""


class StackingResult(NamedTuple):
    predictions: FloatArray
    """For each row; NaN where it has no text."""
    coefficients: FloatArray
    """Features by ridge regressions, from the fit on all rows."""
    ordinal_levels: list[list[float]]
    """The argument of `combine_ridge_outputs`."""


def fit_stacked_ridge(
    x: csr_array | FloatArray, blank_mask: BoolArray, cells: CodedColumn, target: TargetData
) -> StackingResult:
    """Predict `target` from the text features `x`, for use as an input of the main model.

    Each prediction comes from a fit without that text and without the validation rows, or the main model would
    overweight it. An ordinal target with few levels, such as stars, gets one regression per threshold. Together they
    capture what a single one cannot: that "okay" is evidence against both one star and five.

    Args:
        x: Rows by text features.
        blank_mask: The rows without text.
        cells: The texts, which are hashed into folds.
        target: The target values and the validation mask.
    """
    folds, fit_masks = _assign_folds(cells, target.validation)
    training_mask = ~target.validation & ~blank_mask
    levels = np.unique(target.y[training_mask])
    is_ordinal = 2 < len(levels) <= min(_MAX_LEVEL_COUNT, np.count_nonzero(training_mask) / _MIN_ROWS_PER_LEVEL)
    targets = target.y[:, None] > levels[:-1] if is_ordinal else target.y[:, None]
    ridge_outputs, coefficients = _solve_ridge(x, targets - targets.mean(axis=0), fit_masks, folds)
    ordinal_levels: FloatArray = np.zeros(0)
    if is_ordinal:
        ordinal_levels = _fit_discriminant(ridge_outputs[training_mask], target.y[training_mask])
    predictions = np.where(blank_mask, np.nan, combine_ridge_outputs(ridge_outputs, ordinal_levels))
    return StackingResult(predictions, coefficients, ordinal_levels.tolist())


def fit_class_scores(
    x: csr_array | FloatArray, cells: CodedColumn, target: TargetData
) -> tuple[FloatArray, FloatArray]:
    """Fit one ridge regression per class, with the folds of `fit_stacked_ridge`.

    Returns:
        The out-of-fold scores (rows by classes), and the coefficients from all rows (features by classes). Both are
        scaled so that a row of scores has about unit length, like any other featurizer's output.
    """
    folds, fit_masks = _assign_folds(cells, target.validation)
    score_blocks = []
    coefficient_blocks = []
    for start in range(0, target.class_count, _CLASSES_PER_BATCH):
        one_hot = target.y[:, None] == np.arange(start, min(start + _CLASSES_PER_BATCH, target.class_count))
        scores, coefficients = _solve_ridge(x, one_hot - one_hot.mean(axis=0), fit_masks, folds)
        score_blocks.append(scores)
        coefficient_blocks.append(coefficients)
    scores = np.hstack(score_blocks)
    scale = max(float(np.square(scores).sum(axis=1).mean()) ** 0.5, _MIN_SCORE_SCALE)
    return scores / scale, np.hstack(coefficient_blocks) / scale


def _assign_folds(cells: CodedColumn, validation_mask: BoolArray) -> tuple[IntArray, BoolArray]:
    """Return the index of the fit that predicts each row, and the mask of the rows (by fits) that each is fitted on."""
    text_folds = np.append(hash_texts(cells.values) % _FOLD_COUNT, 0)
    folds = np.where(validation_mask, _FOLD_COUNT, text_folds[cells.codes])
    fit_masks = (folds[:, None] != np.arange(_FIT_COUNT)) & ~validation_mask[:, None]
    fit_masks[:, -1] = True
    return folds, fit_masks


def _fit_discriminant(ridge_outputs: FloatArray, y: FloatArray) -> FloatArray:
    """Linear discriminant analysis: the `ridge_outputs` of each level of `y` are Gaussian, with a shared covariance."""
    levels, level_indices, counts = np.unique(y, return_inverse=True, return_counts=True)
    means = np.stack([ridge_outputs[level_indices == index].mean(axis=0) for index in range(len(levels))])
    covariance = np.cov(ridge_outputs - means[level_indices], rowvar=False) + 1e-6 * np.eye(ridge_outputs.shape[1])
    coefficients = np.linalg.solve(covariance, means.T).T
    intercepts = np.log(counts) - np.vecdot(means, coefficients) / 2
    return np.column_stack((levels, intercepts, coefficients))


def _solve_ridge(
    x: csr_array | FloatArray, targets: FloatArray, fit_masks: BoolArray, folds: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Solve (X X' + penalty) a = y by conjugate gradients, for all columns of `targets` and `fit_masks` at once.

    Returns:
        Each row's predictions from the fit that `folds` names, and the coefficients X' a of the last fit.
    """
    row_count, target_count = targets.shape
    fit_masks = fit_masks.repeat(target_count, axis=1)
    residuals = np.tile(targets.astype(np.float32), _FIT_COUNT)
    residuals *= fit_masks
    directions = residuals.copy()
    duals = np.zeros_like(residuals)
    initial_errors = np.square(residuals).sum(axis=0) + 1e-20
    errors = initial_errors
    for _ in range(_MAX_ITERATIONS):
        products = fit_masks * (x @ (x.T @ directions)) + _L2_PENALTY * directions
        step_sizes = errors / ((directions * products).sum(axis=0) + 1e-20)
        duals += step_sizes * directions
        residuals -= step_sizes * products
        previous_errors = errors
        errors = np.square(residuals).sum(axis=0) + 1e-20
        if (errors < 1e-4 * initial_errors).all():
            break
        directions = residuals + errors / previous_errors * directions
    coefficients = x.T @ duals
    predictions = (x @ coefficients).reshape(row_count, -1, target_count)[np.arange(row_count), folds]
    return predictions.astype(np.float64), coefficients[:, -target_count:].astype(np.float64)
