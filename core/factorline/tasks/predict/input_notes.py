"""Find the blank and out-of-range inputs of a table's rows, which the answer names."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import BoolArray
from factorline.features.featurizers import MAX_COMMON_VALUES, CategoryFeaturizer, DateFeaturizer, NumberFeaturizer
from factorline.features.pipeline import FeaturePipeline
from factorline.io.scan import quote_values
from factorline.schema.numbers import is_missing
from factorline.schema.record import Record

_MAX_NAMED_COLUMNS = 10


@dataclass
class InputNotes:
    """Ordered sets that accumulate over the rows of one request or file."""

    ignored: dict[str, None] = field(default_factory=dict)
    """Messages about unknown columns and values."""
    blank: dict[str, None] = field(default_factory=dict)
    """The columns that are blank in any row."""
    out_of_range: dict[str, None] = field(default_factory=dict)
    """The columns in which any row has a number or date outside the range of the training rows."""

    def describe_inputs(self) -> list[str]:
        """Return a sentence each for `blank` and `out_of_range`, unless it is empty."""
        sentences = []
        if self.blank:
            sentences.append(f"Blank in some rows: {quote_values(list(self.blank), _MAX_NAMED_COLUMNS)}.")
        if self.out_of_range:
            names = quote_values(list(self.out_of_range), _MAX_NAMED_COLUMNS)
            sentences.append(f"Outside the training range in some rows, and scored as its nearest end: {names}.")
        return sentences


class InputInspector:
    """Reads a cell again only if its feature is that of a blank, an unseen value or an end of the range."""

    def __init__(self, features: FeaturePipeline) -> None:
        self._column_indices = {name: index for index, name in enumerate(features.schema.columns)}
        self._blank_features: dict[int, str] = {}
        self._unseen_features: dict[int, str] = {}
        self._end_features: dict[int, NumberFeaturizer | DateFeaturizer] = {}
        for featurizer, start in zip(features.featurizers, features.offsets, strict=False):
            last = start + featurizer.size - 1
            if isinstance(featurizer, CategoryFeaturizer):
                self._unseen_features[last] = featurizer.column
                if "" in featurizer.value_indices:
                    self._blank_features[start + featurizer.value_indices[""]] = featurizer.column
            elif isinstance(featurizer, NumberFeaturizer | DateFeaturizer):
                self._blank_features[last] = featurizer.column
                if isinstance(featurizer, NumberFeaturizer) or featurizer.part == "time":
                    self._end_features |= dict.fromkeys((start, last - 1), featurizer)
        self._enumerated_columns = {
            featurizer.column
            for featurizer in features.featurizers
            if isinstance(featurizer, CategoryFeaturizer) and not featurizer.is_id
            if len(featurizer.values) <= MAX_COMMON_VALUES
        }
        """Training has no rare values of these categories, from which it could learn what an unseen one means."""
        scalar_columns = {*self._blank_features.values(), *self._unseen_features.values()}
        self._other_columns = [name for name in self._column_indices if name not in scalar_columns]
        self._needs_inspection = np.zeros(features.size, dtype=bool)
        self._needs_inspection[[*self._blank_features, *self._unseen_features, *self._end_features]] = True

    def find_unknown_cells(
        self, records: Sequence[Record], x: csr_array, blank_is_unknown: BoolArray, notes: InputNotes
    ) -> BoolArray:
        """Return the mask (rows, columns) of unknown cells: blanks, and unseen values of small categories.

        Args:
            records: The rows.
            x: Their features.
            blank_is_unknown: For each column, whether a blank is unknown, and not a value that training has seen.
            notes: Receives the blank and out-of-range columns.
        """
        unknown_mask = np.zeros((len(records), len(self._column_indices)), dtype=bool)
        blank_cells = [
            (row, column)
            for column in self._other_columns
            for row, record in enumerate(records)
            if _is_blank(record.get(column))
        ]
        entries = (self._needs_inspection.take(x.indices) & (x.data == 1)).nonzero()[0]
        rows = x.indptr[1:].searchsorted(entries, side="right")
        checked_cells = set()
        for row, feature in zip(rows.tolist(), x.indices.take(entries).tolist(), strict=True):
            featurizer = self._end_features.get(feature)
            if featurizer:
                value = records[row][featurizer.column]
                if featurizer.column not in notes.out_of_range and (feature, value) not in checked_cells:
                    checked_cells.add((feature, value))
                    if not featurizer.knots[0] <= featurizer.parse_quantity(value) <= featurizer.knots[-1]:
                        notes.out_of_range[featurizer.column] = None
            elif feature in self._blank_features:
                blank_cells.append((row, self._blank_features[feature]))
            elif _is_blank(records[row].get(self._unseen_features[feature])):
                blank_cells.append((row, self._unseen_features[feature]))
            elif self._unseen_features[feature] in self._enumerated_columns:
                unknown_mask[row, self._column_indices[self._unseen_features[feature]]] = True
        for row, column in blank_cells:
            column_index = self._column_indices[column]
            unknown_mask[row, column_index] = blank_is_unknown[column_index]
            notes.blank[column] = None
        return unknown_mask


def _is_blank(value: Any) -> bool:
    """A word such as `NA` may be a category or a text, so it is no blank here."""
    return not value.strip() if isinstance(value, str) else is_missing(value)
