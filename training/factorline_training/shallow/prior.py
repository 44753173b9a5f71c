"""The Bayesian FM's prior, which is learned for each group of features.

    v_js ~ N(0, 1 / precision_s)        w_j ~ N(gamma . v_j, 1 / precision_0)

libFM gives each group a mean instead. For one-hot groups that is the same model, since a mean's interactions with
v_j are a first-order term. But here the mean is zero, so a row that lacks a group, as for an unknown id, is scored
as if it had an average member.
"""

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import FloatArray, IntArray

WARM_UP_SWEEPS = 5
"""Sweeps with fixed precisions. Precisions sampled before the factors fit any signal would shrink them to zero."""
INITIAL_PRECISION = 2.0
REGRESSION_PRECISION = 10.0


class GroupPrior:
    def __init__(self, groups: IntArray, rank: int, factor_scale: float, random: np.random.Generator) -> None:
        self._groups = groups
        self._width = rank + 1
        self._factor_scale = factor_scale
        self._random = random
        self._linear_precisions = np.ones(int(groups.max(initial=0)) + 1)

    def set_observed_features(self, features: IntArray) -> None:
        """Restrict the groups to `features`. Features without rows carry no information about their group."""
        entries = np.ones(len(features), np.float32), (self._groups[features], features)
        self._membership = csr_array(entries, shape=(len(self._linear_precisions), len(self._groups)))

    def sample_precisions(self, weights: FloatArray, is_warmed_up: bool) -> FloatArray:
        """Sample each group's precision matrix of (w_j, v_j), given `weights`."""
        membership = self._membership
        width = weights.shape[1]
        group_sizes = np.diff(membership.indptr)
        squares = membership @ np.square(weights)
        contrasts = np.zeros(squares.shape)  # contrast . (w_j, v_j) = w_j - gamma . v_j
        contrasts[:, 0] = 1
        for group in np.flatnonzero(is_warmed_up & (group_sizes > 2 * self._width)):
            block = weights[membership.indices[membership.indptr[group] : membership.indptr[group + 1]], : self._width]
            contrasts[group, 1 : self._width] = -self._sample_regression(block, self._linear_precisions[group])
            squares[group, 0] = np.square(block @ contrasts[group, : self._width]).sum()

        prior_variances = np.full(width, self._factor_scale**2)
        prior_variances[0] = 1
        precisions = self._random.gamma((1 + group_sizes[:, None]) / 2, 2 / (prior_variances + squares)).clip(
            1e-2 / prior_variances
        )
        if not is_warmed_up:
            precisions[:, 0] = INITIAL_PRECISION
            precisions[:, 1:] = 1.5 / self._factor_scale**2
        self._linear_precisions = precisions[:, 0].copy()
        precisions[:, 0] = 0
        matrices = (self._linear_precisions[:, None] * contrasts)[:, :, None] * contrasts[:, None]
        matrices.reshape(len(matrices), -1)[:, :: width + 1] += precisions  # The diagonals.
        return matrices

    def _sample_regression(self, block: FloatArray, precision: float) -> FloatArray:
        """Sample gamma: the coefficients of a Bayesian regression of a group's first-order weights on its factors."""
        block = block.astype(np.float64)
        gram = precision * (block.T @ block)
        cholesky = np.linalg.cholesky(gram[1:, 1:] + REGRESSION_PRECISION * np.eye(self._width - 1))
        return np.linalg.solve(
            cholesky.T, np.linalg.solve(cholesky, gram[0, 1:]) + self._random.standard_normal(len(cholesky))
        )
