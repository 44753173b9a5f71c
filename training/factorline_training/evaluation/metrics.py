"""Metrics of rankings and probabilities. `hits` has a row for each query, and is true where a ranked result is."""

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import CANDIDATE_BITS, BoolArray, FloatArray, IntArray, search_sorted
from factorline_training.sparse import get_row_indices

_RELIABILITY_BIN_COUNT = 10


def find_hits(truth: csr_array, ranked: IntArray) -> BoolArray:
    """Return which candidates of `ranked` are in the same row of `truth`. An index of -1 is padding."""
    if not truth.nnz:
        return np.zeros(ranked.shape, dtype=bool)
    true_pairs = np.sort((get_row_indices(truth) << CANDIDATE_BITS) | truth.indices)
    ranked_pairs = (np.arange(len(ranked))[:, None] << CANDIDATE_BITS) | ranked
    return search_sorted(true_pairs, ranked_pairs)[1]


def compute_ndcg(hits: BoolArray, true_counts: IntArray, k: int) -> FloatArray:
    """Return each query's nDCG@`k`. `true_counts` includes true candidates that the model does not know."""
    discounts = 1 / np.log2(np.arange(k) + 2)
    ideal_gains = discounts.cumsum()[np.minimum(true_counts, k) - 1]
    return hits[:, :k] @ discounts[: hits.shape[1]] / ideal_gains


def compute_ranking_metrics(hits: BoolArray, true_counts: IntArray) -> dict[str, float]:
    metrics = {}
    for k in (1, 3, 5):
        metrics[f"p@{k}"] = float(hits[:, :k].sum(axis=1).mean() / k)
    for k in (5, 10):
        metrics[f"ndcg@{k}"] = float(compute_ndcg(hits, true_counts, k).mean())
    for k in (5, 10):
        metrics[f"recall@{k}"] = float((hits[:, :k].sum(axis=1) / true_counts).mean())
    return metrics


def compute_decision_metrics(hits: BoolArray, selected_mask: BoolArray, true_pair_count: int) -> dict[str, float]:
    """Return the micro-averaged precision, recall and F1 of the results in `selected_mask`."""
    true_positive_count = int(np.count_nonzero(hits & selected_mask))
    selected_count = int(np.count_nonzero(selected_mask))
    return {
        "precision": true_positive_count / max(selected_count, 1),
        "recall": true_positive_count / max(true_pair_count, 1),
        "f1": 2 * true_positive_count / max(selected_count + true_pair_count, 1),
    }


def find_best_threshold(hits: BoolArray, probabilities: FloatArray, true_pair_count: int) -> float:
    """Return the multiple of 0.01 with the highest F1. Of several that tie, the middle one."""
    thresholds = np.arange(1, 100) / 100
    f1_scores = np.array(
        [compute_decision_metrics(hits, probabilities >= threshold, true_pair_count)["f1"] for threshold in thresholds]
    )
    best_thresholds = thresholds[f1_scores == f1_scores.max()]
    return float(best_thresholds[len(best_thresholds) // 2])


def compute_reliability(hits: BoolArray, probabilities: FloatArray) -> tuple[float, list[dict[str, float]]]:
    """Return the expected calibration error of `probabilities` over bins of equal width, and the non-empty bins."""
    probabilities = probabilities.ravel()
    bin_indices = np.minimum(probabilities * _RELIABILITY_BIN_COUNT, _RELIABILITY_BIN_COUNT - 1).astype(int)
    counts = np.bincount(bin_indices, None, _RELIABILITY_BIN_COUNT)
    probability_sums = np.bincount(bin_indices, probabilities, _RELIABILITY_BIN_COUNT)
    hit_counts = np.bincount(bin_indices, hits.ravel(), _RELIABILITY_BIN_COUNT)
    bins = [
        {"answers": int(count), "promised": float(probability_sum / count), "found": float(hit_count / count)}
        for count, probability_sum, hit_count in zip(counts, probability_sums, hit_counts, strict=True)
        if count
    ]
    return float(np.abs(probability_sums - hit_counts).sum() / max(len(probabilities), 1)), bins


def compute_paired_auc(true_scores: FloatArray | IntArray, false_scores: FloatArray | IntArray) -> float:
    """Return how often an entry of `true_scores` exceeds the same entry of `false_scores`, with ties as half."""
    if not len(true_scores):
        return 0.5
    return float(np.mean(np.sign(true_scores - false_scores) + 1) / 2)
