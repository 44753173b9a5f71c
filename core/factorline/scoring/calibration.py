"""Turn a document's ranked scores into probabilities, keeping their order."""

import math
from dataclasses import dataclass

import numpy as np

from factorline.arrays import FloatArray

REFERENCE_DEPTH = 10
"""A document's reference is its best scores, always this many, so that no probability depends on `top`."""
KNOTS = np.array([0, -1, -2, -3, -4, -6, -np.inf])
QUERY_FEATURE_COUNT = 4
_MAX_TOTAL_PROBABILITY = 0.9999
"""Leaves room for the rounding of the scores in an answer."""
TRUSTED_KNOWN_SHARE = 0.4
_TRUSTED_LENGTH_SHARE = 0.25
"""Validation has no gibberish and no scraps to learn from. So unless a text names a label, its probabilities fall
toward zero below this share of known words, and below this share of the shortest validation text's length."""


def compute_calibration_inputs(scores: FloatArray, text_features: FloatArray) -> tuple[FloatArray, FloatArray]:
    """How far each score lies below its document's reference, cut up at the knots; and its query features."""
    known, words, *_ = text_features.T
    best = scores[:, :REFERENCE_DEPTH]
    reference = np.logaddexp.reduce(best, axis=1, dtype=np.float64)
    below = (scores - reference[:, None])[:, :, None]
    pieces = np.minimum(np.maximum(below, KNOTS[1:]), KNOTS[:-1]) - KNOTS[:-1]
    query_features = np.array((reference / 4, (reference - best[:, -1]) / 2, known, np.log1p(words))).T
    return pieces, query_features


@dataclass(frozen=True)
class Calibration:
    """A logistic model with a positive slope on each piece."""

    slopes: FloatArray
    weights: FloatArray
    intercept: FloatArray
    least: FloatArray
    most: FloatArray
    """Query features are clipped to the range that they had in validation."""

    is_exclusive: bool = False
    """Whether at most one candidate is true, so that the probabilities of all candidates must sum to at most 1."""

    def compute_probabilities(self, scores: FloatArray, text_features: FloatArray) -> FloatArray:
        pieces, query_features = compute_calibration_inputs(scores, text_features)
        shifts = np.vecdot(np.minimum(np.maximum(query_features, self.least), self.most), self.weights) + self.intercept
        logits = np.vecdot(pieces, self.slopes) + shifts[:, None]
        known, words, named, relevance = text_features.T
        shortest = _TRUSTED_LENGTH_SHARE * math.expm1(self.least[-1]) + 1e-9
        trust = np.minimum(known / TRUSTED_KNOWN_SHARE, 1) * np.minimum(words / shortest, 1) ** 2
        probabilities = 1 / (1 + np.exp(-np.maximum(logits, -50)))
        if self.is_exclusive:
            probabilities = _limit_total_probability(probabilities)
        return (np.maximum(trust, named) * relevance)[:, None] * probabilities


def _limit_total_probability(probabilities: FloatArray) -> FloatArray:
    """Scale each row of ranked `probabilities` so that it sums to under 1, however many columns are retrieved.

    With D = `REFERENCE_DEPTH`, rank r > D is capped at p_D * D (D + 1) / (r (r - 1)). Those caps sum to less than
    (D + 1) p_D, so the scale depends on the first D columns alone.
    """
    totals = probabilities[:, :REFERENCE_DEPTH].sum(axis=1, keepdims=True)
    if probabilities.shape[1] >= REFERENCE_DEPTH:
        tail_totals = (REFERENCE_DEPTH + 1) * probabilities[:, REFERENCE_DEPTH - 1, None]
        totals += tail_totals
        ranks = np.arange(REFERENCE_DEPTH, probabilities.shape[1]) + 1
        tail = probabilities[:, REFERENCE_DEPTH:]
        np.minimum(tail, tail_totals * REFERENCE_DEPTH / (ranks * (ranks - 1)), out=tail)
    return probabilities / np.maximum(totals / _MAX_TOTAL_PROBABILITY, 1)
