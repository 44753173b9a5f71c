"""Combine the vectors of a query's groups into the vector that searches an index of candidates."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from factorline.arrays import FloatArray
from factorline.artifacts.directory import VersionDirectory
from factorline.encoders.embedding_bag import NORM_SMOOTHING
from factorline.encoders.layer import GroupLayer, load_layers, save_layers
from factorline.scoring.interactions import get_indexable_interaction

_COMPONENT = "query-combiner"
_LAYER_PREFIX = "query-layer-"


@dataclass(frozen=True)
class QueryCombiner:
    """The serving side of a ranker's group layers and interaction."""

    interaction: str = "dot"
    group_count: int = 1
    layers: dict[int, GroupLayer] = field(default_factory=dict)
    """By the index of the query group."""

    @cached_property
    def block_count(self) -> int:
        """The width of the index, in multiples of the width of a group's vector."""
        return len(get_indexable_interaction(self.interaction).fold_queries([0] * self.group_count))

    @property
    def is_plain(self) -> bool:
        """Whether `combine_groups` only sums the groups and normalizes the sum."""
        return self.block_count == 1 and not self.layers

    @classmethod
    def load(cls, version: VersionDirectory) -> Self:
        if not version.has_component(_COMPONENT):
            return cls()
        stored = version.read_json(_COMPONENT)
        return cls(stored["interaction"], stored["group_count"], load_layers(version, _LAYER_PREFIX))

    def save(self, version: VersionDirectory) -> None:
        if not self.is_plain:
            version.write_json(_COMPONENT, {"interaction": self.interaction, "group_count": self.group_count})
            save_layers(version, _LAYER_PREFIX, self.layers)

    def combine_groups(self, vectors: Sequence[FloatArray]) -> FloatArray:
        """Return the query vectors, before the temperature.

        `vectors` holds rows by dimensions for each query group: the group's weight times its sum of embeddings,
        divided by the norm of its input. Groups missing from its end are blank. Blocks are scaled so that, while all
        pair weights are equal, the scores are those of the interaction `dot`.
        """
        blank_groups = [np.zeros_like(vectors[0])] * (self.group_count - len(vectors))
        encoded = [
            self.layers[group_index].encode(pooled) if group_index in self.layers else pooled
            for group_index, pooled in enumerate([*vectors, *blank_groups])
        ]
        blocks = get_indexable_interaction(self.interaction).fold_queries(encoded)
        total = sum(blocks[1:], blocks[0])
        norms = np.sqrt((np.vecdot(total, total) + NORM_SMOOTHING**2) / len(blocks))
        return np.concatenate(blocks, axis=-1) / norms[..., None]

    def expand_candidates(self, vectors: FloatArray) -> FloatArray:
        """Return the index rows of candidates that were added after training, from their unit `vectors`."""
        if self.block_count == 1:
            return vectors
        return np.tile(vectors, self.block_count) * self.block_count**-0.5
