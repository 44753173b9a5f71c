"""What the solvers share: standardized rows, and the conversion of their weights to a served model."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit
from threadpoolctl import threadpool_limits

from factorline.arrays import BoolArray, FloatArray, IntArray
from factorline.errors import InputError
from factorline.quadratic import Link, Quadratic

ProgressCallback = Callable[[float], None]


@dataclass(frozen=True)
class ShallowFit:
    model: Quadratic
    """Trained on all rows."""
    held_out: FloatArray
    """Predictions for the validation rows, made before training on them."""
    details: dict[str, Any]


@dataclass(frozen=True)
class TrainingRows:
    x: csr_array
    y: FloatArray
    """Numbers, or 0 and 1."""
    binary: bool

    def select_rows(self, mask: BoolArray) -> "TrainingRows":
        return replace(self, x=self.x[mask], y=self.y[mask])

    def compute_loss(self, scores: FloatArray) -> float:
        """Return half the squared error, or the logistic loss, summed over the rows."""
        if self.binary:
            terms = np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores))) - self.y * scores
        else:
            terms = 0.5 * (scores - self.y) ** 2
        return float(terms.sum(dtype=np.float64))

    def compute_gradients(self, scores: FloatArray) -> FloatArray:
        """Return the derivative of the loss with respect to each of `scores`."""
        return (expit(scores) if self.binary else scores) - self.y

    @cached_property
    def squared_column_norms(self) -> FloatArray:
        """Each feature's sum of squares: for a category, its count."""
        return np.bincount(self.x.indices, self.x.data**2, self.x.shape[1]).astype(np.float32)

    @property
    def positive_rate(self) -> float:
        """The fraction of positive rows, smoothed away from 0 and 1."""
        return float(self.y.sum() + 0.5) / (len(self.y) + 1)

    @property
    def baseline_curvature(self) -> float:
        """The loss's second derivative at the best constant score."""
        return self.positive_rate * (1 - self.positive_rate) if self.binary else 1.0

    @property
    def baseline_score(self) -> float:
        """The best constant score."""
        return float(np.log(self.positive_rate / (1 - self.positive_rate)) if self.binary else self.y.mean())


@dataclass(frozen=True)
class Scaling:
    """Solvers receive `(y - target_mean) / target_scale` and `x * feature_scales`, so their settings are scale-free."""

    target_mean: float
    target_scale: float
    feature_scales: FloatArray

    def export_quadratic(
        self,
        bias: FloatArray,
        linear: FloatArray,
        factors: FloatArray,
        eigenvalues: FloatArray,
        link: Link,
        diagonal: bool = False,
    ) -> Quadratic:
        """Undo the scaling. The arrays are shaped as in `Quadratic`. With `diagonal`, features self-interact."""
        factors = np.ascontiguousarray(factors * self.feature_scales[:, None, None], dtype=np.float32)
        eigenvalues = (eigenvalues * self.target_scale).astype(np.float32)
        self_interactions = np.einsum("jms,jms,s->jm", factors, factors, eigenvalues)
        return Quadratic(
            bias=self.target_mean + self.target_scale * bias.astype(np.float64),
            linear=np.ascontiguousarray(linear * self.feature_scales[:, None] * self.target_scale, dtype=np.float32),
            factors=factors,
            eigenvalues=eigenvalues,
            diagonal=np.zeros_like(self_interactions) if diagonal else self_interactions,
            link=link,
        )


def standardize_rows(
    x: csr_array, y: FloatArray, groups: IntArray, binary: bool, validation: BoolArray
) -> tuple[TrainingRows, Scaling]:
    """Return the scaled rows and the scaling. The target's scale excludes `validation` rows, to avoid leakage."""
    if validation.all():
        raise InputError("There are no rows to train on besides the validation rows.")
    x = csr_array(x, dtype=np.float32, copy=True)
    y = np.asarray(y, dtype=np.float64)
    if not (np.isfinite(x.data).all() and np.isfinite(y).all()):
        raise InputError("Every feature and target must be a finite number.")
    x.sum_duplicates()
    x.eliminate_zeros()
    entry_groups = groups[x.indices]
    group_count = int(groups.max(initial=0)) + 1
    mean_squares = np.bincount(entry_groups, x.data.astype(np.float64) ** 2, group_count) / np.bincount(
        entry_groups, minlength=group_count
    ).clip(1)
    feature_scales = (mean_squares.clip(1) ** -0.5).astype(np.float32)[groups]
    x.data *= feature_scales[x.indices]
    training_y = y[~validation]
    target_mean = 0.0 if binary else float(training_y.mean())
    target_scale = 1.0 if binary else float(training_y.std() or y.std())
    return TrainingRows(x, ((y - target_mean) / (target_scale or 1)).astype(np.float32), binary), Scaling(
        target_mean, target_scale, feature_scales
    )


def validate_rank(rank: int | None, default: int) -> int:
    if rank is not None and not 1 <= rank <= 1023:
        raise InputError(f"The rank is {rank}, and must be between 1 and 1,023.")
    return rank or default


def limit_blas_threads() -> AbstractContextManager[object]:
    """Use one BLAS thread. The matrices are small, and spinning threads slow a busy machine severalfold."""
    return threadpool_limits(1, user_api="blas")
