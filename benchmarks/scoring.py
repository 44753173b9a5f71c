"""Score every system's predictions in the same way, with no code shared with Factorline's report."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Mapping, Sequence
from math import log2, sqrt
from statistics import fmean
from typing import Any

from benchmarks.datasets import ANSWERS, Row


def compute_ndcg(ranking: Sequence[str], gold: Collection[str], k: int) -> float:
    """Gold labels that are absent from training count towards the ideal DCG, and a repeated label has no gain."""
    discounts = [1 / log2(rank + 1) for rank in range(1, k + 1)]
    distinct = dict.fromkeys(ranking)
    dcg = sum(discount for discount, label in zip(discounts, distinct, strict=False) if label in gold)
    return dcg / sum(discounts[: len(set(gold))])


def compute_mean_ndcg(rankings: Mapping[str, Sequence[str]], gold: Mapping[str, Collection[str]], k: int = 10) -> float:
    """Return the mean over all users in `gold`. A user without a ranking scores 0."""
    return fmean(compute_ndcg(rankings.get(user, ()), items, k) for user, items in gold.items())


def compute_label_metrics(test: Sequence[Row], predictions: Sequence[Row]) -> dict[str, float]:
    """Predictions are lines as `factorline predict` writes them, one for each test document, in order."""
    pairs = [
        ([label["id"] for label in prediction["labels"]], document["labels"])
        for document, prediction in zip(test, predictions, strict=True)
    ]
    return {name: fmean(compute_ndcg(*pair, k) for pair in pairs) for name, k in (("ndcg@5", 5), ("p@1", 1))}


def compute_calibration_error(test: Sequence[Row], predictions: Sequence[Row], top: int = 10, bins: int = 10) -> float:
    """The gap between mean score and hit rate in bins of equal width, weighted by the bins' sizes."""
    gaps = [0.0] * bins
    count = 0
    for document, prediction in zip(test, predictions, strict=True):
        for label in prediction["labels"][:top]:
            gaps[min(int(label["score"] * bins), bins - 1)] += label["score"] - (label["id"] in document["labels"])
            count += 1
    return sum(map(abs, gaps)) / count


def compute_table_metrics(targets: Sequence[str], scores: Sequence[Any]) -> dict[str, float]:
    """RMSE for numbers, and accuracy if `scores` are class names.

    For yes and no, AUC: how often a yes scores above a no, with ties as half.
    """
    pairs = list(zip(targets, scores, strict=True))
    if isinstance(scores[0], str):
        return {"accuracy": fmean(target == score for target, score in pairs)}
    if not set(targets) <= set(ANSWERS):
        return {"rmse": sqrt(fmean((float(target) - score) ** 2 for target, score in pairs))}
    negative_scores = sorted(score for target, score in pairs if not ANSWERS[target])
    doubled_win_counts = (
        bisect_left(negative_scores, score) + bisect_right(negative_scores, score)
        for target, score in pairs
        if ANSWERS[target]
    )
    return {"auc": fmean(doubled_win_counts) / (2 * len(negative_scores))}
