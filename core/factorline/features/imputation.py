"""Replace the features of unknown cells by those of a reference value, or of a value that other numbers imply."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import BoolArray, FloatArray, IntArray
from factorline.features.tree_inputs import DenseProjection

IMPUTER_COMPONENT = "imputer"


@dataclass(frozen=True)
class Imputer:
    """A block is the features of one featurizer or cross. A position is a feature index, or lies between two knots'."""

    block_offsets: IntArray
    """(blocks + 1,) The first feature of each block, and the total."""
    block_columns: IntArray
    """(2, blocks) The indices of the columns that each block reads. A featurizer has the same one twice."""
    reference_positions: FloatArray
    """(blocks,) The position that stands for an unknown value, or -1 for no feature."""
    correlated_blocks: IntArray
    """Numbers whose positions are modelled as jointly Gaussian, with their reference positions as the mean."""
    precision: FloatArray
    """The inverse covariance of `correlated_blocks`."""

    def impute_rows(self, x: csr_array, unknown_mask: BoolArray) -> csr_array:
        """Return `x` with new features for the cells of `unknown_mask`, which is (rows, columns)."""
        block_mask = unknown_mask[:, self.block_columns[0]] | unknown_mask[:, self.block_columns[1]]
        positions = np.where(block_mask, self.reference_positions, -1.0)
        correlated_mask = block_mask[:, self.correlated_blocks]
        if correlated_mask.any():
            positions[:, self.correlated_blocks] = np.where(
                correlated_mask, self._infer_positions(x, correlated_mask), -1
            )
        new_rows, blocks = (positions >= 0).nonzero()
        fractions, lower_features = np.modf(positions[new_rows, blocks])
        has_upper = fractions > 0
        entry_rows = np.arange(x.shape[0]).repeat(np.diff(x.indptr))
        is_known = ~block_mask[entry_rows, self._feature_blocks.take(x.indices)]
        rows = np.concatenate((entry_rows[is_known], new_rows, new_rows[has_upper]))
        indices = np.concatenate((x.indices[is_known], lower_features, lower_features[has_upper] + 1)).astype(np.int32)
        values = np.concatenate((x.data[is_known], 1 - fractions, fractions[has_upper]), dtype=np.float32)
        order = rows.argsort(kind="stable")
        indptr = rows[order].searchsorted(np.arange(x.shape[0] + 1)).astype(np.int32)
        return csr_array((values[order], indices[order], indptr), shape=x.shape)

    def compute_deviations(self, x: csr_array) -> FloatArray:
        """Return (rows, correlated blocks) of positions minus their references. A blank is NaN."""
        return self._projection.project_rows(x).T

    def _infer_positions(self, x: csr_array, unknown_mask: BoolArray) -> FloatArray:
        """Return the conditional means of the correlated blocks, given those that are neither unknown nor blank."""
        deviations = self.compute_deviations(x)
        missing_mask = unknown_mask | np.isnan(deviations)
        # The equation of a missing value sets its row of precision times deviations to 0. A known value stays.
        systems = np.where(missing_mask[:, :, None], self.precision, np.eye(len(self.precision)))
        deviations = np.linalg.solve(systems, np.where(missing_mask, 0, deviations)[:, :, None])[:, :, 0]
        blocks = self.correlated_blocks
        last_knots = self.block_offsets[blocks + 1] - 2
        return (self.reference_positions[blocks] + deviations).clip(self.block_offsets[blocks], last_knots)

    @cached_property
    def _feature_blocks(self) -> IntArray:
        return np.arange(len(self.reference_positions), dtype=np.int32).repeat(np.diff(self.block_offsets))

    @cached_property
    def _projection(self) -> DenseProjection:
        block_slots = np.full(len(self.reference_positions), len(self.correlated_blocks))
        block_slots[self.correlated_blocks] = np.arange(len(self.correlated_blocks))
        feature_values = np.arange(self.block_offsets[-1]) - self.reference_positions[self._feature_blocks]
        feature_values[self.block_offsets[self.correlated_blocks + 1] - 1] = np.nan
        return DenseProjection(block_slots[self._feature_blocks], feature_values, np.zeros(len(self.correlated_blocks)))
