"""Choose the penalties on validation rows, along a warm-started path. `fm` and `convex` differ only in the solver."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import BoolArray
from factorline_training.shallow.data import ProgressCallback, Scaling, ShallowFit, TrainingRows
from factorline_training.shallow.lanczos import find_extreme_eigenpairs
from factorline_training.shallow.objective import ConvexObjective, DesignOperator, LowRankModel
from factorline_training.shallow.refit import optimize_factors

Solver = Callable[[ConvexObjective, LowRankModel], tuple[LowRankModel, dict[str, Any]]]
"""Returns an improved model, and its entries for the report."""

ALPHAS = 10 ** np.arange(3, -2.1, -0.5)
BETA_DECAY = 0.75
MAX_PATH_LENGTH = 32
MIN_IMPROVEMENT = 1e-3
"""The path ends when two consecutive betas do not lower the validation loss by this fraction, or it clearly rises."""


def fit_along_path(
    solve: Solver,
    x: csr_array,
    rows: TrainingRows,
    scaling: Scaling,
    validation: BoolArray,
    diagonal: bool,
    random: np.random.Generator,
    progress: ProgressCallback | None,
    watch: ProgressCallback | None = None,
) -> ShallowFit:
    """Choose alpha and beta with `solve`, and refit on all `rows`. `watch` receives each beta's validation loss."""
    row_count = len(validation)
    tuning_mask = validation if validation.any() else random.permutation(row_count) < row_count // 8
    design = DesignOperator(rows.select_rows(~tuning_mask), diagonal)
    validation_design = DesignOperator(rows.select_rows(tuning_mask), diagonal)

    def compute_validation_loss(model: LowRankModel) -> float:
        return validation_design.rows.compute_loss(validation_design.compute_scores(model)) / max(
            1, len(validation_design.rows.y)
        )

    alpha, model = _fit_linear_model(design, compute_validation_loss)
    gradients = design.rows.compute_gradients(design.compute_scores(model))
    values, _ = find_extreme_eigenpairs(partial(design.multiply_gradient, gradients), model.vectors, random)
    beta = max(float(np.abs(values).max(initial=0)), 1e-3)  # At or above this, Z = 0 is optimal.
    path: list[dict[str, Any]] = [{"beta": beta, "rank": 0, "validation_loss": compute_validation_loss(model)}]
    best_model = model
    best_point = path[0]
    while len(path) < MAX_PATH_LENGTH and not _should_stop([point["validation_loss"] for point in path]):
        beta *= BETA_DECAY
        model, solver_details = solve(ConvexObjective(design, alpha, beta), model)
        path.append(
            {
                "beta": beta,
                "rank": len(model.values),
                "validation_loss": compute_validation_loss(model),
                **solver_details,
            }
        )
        if path[-1]["validation_loss"] < best_point["validation_loss"]:
            best_model = model
            best_point = path[-1]
        if watch:
            watch(path[-1]["validation_loss"])
        if progress:
            progress(0.9 * (1 - 0.85 ** len(path)))

    held_out = best_model.export_quadratic(scaling, rows.binary, diagonal).predict(x[validation])
    # The gradient noise that beta suppresses grows with the square root of the row count.
    beta = best_point["beta"] * (row_count / len(design.rows.y)) ** 0.5
    final_model, solver_details = solve(ConvexObjective(DesignOperator(rows, diagonal), alpha, beta), best_model)
    if progress:
        progress(1.0)
    details = {"rank": len(final_model.values), "alpha": alpha, "beta": beta, **solver_details, "path": path}
    return ShallowFit(final_model.export_quadratic(scaling, rows.binary, diagonal), held_out, details)


def _fit_linear_model(
    design: DesignOperator, compute_loss: Callable[[LowRankModel], float]
) -> tuple[float, LowRankModel]:
    """Return the alpha that minimizes `compute_loss` for the model without interactions, and that model."""
    model = LowRankModel.create_constant(design.rows)
    trials = list[tuple[float, float, LowRankModel]]()
    for alpha in (design.rows.baseline_curvature * ALPHAS).tolist():
        model = optimize_factors(ConvexObjective(design, alpha, 0.0), model, 15)
        trials.append((compute_loss(model), alpha, model))
    return min(trials, key=lambda entry: entry[0])[1:]


def _should_stop(losses: list[float]) -> bool:
    """Early betas may not improve, as when a few frequent features set the first one, so they do not stop the path."""
    has_risen = len(losses) > 3 and losses[-1] > min(losses) * (1 + 10 * MIN_IMPROVEMENT)
    return has_risen or (len(losses) > 6 and min(losses[-2:]) >= min(losses[:-2]) * (1 - MIN_IMPROVEMENT))
