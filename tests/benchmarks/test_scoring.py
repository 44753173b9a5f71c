import numpy as np
import pytest
from sklearn.metrics import ndcg_score, roc_auc_score, root_mean_squared_error

from benchmarks.scoring import compute_calibration_error, compute_label_metrics, compute_ndcg, compute_table_metrics


def build_prediction(**scores):
    return {"labels": [{"id": label, "score": score} for label, score in scores.items()]}


def test_accuracy_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    gold = random.random((200, 30)) < random.random((200, 1)) / 3
    gold[np.arange(200), random.integers(30, size=200)] = True
    scores = random.random(gold.shape) + 0.3 * gold
    test = [{"labels": [str(label) for label in np.flatnonzero(row)]} for row in gold]
    predictions = [{"labels": [{"id": str(label)} for label in np.argsort(-row)[:10]]} for row in scores]

    expected = {"ndcg@5": ndcg_score(gold, scores, k=5), "p@1": ndcg_score(gold, scores, k=1)}
    assert compute_label_metrics(test, predictions) == pytest.approx(expected)


def test_empty_and_repeated_answers_earn_nothing():
    assert compute_ndcg([], ["a"], 5) == 0
    assert compute_ndcg(["a", "a"], ["a", "b"], 5) == compute_ndcg(["a"], ["a", "b"], 5) < 1


def test_a_missing_prediction_is_an_error():
    with pytest.raises(ValueError, match="shorter"):
        compute_label_metrics([{"labels": ["a"]}] * 2, [build_prediction(a=1.0)])


def test_calibration_errors_cancel_inside_a_bin_but_not_between_bins():
    test = [{"labels": ["a", "c"]}]
    assert compute_calibration_error(test, [build_prediction(a=0.5, b=0.5)]) == 0
    assert compute_calibration_error(test, [build_prediction(a=1.0, b=0.9, c=0.1)]) == pytest.approx((0.9 + 0.9) / 3)


def test_table_quality_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    truth = random.integers(2, size=200)
    scores = (truth + random.integers(4, size=200)).tolist()
    target_values = [["no", "yes"][value] for value in truth]
    numbers = list(map(str, truth))
    assert compute_table_metrics(target_values, scores) == pytest.approx({"auc": roc_auc_score(truth, scores)})
    assert compute_table_metrics(["a", "b", "c", "a"], ["a", "b", "a", "a"]) == {"accuracy": 0.75}
    assert compute_table_metrics(numbers, scores) == pytest.approx({"rmse": root_mean_squared_error(truth, scores)})
