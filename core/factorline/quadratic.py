"""The served form of the shallow models: `fm`, `convex` and `bayesian`."""

from copy import copy
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import FloatArray
from factorline.artifacts.directory import VersionDirectory

Link = Literal["identity", "logistic", "probit"]
_COMPONENT = "quadratic"
_BLOCK_SIZE = 1 << 19
"""Rows are scored in blocks of about this many projections, which fit in the CPU cache."""


def apply_link(link: Link, scores: FloatArray) -> FloatArray:
    if link == "identity":
        return scores
    from scipy.special import expit, ndtr

    return expit(scores) if link == "logistic" else ndtr(scores)


def square_entries(x: csr_array) -> csr_array:
    """Return `x` with each entry squared. Sharing the indices skips SciPy's checks, which dominate for one row."""
    result = copy(x)
    result.data = x.data * x.data
    return result


@dataclass(frozen=True)
class Quadratic:
    """The mean over members of `link(bias + w . x + sum_s lambda_s (p_s . x)^2 - diagonal . x^2)`.

    A member is one posterior sample of a Bayesian classifier; every other model has one. All but `bias` is float32.
    """

    bias: FloatArray
    """(members,)"""
    linear: FloatArray
    """(features, members)"""
    factors: FloatArray
    """(features, members, rank)"""
    eigenvalues: FloatArray
    """(rank,), of either sign"""
    diagonal: FloatArray
    """(features, members); zero if a feature may interact with itself"""
    link: Link

    @classmethod
    def load(cls, version: VersionDirectory) -> Self:
        return version.read_component(_COMPONENT, cls)

    def save(self, version: VersionDirectory) -> None:
        version.write_component(_COMPONENT, self)

    def predict(self, x: csr_array) -> FloatArray:
        """Return the number, or the probability of the positive class, for each row of `x`."""
        x = x.astype(np.float32, copy=False)  # Any other type would make SciPy convert all the weights.
        if not x.has_canonical_format:
            x = copy(x)  # Unlike `x.copy()`, this skips SciPy's checks, which dominate for one row.
            x.data = x.data.copy()
            x.indices = x.indices.copy()
            x.indptr = x.indptr.copy()
            x.sum_duplicates()
        row_count = x.shape[0]
        rows_per_block = 1 + _BLOCK_SIZE // (len(self.bias) * (len(self.eigenvalues) + 1))
        if row_count <= rows_per_block:
            return self._predict_block(x)
        starts = range(0, row_count, rows_per_block)
        return np.concatenate([self._predict_block(x[start : start + rows_per_block]) for start in starts])

    def _predict_block(self, x: csr_array) -> FloatArray:
        feature_count, member_count, rank = self.factors.shape
        terms = x @ self.factors.reshape(feature_count, member_count * rank)
        terms *= terms
        terms = terms.reshape(x.shape[0], member_count, rank)
        terms *= self.eigenvalues
        scores = terms.sum(axis=2) - square_entries(x) @ self.diagonal + x @ self.linear
        return self._combine_members(apply_link(self.link, scores.astype(np.float64) + self.bias))

    def _combine_members(self, outputs: FloatArray) -> FloatArray:
        """`outputs` has the shape (rows, members)."""
        return outputs.sum(axis=1) / len(self.bias)
