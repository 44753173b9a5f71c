"""The convex solver against cvxpy."""

from functools import cache

import cvxpy as cp
import numpy as np
import pytest
from scipy.sparse import csr_array

from factorline_training.shallow.convex import solve_convex
from factorline_training.shallow.data import TrainingRows
from factorline_training.shallow.objective import ConvexObjective, DesignOperator, LowRankModel

ALPHA = 0.5
BETA = 2.0
FEATURE_COUNT = 10


@cache
def create_problem(has_ids, binary, diagonal):
    random = np.random.default_rng(5)
    if has_ids:
        x = np.hstack([np.eye(5)[random.integers(0, 5, 120)] for _ in range(2)])
    else:
        x = random.standard_normal((120, FEATURE_COUNT)) * (random.random((120, FEATURE_COUNT)) < 0.5)
    y = np.square(x @ random.standard_normal((FEATURE_COUNT, 2))) @ [0.7, -0.5] + random.standard_normal(120) / 2
    y = (y > np.median(y)).astype(float) if binary else y
    pairs = (x[:, :, None] * x[:, None] * (1 if diagonal else 1 - np.eye(FEATURE_COUNT))).reshape(120, -1)

    bias = cp.Variable()
    w = cp.Variable(FEATURE_COUNT)
    z = cp.Variable((FEATURE_COUNT, FEATURE_COUNT), symmetric=True)
    scores = bias + x @ w + pairs @ cp.vec(z, order="C")
    loss = cp.sum(cp.logistic(scores)) - y @ scores if binary else cp.sum_squares(scores - y) / 2
    total = loss + ALPHA / 2 * cp.sum_squares(w) + BETA * cp.normNuc(z)
    optimum = cp.Problem(cp.Minimize(total)).solve(solver=cp.SCS, eps=1e-8)

    def compute_objective(model):
        matrix = (model.vectors.astype(np.float64) * model.values) @ model.vectors.T
        bias.value = model.bias
        w.value = model.linear.astype(np.float64)
        z.value = (matrix + matrix.T) / 2
        return total.value

    rows = TrainingRows(csr_array(x, dtype=np.float32), y.astype(np.float32), binary)
    return ConvexObjective(DesignOperator(rows, diagonal), ALPHA, BETA), optimum, compute_objective


@pytest.mark.parametrize("refit", ["diagonal", "full"])
@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("has_ids", [False, True])
def test_the_objective_matches_cvxpy_from_any_start(has_ids, binary, diagonal, refit):
    objective, optimum, compute_objective = create_problem(has_ids, binary, diagonal)
    for seed in range(3):
        random = np.random.default_rng(seed)
        arrays = (
            random.standard_normal(shape, dtype=np.float32) for shape in (FEATURE_COUNT, (FEATURE_COUNT, seed), seed)
        )
        start = LowRankModel(float(seed), *arrays).diagonalize_interactions()
        model, _ = solve_convex(
            objective, start, refit=refit, max_rank=FEATURE_COUNT, random=random, tolerance=2e-3, max_rounds=30
        )
        assert compute_objective(model) == pytest.approx(optimum, rel=1e-5)


def test_a_rank_limit_below_the_optimum_is_reported():
    objective, optimum, compute_objective = create_problem(False, False, True)
    start = LowRankModel.create_constant(objective.design.rows)
    model, details = solve_convex(objective, start, refit="full", max_rank=1, random=np.random.default_rng(0))
    assert len(model.values) == 1
    assert compute_objective(model) > optimum * 1.01
    assert not details["optimal"]
