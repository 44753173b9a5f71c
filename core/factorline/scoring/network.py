"""A table model that was trained by gradient descent, as it is served."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array, hstack

from factorline.arrays import FloatArray, IntArray, concatenate_ranges, search_sorted
from factorline.artifacts.directory import VersionDirectory
from factorline.artifacts.stored_keys import stored_as, to_stored
from factorline.encoders.layer import GroupLayer, load_layers, save_layers
from factorline.scoring.equations import compute_scores

_MAX_BATCH_ELEMENTS = 2**22
_COMPONENT = "network"
_LAYER_PREFIX = "network-layer-"


def split_by_group(features: csr_array, feature_groups: IntArray, group_count: int) -> csr_array:
    """Spread each row of `features` over `group_count` rows, one for each group's features."""
    row_count = features.shape[0] * group_count
    rows = np.arange(0, row_count, group_count).repeat(np.diff(features.indptr)) + feature_groups[features.indices]
    return csr_array((features.data, (rows, features.indices)), shape=(row_count, features.shape[1]))


def compute_products(features: csr_array) -> tuple[IntArray, IntArray, FloatArray]:
    """For every two features i < j of a row, return the row's index, one key for the pair, and x_i x_j."""
    rows = np.arange(features.shape[0]).repeat(np.diff(features.indptr))
    entries = np.arange(features.nnz)
    later_counts = features.indptr[rows + 1] - entries - 1
    first_entries = entries.repeat(later_counts)
    second_entries = concatenate_ranges(entries + 1, later_counts)
    first_columns = features.indices[first_entries].astype(np.int64)
    second_columns = features.indices[second_entries].astype(np.int64)
    keys = np.minimum(first_columns, second_columns) << 32 | np.maximum(first_columns, second_columns)
    return rows[first_entries], keys, features.data[first_entries] * features.data[second_entries]


def append_products(features: csr_array, pair_keys: IntArray) -> csr_array:
    """Equation 1, polynomial regression, is a linear model over `features` and the products of `pair_keys`."""
    if not len(pair_keys):
        return features
    rows, keys, values = compute_products(features)
    columns, is_known = search_sorted(pair_keys, keys)
    shape = (features.shape[0], len(pair_keys))
    return hstack((features, csr_array((values[is_known], (rows[is_known], columns[is_known])), shape=shape)), "csr")


@dataclass(frozen=True)
class Network:
    table: FloatArray
    """For each feature, its first-order weight for each output, and then its vector."""
    groups: IntArray
    """Each feature's group."""
    group_count: int
    pairs: IntArray
    """The sorted keys of the products that count as further features."""
    weights: dict[str, list[object]]
    """The parameters that belong to no feature, by their names in `equations` and `interactions`."""
    interaction: str
    activation: str
    binary: bool
    cnn_groups: list[int] = stored_as("convolved", default_factory=list)
    """The group of each text column that a CNN encodes."""
    layers: dict[int, GroupLayer] = field(default_factory=dict)
    """By group index. The built-in residual layers are among `weights` instead."""

    @classmethod
    def load(cls, version: VersionDirectory) -> Self:
        return replace(version.read_component(_COMPONENT, cls), layers=load_layers(version, _LAYER_PREFIX))

    def save(self, version: VersionDirectory) -> None:
        values = to_stored(self)
        del values["layers"]  # Each is a component of its own kind.
        version.write_values(_COMPONENT, values)
        save_layers(version, _LAYER_PREFIX, self.layers)

    @cached_property
    def arrays(self) -> dict[str, FloatArray]:
        return {name: np.array(values, dtype=np.float32) for name, values in self.weights.items()}

    @property
    def output_width(self) -> int:
        return len(self.weights["bias"])

    def compute_sums(self, features: csr_array, cnn_outputs: Sequence[FloatArray]) -> FloatArray:
        """Return the first-order terms and the pooled vector of each row and group."""
        sums = split_by_group(append_products(features, self.pairs), self.groups, self.group_count) @ self.table
        sums = sums.reshape(-1, self.group_count, self.table.shape[1])
        for group_index, outputs in zip(self.cnn_groups, cnn_outputs, strict=True):
            sums[:, group_index] += outputs
        return sums

    def predict(self, features: csr_array, *cnn_outputs: FloatArray) -> FloatArray:
        """Return a number or the probability of yes for each row, or rows by classes of probabilities."""
        max_row_size = int(np.diff(features.indptr).max(initial=0))
        elements_per_row = max(self.group_count * self.table.shape[1], max_row_size**2 if len(self.pairs) else 0)
        batch_size = max(1, _MAX_BATCH_ELEMENTS // elements_per_row)
        if features.shape[0] > batch_size:
            batches = (slice(start, start + batch_size) for start in range(0, features.shape[0], batch_size))
            return np.concatenate(
                [self.predict(features[batch], *(outputs[batch] for outputs in cnn_outputs)) for batch in batches]
            )
        sums = self.compute_sums(features, cnn_outputs)
        scores = compute_scores(sums, self.arrays, self.layers, self.interaction, self.activation)
        if self.output_width > 1:
            exponentials = np.exp(scores - scores.max(axis=1, keepdims=True))
            return exponentials / exponentials.sum(axis=1, keepdims=True)
        return np.exp(-np.logaddexp(0, -scores)) if self.binary else scores
