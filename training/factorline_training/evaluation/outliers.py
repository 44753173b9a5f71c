"""Find the few target values that lie far outside all others, such as a number with two zeros too many."""

from collections.abc import Callable

import numpy as np

from factorline.arrays import EMPTY_INDICES, FloatArray, IntArray

_MAX_SHARE = 0.01
"""More rows than this are a part of the data, which the gate has to evaluate."""
_MAX_NAMED = 5
_TAIL_SIZE = 20
_MIN_GAP = 3.0
"""An outlier is at least this many times as far off as the farthest of the other values."""
_MAX_TAIL_SPACINGS = 7.0
"""In a Pareto tail, a spacing exceeds this many times the mean spacing with a probability of about 0.1%."""
_MIN_ERROR_SHARE = 0.02
"""A value whose squared deviation is a smaller share of all others' does no harm."""


def find_outliers(deviations: FloatArray) -> IntArray:
    """The sorted indices of the few deviations that a gap separates from all others.

    The gap is weighed against the spacings of the next largest values, as in Hill's estimator of a tail's index.
    So the tail of a heavy-tailed target, in which wide gaps are usual, is left alone.
    """
    magnitudes = np.abs(deviations)
    max_count = max(1, int(_MAX_SHARE * len(magnitudes)))
    order = np.argsort(-magnitudes, kind="stable")[: max_count + _TAIL_SIZE + 1]
    largest = magnitudes[order]
    logarithms = np.log(largest[largest > 0])
    for count in range(min(max_count, len(logarithms) - _TAIL_SIZE - 1), 0, -1):
        gap = logarithms[count - 1] - logarithms[count]
        if gap < np.log(_MIN_GAP):
            continue
        tail = logarithms[count : count + _TAIL_SIZE + 1]
        mean_spacing = (tail[:-1] - tail[-1]).mean()
        other_error = np.square(np.delete(magnitudes, order[:count])).sum()
        if gap > _MAX_TAIL_SPACINGS * mean_spacing and largest[count - 1] ** 2 > _MIN_ERROR_SHARE * other_error:
            return np.sort(order[:count])
    return EMPTY_INDICES


def describe_outliers(column: str, values: FloatArray, outliers: IntArray, locate_row: Callable[[int], str]) -> str:
    """The notice for the `outliers` among `values`. `locate_row` tells where the row with an index is."""
    others = np.delete(values, outliers)
    named = [f"{values[row]:,.10g} ({locate_row(row)})" for row in outliers[:_MAX_NAMED].tolist()]
    if len(outliers) > _MAX_NAMED:
        named.append(f"and {len(outliers) - _MAX_NAMED:,} more")
    return (
        f"Left out {len(outliers):,} of {len(values):,} values of {column!r} as outliers, since the others run from "
        f"{others.min():,.10g} to {others.max():,.10g}: {'; '.join(named)}. Correct or withdraw them."
    )
