"""The metrics of a table model, beside those of a constant prediction."""

from typing import Literal

import numpy as np

from factorline.arrays import FloatArray, IntArray
from factorline.io.scan import quote_values
from factorline.scoring.heads import MIN_PROBABILITY
from factorline.tasks.predict.report import PredictReport
from factorline.tasks.predict.target import Target
from factorline_training.evaluation.metrics import compute_reliability

_MIN_ROWS_PER_CLASS = 5


def compute_constant(target: Target, truth: FloatArray) -> FloatArray:
    """Return the constant prediction with the least squared error on `truth`: its mean, or its class shares."""
    if target.classes:
        return np.bincount(truth.astype(np.intp), minlength=len(target.classes)) / len(truth)
    return np.array(truth.mean())


def repeat_constant(constant: FloatArray, row_count: int) -> FloatArray:
    return np.full((row_count, *constant.shape), constant)


def build_report(
    measured_on: Literal["validation", "test"],
    target: Target,
    truth: FloatArray,
    predictions: FloatArray,
    constant: FloatArray,
) -> PredictReport:
    """Measure `predictions` and `constant`, which is `compute_constant` of the training rows, against `truth`."""
    report: PredictReport = {"task": "predict", "measured_on": measured_on, "rows": len(truth)}
    if not len(truth):
        return report
    compute = _compute_regression_metrics
    if target.classes:
        compute = _compute_class_metrics
    elif target.is_binary:
        compute = _compute_binary_metrics
    report["metrics"] = compute(truth, predictions)
    report["constant"] = compute(truth, repeat_constant(constant, len(truth)))
    if target.classes:
        report["reliability"] = compute_reliability(predictions.argmax(axis=1) == truth, predictions.max(axis=1))[1]
        counts = _count_confusions(truth, predictions)[:-1]
        report["confusion_matrix"] = {"classes": target.classes, "counts": counts.tolist()}
    elif target.is_binary:
        report["reliability"] = compute_reliability(truth > 0, predictions)[1]
    return report


def describe_rare_classes(truth: FloatArray, target: Target) -> list[str]:
    """Return a note if a class, or yes or no, has too few rows in `truth` for reliable metrics."""
    if target.is_numeric or not len(truth):
        return []
    names = target.classes or ["no", "yes"]
    counts = np.bincount(truth.astype(np.intp), minlength=len(names))[: len(names)]
    rare_indices = (counts < _MIN_ROWS_PER_CLASS).nonzero()[0].tolist()
    if not rare_indices:
        return []
    if target.is_binary:
        return [
            f"The answer is {names[rare_indices[0]]} in {counts[rare_indices[0]]} of the {len(truth):,} measured rows, "
            "too few for the figures to mean much."
        ]
    return [
        f"Classes with under {_MIN_ROWS_PER_CLASS} of the {len(truth):,} measured rows, which makes macro-F1 "
        f"unreliable: {quote_values([names[index] for index in rare_indices])}."
    ]


def _compute_regression_metrics(truth: FloatArray, predictions: FloatArray) -> dict[str, float]:
    errors = predictions - truth
    return {"rmse": float(np.sqrt(np.square(errors).mean())), "mae": float(np.abs(errors).mean())}


def _compute_binary_metrics(truth: FloatArray, predictions: FloatArray) -> dict[str, float]:
    positive_mask = truth > 0
    return {
        "auc": compute_auc(truth, predictions),
        "log_loss": _compute_log_loss(np.where(positive_mask, predictions, 1 - predictions)),
        "accuracy": float(np.mean((predictions > 0.5) == positive_mask)),
        "calibration_error": compute_reliability(positive_mask, predictions)[0],
    }


def _compute_class_metrics(truth: FloatArray, predictions: FloatArray) -> dict[str, float]:
    """A true class that the model lacks has the probability 0. Macro-F1 skips classes neither true nor predicted."""
    counts = _count_confusions(truth, predictions)
    totals = counts[:-1].sum(axis=1) + counts.sum(axis=0)
    f1_scores = 2 * counts.diagonal()[totals > 0] / totals[totals > 0]
    correct_mask = predictions.argmax(axis=1) == truth
    true_probabilities = np.pad(predictions, ((0, 0), (0, 1)))[np.arange(len(truth)), truth.astype(np.intp)]
    return {
        "accuracy": float(correct_mask.mean()),
        "macro_f1": float(f1_scores.mean()),
        "log_loss": _compute_log_loss(true_probabilities),
        "calibration_error": compute_reliability(correct_mask, predictions.max(axis=1))[0],
    }


def _count_confusions(truth: FloatArray, predictions: FloatArray) -> IntArray:
    """Return row counts by true and predicted class. An extra last row is for true classes that the model lacks."""
    class_count = predictions.shape[1]
    cells = truth.astype(np.intp) * class_count + predictions.argmax(axis=1)
    return np.bincount(cells, minlength=(class_count + 1) * class_count).reshape(-1, class_count)


def _compute_log_loss(true_probabilities: FloatArray) -> float:
    return float(-np.log(true_probabilities.clip(MIN_PROBABILITY)).mean())


def compute_auc(truth: FloatArray, scores: FloatArray) -> float:
    """Return how often a positive row outscores a negative one, with ties as half, or 0.5 if either is absent."""
    positive_scores = scores[truth > 0]
    negative_scores = np.sort(scores[truth <= 0])
    if not len(positive_scores) or not len(negative_scores):
        return 0.5
    ranks = negative_scores.searchsorted(positive_scores, "left") + negative_scores.searchsorted(
        positive_scores, "right"
    )
    return float(ranks.mean() / (2 * len(negative_scores)))
