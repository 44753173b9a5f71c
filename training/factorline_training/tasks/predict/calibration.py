"""Calibrate the probabilities of K classes on held-out predictions."""

import numpy as np

from factorline.arrays import FloatArray, IntArray
from factorline.scoring.heads import ClassCalibration, compute_log_probabilities

_FOLD_COUNT = 5
_TEMPERATURE_PENALTY = 2.0
_BIAS_PENALTY = 5.0
_MATRIX_PENALTY_PER_CLASS = 50.0
_MAX_ITERATIONS = 100


def fit_calibration(probabilities: FloatArray, class_indices: IntArray) -> ClassCalibration:
    """Minimize the log loss, with L2 penalties that pull towards the identity.

    The weights are a shared inverse temperature times the identity, plus a matrix with a much larger penalty. So
    few rows only adjust the temperature, and no rows give the identity.

    Args:
        probabilities: Held-out predictions, of shape (rows, classes).
        class_indices: The true class of each row.
    """
    from scipy.optimize import minimize

    row_count, class_count = probabilities.shape
    identity = np.eye(class_count)
    rows = np.arange(row_count)
    log_probabilities = compute_log_probabilities(probabilities)
    # The matrix acts on centred inputs, which decouples it from the biases.
    means = log_probabilities.sum(axis=0) / max(row_count, 1)
    centred = log_probabilities - means
    penalties = np.concatenate(
        (
            [_TEMPERATURE_PENALTY],
            np.full(class_count, _BIAS_PENALTY),
            np.full(class_count**2, _MATRIX_PENALTY_PER_CLASS * class_count),
        )
    )

    def build_calibration(parameters: FloatArray) -> ClassCalibration:
        matrix = parameters[1 + class_count :].reshape(class_count, class_count)
        biases = parameters[1 : 1 + class_count] - means @ matrix
        return ClassCalibration((1 + parameters[0]) * identity + matrix, biases)

    def compute_objective(parameters: FloatArray) -> tuple[float, FloatArray]:
        calibration = build_calibration(parameters)
        logits = log_probabilities @ calibration.weights + calibration.biases
        logits -= logits.max(axis=1, keepdims=True)
        residuals = np.exp(logits)
        totals = residuals.sum(axis=1)
        loss = np.log(totals).sum() - logits[rows, class_indices].sum()
        residuals /= totals[:, None]
        residuals[rows, class_indices] -= 1
        gradient = np.concatenate(
            ([np.vdot(residuals, log_probabilities)], residuals.sum(axis=0), (centred.T @ residuals).ravel())
        )
        return float(loss + penalties @ np.square(parameters) / 2), gradient + penalties * parameters

    options = {"maxiter": _MAX_ITERATIONS}
    result = minimize(compute_objective, np.zeros(len(penalties)), jac=True, method="L-BFGS-B", options=options)
    return build_calibration(result.x)


def cross_calibrate(probabilities: FloatArray, class_indices: IntArray, keys: IntArray) -> FloatArray:
    """Return `probabilities` with each row calibrated on other rows, so that metrics on them are not optimistic.

    Rows with equal `keys` are copies, and stay in one fold.
    """
    folds = keys % _FOLD_COUNT
    calibrated = np.empty(probabilities.shape)
    for fold in np.unique(folds).tolist():
        fold_mask = folds == fold
        calibration = fit_calibration(probabilities[~fold_mask], class_indices[~fold_mask])
        calibrated[fold_mask] = calibration.calibrate_probabilities(probabilities[fold_mask])
    return calibrated
