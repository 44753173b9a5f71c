"""The metrics by which the gate scores each validation row. In each, a higher score is better."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from factorline.arrays import FloatArray, IntArray
from factorline_training.evaluation.comparison import clip_extremes

Array = NDArray[Any]

RELATIVE_TOLERANCE = 0.03
"""The share of a metric that a candidate may lose. Two trainings on the same data differ by up to this much."""
_MAX_RMSE_FACTOR = 3.0
_MIN_R2_TOLERANCE = 2e-4  # On a small, nearly deterministic table, the seed alone moves R² this far.
_MAX_R2_TOLERANCE = 0.015


class RowMetric(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def perfect_score(self) -> float: ...

    def score_rows(self, truth_indptr: IntArray, truth: Array, predictions: Array) -> FloatArray: ...

    def predict_constant(self, truth: Array, row_count: int) -> Array:
        """The one answer that suits `truth` best, repeated `row_count` times."""

    def summarize_scores(self, scores: FloatArray) -> str:
        """The figure that a message shows for `scores`."""

    def compute_tolerance(self, scores: FloatArray, baseline_scores: FloatArray) -> float:
        """The largest drop in the mean of `scores` that does not count as worse."""

    def compute_floor(self, scores: FloatArray, baseline_scores: FloatArray) -> float:
        """The mean score below which a model that had `scores` has broken down, and not merely aged."""


@dataclass(frozen=True)
class Ndcg:
    """Truth and predictions are hashes of ids. A prediction is a ranking, padded with -1."""

    depth: int
    perfect_score = 1.0

    @property
    def name(self) -> str:
        return f"nDCG@{self.depth}"

    def score_rows(self, truth_indptr: IntArray, truth: Array, predictions: Array) -> FloatArray:
        truth_counts = np.diff(truth_indptr)
        row_indices = np.arange(len(truth_counts)).repeat(truth_counts)
        discounts = 1 / np.log2(np.arange(self.depth) + 2)
        hits = predictions[row_indices, : self.depth] == truth[:, None]
        gains = np.bincount(row_indices, hits @ discounts[: hits.shape[1]], len(truth_counts))
        return gains / discounts.cumsum()[truth_counts.clip(1, self.depth) - 1]

    def predict_constant(self, truth: Array, row_count: int) -> Array:
        hashes, counts = np.unique(truth, return_counts=True)
        ranking = hashes[np.argsort(-counts, kind="stable")[: self.depth]]
        return np.tile(ranking, (row_count, 1))

    def summarize_scores(self, scores: FloatArray) -> str:
        return f"{scores.mean():.3f}"

    def compute_tolerance(self, scores: FloatArray, baseline_scores: FloatArray) -> float:
        return RELATIVE_TOLERANCE * float(scores.mean())

    def compute_floor(self, scores: FloatArray, baseline_scores: FloatArray) -> float:
        return float(scores.mean() + baseline_scores.mean()) / 2


@dataclass(frozen=True)
class SquaredError:
    """Truth and predictions are one number a row. The score is the negative squared error."""

    name: str = "RMSE"
    perfect_score = 0.0

    def score_rows(self, truth_indptr: IntArray, truth: Array, predictions: Array) -> FloatArray:
        return -np.square(truth - predictions)

    def predict_constant(self, truth: Array, row_count: int) -> Array:
        return np.full(row_count, truth.mean())

    def summarize_scores(self, scores: FloatArray) -> str:
        rmse = float(np.sqrt(-clip_extremes(scores).mean()))
        return f"{rmse:,.0f}" if rmse >= 1000 else f"{rmse:z.4g}"

    def compute_tolerance(self, scores: FloatArray, baseline_scores: FloatArray) -> float:
        """The relative tolerance of the RMSE, kept within bounds in R².

        Without the upper bound a model with a weak signal could lose all of it. Without the lower one, rounding
        would decide between two models that are nearly exact.
        """
        error = -float(clip_extremes(scores).mean())
        baseline_error = -float(clip_extremes(baseline_scores).mean())
        tolerance = error * ((1 + RELATIVE_TOLERANCE) ** 2 - 1)
        return float(np.clip(tolerance, _MIN_R2_TOLERANCE * baseline_error, _MAX_R2_TOLERANCE * baseline_error))

    def compute_floor(self, scores: FloatArray, baseline_scores: FloatArray) -> float:
        """Halfway to the baseline, or a multiple of the RMSE if that comes first and is more than rounding."""
        error = -float(clip_extremes(scores).mean())
        baseline_error = -float(clip_extremes(baseline_scores).mean())
        multiple = max(_MAX_RMSE_FACTOR**2 * error, _MAX_R2_TOLERANCE * baseline_error)
        return -min(multiple, (error + baseline_error) / 2)


@dataclass(frozen=True)
class BrierScore(SquaredError):
    """The truth is the hash of a class name. A prediction has a probability for each of `class_hashes`.

    The score is the negative squared distance from the one-hot truth. Unlike log loss, it is bounded, and defined for
    a true class that the model lacks.
    """

    name: str = "Brier score"
    class_hashes: IntArray = field(kw_only=True)

    def score_rows(self, truth_indptr: IntArray, truth: Array, predictions: Array) -> FloatArray:
        one_hot = truth[:, None] == self.class_hashes
        return -np.square(one_hot - predictions).sum(axis=1) - ~one_hot.any(axis=1)

    def predict_constant(self, truth: Array, row_count: int) -> Array:
        return np.tile((truth[:, None] == self.class_hashes).mean(axis=0), (row_count, 1))

    def summarize_scores(self, scores: FloatArray) -> str:
        return f"{-clip_extremes(scores).mean():z.4g}"
