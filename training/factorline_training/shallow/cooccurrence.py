"""An SVD++-like prior mean from co-occurrence: the items that a user rated are informative, whatever the ratings.

SVD++ adds all of those items to each row as features, at a hundred times the cost. Here their leading components
only set the mean of the id's prior, so rows get no additional features in training or serving.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import FloatArray, IntArray

_COMPONENT_COUNT = 48
_ITERATION_COUNT = 3
_MIN_ID_COUNT = 50
_MIN_ROWS_PER_ID = 5


@dataclass
class CooccurrencePrior:
    """A Bayesian regression of one group's weights on the principal components of its co-occurrence matrix."""

    group: int
    features: IntArray
    components: FloatArray
    """One row for each of `features`. The columns are centred and orthogonal."""
    squared_norms: FloatArray
    """The columns' sums of squares."""
    shrinkage: float = 1.0
    """The coefficients' precision relative to the weights'. It grows if co-occurrence is uninformative."""

    def sample_means(
        self, weights: FloatArray, precision: FloatArray, is_warmed_up: bool, random: np.random.Generator
    ) -> FloatArray:
        """Sample the prior mean of each of `features`, given their `weights` and the prior's `precision` matrix."""
        cholesky = np.linalg.cholesky(precision)
        posterior_precisions = self.squared_norms[:, None] + self.shrinkage
        noise = np.linalg.solve(cholesky.T, random.standard_normal((len(cholesky), len(posterior_precisions)))).T
        coefficients = self.components.T @ weights / posterior_precisions + noise / np.sqrt(posterior_precisions)
        if is_warmed_up:
            self.shrinkage = random.gamma(
                (1 + coefficients.size) / 2, 2 / (1 + np.square(coefficients @ cholesky).sum())
            )
        return self.components @ coefficients.astype(np.float32)


def build_cooccurrence_priors(
    x: csr_array, groups: IntArray, id_groups: list[int], random: np.random.Generator
) -> list[CooccurrencePrior]:
    """Return a prior for each of `id_groups` that has many recurring ids, from the other groups' ids in its rows."""
    if len(id_groups) < 2:
        return []
    features = np.isin(groups, id_groups).nonzero()[0]
    x = x[:, features]
    priors = []
    observed_mask = np.bincount(x.indices, minlength=len(features)) > 0
    for group in id_groups:
        group_mask = groups[features] == group
        member_ids = (group_mask & observed_mask).nonzero()[0]
        other_ids = (~group_mask & observed_mask).nonzero()[0]
        if _MIN_ID_COUNT <= len(member_ids) <= x.shape[0] / _MIN_ROWS_PER_ID and len(other_ids) >= _MIN_ID_COUNT:
            cooccurrences = (x[:, member_ids].T @ x[:, other_ids]).tocsr()
            priors.append(CooccurrencePrior(group, features[member_ids], *_compute_components(cooccurrences, random)))
    return priors


def _compute_components(cooccurrences: csr_array, random: np.random.Generator) -> tuple[FloatArray, FloatArray]:
    """Return the components and their squared norms, by subspace iteration on the binarized, normalized rows."""
    counts = np.diff(cooccurrences.indptr)
    cooccurrences.data[:] = counts.repeat(counts) ** -0.5
    axes: FloatArray = random.standard_normal((cooccurrences.shape[1], _COMPONENT_COUNT), dtype=np.float32)
    for _ in range(_ITERATION_COUNT):
        axes = np.linalg.qr(cooccurrences.T @ (cooccurrences @ axes))[0]
    projections = cooccurrences @ axes
    projections -= projections.mean(axis=0)
    squared_norms, rotation = np.linalg.eigh(projections.T @ projections)
    return projections @ rotation, squared_norms.clip(0)
