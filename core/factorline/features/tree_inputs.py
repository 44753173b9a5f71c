"""Derive the dense inputs of decision trees from the sparse feature matrix, so that a row is parsed only once."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import FloatArray, IntArray, search_sorted


@dataclass(frozen=True)
class DenseProjection:
    """Sums each feature, times its entry in `feature_values`, into one slot.

    With a number's knots as the values, the slot is that number again. With a category's feature indices as the
    values, it is the index of the row's category.
    """

    feature_slots: IntArray
    """(features,) Unused features have the slot `len(slot_offsets)`."""
    feature_values: FloatArray
    """(features,) NaN for the feature of a blank number."""
    slot_offsets: FloatArray
    """(slots,) Added last. Centred knots keep their precision when they are multiplied by float32 weights."""

    def project_rows(self, x: csr_array) -> FloatArray:
        """Return the values of the slots, as (slots, rows)."""
        row_count = x.shape[0]
        slot_count = len(self.slot_offsets)
        cells = self.feature_slots.take(x.indices) * row_count
        cells += np.arange(row_count).repeat(x.indptr[1:] - x.indptr[:-1])
        sums = np.bincount(cells, self.feature_values.take(x.indices) * x.data, (slot_count + 1) * row_count)
        return sums.reshape(slot_count + 1, row_count)[:-1] + self.slot_offsets[:, None]


@dataclass(frozen=True)
class TreeInputs(DenseProjection):
    """The numeric slots, then ratios and differences of correlated numbers, then target statistics."""

    numeric_count: int
    """The slots from this index on hold categories."""
    ratio_slots: IntArray
    """(2, ratios) The numerators and the denominators."""
    difference_slots: IntArray
    """(2, differences) Each input is the first slot minus its entry in `difference_slopes` times the second."""
    difference_slopes: FloatArray
    code_scales: FloatArray
    """(slots, 2) A slope and an intercept that map a slot to a range of integer codes that no other slot shares."""
    key_slots: IntArray
    """(2, key slots) The pairs of slots whose codes have statistics. A single slot is paired with itself."""
    keys: IntArray
    """The sorted `compute_keys` of the training rows."""
    statistics: FloatArray
    """(keys, statistics) The shrunken means of the centred target, then the row count. An unseen key has zeros."""

    def compute_inputs(self, x: csr_array) -> FloatArray:
        """Return float32 inputs, as (inputs, rows)."""
        slots = self.project_rows(x)
        numeric_inputs = self.compute_numeric_inputs(slots)
        if not self.key_slots.size:
            return numeric_inputs
        indices, is_known = search_sorted(self.keys, self.compute_keys(slots).ravel())
        statistics = self.statistics.take(indices, axis=0, mode="clip") * is_known[:, None]
        statistic_count = statistics.shape[1] * self.key_slots.shape[1]
        return np.concatenate((numeric_inputs, statistics.T.reshape(statistic_count, x.shape[0])))

    def remove_statistics(self, feature_indices: IntArray) -> Self:
        """Return a copy without the keys, single or paired, of the categories' `feature_indices`, or else `self`."""
        codes = feature_indices + 1
        keep_mask = ~np.isin(self.keys >> 32, codes) & ~np.isin(self.keys & 0xFFFFFFFF, codes)
        if keep_mask.all():
            return self
        if keep_mask.any():
            return replace(self, keys=self.keys[keep_mask], statistics=self.statistics[keep_mask])
        # A search needs at least one key.
        return replace(self, keys=np.zeros_like(self.keys[:1]), statistics=np.zeros_like(self.statistics[:1]))

    def compute_numeric_inputs(self, slots: FloatArray) -> FloatArray:
        blocks = [slots[: self.numeric_count]]
        with np.errstate(all="ignore"):
            if self.ratio_slots.size:
                numerators, denominators = slots.take(self.ratio_slots, axis=0)
                blocks.append(numerators / denominators)
            if self.difference_slots.size:
                first, second = slots.take(self.difference_slots, axis=0)
                blocks.append(first - self.difference_slopes[:, None] * second)
            return np.concatenate(blocks, dtype=np.float32)

    def compute_codes(self, slots: FloatArray, slot_indices: IntArray) -> IntArray:
        """Return the codes of `slot_indices` by row: from a category's feature index, or a number's cell in a grid.

        A blank number has the code 0.
        """
        scales = self.code_scales.take(slot_indices, axis=0)
        return np.fmax(slots.take(slot_indices, axis=0) * scales[..., :1] + scales[..., 1:], 0).astype(np.int64)

    def compute_keys(self, slots: FloatArray) -> IntArray:
        """Return (key slots, rows) of integers. A key holds an id's feature index, and not the id."""
        codes = self.compute_codes(slots, self.key_slots)
        return codes[0] << 32 | codes[1]
