"""Operations on sorted and ragged arrays. Each has little overhead, so one code path serves any number of rows."""

from collections.abc import Iterator, Sequence, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.floating[Any]]
IntArray = NDArray[np.integer[Any]]
BoolArray = NDArray[np.bool_]
NamedArrays = dict[str, NDArray[Any]]

EMPTY_INDICES = np.zeros(0, dtype=np.int64)
EMPTY_WEIGHTS = np.zeros(0, dtype=np.float32)

CANDIDATE_BITS = 26
"""A (query, candidate) pair is packed into one integer, with the candidate index in this many low bits."""
CANDIDATE_MASK = (1 << CANDIDATE_BITS) - 1
_MIN_KEYS_TO_SORT = 200


def find_run_offsets(sorted_values: IntArray) -> IntArray:
    """Return the offset of each run of equal values in `sorted_values`, followed by the array's length."""
    is_boundary = np.empty(len(sorted_values) + 1, dtype=bool)
    is_boundary[0] = is_boundary[-1] = True
    np.not_equal(sorted_values[1:], sorted_values[:-1], out=is_boundary[1:-1])
    return is_boundary.nonzero()[0]


def concatenate_ranges(starts: IntArray, lengths: IntArray) -> IntArray:
    """Return the concatenation of `arange(start, start + length)` over `starts` and `lengths`."""
    shifts = (starts + lengths - lengths.cumsum()).repeat(lengths)
    return shifts + np.arange(len(shifts))


def search_sorted(sorted_values: IntArray, keys: IntArray) -> tuple[IntArray, BoolArray]:
    """Return the insertion index of each of `keys` in the non-empty `sorted_values`, and whether it is present."""
    if keys.ndim > 1 or min(len(keys), len(sorted_values)) < _MIN_KEYS_TO_SORT:
        indices = sorted_values.searchsorted(keys)
    else:  # Searching for sorted keys lets the CPU predict the branches.
        order = keys.argsort()
        indices = np.empty(len(keys), dtype=np.intp)
        indices[order] = sorted_values.searchsorted(keys[order])
    return indices, sorted_values.take(indices, mode="clip") == keys


def get_sparse_values(columns: IntArray, values: FloatArray, query_columns: IntArray) -> FloatArray:
    """Return the entries at `query_columns` of the sparse vector with sorted `columns` and their `values`."""
    if not len(columns):
        return np.zeros(len(query_columns))
    indices = columns.searchsorted(query_columns)
    return values.take(indices, mode="clip") * (columns.take(indices, mode="clip") == query_columns)


def sort_with_order(keys: IntArray) -> tuple[IntArray, IntArray]:
    """Return the non-negative `keys` sorted, and their stable order.

    Packing each key and its index into one integer is five times as fast as `argsort`.
    """
    index_bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + index_bits > 63:
        order = keys.argsort(kind="stable")
        return keys[order], order
    packed = keys.astype(np.int64, copy=False) << index_bits
    packed |= np.arange(len(keys))
    packed.sort()
    return packed >> index_bits, packed & ((1 << index_bits) - 1)


def find_unique(keys: IntArray) -> tuple[IntArray, IntArray]:
    """Return `np.unique(keys, return_inverse=True)` for non-negative `keys`, in a third of its time."""
    sorted_keys, order = sort_with_order(keys)
    offsets = find_run_offsets(sorted_keys)
    inverse = np.empty_like(order)
    inverse[order] = np.arange(len(offsets) - 1).repeat(offsets[1:] - offsets[:-1])
    return sorted_keys[offsets[:-1]], inverse


def merge_indices(*arrays: IntArray) -> IntArray:
    """Return the sorted union of `arrays`. For short ones, it takes a fifth of the time of `np.union1d`."""
    values = np.concatenate(arrays)
    values.sort()
    return values[find_run_offsets(values)[:-1]]


def argsort_by_row_and_score(rows: IntArray, scores: FloatArray) -> IntArray:
    """Return the stable order by ascending `rows`, then by descending float32 `scores`."""
    bits = scores.view(np.int32)
    # With all bits but the sign inverted in negative numbers, the integers sort as the floats do.
    descending_keys = 0x7FFFFFFF - (bits ^ ((bits >> 31) & 0x7FFFFFFF)).astype(np.int64)
    return sort_with_order((rows.astype(np.int64, copy=False) << 32) + descending_keys)[1]


def select_top_indices(scores: FloatArray, top: int) -> IntArray:
    """Return the indices of the `top` highest `scores` above minus infinity, best first. Ties go to the lower index."""
    cutoff = np.partition(scores, -top)[-top] if top < len(scores) else -np.inf
    indices = (scores >= cutoff if cutoff > -np.inf else scores > cutoff).nonzero()[0]
    return indices[np.argsort(-scores[indices], kind="stable")[:top]]


def normalize_vectors(vectors: FloatArray) -> FloatArray:
    return vectors / np.sqrt(np.vecdot(vectors, vectors) + 1e-12)[..., None]


def iterate_batches(items: Sequence[Sized], max_count: int, max_total_length: int) -> Iterator[slice]:
    """Slice `items` into batches of at most `max_count` items and `max_total_length`, to bound working memory."""
    start = 0
    total_length = 0
    for index, item in enumerate(items):
        if index > start and (index - start == max_count or total_length + len(item) > max_total_length):
            yield slice(start, index)
            start = index
            total_length = 0
        total_length += len(item)
    if items:
        yield slice(start, len(items))
