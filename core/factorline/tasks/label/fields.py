"""The query groups that a labeller has beside the joined text: its text fields and its feature columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import BoolArray, FloatArray, IntArray, search_sorted
from factorline.artifacts.directory import VersionDirectory
from factorline.artifacts.stored_keys import from_stored, to_stored
from factorline.encoders.base import SparseRows
from factorline.encoders.embedding_bag import FeatureBags, QuantizedEmbedding
from factorline.errors import InputError
from factorline.features.pipeline import FeaturePipeline
from factorline.schema.columns import CellError
from factorline.schema.record import Record

TEXT_TABLE = "text"
"""The name of the joined text's group and of its embedding table."""
_GROUPS_COMPONENT = "field-groups"
_PIPELINE_COMPONENT = "field-features"

TextCounter = Callable[[Sequence[str]], SparseRows]
"""Maps texts to their bags of the lexicon's features."""


@dataclass(frozen=True)
class FieldGroup:
    name: str
    column: str | None
    """The text field that the group reads. None for the group of all feature columns."""
    table: str
    """`TEXT_TABLE`, or the name of an embedding table of the group's own."""
    weight: float


@dataclass(frozen=True)
class FeatureSelection:
    """The input features that have a row in a group's own table."""

    indices: IntArray
    """Sorted, and not empty. Feature `indices[i]` has row `i`."""
    weights: FloatArray

    def select_features(self, bags: SparseRows) -> FeatureBags:
        """Return `bags` with only the selected features, weighted and numbered by row."""
        rows, is_selected = search_sorted(self.indices, bags.indices)
        entries = is_selected.nonzero()[0]
        rows = rows[entries]
        return FeatureBags(bags.data[entries] * self.weights[rows], rows, entries.searchsorted(bags.indptr))


@dataclass(frozen=True)
class FieldFeaturizer:
    """Maps records to the input of each of `groups`, identically in training and in a request."""

    groups: list[FieldGroup]
    selections: dict[str, FeatureSelection]
    """By table name, for every table but `TEXT_TABLE`."""
    pipeline: FeaturePipeline | None
    """For the feature columns."""

    def build_inputs(self, records: Sequence[Record], count_features: TextCounter) -> list[SparseRows]:
        """Return the bags of `records` for each of `groups`. A blank field gives a bag of weight 0."""
        bags_by_column: dict[str | None, SparseRows] = {}
        inputs: list[SparseRows] = []
        for group in self.groups:
            if group.column not in bags_by_column:
                if group.column is None:
                    bags_by_column[None] = self.encode_feature_columns(records, {})
                else:
                    texts = [record.get(group.column) or "" for record in records]
                    bags_by_column[group.column] = count_features(texts)
            inputs.append(self.select_input(group, bags_by_column[group.column]))
        return inputs

    def select_input(self, group: FieldGroup, bags: SparseRows) -> SparseRows:
        """Return `bags`, which hold all features of the column of `group`, in the numbering of its table."""
        return bags if group.table == TEXT_TABLE else self.selections[group.table].select_features(bags)

    def encode_feature_columns(self, records: Sequence[Record], ignored: dict[str, None]) -> csr_array:
        """Return the pipeline's features of `records`. Each unseen value adds a message to `ignored`.

        Raises:
            InputError: A value has the wrong type.
        """
        if self.pipeline is None:
            return csr_array((len(records), 0), dtype=np.float32)
        try:
            return self.pipeline.encode_records(records, ignored)
        except CellError as error:
            raise InputError(f"Document {error.row + 1}: {error}") from None


class FieldVectors(NamedTuple):
    vectors: list[FloatArray]
    """One matrix for each group, with its weight applied."""
    has_features: BoolArray
    """Whether each record has a feature value that the model was trained on."""


@dataclass(frozen=True)
class FieldEncoder:
    featurizer: FieldFeaturizer
    tables: dict[str, QuantizedEmbedding]
    """By name, including `TEXT_TABLE`."""

    @classmethod
    def load(cls, version: VersionDirectory, text_table: QuantizedEmbedding) -> Self | None:
        """Return None if `version` has only the joined text."""
        if not version.has_component(_GROUPS_COMPONENT):
            return None
        groups = [from_stored(FieldGroup, group) for group in version.read_json(_GROUPS_COMPONENT)]
        names = [group.table for group in groups if group.table != TEXT_TABLE]
        selections = {name: version.read_component(f"{name}-selection", FeatureSelection) for name in names}
        tables = {name: QuantizedEmbedding.load(version, name) for name in names}
        pipeline = None
        if version.has_component(_PIPELINE_COMPONENT):
            pipeline = FeaturePipeline.load(version, _PIPELINE_COMPONENT)
        return cls(FieldFeaturizer(groups, selections, pipeline), tables | {TEXT_TABLE: text_table})

    def save(self, version: VersionDirectory) -> None:
        """Write everything but `TEXT_TABLE`, which the scorer owns."""
        version.write_json(_GROUPS_COMPONENT, list(map(to_stored, self.featurizer.groups)))
        for name, table in self.tables.items():
            if name != TEXT_TABLE:
                table.save(version, name)
                version.write_component(f"{name}-selection", self.featurizer.selections[name])
        if self.featurizer.pipeline:
            self.featurizer.pipeline.save(version, _PIPELINE_COMPONENT)

    def encode_groups(self, records: Sequence[Record], count_features: TextCounter) -> FieldVectors:
        """Return the vectors of `records` in each group."""
        vectors = []
        has_features = np.zeros(len(records), dtype=bool)
        inputs = self.featurizer.build_inputs(records, count_features)
        for group, bags in zip(self.featurizer.groups, inputs, strict=True):
            vectors.append(group.weight * self.tables[group.table].pool_features(bags))
            if group.column is None:
                has_features = np.diff(bags.indptr) > 0
        return FieldVectors(vectors, has_features)
