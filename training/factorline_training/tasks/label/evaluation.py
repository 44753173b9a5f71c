"""Evaluate a labeller's ranking pipeline on unseen documents, beside the baseline of the most frequent labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, cast

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import EMPTY_INDICES, BoolArray, FloatArray, IntArray
from factorline.retrieval.candidates import PADDING_INDEX
from factorline.schema.label_entry import NULL_LABEL_ID
from factorline.scoring.calibration import REFERENCE_DEPTH
from factorline.tasks.label.documents import Documents
from factorline.tasks.label.ranker import LabelPipeline, LabelQueries
from factorline.tasks.label.report import LabelEvaluation, LabelMetrics, LabelReport, WeakLabel
from factorline.tasks.label.scorer import TextScorer
from factorline_training.evaluation import metrics
from factorline_training.sparse import get_row_indices
from factorline_training.tasks.label.class_metrics import compute_class_metrics, list_confusions

MIN_FREQUENT_COUNT = 10
"""A label with fewer training documents than this is rare."""
_MAX_AUC_DRAW_COUNT = 32
_MAX_AUC_PAIR_COUNT = 200_000
_WEAKEST_LABEL_COUNT = 15
_MIN_WEAKEST_SUPPORT = 5
_CURVE_THRESHOLDS = (np.arange(1, 50) / 50).tolist()


@dataclass(frozen=True)
class EvaluationResult:
    """A pipeline's rankings of some documents."""

    truth: csr_array
    """Documents by labels. Columns past the model's labels are labels that it does not have."""
    counts: IntArray
    """The number of training documents of each of the model's labels."""
    ranked: IntArray
    """Label indices. The row of a document without any input is all `PADDING_INDEX`."""
    scores: FloatArray
    """Probabilities if the pipeline has a calibration, and otherwise the input of one."""
    calibration_features: FloatArray
    hits: BoolArray
    auc: float | None
    popular_auc: float | None

    @property
    def true_label_counts(self) -> IntArray:
        return np.diff(self.truth.indptr)


