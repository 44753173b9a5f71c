"""The compiled loops of tree growth. They release the GIL, so that two boosters can run in parallel."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from factorline.arrays import FloatArray, IntArray

MAX_BIN_COUNT = 256


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def find_splits(
    bins: NDArray[np.uint8],
    bin_counts: IntArray,
    rows: IntArray,
    gradients: FloatArray,
    hessians: FloatArray,
    candidates: IntArray,
    l2_penalty: float,
    splits: IntArray,
) -> None:
    """Choose, level by level, the split with the largest Newton gain summed over all nodes of the level.

    Args:
        bins: (inputs, all rows) Each row's bin.
        bin_counts: The number of bins of each input.
        rows: The sampled rows.
        gradients: One for each of `rows`.
        hessians: One for each of `rows`.
        candidates: (depth, candidates) The inputs that each level may split on.
        l2_penalty: Added to each node's Hessian.
        splits: (depth, 2) Receives each level's input and bin. Rows in a higher bin go to the right.
    """
    depth = len(splits)
    penalty = np.float32(l2_penalty)
    nodes = np.zeros(len(rows), np.uint32)
    gradient_sums = np.zeros(MAX_BIN_COUNT << (depth - 1), np.float32)
    hessian_sums = np.zeros(MAX_BIN_COUNT << (depth - 1), np.float32)
    for level in range(depth):
        node_count = 1 << level
        best_gain = -1.0
        for input_index in candidates[level]:
            row_bins = bins[input_index]
            bin_count = bin_counts[input_index]
            for cell in range(bin_count * node_count):
                gradient_sums[cell] = 0
                hessian_sums[cell] = 0
            for index in range(len(rows)):
                row_cell = np.uint32((row_bins[rows[index]] << level) + nodes[index])
                gradient_sums[row_cell] += gradients[index]
                hessian_sums[row_cell] += hessians[index]
            gain, bin_index = _scan_histograms(gradient_sums, hessian_sums, bin_count, node_count, penalty)
            if gain > best_gain:
                best_gain = gain
                splits[level, 0] = input_index
                splits[level, 1] = bin_index
        row_bins = bins[splits[level, 0]]
        bin_index = splits[level, 1]
        for index in range(len(rows)):
            nodes[index] += (row_bins[rows[index]] > bin_index) << level


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _scan_histograms(
    gradients: FloatArray, hessians: FloatArray, bin_count: int, node_count: int, penalty: np.float32
) -> tuple[float, int]:
    """Return the best gain and its bin. The histograms are flattened (bins, nodes), and become cumulative."""
    last = np.uint64((bin_count - 1) * node_count)  # Unsigned indices need no wraparound check, so loops vectorize.
    width = np.uint64(node_count)
    for cell in range(last):
        gradients[cell + width] += gradients[cell]
        hessians[cell + width] += hessians[cell]
    best_gain = -1.0
    best_bin = 0
    for bin_index in range(bin_count - 1):
        start = np.uint64(bin_index * node_count)
        gain = np.float32(0)
        for node in range(width):
            left_gradient = gradients[start + node]
            right_gradient = gradients[last + node] - left_gradient
            left_hessian = hessians[start + node]
            right_hessian = hessians[last + node] - left_hessian
            gain += left_gradient * left_gradient / (left_hessian + penalty)
            gain += right_gradient * right_gradient / (right_hessian + penalty)
        if gain > best_gain:
            best_gain = float(gain)
            best_bin = bin_index
    return best_gain, best_bin


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def add_tree(
    bins: NDArray[np.uint8],
    splits: IntArray,
    gradients: FloatArray,
    hessians: FloatArray,
    l2_penalty: float,
    learning_rate: float,
    leaves: FloatArray,
    scores: FloatArray,
) -> None:
    """Set `leaves` (leaves, outputs) to a shrunken Newton step, and add them to `scores` (outputs, all rows).

    `gradients` and `hessians` are (outputs, training rows). The training rows come first in `bins` and `scores`.
    """
    row_count = bins.shape[1]
    row_leaves = np.zeros(row_count, np.uint8)
    for level in range(len(splits)):
        row_bins = bins[splits[level, 0]]
        bin_index = np.uint8(splits[level, 1])
        bit = np.uint8(1 << level)
        for row in range(row_count):
            row_leaves[row] |= bit if row_bins[row] > bin_index else np.uint8(0)
    sums = np.zeros((len(leaves), 2))
    for output in range(len(scores)):
        sums[:] = 0
        for row in range(gradients.shape[1]):
            sums[row_leaves[row], 0] += gradients[output, row]
            sums[row_leaves[row], 1] += hessians[output, row]
        for leaf in range(len(leaves)):
            leaves[leaf, output] = -learning_rate * sums[leaf, 0] / (sums[leaf, 1] + l2_penalty)
        for row in range(row_count):
            scores[output, row] += leaves[row_leaves[row], output]
