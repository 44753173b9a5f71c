"""Gradient boosting of oblivious trees on binned inputs, with one leaf value for each output."""

from dataclasses import dataclass

import numpy as np

from factorline.arrays import FloatArray, IntArray
from factorline.scoring.blend import Objective, convert_scores
from factorline.scoring.trees import ObliviousTrees
from factorline_training.boosting.kernels import MAX_BIN_COUNT, add_tree, find_splits

_DEPTH = 6
_L2_PENALTY = 10.0
_ROW_FRACTION = 0.8
_INPUT_FRACTION = 0.25
_MAX_SAMPLED_ROWS = 30_000
_MIN_CANDIDATES = 4
_MAX_CANDIDATES = 24
_MAX_QUANTILE_ROWS = 50_000
_SAMPLE_COUNT = 32
"""Row samples are drawn once and reused in turn, because drawing one costs a good part of a tree."""


@dataclass(frozen=True)
class BoostingData:
    inputs: FloatArray
    """(inputs, rows) The training rows come first, and any others are only scored."""
    usable_inputs: IntArray
    """The inputs that trees may split on."""
    expected_outputs: FloatArray
    """(outputs, training rows) Numbers, 0 and 1, or one-hot classes."""
    objective: Objective


class Booster:
    def __init__(self, data: BoostingData, learning_rate: float, seed: int) -> None:
        self._objective = data.objective
        self._expected_outputs = np.ascontiguousarray(data.expected_outputs, dtype=np.float32)
        self._learning_rate = learning_rate
        self._random = np.random.default_rng(seed)
        self._training_count = data.expected_outputs.shape[1]
        self._usable_inputs = data.usable_inputs
        self._thresholds = np.full((len(data.usable_inputs), MAX_BIN_COUNT), np.inf, dtype=np.float32)
        self._bins = np.zeros((len(data.usable_inputs), data.inputs.shape[1]), dtype=np.uint8)
        self._bin_counts = np.zeros(len(data.usable_inputs), dtype=np.int64)
        for index, input_index in enumerate(data.usable_inputs.tolist()):
            values = np.fmax(data.inputs[input_index], -np.inf)  # NaN becomes the lowest value.
            thresholds = choose_thresholds(values[: self._training_count])
            self._thresholds[index, : len(thresholds)] = thresholds
            self._bins[index] = thresholds.searchsorted(values)
            self._bin_counts[index] = len(thresholds) + 1
        self._bias = self._compute_bias()
        self._scores = np.repeat(self._bias.astype(np.float32)[:, None], data.inputs.shape[1], axis=1)
        self._samples: list[IntArray] = []
        self._splits: list[IntArray] = []
        self._leaves: list[FloatArray] = []

    @property
    def tree_count(self) -> int:
        return len(self._leaves)

    def add_trees(self, count: int) -> None:
        for _ in range(count):
            gradients, hessians = self._compute_derivatives()
            splits = self._choose_splits(gradients, hessians)
            leaves = np.zeros((1 << _DEPTH, len(self._bias)), dtype=np.float32)
            add_tree(self._bins, splits, gradients, hessians, _L2_PENALTY, self._learning_rate, leaves, self._scores)
            self._splits.append(splits)
            self._leaves.append(leaves)

    def predict_held_out(self) -> FloatArray:
        """Return the outputs for the rows after the training rows."""
        return convert_scores(self._objective, self._scores[:, self._training_count :].T.astype(np.float64))

    def export_trees(self, tree_count: int) -> ObliviousTrees:
        """Return the first `tree_count` trees."""
        splits = np.stack(self._splits[:tree_count], axis=1)
        split_keys, tree_splits = np.unique(splits[..., 0] * MAX_BIN_COUNT + splits[..., 1], return_inverse=True)
        return ObliviousTrees(
            split_inputs=self._usable_inputs[split_keys // MAX_BIN_COUNT],
            thresholds=self._thresholds.ravel()[split_keys],
            tree_splits=tree_splits.reshape(_DEPTH, tree_count),
            leaves=np.stack(self._leaves[:tree_count]),
            bias=self._bias,
        )

    def _compute_bias(self) -> FloatArray:
        totals = self._expected_outputs.sum(axis=1, dtype=np.float64)
        if self._objective == "squared":
            return totals / self._training_count
        if self._objective == "logistic":
            return np.log((totals + 0.5) / (self._training_count - totals + 0.5))
        return np.log((totals + 0.5) / self._training_count)

    def _compute_derivatives(self) -> tuple[FloatArray, FloatArray]:
        """Return the gradient and the Hessian's diagonal of the loss, each as (outputs, training rows)."""
        scores = self._scores[:, : self._training_count]
        if self._objective == "squared":
            return scores - self._expected_outputs, np.ones(scores.shape, dtype=np.float32)
        probabilities = np.atleast_2d(convert_scores(self._objective, scores.T).T)
        return probabilities - self._expected_outputs, probabilities * (1 - probabilities)

    def _choose_splits(self, gradients: FloatArray, hessians: FloatArray) -> IntArray:
        """With classes, each tree's splits follow one random projection of the gradients, which is as accurate."""
        split_gradients = gradients[0]
        split_hessians = hessians[0]
        if len(gradients) > 1:
            split_gradients = self._random.standard_normal(len(gradients), dtype=np.float32) @ gradients
            split_hessians = hessians.mean(axis=0)
        rows = self._sample_rows()
        splits = np.zeros((_DEPTH, 2), dtype=np.int64)
        find_splits(
            self._bins,
            self._bin_counts,
            rows,
            split_gradients.take(rows),
            split_hessians.take(rows),
            self._sample_inputs(),
            _L2_PENALTY,
            splits,
        )
        return splits

    def _sample_rows(self) -> IntArray:
        if len(self._samples) < _SAMPLE_COUNT:
            fraction = min(_ROW_FRACTION, _MAX_SAMPLED_ROWS / self._training_count)
            rows = np.flatnonzero(self._random.random(self._training_count, dtype=np.float32) < fraction)
            self._samples.append(rows.astype(np.uint32))
        return self._samples[self.tree_count % _SAMPLE_COUNT]

    def _sample_inputs(self) -> IntArray:
        input_count = len(self._bins)
        candidate_count = min(max(round(_INPUT_FRACTION * input_count), _MIN_CANDIDATES), _MAX_CANDIDATES)
        return self._random.random((_DEPTH, input_count)).argsort(axis=1)[:, :candidate_count].copy()


def choose_thresholds(values: FloatArray) -> FloatArray:
    """Return up to 255 sorted float32 thresholds between distinct `values`, at about equal numbers of rows."""
    distinct_values, counts = np.unique(values[:: 1 + len(values) // _MAX_QUANTILE_ROWS], return_counts=True)
    indices = np.arange(len(distinct_values) - 1)
    if len(distinct_values) > MAX_BIN_COUNT:
        # Counts are capped, so that a frequent value such as 0 does not take most of the quantiles.
        cumulative_counts = np.minimum(counts, counts.sum() / MAX_BIN_COUNT)[:-1].cumsum()
        levels = np.arange(1, MAX_BIN_COUNT) / MAX_BIN_COUNT
        indices = np.unique(cumulative_counts.searchsorted(levels * cumulative_counts[-1]))
    lower = distinct_values[indices]
    upper = distinct_values[indices + 1]
    with np.errstate(invalid="ignore"):
        midpoints = lower / 2 + upper / 2
    return np.where(midpoints < upper, midpoints, lower)
