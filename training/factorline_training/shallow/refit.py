"""Improve a convex FM without adding directions: refit the eigenvalues, or optimize the factors."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np

from factorline.arrays import FloatArray
from factorline_training.shallow.objective import ConvexObjective, LowRankModel

RefitMode = Literal["diagonal", "full"]


def refit_eigenvalues(
    objective: ConvexObjective, model: LowRankModel, mode: RefitMode, step_count: int
) -> LowRankModel:
    """Proximal gradient on A in Z = P A P', for orthonormal P. A is diagonal, or any symmetric matrix.

    Soft-thresholding its eigenvalues is what lowers the rank.
    """
    design = objective.design
    rows = objective.design.rows
    value, gradients = objective.evaluate_model(model)
    max_projection = float((rows.squared_column_norms @ np.square(model.vectors)).max(initial=0))
    step = len(rows.y) / (rows.baseline_curvature * max(max_projection, 1e-6) ** 2)  # About 1 / the largest curvature.
    for _ in range(step_count if len(model.values) else 0):
        gradient = model.vectors.T @ design.multiply_gradient(gradients, model.vectors)
        for _ in range(12):
            if mode == "full":
                values, rotation = np.linalg.eigh(np.diag(model.values) - step * gradient)
                vectors = model.vectors @ rotation
            else:
                values = model.values - step * gradient.diagonal()
                vectors = model.vectors
            values = np.sign(values) * np.maximum(np.abs(values) - step * objective.beta, 0)
            trial = replace(model, vectors=vectors, values=values)
            trial_value, trial_slopes = objective.evaluate_model(trial)
            if trial_value < value:
                model = trial
                value = trial_value
                gradients = trial_slopes
                step = step * 1.5
                break
            step /= 4
        else:
            break
    nonzero_mask = model.values != 0
    return replace(model, vectors=model.vectors[:, nonzero_mask], values=model.values[nonzero_mask])


def optimize_factors(objective: ConvexObjective, model: LowRankModel, step_count: int) -> LowRankModel:
    """Optimize the bias, w and V together, where Z = V diag(signs) V' and |V|^2 bounds the nuclear norm from above.

    Greedy steps and refitting alone converge too, but need many rounds to rotate a slightly misaligned direction.
    """
    design = objective.design
    rows = objective.design.rows
    signs = np.sign(model.values)
    factors = model.vectors * np.sqrt(np.abs(model.values))
    factor_offset = 1 + len(model.linear)

    def unpack_parameters(point: FloatArray) -> LowRankModel:
        return LowRankModel(
            float(point[0]), point[1:factor_offset], point[factor_offset:].reshape(factors.shape), signs
        )

    def evaluate_objective(point: FloatArray) -> tuple[float, FloatArray]:
        model = unpack_parameters(point)
        value, gradients = objective.evaluate_model(model)
        factor_gradient = (
            design.multiply_gradient(gradients, model.vectors) * (2 * signs) + 2 * objective.beta * model.vectors
        )
        return value, np.concatenate([objective.compute_linear_gradient(model, gradients), factor_gradient.ravel()])

    mean_square_projections = rows.squared_column_norms @ np.square(factors) / len(rows.y)
    curvature = (
        4 * rows.baseline_curvature * np.outer(rows.squared_column_norms, mean_square_projections) + 2 * objective.beta
    )
    preconditioner = 1 / np.concatenate([objective.compute_linear_curvature(), curvature.ravel()])
    start = np.concatenate([[model.bias], model.linear, factors.ravel()], dtype=np.float32)
    return unpack_parameters(
        _minimize_lbfgs(evaluate_objective, start, preconditioner, step_count)
    ).diagonalize_interactions()


def _minimize_lbfgs(
    evaluate: Callable[[FloatArray], tuple[float, FloatArray]],
    point: FloatArray,
    preconditioner: FloatArray,
    step_count: int,
) -> FloatArray:
    """Run L-BFGS with a diagonal `preconditioner`, in float32. SciPy's implementation supports neither."""
    history: deque[tuple[FloatArray, FloatArray, float]] = deque(maxlen=6)
    value, gradient = evaluate(point)
    step_scale = 0.5
    for _ in range(step_count):
        direction = -gradient
        coefficients = []
        for displacement, gradient_change, product in reversed(history):
            coefficients.append(float(displacement @ direction) / product)
            direction -= coefficients[-1] * gradient_change
        direction *= step_scale * preconditioner
        for displacement, gradient_change, product in history:
            direction += (coefficients.pop() - float(gradient_change @ direction) / product) * displacement
        for _ in range(8):
            trial_value, trial_gradient = evaluate(point + direction)
            if trial_value < value:
                break
            direction /= 4
        else:
            break
        gradient_change = trial_gradient - gradient
        if (product := float(direction @ gradient_change)) > 1e-20:
            history.append((direction, gradient_change, product))
            step_scale = product / float(gradient_change @ (preconditioner * gradient_change))
        improvement = value - trial_value
        point = point + direction
        value = trial_value
        gradient = trial_gradient
        if improvement < 1e-8 * value:
            break
    return point