def choose_ranking_depth(truth: csr_array) -> int:
    """Return how many labels to rank, so that they include all that may pass a threshold."""
    return int(min(max(3 * truth.nnz // truth.shape[0], 20), 200))


def evaluate_rankings(
    scorer: TextScorer, pipeline: LabelPipeline, documents: Documents, truth: csr_array, counts: IntArray, depth: int
) -> EvaluationResult:
    """Rank the `depth` best labels of each of `documents` as a request does.

    `scorer` encodes the queries of `pipeline`. `truth` and `counts` are as in `EvaluationResult`.
    """
    null_index = pipeline.overlay.id_map.get(NULL_LABEL_ID)
    pair_rows, true_labels, false_labels = _sample_auc_pairs(truth, counts * (np.arange(len(counts)) != null_index))
    batch_results = []
    for batch, encoded in scorer.iterate_batches(*documents):
        queries = LabelQueries(documents.texts[batch], encoded)
        candidates = pipeline.rank(queries, depth)
        ranked = np.where(encoded.has_input[:, None], candidates.indices, PADDING_INDEX)
        pairs = slice(*pair_rows.searchsorted((batch.start, batch.stop)))
        rows = pair_rows[pairs] - batch.start
        true_scores = pipeline.score_pairs(queries, rows, true_labels[pairs])
        false_scores = pipeline.score_pairs(queries, rows, false_labels[pairs])
        batch_results.append((ranked, candidates.scores, encoded.calibration_features, true_scores, false_scores))
    ranked, scores, features, true_scores, false_scores = map(np.concatenate, zip(*batch_results, strict=True))
    # A softmax score includes the logarithm of the label's frequency. Subtracting it makes the AUC frequency-neutral.
    true_counts = counts[true_labels]
    false_counts = counts[false_labels]
    auc = popular_auc = None
    if len(true_labels):
        auc = metrics.compute_paired_auc(true_scores - np.log(true_counts), false_scores - np.log(false_counts))
        popular_auc = metrics.compute_paired_auc(true_counts, false_counts)
    return EvaluationResult(truth, counts, ranked, scores, features, metrics.find_hits(truth, ranked), auc, popular_auc)


def _sample_auc_pairs(truth: csr_array, counts: IntArray) -> tuple[IntArray, IntArray, IntArray]:
    """Return rows, true labels and false labels drawn by frequency (structured deep FM paper, section 4)."""
    is_trained = np.isin(truth.indices, counts.nonzero()[0])
    if not is_trained.any():
        return EMPTY_INDICES, EMPTY_INDICES, EMPTY_INDICES
    draw_count = max(1, min(_MAX_AUC_DRAW_COUNT, _MAX_AUC_PAIR_COUNT // truth.nnz))
    rows = get_row_indices(truth)[is_trained].repeat(draw_count)
    true_labels = truth.indices[is_trained].repeat(draw_count)
    drawn_labels = np.random.default_rng(0).choice(len(counts), len(true_labels), p=counts / counts.sum())
    is_false = truth[rows, drawn_labels] == 0
    return rows[is_false], true_labels[is_false], drawn_labels[is_false]


def rank_by_popularity(result: EvaluationResult) -> IntArray:
    """Return the baseline's rankings, in the shape of `result.ranked`."""
    ranking = np.argsort(-result.counts, kind="stable")[: result.ranked.shape[1]]
    return np.broadcast_to(ranking, result.ranked.shape)


def compute_report_metrics(
    result: EvaluationResult,
    probabilities: FloatArray,
    threshold: float,
    training_document_count: int,
    labels: Sequence[tuple[str, str]],
    is_exclusive: bool,
) -> LabelEvaluation:
    """`probabilities` has the shape of `result.ranked`. `labels` holds the id and name of each label of the model.

    `is_exclusive` says whether the model was trained on one class a document.
    """
    label_ids = [label_id for label_id, _ in labels]
    if NULL_LABEL_ID in label_ids:
        result, probabilities = _remove_label(result, probabilities, label_ids.index(NULL_LABEL_ID))
    true_pair_count = result.truth.nnz
    baseline_ranked = rank_by_popularity(result)
    baseline_probabilities = result.counts[baseline_ranked] / max(training_document_count, 1)
    baseline_hits = metrics.find_hits(result.truth, baseline_ranked)
    baseline_threshold = metrics.find_best_threshold(baseline_hits, baseline_probabilities, true_pair_count)

    is_ranked = result.ranked >= 0
    curve = []
    for curve_threshold in _CURVE_THRESHOLDS:
        is_selected = (probabilities >= curve_threshold) & is_ranked
        if is_selected.any():
            decision_metrics = metrics.compute_decision_metrics(result.hits, is_selected, true_pair_count)
            curve.append({"threshold": curve_threshold, **decision_metrics})
    _, reliability = metrics.compute_reliability(result.hits[:, :REFERENCE_DEPTH], probabilities[:, :REFERENCE_DEPTH])
    model_metrics = _compute_metrics(result, result.ranked, probabilities, threshold, result.auc)
    baseline_metrics = _compute_metrics(
        result, baseline_ranked, baseline_probabilities, baseline_threshold, result.popular_auc
    )
    evaluation: LabelEvaluation = {
        "documents": result.truth.shape[0],
        "metrics": cast(LabelMetrics, model_metrics),
        "popular": cast(LabelMetrics, baseline_metrics),
        "reliability": reliability,
        "curve": curve,
        "weakest": _find_weakest_labels(result, (probabilities >= threshold) & is_ranked, labels),
    }
    has_labels = result.true_label_counts > 0
    if not has_labels.all():
        evaluation["negative_documents"] = int(np.count_nonzero(~has_labels))
    if is_exclusive and result.true_label_counts.max() == 1:
        true_classes = result.truth.indices
        model_metrics |= compute_class_metrics(true_classes, result.ranked[has_labels, 0])
        baseline_metrics |= compute_class_metrics(true_classes, baseline_ranked[has_labels, 0])
        evaluation["confusions"] = list_confusions(true_classes, result.ranked[has_labels, 0], label_ids)
    return evaluation


def _remove_label(
    result: EvaluationResult, probabilities: FloatArray, label: int
) -> tuple[EvaluationResult, FloatArray]:
    """Return `result` and `probabilities` as if `label` were never true, ranked or trained. Each row loses a column."""
    truth = result.truth.copy()
    truth.data[truth.indices == label] = 0
    truth.eliminate_zeros()
    counts = result.counts.copy()
    counts[label] = -1  # The baseline ranks it last, and so never includes it.
    is_label = result.ranked == label
    columns = is_label.argsort(axis=1, kind="stable")[:, : -1 if is_label.any() else None]
    selection = np.arange(len(columns))[:, None], columns
    rankings = {name: getattr(result, name)[selection] for name in ("ranked", "scores", "hits")}
    return replace(result, truth=truth, counts=counts, **rankings), probabilities[selection]


def create_report(
    measured_on: Literal["validation", "test"], threshold: float, evaluation: LabelEvaluation
) -> LabelReport:
    return cast(LabelReport, {"task": "label", "measured_on": measured_on, "threshold": threshold, **evaluation})


def _find_weakest_labels(
    result: EvaluationResult, is_selected: BoolArray, labels: Sequence[tuple[str, str]]
) -> list[WeakLabel]:
    """Return the labels with the lowest F1 among those with enough support. Ties go to the most frequent."""

    def count_labels(label_indices: IntArray) -> IntArray:
        return np.bincount(label_indices, minlength=len(labels))[: len(labels)]

    true_counts = count_labels(result.truth.indices)
    selected_counts = count_labels(result.ranked[is_selected])
    hit_counts = count_labels(result.ranked[is_selected & result.hits])
    supported = (true_counts >= _MIN_WEAKEST_SUPPORT).nonzero()[0]
    half_f1 = hit_counts[supported] / (true_counts + selected_counts)[supported]
    weakest = supported[np.lexsort((-true_counts[supported], half_f1))][:_WEAKEST_LABEL_COUNT]
    return [
        {
            "id": labels[index][0],
            "name": labels[index][1],
            "documents": int(true_counts[index]),
            "precision": float(hit_counts[index] / max(selected_counts[index], 1)),
            "recall": float(hit_counts[index] / true_counts[index]),
        }
        for index in weakest.tolist()
    ]


def _compute_metrics(
    result: EvaluationResult, ranked: IntArray, probabilities: FloatArray, threshold: float, auc: float | None
) -> dict[str, Any]:
    """Return the metrics of `ranked`, which is the model's ranking of the documents of `result` or the baseline's."""
    hits = metrics.find_hits(result.truth, ranked)
    is_selected = (probabilities >= threshold) & (ranked >= 0)
    calibration_error, _ = metrics.compute_reliability(hits[:, :REFERENCE_DEPTH], probabilities[:, :REFERENCE_DEPTH])
    has_labels = result.true_label_counts > 0
    values: dict[str, Any] = {
        **_compute_ranking_metrics(hits[has_labels], result.true_label_counts[has_labels]),
        **metrics.compute_decision_metrics(hits, is_selected, result.truth.nnz),
        "calibration_error": calibration_error,
    }
    if not result.truth.nnz:
        values |= dict.fromkeys(("precision", "recall", "f1"))
    if not has_labels.all():
        values["negative_recall"] = float(np.mean(~is_selected[~has_labels].any(axis=1)))
    is_frequent = np.pad(result.counts >= MIN_FREQUENT_COUNT, (0, result.truth.shape[1] - len(result.counts)))
    for name, label_mask in (("frequent", is_frequent), ("rare", ~is_frequent)):
        true_pair_count = int(label_mask[result.truth.indices].sum())
        ranked_mask = label_mask[ranked]
        group_metrics = {
            "recall@10": int((hits & ranked_mask)[:, :10].sum()) / max(true_pair_count, 1),
            **metrics.compute_decision_metrics(hits, is_selected & ranked_mask, true_pair_count),
        }
        values[name] = {
            "labels": int(np.count_nonzero(label_mask[: len(result.counts)] & (result.counts >= 0))),
            "true_pairs": true_pair_count,
            **(group_metrics if true_pair_count else dict.fromkeys(group_metrics)),
        }
    return values | {"auc": auc}


def _compute_ranking_metrics(hits: BoolArray, true_counts: IntArray) -> Mapping[str, float | None]:
    """Every metric is None if `hits` has no row, as for a test file of negative examples."""
    if len(hits):
        return metrics.compute_ranking_metrics(hits, true_counts)
    return dict.fromkeys(metrics.compute_ranking_metrics(np.zeros((1, 1), dtype=bool), np.ones(1, dtype=np.int64)))
