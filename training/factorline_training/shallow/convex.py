"""The convex FM. It determines its own rank, and its optimum does not depend on the initial point."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import BoolArray, FloatArray, IntArray
from factorline.errors import InputError
from factorline_training.shallow.data import (
    ProgressCallback,
    ShallowFit,
    limit_blas_threads,
    standardize_rows,
    validate_rank,
)
from factorline_training.shallow.lanczos import find_extreme_eigenpairs
from factorline_training.shallow.objective import ConvexObjective, LowRankModel
from factorline_training.shallow.path import fit_along_path
from factorline_training.shallow.refit import RefitMode, optimize_factors, refit_eigenvalues


def solve_convex(
    objective: ConvexObjective,
    model: LowRankModel,
    *,
    refit: RefitMode,
    max_rank: int,
    random: np.random.Generator,
    tolerance: float = 0.03,
    max_rounds: int = 6,
) -> tuple[LowRankModel, dict[str, Any]]:
    """Add the rank-one matrices that most violate the optimality conditions, and refit, until none is violated.

    With Z = P diag(lambda) P', the conditions are: zero gradient for the bias and w; G p_s = -beta sign(lambda_s) p_s;
    and no other eigenvalue of G beyond beta in magnitude. The violation is the largest relative error of the three.
    """
    for round_index in range(max_rounds + 1):
        value, gradients = objective.evaluate_model(model)
        values, vectors = find_extreme_eigenpairs(
            partial(objective.design.multiply_gradient, gradients), model.vectors, random
        )
        excess = np.abs(values) / objective.beta - 1
        stationarity_error = _compute_stationarity_error(objective, model, value, gradients)
        violation = max(stationarity_error, float(excess.max(initial=0)))
        selected_mask = excess > tolerance
        # One sign per round: eigenvalues in opposite pairs give the same scores, and taking both would double the rank.
        negative_mask = selected_mask & (values < 0)
        if excess[negative_mask].max(initial=0) >= excess.max(initial=0) / 2:
            selected_mask = negative_mask
        else:
            selected_mask &= values > 0
        new_vectors = vectors[:, selected_mask][:, : max_rank - len(model.values)]
        if round_index == max_rounds or (stationarity_error <= tolerance and not new_vectors.shape[1]):
            break
        padded_values = np.r_[model.values, np.zeros(new_vectors.shape[1], np.float32)]
        model = replace(model, vectors=np.hstack([model.vectors, new_vectors]), values=padded_values)
        model = optimize_factors(objective, refit_eigenvalues(objective, model, refit, 3), 20)
        model = refit_eigenvalues(objective, model, refit, 1)
    return model, {"optimal": violation <= tolerance, "violation": violation}


def _compute_stationarity_error(
    objective: ConvexObjective, model: LowRankModel, value: float, gradients: FloatArray
) -> float:
    """Return the relative error in the first two optimality conditions. Eigenvalues weight their directions."""
    linear_error = float(
        np.square(objective.compute_linear_gradient(model, gradients)) @ (1 / objective.compute_linear_curvature())
    )
    residuals = objective.design.multiply_gradient(gradients, model.vectors) / objective.beta + model.vectors * np.sign(
        model.values
    )
    magnitudes = np.abs(model.values)
    direction_error = (
        float(np.square(residuals).sum(axis=0) @ magnitudes / magnitudes.sum()) if len(magnitudes) else 0.0
    )
    return max(100 * linear_error / max(value, 1e-12), direction_error) ** 0.5


def fit_convex(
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
    diagonal: bool = False,
    refit: RefitMode = "full",
) -> ShallowFit:
    """Fit a convex FM of at most `rank`. With `diagonal`, a feature also interacts with itself.

    `watch` is called with each beta's validation loss. The other arguments are those of `fit_bayesian`.
    """
    if refit not in ("diagonal", "full"):
        raise InputError(f"refit is {refit!r}, and must be 'diagonal' or 'full'.")
    rows, scaling = standardize_rows(x, y, groups, binary, validation)
    random = np.random.default_rng(seed)
    max_rank = validate_rank(rank, 64 if x.shape[1] <= 100_000 else 16)
    solver = partial(solve_convex, refit=refit, max_rank=max_rank, random=random)
    with limit_blas_threads():
        fit = fit_along_path(solver, x, rows, scaling, validation, diagonal, random, progress, watch)
    return replace(fit, details={"diagonal": diagonal, "refit": refit, "rank_limit": max_rank, **fit.details})
