"""An ensemble of oblivious decision trees, evaluated with a few array operations for any number of rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from factorline.arrays import FloatArray, IntArray

_MAX_BLOCK_LEAVES = 1 << 17
"""Rows are scored in blocks that select about this many leaf values, which fit in the CPU cache."""


@dataclass(frozen=True)
class ObliviousTrees:
    """All nodes of one level of a tree share a split, so a row's leaf index is the bits of the tree's splits."""

    split_inputs: IntArray
    """(splits,) A split is true if this input is greater than its threshold. It is false for NaN."""
    thresholds: FloatArray
    """(splits,)"""
    tree_splits: IntArray
    """(depth, trees) Indices of splits. The split of level d sets bit d of the leaf index."""
    leaves: FloatArray
    """(trees, 2 ** depth, outputs)"""
    bias: FloatArray
    """(outputs,)"""

    def compute_scores(self, inputs: FloatArray) -> FloatArray:
        """Return the sum of the bias and the trees' leaves, as (rows, outputs). `inputs` is (inputs, rows)."""
        tree_count, _, output_width = self.leaves.shape
        row_count = inputs.shape[1]
        rows_per_block = max(32, _MAX_BLOCK_LEAVES // (tree_count * output_width))
        scores = np.empty((row_count, output_width))
        for start in range(0, row_count, rows_per_block):
            block = slice(start, start + rows_per_block)
            scores[block] = self._sum_leaves(inputs[:, block])
        return scores + self.bias

    def _sum_leaves(self, inputs: FloatArray) -> FloatArray:
        conditions = inputs.take(self.split_inputs, axis=0) > self.thresholds[:, None]
        bits = conditions.view(np.uint8).take(self.tree_splits, axis=0)
        bits *= self._bit_values
        leaf_indices = np.bitwise_or.reduce(bits, axis=0) + self._tree_offsets
        leaves = self.leaves.reshape(-1, len(self.bias)).take(leaf_indices, axis=0)
        # In float64, the order of the sum, which varies with the number of rows, does not show in the result.
        return leaves.sum(axis=0, dtype=np.float64)

    @cached_property
    def _bit_values(self) -> IntArray:
        return (1 << np.arange(len(self.tree_splits), dtype=np.uint8))[:, None, None]

    @cached_property
    def _tree_offsets(self) -> IntArray:
        tree_count, leaf_count, _ = self.leaves.shape
        return np.arange(tree_count)[:, None] * leaf_count
