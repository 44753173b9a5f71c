"""A shallow model of K classes: one binary classifier for each class, scored in one sparse product."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from factorline.arrays import FloatArray
from factorline.quadratic import Quadratic
from factorline.scoring.heads import MIN_PROBABILITY


@dataclass(frozen=True)
class OneVsRestQuadratic(Quadratic):
    """Member k is the classifier of class k. `predict` returns probabilities of shape (rows, classes)."""

    @classmethod
    def from_classifiers(cls, classifiers: Sequence[Quadratic]) -> Self:
        """Stack `classifiers`, which have one member each and the same link, but may differ in rank.

        Members share their eigenvalues. So each classifier's magnitudes move into its factors, the shared eigenvalues
        are a block of 1 and a block of -1, and unused factors are zero.
        """
        positive_rank = max(np.count_nonzero(classifier.eigenvalues > 0) for classifier in classifiers)
        negative_rank = max(np.count_nonzero(classifier.eigenvalues < 0) for classifier in classifiers)
        feature_count = len(classifiers[0].linear)
        factors = np.zeros((feature_count, len(classifiers), positive_rank + negative_rank), dtype=np.float32)
        for class_index, classifier in enumerate(classifiers):
            scaled = classifier.factors[:, 0] * np.sqrt(np.abs(classifier.eigenvalues))
            for start, mask in ((0, classifier.eigenvalues > 0), (positive_rank, classifier.eigenvalues < 0)):
                factors[:, class_index, start : start + np.count_nonzero(mask)] = scaled[:, mask]
        return cls(
            bias=np.concatenate([classifier.bias for classifier in classifiers]),
            linear=np.hstack([classifier.linear for classifier in classifiers]),
            factors=factors,
            eigenvalues=np.array([1] * positive_rank + [-1] * negative_rank, dtype=np.float32),
            diagonal=np.hstack([classifier.diagonal for classifier in classifiers]),
            link=classifiers[0].link,
        )

    def _combine_members(self, outputs: FloatArray) -> FloatArray:
        return normalize_probabilities(outputs)


def normalize_probabilities(probabilities: FloatArray) -> FloatArray:
    """Scale each row of one-vs-rest `probabilities` to sum to 1."""
    clipped = probabilities.clip(MIN_PROBABILITY)
    return clipped / clipped.sum(axis=1, keepdims=True)
