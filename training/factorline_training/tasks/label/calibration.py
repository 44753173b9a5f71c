"""Fit the map from scores to probabilities on held-out rankings."""

from typing import NamedTuple

import numpy as np

from factorline.arrays import BoolArray, FloatArray
from factorline.scoring.calibration import (
    KNOTS,
    QUERY_FEATURE_COUNT,
    REFERENCE_DEPTH,
    Calibration,
    compute_calibration_inputs,
)

_PIECE_COUNT = len(KNOTS) - 1
_PRIOR_PARAMETERS = np.array([2.0] + [1.0] * (_PIECE_COUNT - 1) + [0.0] * QUERY_FEATURE_COUNT + [1.5])
"""Slopes, weights and intercept that give about a softmax. With few rows, the fit stays near them."""
_L2_PENALTY = 5.0
_LOWER_BOUNDS = np.array([0.05] * _PIECE_COUNT + [-np.inf] * (QUERY_FEATURE_COUNT + 1))
_TOLERANCE = 1e-3
_MAX_HALVING_COUNT = 30
_TAIL_WEIGHT = 0.2
"""Of answers below the top ten, which users seldom see."""


class CalibrationData(NamedTuple):
    """Held-out rankings: a row for each document."""

    scores: FloatArray
    features: FloatArray
    hits: BoolArray

    def select_rows(self, row_mask: BoolArray) -> "CalibrationData":
        return CalibrationData(self.scores[row_mask], self.features[row_mask], self.hits[row_mask])


def create_prior_calibration() -> Calibration:
    slopes, weights, intercept = np.split(_PRIOR_PARAMETERS, [_PIECE_COUNT, -1])
    return Calibration(slopes, weights, intercept, np.zeros(QUERY_FEATURE_COUNT), np.zeros(QUERY_FEATURE_COUNT))


def fit_calibration(data: CalibrationData, is_exclusive: bool = False) -> Calibration:
    pieces, query_features = compute_calibration_inputs(data.scores, data.features)
    mean_features = query_features.mean(axis=0)
    document_count, depth = data.scores.shape
    shifts = np.column_stack((query_features - mean_features, np.ones(document_count)))
    inputs = np.hstack((pieces.reshape(-1, _PIECE_COUNT), shifts.repeat(depth, axis=0)))
    sample_weights = np.tile(np.where(np.arange(depth) < REFERENCE_DEPTH, 1, _TAIL_WEIGHT), document_count)
    parameters = _fit_logistic_regression(inputs, data.hits.ravel(), sample_weights)
    slopes, weights, intercept = np.split(parameters, [_PIECE_COUNT, -1])
    return Calibration(
        slopes,
        weights,
        intercept - mean_features @ weights,
        query_features.min(axis=0),
        query_features.max(axis=0),
        is_exclusive,
    )


def _fit_logistic_regression(inputs: FloatArray, hits: BoolArray, sample_weights: FloatArray) -> FloatArray:
    """Use Newton's method, projected onto `_LOWER_BOUNDS`. It finishes before `scipy.optimize` would be imported."""

    def compute_loss(candidate: FloatArray) -> float:
        logits = inputs @ candidate
        penalty = _L2_PENALTY * np.square(candidate - _PRIOR_PARAMETERS).sum() / 2
        return float((np.logaddexp(0, logits) - hits * logits) @ sample_weights + penalty)

    parameters = _PRIOR_PARAMETERS
    loss = compute_loss(parameters)
    while True:
        probabilities = (1 + np.tanh(inputs @ parameters / 2)) / 2
        gradient = ((probabilities - hits) * sample_weights) @ inputs + _L2_PENALTY * (parameters - _PRIOR_PARAMETERS)
        hessian = (inputs.T * (probabilities * (1 - probabilities) * sample_weights)) @ inputs
        hessian += _L2_PENALTY * np.eye(len(parameters))
        is_free = (parameters > _LOWER_BOUNDS + 1e-6) | (gradient < 0)
        step = np.zeros(len(parameters))
        step[is_free] = np.linalg.solve(hessian[is_free][:, is_free], gradient[is_free])
        for halving_count in range(_MAX_HALVING_COUNT):
            new_parameters = np.maximum(parameters - step / 2**halving_count, _LOWER_BOUNDS)
            new_loss = compute_loss(new_parameters)
            if new_loss < loss:
                break
        else:
            return parameters
        if gradient @ step < _TOLERANCE:
            return new_parameters
        parameters = new_parameters
        loss = new_loss


def compute_cross_fitted_probabilities(data: CalibrationData, document_count: int, is_exclusive: bool) -> FloatArray:
    """Return the probabilities of each half of the documents under a calibration that is fitted on the other half.

    Row `i` of `data` is a ranking of document `i % document_count`.
    """
    probabilities = np.empty(data.scores.shape)
    is_even = np.arange(len(probabilities)) % document_count % 2 == 0
    for row_mask in (is_even, ~is_even):
        calibration = fit_calibration(data.select_rows(~row_mask), is_exclusive)
        probabilities[row_mask] = calibration.compute_probabilities(data.scores[row_mask], data.features[row_mask])
    return probabilities
