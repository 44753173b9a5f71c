"""An additive model, for a table with few rows per numeric column or id, where interactions only add noise."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from factorline.arrays import BoolArray, FloatArray
from factorline.features.featurizers import PiecewiseLinearFeaturizer, VectorFeaturizer
from factorline.quadratic import Quadratic
from factorline_training.shallow.data import ShallowFit, TrainingRows
from factorline_training.tasks.predict.design import DesignMatrix

_MIN_NUMBER_COUNT = 3
_ROWS_PER_NUMBER = 200
_ROWS_PER_ID = 3
_NONLINEAR_SCALES = (0.0, 0.4)
_PENALTIES = (300.0, 30.0, 10.0, 3.0, 1.0, 0.1, 0.01)


def is_wide(design: DesignMatrix) -> bool:
    """Return whether `design` has so few rows per numeric column or id that an additive model may be better."""
    featurizers = design.features.featurizers
    row_count = design.x.shape[0]
    number_count = sum(
        featurizer.size
        if isinstance(featurizer, VectorFeaturizer)
        else isinstance(featurizer, PiecewiseLinearFeaturizer)
        for featurizer in featurizers
    )
    has_rare_ids = any(row_count < _ROWS_PER_ID * featurizers[index].size for index in design.id_featurizer_indices)
    return has_rare_ids or (number_count >= _MIN_NUMBER_COUNT and row_count < _ROWS_PER_NUMBER * number_count)


def fit_additive(design: DesignMatrix, y: FloatArray, validation: BoolArray, binary: bool) -> ShallowFit:
    """Fit ridge or logistic regression. `validation` selects the penalty, and whether numbers act nonlinearly."""
    trials = []
    for nonlinear_scale in _NONLINEAR_SCALES:
        basis = _build_basis(design, nonlinear_scale)
        rows = TrainingRows(design.x @ basis, y, binary)
        training_rows = rows.select_rows(~validation)
        validation_x = rows.x[validation]
        weights = np.zeros(basis.shape[1] + 1)
        for penalty in _PENALTIES:
            weights = _minimize_loss(training_rows, penalty, weights)
            held_out = _predict_rows(validation_x, weights, binary)
            error = np.square(held_out - y[validation]).sum()
            trials.append((error, nonlinear_scale, penalty, basis, rows, weights, held_out))
    _, nonlinear_scale, penalty, basis, rows, weights, held_out = min(trials, key=lambda trial: trial[0])
    model = _export_quadratic(basis, _minimize_loss(rows, penalty, weights), binary)
    return ShallowFit(model, held_out, {"penalty": penalty, "bends": nonlinear_scale > 0})


def predict_additive_fold(
    design: DesignMatrix, y: FloatArray, validation: BoolArray, binary: bool, details: Mapping[str, Any]
) -> FloatArray:
    """Predict the `validation` rows from the others, with the hyperparameters in the `details` of `fit_additive`."""
    basis = _build_basis(design, _NONLINEAR_SCALES[details["bends"]])
    rows = TrainingRows(design.x @ basis, y, binary)
    weights = _minimize_loss(rows.select_rows(~validation), details["penalty"], np.zeros(basis.shape[1] + 1))
    return _predict_rows(rows.x[validation], weights, binary)


def _build_basis(design: DesignMatrix, nonlinear_scale: float) -> csr_array:
    """Return the matrix that maps the regression's weights to the features' weights.

    Weights proportional to a number's knots give a linear effect. `nonlinear_scale` scales its other weights, and
    those of the crosses.
    """
    feature_totals = design.x.sum(axis=0)
    feature_count = design.x.shape[1]
    scales = np.full(feature_count, nonlinear_scale)
    # The first columns scale one feature each. Each further column holds the linear effect of one number.
    row_indices = [np.arange(feature_count)]
    values = [scales]
    for featurizer, start in zip(design.features.featurizers, design.features.offsets, strict=False):
        if isinstance(featurizer, PiecewiseLinearFeaturizer):
            knot_indices = start + np.arange(len(featurizer.knots))
            knot_weights = feature_totals[knot_indices] + 1e-9
            line = np.array(featurizer.knots) - np.average(featurizer.knots, weights=knot_weights)
            row_indices.append(knot_indices)
            values.append(line / (np.sqrt(np.average(line**2, weights=knot_weights)) or 1))
        else:
            is_vector = isinstance(featurizer, VectorFeaturizer)
            scales[start : start + featurizer.size] = featurizer.size**0.5 if is_vector else 1
    line_columns = [np.full(len(line), feature_count + index) for index, line in enumerate(values[1:])]
    coordinates = np.concatenate(row_indices), np.concatenate([row_indices[0], *line_columns])
    basis = csr_array((np.concatenate(values), coordinates), shape=(feature_count, feature_count + len(line_columns)))
    basis.eliminate_zeros()
    return basis


def _predict_rows(x: csr_array, weights: FloatArray, binary: bool) -> FloatArray:
    scores = x @ weights[:-1] + weights[-1]
    return expit(scores) if binary else scores


def _minimize_loss(rows: TrainingRows, penalty: float, initial_weights: FloatArray) -> FloatArray:
    """Return the weights that minimize the penalized loss. The last weight is the bias."""
    from scipy.optimize import minimize

    transposed_x = rows.x.T  # On a small table, creating this view takes longer than the products do.

    def compute_objective(weights: FloatArray) -> tuple[float, FloatArray]:
        coefficients = weights[:-1]
        scores = rows.x @ coefficients + weights[-1]
        gradients = rows.compute_gradients(scores)
        gradient = np.append(transposed_x @ gradients + penalty * coefficients, gradients.sum())
        return rows.compute_loss(scores) + penalty * float(coefficients @ coefficients) / 2, gradient

    return minimize(
        compute_objective, initial_weights, jac=True, method="L-BFGS-B", options={"maxiter": 100, "ftol": 1e-6}
    ).x


def _export_quadratic(basis: csr_array, weights: FloatArray, binary: bool) -> Quadratic:
    linear = (basis @ weights[:-1]).astype(np.float32)[:, None]
    zeros = np.zeros_like(linear)
    return Quadratic(weights[-1:], linear, zeros[:, :, None], zeros[0], zeros, "logistic" if binary else "identity")
