"""Robust estimates of the difference between two models' scores."""

import math
from dataclasses import dataclass

import numpy as np

from factorline.arrays import FloatArray

CONFIDENCE = 2.0
"""A difference is significant beyond this many standard errors."""
_CLIPPED_ROWS = 2
_MIN_ROWS_TO_CLIP = 8


@dataclass(frozen=True)
class Estimate:
    mean: float
    standard_error: float

    def is_above(self, tolerance: float = 0.0, standard_errors: float = CONFIDENCE) -> bool:
        """Whether the mean is both above `tolerance` and significantly above 0."""
        return self.mean > max(tolerance, standard_errors * self.standard_error)

    def subtract_estimate(self, other: "Estimate") -> "Estimate":
        """The difference of two estimates from independent rows."""
        return Estimate(self.mean - other.mean, math.hypot(self.standard_error, other.standard_error))


def clip_extremes(values: FloatArray) -> FloatArray:
    """Clip the two largest magnitudes to the third, so that no single row decides a mean or hides a loss in it."""
    if len(values) < _MIN_ROWS_TO_CLIP:
        return values
    limit = np.partition(np.abs(values), -_CLIPPED_ROWS - 1)[-_CLIPPED_ROWS - 1]
    return values.clip(-limit, limit)


def estimate_difference(scores: FloatArray, other_scores: FloatArray | float) -> Estimate:
    """The mean of `scores - other_scores` over the same rows. Under two rows, nothing is significant."""
    differences = clip_extremes(scores - other_scores)
    if len(differences) < 2:
        return Estimate(float(differences.sum()), math.inf)
    return Estimate(float(differences.mean()), float(differences.std(ddof=1)) / math.sqrt(len(differences)))


def is_below(scores: FloatArray, level: float) -> bool:
    """Whether the mean of `scores` is significantly below `level`."""
    return estimate_difference(-scores, -level).is_above()
