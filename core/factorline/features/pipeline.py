"""The feature pipeline: from records to the sparse matrix that a model scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import FloatArray, IntArray
from factorline.artifacts.directory import VersionDirectory
from factorline.artifacts.stored_keys import from_stored, to_stored
from factorline.features import bag_of_words, encoded_text  # noqa: F401 (registers their featurizers)
from factorline.features.attributes import IdfWeighting
from factorline.features.featurizers import FEATURIZER_CLASSES, Featurizer, TextEmbedder
from factorline.features.packing import ENTRY, CellPacker
from factorline.schema.columns import CellError
from factorline.schema.record import Record, Schema
from factorline.schema.values import flatten_value, format_cell

_MAX_CACHED_CELLS = 50_000
"""For all featurizers together: about 8 MB."""


@dataclass(frozen=True)
class SideTableLookup:
    """A table of users or items, which supplies the values that a record omits."""

    key: str
    """The record's column that holds one of `ids`."""
    ids: list[str]
    columns: dict[str, list[str | None]]

    @cached_property
    def row_indices(self) -> dict[str, int]:
        return {format_cell(row_id): index for index, row_id in enumerate(self.ids)}

    def fill_record(self, record: Record, record_index: int) -> None:
        """Set the blank values of `record` in place. `record_index` is the row that a CellError names."""
        try:
            row_index = self.row_indices.get(format_cell(record.get(self.key)))
        except ValueError as error:
            raise CellError(record_index, self.key, record[self.key], error) from None
        if row_index is not None:
            record |= {name: cells[row_index] for name, cells in self.columns.items() if record.get(name) is None}


