"""Live edits of a catalogue, laid over a version's read-only index."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Generic, Self, TypeVar

import numpy as np

from factorline.arrays import EMPTY_INDICES, IntArray
from factorline.retrieval.splice import IdMap, IndexRemapper, Splice

EntryT = TypeVar("EntryT")
SegmentT = TypeVar("SegmentT")


@dataclass(frozen=True)
class CatalogOverlay(Generic[EntryT, SegmentT]):
    """Which candidates are added, hidden or outdated, and a small segment that scores those the index cannot.

    The version's candidates keep their indices, and added ones follow in the order of their ids. Every array of
    indices is sorted. A task defines what an entry and a segment hold. An edit returns a new overlay, so requests
    that use the previous one are not affected.
    """

    id_map: IdMap
    indexed_count: int
    """The number of candidates in the version's index."""
    entries: dict[str, EntryT] = field(default_factory=dict)
    """The latest edit of each edited id."""
    hidden: IntArray = field(default_factory=lambda: EMPTY_INDICES)
    """The candidates that no ranking returns."""
    stale: IntArray = field(default_factory=lambda: EMPTY_INDICES)
    """The version's candidates whose score in the index is outdated. Only the segment scores them."""
    segment: SegmentT | None = None
    segment_indices: IntArray = field(default_factory=lambda: EMPTY_INDICES)
    """The candidate of each row of `segment`."""

    @classmethod
    def from_indices(cls, indices_by_id: Mapping[str, int], indexed_count: int, hidden: Collection[int] = ()) -> Self:
        """Return the overlay of a version without live edits. `hidden` holds the candidates that the version hides."""
        hidden_indices = np.array(sorted(hidden), dtype=np.int64)
        return cls(IdMap(indices_by_id, indexed_count, []), indexed_count, hidden=hidden_indices)

    @property
    def size(self) -> int:
        """The number of candidates, including the added and the hidden ones."""
        return self.indexed_count + len(self.id_map.added)

    @cached_property
    def masked(self) -> IntArray:
        """The candidates that the index must not return: the hidden and the stale ones."""
        return np.union1d(self.hidden[self.hidden < self.indexed_count], self.stale)

    def is_hidden(self, index: int) -> bool:
        return _find_index(self.hidden, index) is not None

    def find_segment_row(self, index: int) -> int | None:
        """Return the row of candidate `index` in the segment, or None if the segment does not score it."""
        return _find_index(self.segment_indices, index)

    def apply_edits(
        self, entries: Mapping[str, EntryT], hidden_ids: Collection[str], stale_ids: Collection[str]
    ) -> tuple[Self, IndexRemapper]:
        """Return the overlay in which `entries` replace the earlier edits of their ids, and the map to its indices.

        `hidden_ids` and `stale_ids` are subsets of the ids of `entries`. The other ids of `entries` become visible
        and current. The segment keeps its rows, and the caller updates those of the edited ids.
        """
        id_map, remap_indices = self.id_map.add_keys(entries)
        edited_indices = id_map.get_indices(entries)

        def update_indices(old_indices: IntArray, member_ids: Collection[str]) -> IntArray:
            return Splice(remap_indices(old_indices), edited_indices, np.sort(id_map.get_indices(member_ids))).keys

        overlay = replace(
            self,
            id_map=id_map,
            entries=self.entries | dict(entries),
            hidden=update_indices(self.hidden, hidden_ids),
            stale=update_indices(self.stale, stale_ids),
            segment_indices=remap_indices(self.segment_indices),
        )
        return overlay, remap_indices


def _find_index(sorted_values: IntArray, value: int) -> int | None:
    if not len(sorted_values):
        return None
    index = int(sorted_values.searchsorted(value))
    return index if index < len(sorted_values) and sorted_values[index] == value else None
