"""A candidate group through which labels share vectors with their broader and related labels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from factorline.schema.label_entry import LabelEntry
from factorline_training.specs import EmbeddingSpec, GroupSpec, ModelSpec

_GROUP_NAME = "relations"
_GROUP_WEIGHT = 0.7
_LEARNING_RATE = 1.0
_MAX_ANCESTOR_DEPTH = 3
_MAX_ANCESTOR_COUNT = 32
"""At each depth."""
_DISTANCE_DECAY = 0.5


def build_relation_features(catalog: Sequence[LabelEntry]) -> csr_array | None:
    """Return a matrix of labels by the concepts that several labels share, or None if there are none.

    A label has its own concept, its related concepts and its ancestors, with weights that fall with the distance.
    """
    broader_ids = {entry.id: entry.broader for entry in catalog if entry.broader}
    if not broader_ids and not any(entry.related for entry in catalog):
        return None
    weights_by_label = [_weight_concepts(entry, broader_ids) for entry in catalog]
    label_counts = Counter(concept for weights in weights_by_label for concept in weights)
    shared_concepts = [concept for concept, count in label_counts.items() if count > 1]
    if not shared_concepts:
        return None
    columns = {concept: column for column, concept in enumerate(shared_concepts)}
    entries = [
        (weight, row, columns[concept])
        for row, weights in enumerate(weights_by_label)
        for concept, weight in weights.items()
        if concept in columns
    ]
    values, rows, indices = zip(*entries, strict=True)
    coordinates = np.array((rows, indices), dtype=np.int32)
    return csr_array((np.array(values, dtype=np.float32), tuple(coordinates)), shape=(len(catalog), len(columns)))


def add_relation_group(spec: ModelSpec, features: csr_array) -> ModelSpec:
    """Return `spec` with a candidate group for `features`, the result of `build_relation_features`."""
    return replace(
        spec,
        tables=spec.tables | {_GROUP_NAME: EmbeddingSpec(features.shape[1], start_length=0.0, rate=_LEARNING_RATE)},
        candidate_groups=[*spec.candidate_groups, GroupSpec(_GROUP_NAME, "bag", _GROUP_NAME, weight=_GROUP_WEIGHT)],
        candidate_features=spec.candidate_features | {_GROUP_NAME: features},
    )


def list_broader_pairs(catalog: Sequence[LabelEntry]) -> list[tuple[int, int]]:
    """Return the indices in `catalog` of each label and of each of its broader labels."""
    indices = {entry.id: index for index, entry in enumerate(catalog)}
    return [(indices[entry.id], indices[id]) for entry in catalog for id in entry.broader if id in indices]


def _weight_concepts(entry: LabelEntry, broader_ids: Mapping[str, Sequence[str]]) -> dict[str, float]:
    weights = {entry.id: 1.0}
    ancestors = [entry.id]
    for depth in range(_MAX_ANCESTOR_DEPTH):
        parents = dict.fromkeys(id for child in ancestors for id in broader_ids.get(child, ()) if id not in weights)
        ancestors = list(parents)[:_MAX_ANCESTOR_COUNT]
        weights |= dict.fromkeys(ancestors, _DISTANCE_DECAY**depth)
    return dict.fromkeys(entry.related, _DISTANCE_DECAY) | weights