@dataclass(frozen=True)
class FeaturePipeline:
    """Four stages: join `side_tables`, apply `featurizers`, append `crosses`, apply `weighting`."""

    featurizers: list[Featurizer]
    crosses: list[tuple[int, int]] = field(default_factory=list)
    """Pairs of indices into `featurizers`. Each combination of their largest features is one more feature."""
    side_tables: list[SideTableLookup] = field(default_factory=list)
    weighting: IdfWeighting | None = None

    @cached_property
    def schema(self) -> Schema:
        """The columns that the featurizers read."""
        columns = {
            name: featurizer.describe_column() for featurizer in self.featurizers for name in featurizer.input_columns
        }
        return Schema(columns)

    @cached_property
    def offsets(self) -> list[int]:
        """The first feature of each featurizer and then of each cross, and the total, before weighting."""
        sizes = [featurizer.size for featurizer in self.featurizers]
        cross_sizes = [sizes[first] * sizes[second] for first, second in self.crosses]
        return list(accumulate([0, *sizes, *cross_sizes]))

    @property
    def size(self) -> int:
        """The number of output features."""
        return len(self.weighting.weights) if self.weighting else self.offsets[-1]

    @property
    def feature_weights(self) -> FloatArray:
        """The weight of each output feature, before a row is scaled to unit length."""
        return self.weighting.weights if self.weighting else np.ones(self.size, dtype=np.float32)

    def encode_records(
        self, records: Sequence[Record], ignored: dict[str, None], pretrained: TextEmbedder | None = None
    ) -> csr_array:
        """Return one float32 row of features for each of `records`.

        Args:
            records: They are filled in place from the side tables.
            ignored: An ordered set that receives a message for each out-of-vocabulary value.
            pretrained: The encoder, for featurizers of pretrained embeddings.

        Raises:
            CellError: A value has the wrong type.
        """
        for side_table in self.side_tables:
            for record_index, record in enumerate(records):
                side_table.fill_record(record, record_index)
        packed_columns = []
        unknown: list[str] = []
        for packer in self._packers:
            packed_columns.append(packer.pack_cells(records, unknown, pretrained))
            if unknown:
                _report_unknown(packer.column, unknown, ignored)
        pack = ENTRY.pack
        unpack_first = ENTRY.unpack_from
        for first, second, stride, shift in self._cross_layouts:
            cell_pairs = zip(packed_columns[first], packed_columns[second], strict=True)
            packed_columns.append(
                [pack(shift + unpack_first(left)[0] * stride + unpack_first(right)[0], 1) for left, right in cell_pairs]
            )
        packed_rows = list(map(b"".join, zip(*packed_columns, strict=True))) or [b""] * len(records)
        indptr = np.array([0, *accumulate(len(row) // ENTRY.size for row in packed_rows)], dtype=np.int32)
        entries = np.frombuffer(b"".join(packed_rows), dtype=np.int32)
        values = entries[1::2].copy().view(np.float32)
        matrix = csr_array((values, entries[::2].copy(), indptr), shape=(len(records), self.offsets[-1]))
        return self.weighting.transform_matrix(matrix) if self.weighting else matrix

    def encode_row(self, row: Mapping[str, Any], ignored: dict[str, None]) -> tuple[IntArray, FloatArray]:
        """Return the sorted feature indices and values of one `row`, without building a matrix.

        This is the per-request path of a pipeline that has only featurizers and weighting. It rejects nothing:
        unknown columns, out-of-vocabulary values and invalid values each add a message to `ignored`.
        """
        if not self.weighting:
            raise ValueError("encode_row needs a pipeline with weighting; use encode_records.")
        input_indices: list[int] = []
        unknown: list[str] = []
        for column, value in self.schema.create_record(row, ignored).items():
            featurizer, offset = self._featurizers_by_column[column]
            input_indices += map(offset.__add__, _encode_leniently(featurizer, value, unknown))
            if unknown:
                _report_unknown(column, unknown, ignored)
        return self.weighting.transform_row(input_indices)

    def find_featurizers(self, feature_indices: IntArray) -> IntArray:
        """Return, for each output feature in `feature_indices`, the index of its featurizer or cross."""
        return np.searchsorted(self.offsets, self._input_indices[feature_indices], side="right") - 1

    def get_feature_names(self, feature_indices: IntArray) -> list[str]:
        """Return the readable name, possibly empty, of each featurizer's feature in `feature_indices`."""
        featurizer_indices = self.find_featurizers(feature_indices).tolist()
        input_indices = self._input_indices[feature_indices].tolist()
        return [
            self.featurizers[featurizer_index].get_feature_name(input_index - self.offsets[featurizer_index])
            for featurizer_index, input_index in zip(featurizer_indices, input_indices, strict=True)
        ]

    def save(self, version: VersionDirectory, name: str = "features") -> None:
        """Write the component `name` of `version`."""
        featurizers = [(featurizer.stored_kind, to_stored(featurizer)) for featurizer in self.featurizers]
        version.write_json(name, [featurizers, self.crosses, list(map(to_stored, self.side_tables))])
        if self.weighting:
            version.write_component(f"{name}-weighting", self.weighting)

    @classmethod
    def load(cls, version: VersionDirectory, name: str = "features") -> Self:
        """Read the component `name` of `version`. The modules of its featurizer classes must have been imported."""
        featurizers, crosses, side_tables = version.read_json(name)
        weighting = None
        if version.has_component(f"{name}-weighting"):
            weighting = version.read_component(f"{name}-weighting", IdfWeighting)
        return cls(
            [from_stored(FEATURIZER_CLASSES[kind], state) for kind, state in featurizers],
            crosses,
            [from_stored(SideTableLookup, state) for state in side_tables],
            weighting,
        )

    @cached_property
    def _packers(self) -> list[CellPacker]:
        """One for each featurizer, in order, so that `crosses` can index them; then one for each further column."""
        max_cache_size = _MAX_CACHED_CELLS // max(len(self.featurizers), 1)
        packers = []
        further_packers = []
        for featurizer, offset in zip(self.featurizers, self.offsets, strict=False):
            first, *others = (CellPacker(featurizer, name, offset, max_cache_size) for name in featurizer.input_columns)
            packers.append(first)
            further_packers += others
        return packers + further_packers

    @cached_property
    def _cross_layouts(self) -> list[tuple[int, int, int, int]]:
        """(first, second, stride, shift) for each cross: matrix columns i and j cross to shift + i * stride + j."""
        layouts = []
        for (first, second), offset in zip(self.crosses, self.offsets[len(self.featurizers) :], strict=False):
            stride = self.featurizers[second].size
            layouts.append((first, second, stride, offset - self.offsets[first] * stride - self.offsets[second]))
        return layouts

    @cached_property
    def _featurizers_by_column(self) -> dict[str, tuple[Featurizer, int]]:
        featurizer_offsets = zip(self.featurizers, self.offsets, strict=False)
        return {
            name: (featurizer, offset) for featurizer, offset in featurizer_offsets for name in featurizer.input_columns
        }

    @cached_property
    def _input_indices(self) -> IntArray:
        """For each output feature, its index before weighting."""
        if not self.weighting:
            return np.arange(self.size)
        output_indices = self.weighting.output_indices
        selected = (output_indices >= 0).nonzero()[0]
        return selected[output_indices[selected].argsort()]


def _encode_leniently(featurizer: Featurizer, value: Any, unknown: list[str]) -> list[int]:
    """Return the feature indices of `value`. If it is invalid as a whole, such as a list, encode each scalar in it."""
    try:
        return featurizer.encode(value, unknown)[0]
    except ValueError:
        indices = []
        for scalar in flatten_value(value):
            try:
                indices += featurizer.encode(scalar, unknown)[0]
            except ValueError:
                unknown.append(scalar)
        return indices


def _report_unknown(column: str, unknown: list[str], ignored: dict[str, None]) -> None:
    """Move the values in `unknown` to `ignored`, as messages that name `column`."""
    ignored |= dict.fromkeys(f"{column}: {value[:80]!r}" for value in unknown)
    unknown.clear()
