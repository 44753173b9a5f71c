"""Fit the recalibration for unknown columns, and measure each column's importance from the same predictions."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import BoolArray, FloatArray, IntArray
from factorline.features.featurizers import DateFeaturizer, NumberFeaturizer
from factorline.features.pipeline import FeaturePipeline
from factorline.scoring.heads import compute_softmax
from factorline.tasks.predict.report import ColumnImportance
from factorline.tasks.predict.scorer import EncodedRows, TableForm, TableScorer
from factorline.tasks.predict.unknown_columns import UnknownColumns, apply_target_link, invert_target_link
from factorline_training.features.imputation import add_correlations, fit_marginal_imputer
from factorline_training.tasks.predict.dataset import TableDataset
from factorline_training.tasks.predict.gate_inputs import build_records

_MAX_SAMPLE_ROWS = 4000
_MAX_CNN_SAMPLE_ROWS = 500
_MIN_ROWS_PER_COLUMN = 16
_BASE_ROWS_PER_COLUMN = 300
_MAX_BASE_ENTRIES = 5_000_000
"""A wide table gets fewer rows for each column, because the cost is quadratic in the number of columns."""
_ROW_BUDGET = 6000
"""Rows for the recalibration of all columns together, which are divided by importance."""
_MIN_LEARNED_BLANKS = 200
_MIN_LEARNED_BLANK_FRACTION = 0.1
"""With fewer blanks than both minimums, a blank has a meaning only if its effect on the target is significant."""
_MIN_SIGNIFICANT_BLANKS = 10
_MIN_BLANK_Z_SCORE = 4.0
_SLOPE_PENALTY = 0.05
_MAX_SLOPE = 2.0
_MAX_NEWTON_STEPS = 25
_MAX_JOINT_ROWS = 4000
_MAX_JOINT_ROWS_PER_ROW = 4
_JOINT_PENALTY = 1.0
_JOINT_STEP_COUNT = 10


class _ColumnFit(NamedTuple):
    slope: float
    offset: FloatArray
    mean_change: float
    """The mean absolute difference between the complete and the recalibrated predictions."""
    mean_effect: float
    """The same with only the mean restored. A steeper slope would hide the loss of one of two similar columns."""


def fit_unknown_columns(
    scorer: TableScorer,
    held_out_form: TableForm,
    x: csr_array,
    data: TableDataset,
    held_out_rows: IntArray,
    expected_outputs: FloatArray,
    average: FloatArray,
) -> tuple[TableScorer, list[ColumnImportance]]:
    """Regress the complete rows' predictions on those with one column unknown, for each column.

    A calibrated prediction has the same conditional mean as the target and far less variance, so few rows suffice.

    Args:
        scorer: The fitted model.
        held_out_form: Its form, without any target statistics of `held_out_rows`.
        x: The features of the rows of `data`.
        data: The training rows.
        held_out_rows: In random order. The first ones are the sample.
        expected_outputs: The target of each row, one-hot for classes.
        average: The target's mean, or its class shares.

    Returns:
        `scorer` with an imputer and its recalibration, and the importance of each column. Importance ignores the
        correlations, or two similar columns would stand in for each other and both seem useless.
    """
    column_count = len(scorer.columns)
    sample = held_out_rows[: _MAX_CNN_SAMPLE_ROWS if scorer.cnns else _MAX_SAMPLE_ROWS]
    cnn_outputs = scorer.encode_cnn_texts(build_records(data, scorer.columns, sample)) if scorer.cnns else []
    rows = EncodedRows(x[sample], cnn_outputs, np.zeros((len(sample), column_count), dtype=bool))
    marginal_imputer = fit_marginal_imputer(scorer.features, rows.x)
    imputer = add_correlations(marginal_imputer, scorer.features, rows.x)
    marginal_scorer = replace(scorer, form=held_out_form, imputer=marginal_imputer)
    held_out_scorer = replace(marginal_scorer, imputer=imputer)
    predictions = held_out_scorer.predict_rows(rows)
    centre = apply_target_link(scorer.target, average[None])[0]

    affordable_row_count = _MAX_BASE_ENTRIES * len(sample) // (column_count * max(rows.x.nnz, 1))
    base_row_count = int(np.clip(affordable_row_count, _MIN_ROWS_PER_COLUMN, _BASE_ROWS_PER_COLUMN))
    base_predictions = predictions[:base_row_count]
    fits = [_fit_column(marginal_scorer, rows, base_predictions, centre, column) for column in range(column_count)]
    shares = _normalize_shares(np.array([fit.mean_change for fit in fits]))
    effect_shares = _normalize_shares(np.array([fit.mean_effect for fit in fits]))
    correlated_columns = imputer.block_columns[0, imputer.correlated_blocks]
    for column, share in enumerate(shares.tolist()):
        column_predictions = predictions[: max(int(_ROW_BUDGET * share), base_row_count)]
        if len(column_predictions) > len(base_predictions) or column in correlated_columns:
            fits[column] = _fit_column(held_out_scorer, rows, column_predictions, centre, column)

    unknown_columns = UnknownColumns(
        blank_is_unknown=_find_unlearned_blanks(scorer.features, x, data, expected_outputs),
        centre=centre,
        slopes=np.array([fit.slope for fit in fits]),
        offsets=np.array([fit.offset for fit in fits]),
        weights=0.9 * shares + 0.1 / column_count,
        remainder=np.zeros(len(centre)),
        joint_coefficients=np.zeros((0, 1 + len(centre))),
    )
    scorer = replace(scorer, imputer=imputer)
    all_unknown = np.ones((1, column_count), dtype=bool)
    empty_scores = apply_target_link(scorer.target, scorer.predict_imputed(rows.select_rows(np.arange(1), all_unknown)))
    remainder = centre - unknown_columns.calibrate_scores(empty_scores, all_unknown)[0]
    unknown_columns = replace(unknown_columns, remainder=remainder)
    if column_count > 2:
        unknown_columns = _fit_joint_terms(held_out_scorer, unknown_columns, rows, predictions)
    importance = [
        ColumnImportance(column=scorer.columns[column], importance=float(effect_shares[column]))
        for column in (-effect_shares).argsort(kind="stable").tolist()
    ]
    return replace(scorer, unknown_columns=unknown_columns), importance


def _fit_column(
    scorer: TableScorer, rows: EncodedRows, predictions: FloatArray, centre: FloatArray, column: int
) -> _ColumnFit:
    """Fit the recalibration for `column` on the first of `rows`, whose complete `predictions` are given."""
    masked_rows = rows.select_rows(np.arange(len(predictions)), np.arange(len(scorer.columns)) == column)
    deviations = apply_target_link(scorer.target, scorer.predict_imputed(masked_rows)) - centre
    fit_line = _fit_linear if scorer.target.is_numeric else _fit_softmax
    scores = apply_target_link(scorer.target, predictions)
    slope, intercept = fit_line(deviations, scores)
    calibrated = invert_target_link(scorer.target, slope * deviations + intercept)
    shifted = invert_target_link(scorer.target, deviations + (scores - deviations).mean(axis=0))
    mean_change = float(np.abs(calibrated - predictions).mean())
    return _ColumnFit(slope, intercept - centre, mean_change, float(np.abs(shifted - predictions).mean()))


def _fit_joint_terms(
    scorer: TableScorer, unknown_columns: UnknownColumns, rows: EncodedRows, predictions: FloatArray
) -> UnknownColumns:
    """Fit `joint_coefficients` on `rows` with random sets of unknown columns, by block-diagonal Newton steps."""
    random = np.random.default_rng(0)
    row_count = len(predictions)
    affordable_row_count = _MAX_BASE_ENTRIES * row_count // max(rows.x.nnz, 1)
    indices = np.arange(min(_MAX_JOINT_ROWS, _MAX_JOINT_ROWS_PER_ROW * row_count, affordable_row_count)) % row_count
    unknown_mask = random.random((len(indices), len(scorer.columns))) < random.random((len(indices), 1))
    scores = apply_target_link(scorer.target, scorer.predict_imputed(rows.select_rows(indices, unknown_mask)))
    deviations = unknown_columns.calibrate_scores(scores, unknown_mask) - unknown_columns.centre
    terms = unknown_columns.compute_joint_terms(unknown_mask)
    coefficients = np.zeros((terms.shape[1], 1 + deviations.shape[1]))
    expected = apply_target_link(scorer.target, predictions[indices])
    is_numeric = scorer.target.is_numeric
    if not is_numeric:
        expected = compute_softmax(expected)

    def compute_outputs() -> FloatArray:
        corrections = terms @ coefficients
        outputs = unknown_columns.centre + (1 + corrections[:, :1]) * deviations + corrections[:, 1:]
        return outputs if is_numeric else compute_softmax(outputs)

    def update_block(block: int, gradients: FloatArray, curvatures: FloatArray) -> None:
        hessian = (terms.T * curvatures) @ terms + _JOINT_PENALTY * np.eye(terms.shape[1])
        step = np.linalg.solve(hessian, gradients @ terms + _JOINT_PENALTY * coefficients[:, block])
        coefficients[:, block] -= step / max(1.0, np.abs(terms @ step).max())

    for _ in range(_JOINT_STEP_COUNT):
        outputs = compute_outputs()
        # Twice the diagonal bounds the Hessian of a softmax, so all offsets can move at once.
        curvatures = np.ones(outputs.shape) if is_numeric else 2 * outputs * (1 - outputs)
        for output in range(outputs.shape[1]):
            update_block(1 + output, outputs[:, output] - expected[:, output], curvatures[:, output])
        outputs = compute_outputs()
        slope_curvatures = np.square(deviations[:, 0])
        if not is_numeric:
            slope_curvatures = np.vecdot(outputs, np.square(deviations)) - np.square(np.vecdot(outputs, deviations))
        update_block(0, np.vecdot(outputs - expected, deviations), slope_curvatures)
    return replace(unknown_columns, joint_coefficients=coefficients)


def _normalize_shares(changes: FloatArray) -> FloatArray:
    return changes / changes.sum() if changes.any() else np.full(len(changes), 1 / len(changes))


def _find_unlearned_blanks(
    features: FeaturePipeline, x: csr_array, data: TableDataset, expected_outputs: FloatArray
) -> BoolArray:
    """Return, for each column, whether its blanks are too few for training to have learned what they mean."""
    blank_rows = {name: np.flatnonzero(data.columns[name].codes < 0) for name in features.schema.columns}
    feature_counts = np.bincount(x.indices, minlength=x.shape[1])
    for featurizer, start in zip(features.featurizers, features.offsets, strict=False):
        blank_feature = start + featurizer.size - 1
        is_quantity = isinstance(featurizer, NumberFeaturizer | DateFeaturizer)
        if is_quantity and feature_counts[blank_feature] > len(blank_rows[featurizer.column]):  # It has NA or the like.
            blank_rows[featurizer.column] = x[:, blank_feature : blank_feature + 1].nonzero()[0]
    min_count = min(_MIN_LEARNED_BLANKS, _MIN_LEARNED_BLANK_FRACTION * x.shape[0])
    means = expected_outputs.mean(axis=0)
    deviations = expected_outputs.std(axis=0)

    def is_learned(rows: IntArray) -> bool:
        if not _MIN_SIGNIFICANT_BLANKS <= len(rows) < min_count:
            return len(rows) >= min_count
        effects = np.abs(expected_outputs[rows].mean(axis=0) - means)
        return bool((effects > _MIN_BLANK_Z_SCORE * deviations / len(rows) ** 0.5).any())

    return np.array([not is_learned(rows) for rows in blank_rows.values()])


def _fit_linear(deviations: FloatArray, scores: FloatArray) -> tuple[float, FloatArray]:
    """Return the least-squares slope, shrunk towards 1, and the intercept."""
    centred = deviations - deviations.mean()
    slope = (np.vdot(centred, scores) + _SLOPE_PENALTY) / (np.vdot(centred, centred) + _SLOPE_PENALTY)
    slope = np.clip(slope, 0, _MAX_SLOPE)
    return float(slope), (scores - slope * deviations).mean(axis=0)


def _fit_softmax(deviations: FloatArray, scores: FloatArray) -> tuple[float, FloatArray]:
    """Return the slope and intercepts that minimize the cross-entropy with `softmax(scores)`, by Newton's method."""
    expected = compute_softmax(scores)
    mean_deviation = deviations.mean(axis=0)
    centred = deviations - mean_deviation
    slope = 1.0
    intercept = scores.mean(axis=0)
    for _ in range(_MAX_NEWTON_STEPS):
        probabilities = compute_softmax(slope * centred + intercept)
        residuals = probabilities - expected
        slope_terms = probabilities * (centred - np.vecdot(probabilities, centred)[:, None])
        hessian = _SLOPE_PENALTY * np.eye(1 + len(intercept))
        hessian[0, 0] += np.vdot(slope_terms, centred)
        hessian[0, 1:] = hessian[1:, 0] = slope_terms.sum(axis=0)
        hessian[1:, 1:] += np.diag(probabilities.sum(axis=0)) - probabilities.T @ probabilities
        gradient = np.append(np.vdot(residuals, centred) + _SLOPE_PENALTY * (slope - 1), residuals.sum(axis=0))
        step = np.linalg.solve(hessian, gradient)
        if not 0 <= slope - step[0] <= _MAX_SLOPE:
            step[0] = slope - np.clip(slope - step[0], 0, _MAX_SLOPE)
            step[1:] = np.linalg.solve(hessian[1:, 1:], gradient[1:] - hessian[1:, 0] * step[0])
        step /= max(1.0, 3 * abs(step[0]), np.abs(step).max())  # Full steps overshoot far from the optimum.
        slope -= step[0]
        intercept = intercept - step[1:]
        if np.abs(step).max() < 1e-4:
            break
    return float(slope), intercept - slope * mean_deviation
