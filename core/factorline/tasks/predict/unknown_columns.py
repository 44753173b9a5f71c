"""Recalibrate the prediction for a row in which the values of unknown columns were imputed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from factorline.arrays import BoolArray, FloatArray, IntArray
from factorline.scoring.heads import compute_log_probabilities, compute_softmax
from factorline.tasks.predict.target import Target

UNKNOWN_COLUMNS_COMPONENT = "unknown-columns"
_JOINT_COLUMN_COUNT = 6


@dataclass(frozen=True)
class UnknownColumns:
    """On the scale of `apply_target_link`, a prediction z becomes `centre + slope * (z - centre) + offset`.

    Each column has a slope and an offset, fitted with only that column unknown. For several columns the slopes
    multiply, the offsets add, and `remainder` is added in proportion to the pairs of columns that are unknown. A second
    line, linear in `compute_joint_terms`, then corrects for columns that stand in for each other or act together.
    """

    blank_is_unknown: BoolArray
    """(columns,) False where training had enough blanks to learn what a blank means."""
    centre: FloatArray
    """(outputs,) The average target."""
    slopes: FloatArray
    """(columns,)"""
    offsets: FloatArray
    """(columns, outputs)"""
    weights: FloatArray
    """(columns,) Positive, and summing to 1. A pair of columns counts as the product of their weights."""
    remainder: FloatArray
    """(outputs,) Makes the prediction `centre` when all columns are unknown."""
    joint_coefficients: FloatArray
    """(joint terms, 1 + outputs) A change of the slope, and then the offsets. It may have no rows."""

    def calibrate_scores(self, scores: FloatArray, unknown_mask: BoolArray) -> FloatArray:
        """Return the recalibrated `scores` (rows, outputs) of rows with the `unknown_mask` (rows, columns)."""
        slopes = np.where(unknown_mask, self.slopes, 1.0).prod(axis=1, keepdims=True)
        pair_fractions = self._compute_pair_fractions(unknown_mask)
        deviations = slopes * (scores - self.centre) + unknown_mask @ self.offsets + pair_fractions * self.remainder
        if len(self.joint_coefficients):
            corrections = self.compute_joint_terms(unknown_mask) @ self.joint_coefficients
            deviations = (1 + corrections[:, :1]).clip(0) * deviations + corrections[:, 1:]
        return self.centre + deviations

    def compute_joint_terms(self, unknown_mask: BoolArray) -> FloatArray:
        """Return (rows, terms): products of the main columns' masks with each other and with the unknown weight.

        All are 0 if one column or every column is unknown, where the first line is already right.
        """
        main_mask = unknown_mask[:, self._main_columns]
        first, second = self._main_pairs
        other_weights = (unknown_mask @ self.weights)[:, None] - self.weights[self._main_columns]
        pair_fractions = self._compute_pair_fractions(unknown_mask)
        terms = (main_mask[:, first] & main_mask[:, second], main_mask * other_weights, pair_fractions)
        return np.hstack(terms).astype(np.float64) * (1 - pair_fractions**4)

    def _compute_pair_fractions(self, unknown_mask: BoolArray) -> FloatArray:
        pair_weights = np.square(unknown_mask @ self.weights) - unknown_mask @ np.square(self.weights)
        return np.where(unknown_mask.all(axis=1), 1.0, pair_weights / self._total_pair_weight)[:, None]

    @cached_property
    def _main_columns(self) -> IntArray:
        return (-self.weights).argsort(kind="stable")[:_JOINT_COLUMN_COUNT]

    @cached_property
    def _main_pairs(self) -> tuple[IntArray, ...]:
        return np.triu_indices(len(self._main_columns), 1)

    @cached_property
    def _total_pair_weight(self) -> float:
        """A single column has no pairs."""
        return float(1 - np.square(self.weights).sum()) or 1.0


def apply_target_link(target: Target, predictions: FloatArray) -> FloatArray:
    """Return (rows, outputs): the standardized number, or the log-probability of no and yes or of each class."""
    if target.is_numeric:
        return target.standardize_values(predictions)[:, None]
    if target.is_binary:
        predictions = np.stack((1 - predictions, predictions), axis=1)
    return compute_log_probabilities(predictions)


def invert_target_link(target: Target, scores: FloatArray) -> FloatArray:
    if target.is_numeric:
        return target.create_head().transform_outputs(scores[:, 0])
    probabilities = compute_softmax(scores)
    return probabilities[:, 1] if target.is_binary else probabilities
