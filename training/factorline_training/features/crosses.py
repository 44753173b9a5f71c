"""Select feature crosses: pairs of featurizers that are informative only together, such as month and day.

A factorization machine models pairwise interactions. With such a pair as one feature, it also models how that day
interacts with the hour.
"""

from itertools import combinations

import numpy as np

from factorline.arrays import FloatArray, IntArray

MAX_CELL_COUNT = 2000
MAX_FEATURIZER_COUNT = 32
MAX_CROSS_COUNT = 3
_MAX_ROW_COUNT = 100_000
_MIN_ROWS_PER_CELL = 20
_SHRINKAGE = 20.0
_MIN_ERROR_REDUCTION = 0.005
_BACKFITTING_PASSES = 3


def find_crosses(codes: dict[int, IntArray], sizes: list[int], y: FloatArray) -> list[tuple[int, int]]:
    """Greedily select the pairs whose leave-one-out cell means most reduce an additive model's squared error.

    Args:
        codes: For each eligible featurizer's index, the largest feature of each row.
        sizes: The number of features of each featurizer.
        y: The target of each row.
    """
    stride = 1 + len(y) // _MAX_ROW_COUNT
    smallest = sorted(codes, key=sizes.__getitem__)[:MAX_FEATURIZER_COUNT]
    codes = {
        index: codes[index][::stride].astype(np.intp) for index in sorted(smallest) if sizes[index] <= MAX_CELL_COUNT
    }
    residuals = y[::stride] - y.mean()
    for row_codes in [*codes.values()] * _BACKFITTING_PASSES:
        residuals -= (np.bincount(row_codes, residuals) / (np.bincount(row_codes) + _SHRINKAGE))[row_codes]

    def compute_cell_means(pair: tuple[int, int]) -> FloatArray:
        """Return, for each row, the shrunken mean residual of the other rows in its cell."""
        first, second = pair
        cells = codes[first] * sizes[second] + codes[second]
        return (np.bincount(cells, residuals)[cells] - residuals) / (np.bincount(cells)[cells] - 1 + _SHRINKAGE)

    def compute_error_reduction(pair: tuple[int, int]) -> float:
        remaining_error = np.square(residuals - compute_cell_means(pair)).sum()
        return float(1 - remaining_error / (np.square(residuals).sum() + 1e-20))

    max_cell_count = min(MAX_CELL_COUNT, len(y) // _MIN_ROWS_PER_CELL)
    candidates = [pair for pair in combinations(codes, 2) if sizes[pair[0]] * sizes[pair[1]] <= max_cell_count]
    crosses: list[tuple[int, int]] = []
    while len(crosses) < MAX_CROSS_COUNT:
        reductions = {pair: compute_error_reduction(pair) for pair in candidates if pair not in crosses}
        candidates = [pair for pair, reduction in reductions.items() if reduction > _MIN_ERROR_REDUCTION]
        if not candidates:
            break
        crosses.append(max(candidates, key=reductions.__getitem__))
        residuals -= compute_cell_means(crosses[-1])
    return crosses
