"""Fit the weights that combine the base model, the pretrained model, the mention term and the label frequency."""

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import CANDIDATE_BITS, EMPTY_INDICES, EMPTY_WEIGHTS, BoolArray, FloatArray, get_sparse_values
from factorline.retrieval.index import VectorIndex
from factorline.tasks.label.documents import Documents
from factorline.tasks.label.scorer import TextScorer
from factorline_training.evaluation import metrics

PRIOR_WEIGHTS = np.array([0.5, 0.5, 0.5, -0.1])
"""The initial weights of the base model, the pretrained model, the mention term and a label's log count."""
BASE_ONLY_WEIGHTS = np.array([1.0, 0.0, 1.0, 0.0])
_SHORTLIST_SIZE = 40
_L2_PENALTY = 10.0


def fit_ensemble_weights(
    base_scorer: TextScorer,
    pretrained_index: VectorIndex,
    pretrained_queries: FloatArray,
    log_counts: FloatArray,
    documents: Documents,
    truth: csr_array,
) -> FloatArray:
    """Return the fitted weights, or `BASE_ONLY_WEIGHTS` if those give a higher nDCG@5.

    Args:
        base_scorer: The model without the pretrained encoder.
        pretrained_index: The label vectors of the pretrained model.
        pretrained_queries: The pretrained model's vector for each of `documents`.
        log_counts: The logarithm of each label's number of training examples.
        documents: The validation documents.
        truth: Their true labels, as a matrix of documents by labels.
    """
    batch_terms = []
    batch_shortlists = []
    for batch, encoded in base_scorer.iterate_batches(*documents):
        queries = pretrained_queries[batch]
        base_labels, _ = base_scorer.rank_labels(encoded, _SHORTLIST_SIZE)
        pretrained_labels, _ = pretrained_index.search_top(queries, EMPTY_INDICES, EMPTY_WEIGHTS, _SHORTLIST_SIZE)
        shortlists = np.sort(np.hstack((base_labels, pretrained_labels)), axis=1)
        rows = np.arange(len(shortlists)).repeat(shortlists.shape[1])
        labels = shortlists.ravel()
        columns = (
            base_scorer.index.score_pairs(encoded.queries, EMPTY_INDICES, EMPTY_WEIGHTS, rows, labels),
            pretrained_index.score_pairs(queries, EMPTY_INDICES, EMPTY_WEIGHTS, rows, labels),
            get_sparse_values(encoded.mention_keys, encoded.mention_scores, (rows << CANDIDATE_BITS) | labels),
            log_counts[labels],
        )
        batch_terms.append(np.stack(columns, axis=1).reshape(*shortlists.shape, -1))
        batch_shortlists.append(shortlists)
    terms = np.concatenate(batch_terms)
    shortlists = np.concatenate(batch_shortlists)
    is_first_occurrence = np.diff(shortlists, prepend=-1) > 0
    hits = metrics.find_hits(truth, shortlists) & is_first_occurrence
    fitted_weights = _minimize_loss(terms, hits, is_first_occurrence & ~hits)

    def compute_ndcg(weights: FloatArray) -> float:
        order = np.argsort(np.where(is_first_occurrence, -(terms @ weights), np.inf), axis=1)
        return float(metrics.compute_ndcg(np.take_along_axis(hits, order, axis=1), np.diff(truth.indptr), 5).mean())

    return fitted_weights if compute_ndcg(fitted_weights) >= compute_ndcg(BASE_ONLY_WEIGHTS) else BASE_ONLY_WEIGHTS


def _minimize_loss(terms: FloatArray, is_positive: BoolArray, is_negative: BoolArray) -> FloatArray:
    """Minimize the training loss, a softmax of each positive label against the negative ones, over the weights.

    `terms` has the shape texts by shortlisted labels by weights.
    """
    from scipy.optimize import minimize
    from scipy.special import expit, logsumexp

    positive_weights = is_positive / np.sqrt(np.maximum(is_positive.sum(axis=1, keepdims=True), 1))

    def compute_loss_and_gradient(weights: FloatArray) -> tuple[float, FloatArray]:
        scores = terms @ weights
        deviation = weights - PRIOR_WEIGHTS
        negative_scores = np.where(is_negative, scores, -1e4)
        log_partition = logsumexp(negative_scores, axis=1, keepdims=True)
        errors = expit(log_partition - scores) * positive_weights
        score_gradients = np.exp(negative_scores - log_partition) * errors.sum(axis=1, keepdims=True) - errors
        data_loss = (np.logaddexp(0, log_partition - scores) * positive_weights).sum()
        loss = data_loss + _L2_PENALTY * deviation @ deviation / 2
        gradient = np.tensordot(score_gradients, terms, 2) + _L2_PENALTY * deviation
        return loss / len(scores), gradient / len(scores)

    bounds = [(0.02, None)] * 3 + [(None, None)]
    return minimize(compute_loss_and_gradient, PRIOR_WEIGHTS, jac=True, bounds=bounds, method="L-BFGS-B").x
