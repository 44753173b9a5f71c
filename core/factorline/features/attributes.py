"""Features of item and user attributes: binary, weighted by inverse document frequency, and compared by cosine."""

import math
from bisect import bisect
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import FloatArray, IntArray
from factorline.features.featurizers import DATE_PARTS, Featurizer, SparseCell, VocabularyFeaturizer
from factorline.features.text.tokens import is_word, stem_word, tokenize_text
from factorline.schema.numbers import parse_number
from factorline.schema.record import Column
from factorline.schema.timestamps import parse_timestamp

MAX_TEXT_CHARACTERS = 5000
"""The prefix of a text cell that is encoded, which is enough to tell the topic of a description."""
_MAX_CACHED_LENGTH = 30
_MAX_CACHE_SIZE = 50_000
_TEXT_COLUMN = Column("text")


def compute_attribute_weight(history_length: Any) -> Any:
    """Return the weight of a user's attributes, which substitute for a history and fade as `history_length` grows."""
    return 1 / (1 + history_length)


@dataclass(frozen=True)
class BinFeaturizer(Featurizer):
    """One-hot encoding of the interval between `edges` that holds a number or a date. A blank has no feature."""

    stored_kind = "Bin"
    edges: list[float]
    decimal_mark: str = "."
    date_formats: list[str] | None = None
    """None for a number column."""

    @property
    def size(self) -> int:
        return len(self.edges) + 1

    def describe_column(self) -> Column:
        if self.date_formats is None:
            return Column("number", decimal_mark=self.decimal_mark)
        return Column("date", date_formats=tuple(self.date_formats))

    def parse_quantity(self, value: Any) -> float:
        """Return the number or Unix time in `value`, or NaN if it is missing."""
        if self.date_formats is None:
            return parse_number(value, self.decimal_mark)
        timestamp = parse_timestamp(value, tuple(self.date_formats))
        return DATE_PARTS["time"](timestamp) if timestamp else math.nan

    def encode(self, value: Any, unknown: list[str]) -> SparseCell:
        quantity = self.parse_quantity(value)
        return ([], []) if math.isnan(quantity) else ([bisect(self.edges, quantity)], [1.0])


@dataclass(frozen=True)
class TermFeaturizer(VocabularyFeaturizer):
    """One feature for each word (`eggs`), stem (`egg `) and bigram of stems (`fri egg`), shared by text columns."""

    stored_kind = "Term"
    other_columns: list[str]
    """The text columns after `column`."""

    @property
    def input_columns(self) -> list[str]:
        return [self.column, *self.other_columns]

    def describe_column(self) -> Column:
        return _TEXT_COLUMN

    def extract_keys(self, value: Any) -> list[str]:
        """Return the n words of `value`, then their n stems, then the n - 1 bigrams."""
        words: list[str] = []
        stems: list[str] = []
        for chunk in " ".join(_TEXT_COLUMN.parse_members(value))[:MAX_TEXT_CHARACTERS].split():
            tokenize = _tokenize_cached_chunk if len(chunk) <= _MAX_CACHED_LENGTH else _tokenize_chunk
            chunk_words, chunk_stems = tokenize(chunk)
            words += chunk_words
            stems += chunk_stems
        return [*words, *(f"{stem} " for stem in stems), *(f"{first} {second}" for first, second in pairwise(stems))]

    def encode(self, value: Any, unknown: list[str]) -> SparseCell:
        terms = self.extract_keys(value)
        value_indices = self.value_indices
        word_count = (len(terms) + 1) // 3
        for word, stem in zip(terms[:word_count], terms[word_count:], strict=False):
            if word not in value_indices and stem not in value_indices:
                unknown.append(word)
        indices = [value_indices[term] for term in terms if term in value_indices]
        return indices, [1.0] * len(indices)

    def get_feature_name(self, index: int) -> str:
        """Only words have a name: stems and bigrams are not readable."""
        term = self.values[index]
        return "" if " " in term else term


def _tokenize_chunk(chunk: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the words of a whitespace-free `chunk`, and their stems."""
    words = tuple(filter(is_word, tokenize_text(chunk)))
    return words, tuple(map(stem_word, words))


_tokenize_cached_chunk = lru_cache(_MAX_CACHE_SIZE)(_tokenize_chunk)


@dataclass(frozen=True)
class IdfWeighting:
    """A pipeline's last stage: select features, replace their values by `weights`, and scale rows to unit length."""

    output_indices: IntArray
    """For each feature of the featurizers, its index in the output, or -1 if it is dropped."""
    weights: FloatArray
    """For each output feature."""

    def transform_row(self, input_indices: list[int]) -> tuple[IntArray, FloatArray]:
        """Return the sorted output features of a row that has `input_indices`, and their values."""
        selected = set(map(self._output_index_list.__getitem__, input_indices))
        selected.discard(-1)
        indices = np.array(sorted(selected), dtype=np.int64)
        weights = self.weights[indices]
        return indices, weights / max(float(np.sqrt(weights @ weights)), 1e-9)

    def transform_matrix(self, matrix: csr_array) -> csr_array:
        """Apply `transform_row` to every row of `matrix`."""
        row_indices = np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))
        return self.build_matrix(row_indices, self.output_indices[matrix.indices], matrix.shape[0])

    def build_matrix(self, row_indices: IntArray, feature_indices: IntArray, row_count: int) -> csr_array:
        """Return the weighted matrix with entries at (`row_indices`, `feature_indices`). Feature -1 is skipped."""
        selected_mask = feature_indices >= 0
        coordinates = (row_indices[selected_mask], feature_indices[selected_mask])
        ones = np.ones(len(coordinates[0]), dtype=np.float32)
        matrix = csr_array((ones, coordinates), shape=(row_count, len(self.weights)))
        values = self.weights[matrix.indices]  # SciPy has merged duplicate entries, so each feature counts once.
        entry_rows = np.arange(row_count).repeat(np.diff(matrix.indptr))
        norms = np.sqrt(np.bincount(entry_rows, np.square(values), row_count)).astype(np.float32)
        matrix.data = values / norms[entry_rows]
        return matrix

    @cached_property
    def _output_index_list(self) -> list[int]:
        """For the few features of one row, a list is faster to index than an array."""
        return list(self.output_indices.tolist())
