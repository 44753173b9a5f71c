"""The report's arithmetic against scikit-learn, and calibration against planted probabilities."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import expit, log_expit, logsumexp
from sklearn.metrics import f1_score, ndcg_score

from factorline_training.evaluation import metrics
from factorline_training.evaluation.split import ValidationSplit, hash_texts
from factorline_training.tasks.label.calibration import (
    _PRIOR_PARAMETERS,
    CalibrationData,
    _fit_logistic_regression,
    fit_calibration,
)


def test_ndcg_and_f1_match_scikit_learn():
    draw = np.random.default_rng(0)
    truth, scores = draw.random((50, 12)) < 0.3, draw.random((50, 12))
    truth[:, 0] |= ~truth.any(axis=1)
    ranked = np.argsort(-scores)
    hits = metrics.find_hits(csr_array(truth), ranked)
    assert metrics.compute_ndcg(hits, truth.sum(axis=1), 5).mean() == pytest.approx(ndcg_score(truth, scores, k=5))
    chosen = np.take_along_axis(scores, ranked, 1) > 0.6
    f1 = metrics.compute_decision_metrics(hits, chosen, truth.sum())["f1"]
    assert f1 == pytest.approx(f1_score(truth, scores > 0.6, average="micro"))


def test_calibration_error_weighs_each_bin_by_its_size():
    probabilities, hits = np.array([[0.95, 0.95, 0.15, 0.05]]), np.array([[True, False, False, False]])
    assert metrics.compute_reliability(hits, probabilities)[0] == pytest.approx((0.9 + 0.15 + 0.05) / 4)


def test_calibration_recovers_planted_probabilities():
    draw = np.random.default_rng(0)
    scores = -np.sort(-draw.normal(size=(3000, 20)) * 2) + draw.normal(size=(3000, 1)) * 3
    planted = expit(0.7 * (scores - logsumexp(scores[:, :10], axis=1, keepdims=True)) + 1)
    ones = np.ones((len(scores), 4))
    fitted = fit_calibration(CalibrationData(scores, ones, draw.random(scores.shape) < planted))
    assert np.abs(fitted.compute_probabilities(scores, ones) - planted).mean() < 0.01


def test_more_data_never_moves_a_training_row_into_validation():
    keys = hash_texts([f"text {n}" for n in range(30_000)])
    few, many = ValidationSplit.from_keys(keys[:3000]), ValidationSplit.from_keys(keys)
    assert len(many.list_folds()[0]) == 2000 and 500 < len(few.list_folds()[0]) < 700
    assert {row for row in many.list_folds()[0].tolist() if row < 3000} < set(few.list_folds()[0].tolist())
    assert sorted(np.concatenate(ValidationSplit.from_keys(keys[:300]).list_folds())) == list(range(300))


@pytest.mark.parametrize("seed", range(12))
def test_calibration_finds_the_optimum_that_scipy_does(seed):
    """Some of the planted slopes are negative, so the bounds matter."""
    draw = np.random.default_rng(seed)
    count = int(draw.choice([3, 60, 3000]))
    inputs, emphasis = draw.normal(size=(count, 11)) * draw.choice([0.1, 1, 30], 11), draw.random(count)
    hits = draw.random(count) < expit(inputs @ draw.normal(size=11))

    def compute_loss(values):
        return (
            -log_expit(np.where(hits, 1, -1) * (inputs @ values)) @ emphasis
            + 2.5 * ((values - _PRIOR_PARAMETERS) ** 2).sum()
        )

    best = minimize(compute_loss, _PRIOR_PARAMETERS, bounds=[(0.05, None)] * 6 + [(None, None)] * 5, tol=1e-12)
    found = _fit_logistic_regression(inputs, hits, emphasis)
    assert found[:6].min() >= 0.05
    assert compute_loss(found) <= best.fun + 1e-3
