"""The ordinary FM by coordinate descent, one feature's weights at a time.

    sum_i loss(y_i, score_i) + alpha / 2 |w|^2 + beta / 2 |V|^2

With Z = V V' / 2, that is the convex FM's objective for a Z of fixed rank without negative eigenvalues.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from factorline.arrays import BoolArray, FloatArray, IntArray
from factorline_training.shallow.data import (
    ProgressCallback,
    ShallowFit,
    limit_blas_threads,
    standardize_rows,
    validate_rank,
)
from factorline_training.shallow.objective import ConvexObjective, LowRankModel
from factorline_training.shallow.path import fit_along_path
from factorline_training.shallow.sweep import DEFAULT_RANK, FeatureSweeper, compute_factor_scale, initialize_weights


def run_coordinate_descent(
    objective: ConvexObjective,
    model: LowRankModel,
    *,
    rank: int,
    random: np.random.Generator,
    max_sweeps: int = 12,
    tolerance: float = 3e-4,
) -> tuple[LowRankModel, dict[str, Any]]:
    """Sweep from `model` until the objective's relative decrease is below `tolerance`, or for `max_sweeps`."""
    rows = objective.design.rows
    width = rank + 1
    # Zero is a saddle point, so factors that a larger beta has set to zero are perturbed.
    weights = initialize_weights(rows, rank, compute_factor_scale(rows, rank) / 3, random)
    weights[:, 0] = model.linear
    weights[:, 1 : 1 + len(model.values)] += model.vectors
    sweeper = FeatureSweeper(rows, np.zeros(len(weights), np.intp), model.bias, weights)
    penalty = np.r_[objective.alpha, np.full(weights.shape[1] - 1, objective.beta)]
    zero_noise = np.zeros_like(weights)
    row_weights = np.ones(1, np.float32)
    objective_values = [np.inf]
    while len(objective_values) <= max_sweeps:
        targets = rows.y
        if rows.binary:  # Newton's step as weighted least squares. The floor limits it where the loss is flat.
            probabilities = expit(sweeper.scores)
            curvature = np.maximum(probabilities * (1 - probabilities), np.abs(rows.y - probabilities) / 2).clip(1e-3)
            targets = sweeper.scores + (rows.y - probabilities) / curvature
            row_weights = np.sqrt(curvature)
        sweeper.sweep_features(targets, row_weights, np.diag(penalty)[None], zero_noise)
        objective_values.append(rows.compute_loss(sweeper.scores) + float(np.square(weights).sum(axis=0) @ penalty) / 2)
        if abs(objective_values[-2] - objective_values[-1]) <= tolerance * objective_values[-1]:
            break
    eigenvalues = np.full(rank, 0.5, np.float32)
    solution = LowRankModel(sweeper.bias, weights[:, 0].copy(), weights[:, 1:width].copy(), eigenvalues)
    return solution, {"sweeps": len(objective_values) - 1}


def fit_fm(
    x: csr_array,
    y: FloatArray,
    *,
    groups: IntArray,
    binary: bool,
    validation: BoolArray,
    seed: int,
    rank: int | None = None,
    progress: ProgressCallback | None = None,
    watch: ProgressCallback | None = None,
) -> ShallowFit:
    """Fit an ordinary FM. `watch` is called with each beta's validation loss; see `fit_bayesian` for the rest."""
    rows, scaling = standardize_rows(x, y, groups, binary, validation)
    random = np.random.default_rng(seed)
    solver = partial(run_coordinate_descent, rank=validate_rank(rank, DEFAULT_RANK), random=random)
    with limit_blas_threads():
        return fit_along_path(solver, x, rows, scaling, validation, False, random, progress, watch)
