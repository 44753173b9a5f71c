"""Encode cells as packed (feature index, value) entries, so that a row's features are one `join` of its cells."""

import struct
from collections.abc import Sequence
from types import NoneType
from typing import Any

from factorline.arrays import iterate_batches
from factorline.features.featurizers import Featurizer, SparseCell, TextEmbedder, TextFeaturizer
from factorline.schema.columns import CellError
from factorline.schema.record import Record
from factorline.schema.values import format_cell

ENTRY = struct.Struct("=if")
_CACHEABLE_TYPES = (str, NoneType)
"""Lists are not hashable, and 1 and True are equal as keys but are different categories."""
_MAX_CACHED_LENGTH = 48
_MAX_BATCH_TEXTS = 4096
_MAX_BATCH_CHARACTERS = 400_000


def extract_texts(records: Sequence[Record], column: str) -> list[str]:
    """Return the value of `column` in each of `records` as a string. Raise a CellError for a list or an object."""
    texts = []
    for row_index, record in enumerate(records):
        try:
            texts.append(format_cell(record.get(column)))
        except ValueError as error:
            raise CellError(row_index, column, record[column], error) from None
    return texts


class CellPacker:
    """Packs the cells of one column, with a cache, so that a frequent value costs one dictionary lookup.

    Args:
        featurizer: Encodes the values.
        column: One of the featurizer's input columns.
        offset: The index of the featurizer's first feature in the pipeline.
        max_cache_size: The cache is cleared when it holds this many values.
    """

    def __init__(self, featurizer: Featurizer, column: str, offset: int, max_cache_size: int) -> None:
        self.column = column
        self._featurizer = featurizer
        self._offset = offset
        self._max_cache_size = max_cache_size
        self._cache: dict[str | None, bytes] = {}

    def pack_cells(self, records: Sequence[Record], unknown: list[str], pretrained: TextEmbedder | None) -> list[bytes]:
        """Return the packed entries of each of `records`, and append out-of-vocabulary values to `unknown`."""
        column = self.column
        if isinstance(self._featurizer, TextFeaturizer):
            return self._pack_texts(self._featurizer, extract_texts(records, column), unknown, pretrained)
        cache = self._cache
        packed_cells: list[bytes] = []
        for record in records:
            value = record.get(column)
            packed_cell = cache.get(value) if type(value) in _CACHEABLE_TYPES else None
            if packed_cell is None:
                packed_cell = self._pack_value(value, len(packed_cells), unknown)
            packed_cells.append(packed_cell)
        return packed_cells

    def _pack_value(self, value: Any, row_index: int, unknown: list[str]) -> bytes:
        """An out-of-vocabulary `value` is not cached, so that every request reports it."""
        unknown_count = len(unknown)
        try:
            packed_cell = self._pack_entries(self._featurizer.encode(value, unknown))
        except ValueError as error:
            raise CellError(row_index, self.column, value, error) from None
        is_known = len(unknown) == unknown_count
        if is_known and type(value) in _CACHEABLE_TYPES and len(value or "") <= _MAX_CACHED_LENGTH:
            if len(self._cache) >= self._max_cache_size:
                self._cache.clear()
            self._cache[value] = packed_cell
        return packed_cell

    def _pack_texts(
        self, featurizer: TextFeaturizer, texts: list[str], unknown: list[str], pretrained: TextEmbedder | None
    ) -> list[bytes]:
        """Each distinct text is encoded once, because a side table's text repeats in every row of its item."""
        distinct_texts = list(dict.fromkeys(texts))
        packed_texts: dict[str, bytes] = {}
        for batch in iterate_batches(distinct_texts, _MAX_BATCH_TEXTS, _MAX_BATCH_CHARACTERS):
            cells = featurizer.encode_texts(distinct_texts[batch], unknown, pretrained)
            packed_texts.update(zip(distinct_texts[batch], map(self._pack_entries, cells), strict=True))
        return [packed_texts[text] for text in texts]

    def _pack_entries(self, cell: SparseCell) -> bytes:
        indices, values = cell
        return b"".join(map(ENTRY.pack, map(self._offset.__add__, indices), values))
