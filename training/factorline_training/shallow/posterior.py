"""Accumulate posterior samples in bounded memory.

Neither class averages factors: two samples may be rotations of each other, and their average is then neither.
"""

from typing import Self

import numpy as np

from factorline.arrays import FloatArray
from factorline.quadratic import Link, Quadratic
from factorline_training.shallow.data import Scaling


class PosteriorMean:
    """The mean of the samples' scores, which is one quadratic form with all the samples' factors as its columns.

    Whenever there are twice `max_rank` columns, they are truncated to the directions that contribute most to the
    scores of the training rows.
    """

    def __init__(self, squared_column_norms: FloatArray, max_rank: int, link: Link) -> None:
        self._column_norms = np.sqrt(squared_column_norms, dtype=np.float32)[:, None]
        self._max_rank = max_rank
        self._link = link
        self._sample_count = 0
        self._bias_sum = 0.0
        self._linear_sum = np.zeros(len(squared_column_norms))
        self._factors: list[FloatArray] = []

    def add_sample(self, bias: float, linear: FloatArray, factors: FloatArray, sample_count: int = 1) -> None:
        """Add one sample, or the sum of `sample_count` samples."""
        self._sample_count += sample_count
        self._bias_sum += bias
        self._linear_sum += linear
        self._factors.append(factors.copy())
        if sum(block.shape[1] for block in self._factors) >= 2 * self._max_rank:
            self._factors = [self._truncate_factors()]

    def merge_samples(self, other: Self) -> None:
        self.add_sample(other._bias_sum, other._linear_sum, other._truncate_factors(), other._sample_count)

    def _truncate_factors(self) -> FloatArray:
        factors = np.hstack(self._factors)
        weighted = factors * self._column_norms
        _, eigenvectors = np.linalg.eigh(weighted.T @ weighted)
        return factors @ eigenvectors[:, -self._max_rank :]

    def export_quadratic(self, scaling: Scaling) -> Quadratic:
        factors = self._truncate_factors()
        sample_weight = 1 / self._sample_count
        bias = np.array([self._bias_sum * sample_weight])
        linear = self._linear_sum[:, None] * sample_weight
        eigenvalues = np.full(factors.shape[1], sample_weight / 2)
        return scaling.export_quadratic(bias, linear, factors[:, None], eigenvalues, self._link)


class PosteriorEnsemble:
    """The mean of the samples' probabilities. The link is not linear, so whole samples are stored.

    They are thinned to an even spacing, which leaves between half of `max_sample_count` and all of it.
    """

    def __init__(self, max_sample_count: int) -> None:
        self._max_sample_count = max_sample_count
        self._added_count = 0
        self._thinning_interval = 1
        self._samples: list[tuple[float, FloatArray, FloatArray]] = []

    def add_sample(self, bias: float, linear: FloatArray, factors: FloatArray) -> None:
        if self._added_count % self._thinning_interval == 0:
            self._samples.append((bias, linear.copy(), factors.copy()))
        self._added_count += 1
        if len(self._samples) > self._max_sample_count:
            self._samples = self._samples[::2]
            self._thinning_interval *= 2

    def merge_samples(self, other: Self) -> None:
        self._samples += other._samples

    def export_quadratic(self, scaling: Scaling) -> Quadratic:
        bias, linear, factors = zip(*self._samples, strict=True)
        eigenvalues = np.full(factors[0].shape[1], 0.5)
        return scaling.export_quadratic(
            np.array(bias), np.stack(linear, axis=1), np.stack(factors, axis=1), eigenvalues, "probit"
        )
