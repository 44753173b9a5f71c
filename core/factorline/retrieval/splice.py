"""Replace a few rows of sorted lists and arrays, for the cost of copying them.

Rows that live edits add are ordered by key, not by arrival. The same edits therefore give the same arrays and break
ties the same way, however they were ordered or batched.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from factorline.arrays import IntArray, find_run_offsets

T = TypeVar("T")
IndexRemapper = Callable[[IntArray], IntArray]
"""Maps indices of one `IdMap` to those of the same keys in a later one."""


class IdMap(Mapping[str, int]):
    """The keys of `fixed` keep their indices, and the sorted `added` keys count up from `first_added_index`."""

    def __init__(self, fixed: Mapping[str, int], first_added_index: int, added: list[str]) -> None:
        self._fixed = fixed
        self._first_added_index = first_added_index
        self.added = added

    def get(self, key: str, default: Any = None) -> Any:
        index = self._fixed.get(key)
        if index is not None:
            return index
        offset = bisect_left(self.added, key)
        if offset < len(self.added) and self.added[offset] == key:
            return self._first_added_index + offset
        return default

    def __getitem__(self, key: str) -> int:
        index = self.get(key)
        if index is None:
            raise KeyError(key)
        return int(index)

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self.get(key) is not None

    def __iter__(self) -> Iterator[str]:
        return chain(self._fixed, self.added)

    def __len__(self) -> int:
        return len(self._fixed) + len(self.added)

    def get_indices(self, keys: Iterable[str]) -> IntArray:
        return np.fromiter(map(self.get, keys), np.int64)

    def add_keys(self, keys: Iterable[str]) -> tuple["IdMap", IndexRemapper]:
        """Return a map that also has `keys`, and the function from this map's indices to the new map's."""
        new_keys = sorted({key for key in keys if key not in self})
        offsets = np.array([bisect_left(self.added, key) for key in new_keys], dtype=np.int64)
        insertion_indices = self._first_added_index + offsets
        added = sorted(self.added + new_keys) if new_keys else self.added
        id_map = IdMap(self._fixed, self._first_added_index, added)
        return id_map, lambda indices: indices + insertion_indices.searchsorted(indices, "right")


class Splice:
    """An update of rows with the sorted `old_keys`: remove those of `removed_keys`, and insert those of `new_keys`.

    `new_keys` is a sorted subset of `removed_keys`.
    """

    def __init__(self, old_keys: IntArray, removed_keys: IntArray, new_keys: IntArray) -> None:
        retained_rows = np.isin(old_keys, removed_keys, invert=True).nonzero()[0]
        new_rows = len(old_keys) + np.arange(len(new_keys))
        self.order = np.insert(retained_rows, old_keys[retained_rows].searchsorted(new_keys), new_rows)
        """The source of each resulting row, as an index into the old rows followed by the new rows."""
        self.keys = np.concatenate((old_keys, new_keys))[self.order]
        self._source_count = len(old_keys) + len(new_keys)
        # A run is a range of consecutive source rows that are all old or all new.
        shifts = self.order - np.arange(len(self.order))
        run_offsets = find_run_offsets(2 * shifts + (self.order >= len(old_keys)))
        run_starts = self.order[run_offsets[:-1]].tolist()
        self._runs = list(zip(run_starts, np.diff(run_offsets).tolist(), strict=True))

    def compute_new_indices(self) -> IntArray:
        """Return the inverse of `order`, with -1 for a removed row."""
        new_indices = np.full(self._source_count, -1)
        new_indices[self.order] = np.arange(len(self.order))
        return new_indices

    def apply_to_array(self, old_rows: NDArray[Any], new_rows: NDArray[Any]) -> NDArray[Any]:
        return np.concatenate([new_rows[:0], *self._iterate_runs(old_rows, new_rows)])

    def apply_to_list(self, old_rows: Sequence[T], new_rows: Sequence[T]) -> list[T]:
        rows: list[T] = []
        for run in self._iterate_runs(old_rows, new_rows):
            rows += run
        return rows

    def _iterate_runs(self, old_rows: Any, new_rows: Any) -> Iterator[Any]:
        old_count = len(old_rows)
        for start, length in self._runs:
            if start < old_count:
                yield old_rows[start : start + length]
            else:
                yield new_rows[start - old_count : start - old_count + length]
