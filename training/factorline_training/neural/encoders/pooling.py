"""Pool the features of a ranker's group into one vector per row. Dropout is off if `random` is None."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from factorline.arrays import FloatArray
from factorline_training.neural.parameters import EmbeddingTable, to_device
from factorline_training.sparse import CsrArrays, compute_row_norms, drop_entries
from factorline_training.specs import GroupSpec


@dataclass(frozen=True)
class GroupPooling:
    """Pools one group. `ResidentRanker` computes the same from features that are already on the device."""

    group: GroupSpec
    tables: Mapping[str, EmbeddingTable]
    device: torch.device

    def pool_features(self, features: csr_array | FloatArray, random: np.random.Generator | None) -> Tensor:
        return _POOLING_METHODS[self.group.encoder](self, features, random)

    def _pool_bag(self, features: csr_array, random: np.random.Generator | None) -> Tensor:
        """Return a weighted sum of table rows, which serves ids, sets and texts alike. The input has unit norm."""
        table = self.tables[self.group.table]
        scales = self.group.weight / np.maximum(compute_row_norms(features, table.lengths), 1e-6)
        values = features.data * scales.repeat(np.diff(features.indptr))
        scaled_features = CsrArrays(values, features.indices, features.indptr)
        return table.sum_features(drop_entries(scaled_features, self.group.dropout, random), random)

    def _pool_ids(self, features: csr_array, random: np.random.Generator | None) -> Tensor:
        """Return one table row per row of `features`, which holds a distinct id with the value 1, or 0 to omit it."""
        vectors = self.tables[self.group.table].read_rows(features.indices)
        weights = features.data * np.float32(self.group.weight)
        if random is not None and self.group.dropout:
            weights *= random.random(len(weights)) >= self.group.dropout
        return vectors if (weights == 1).all() else vectors * to_device(weights, self.device)[:, None]

    def _pool_dense(self, features: FloatArray, random: np.random.Generator | None) -> Tensor:
        """Return the given vectors. A linear layer on top of a pretrained encoder's vectors only overfitted."""
        scale = np.float32(self.group.weight)
        if random is not None and self.group.dropout:
            features = features * (random.random(features.shape, dtype=np.float32) >= self.group.dropout)
            scale /= 1 - self.group.dropout
        return to_device(features * scale, self.device)


_POOLING_METHODS: dict[str, Callable[[GroupPooling, Any, np.random.Generator | None], Tensor]] = {
    "bag": GroupPooling._pool_bag,
    "ids": GroupPooling._pool_ids,
    "dense": GroupPooling._pool_dense,
}
