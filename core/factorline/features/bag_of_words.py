"""Featurizers for a text column, based on TF-IDF vectors of words and bigrams."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from factorline.arrays import FloatArray, IntArray
from factorline.artifacts.stored_keys import stored_as
from factorline.features.featurizers import SparseCell, TextEmbedder, TextFeaturizer
from factorline.features.stacking import StackedFeaturizer
from factorline.features.text.lexicon import Lexicon
from factorline.features.text.scanner import TextScanner


class TfidfVectorizer:
    """Maps texts to unit-length vectors over `words` and `bigrams`, with one entry of `weights` per feature."""

    def __init__(
        self, words: list[str], bigrams: Sequence[int] | IntArray, weights: Sequence[float] | FloatArray
    ) -> None:
        self._lexicon = Lexicon(words, [], np.array(bigrams, dtype=np.int64))
        self._scanner = TextScanner(self._lexicon.build_word_index(), {}, {}, {})
        self._weights = np.array(weights, dtype=np.float32)

    def transform_texts(self, texts: Sequence[str]) -> tuple[FloatArray, IntArray, IntArray]:
        """Return the CSR arrays (values, indices, indptr). Every text has feature 0, whose weight is zero."""
        values, indices, indptr = self._lexicon.count_features(self._scanner.scan_texts(texts))
        values *= self._weights[indices]
        norms = np.sqrt(np.add.reduceat(np.square(values), indptr[:-1]))
        return values / np.maximum(norms, 1e-9).repeat(np.diff(indptr)), indices, indptr


@dataclass(frozen=True)
class TfidfFeaturizer(TextFeaturizer):
    words: list[str]
    bigrams: list[int] = stored_as("pairs")
    weights: list[float] = stored_as("weights")

    @cached_property
    def vectorizer(self) -> TfidfVectorizer:
        return TfidfVectorizer(self.words, self.bigrams, self.weights)

    def vectorize_texts(self, texts: list[str], unknown: list[str]) -> tuple[FloatArray, IntArray, IntArray]:
        """Return the CSR arrays of `texts`, and append those without any known word to `unknown`."""
        values, indices, indptr = self.vectorizer.transform_texts(texts)
        unknown += [
            text for text, count in zip(texts, _count_known_features(indptr), strict=True) if text and not count
        ]
        return values, indices, indptr


def _count_known_features(indptr: IntArray) -> list[int]:
    """Return the number of features of each text, excluding feature 0."""
    return [end - start - 1 for start, end in pairwise(indptr.tolist())]


@dataclass(frozen=True)
class BagOfWordsFeaturizer(TfidfFeaturizer):
    """One feature for each word and bigram."""

    stored_kind = "Text"
    max_features_per_text: int | None = stored_as("most")
    """If set, only this many of a text's features are used, those with the largest values."""

    @property
    def size(self) -> int:
        return len(self.weights)

    def encode_texts(
        self, texts: list[str], unknown: list[str], pretrained: TextEmbedder | None = None
    ) -> list[SparseCell]:
        values, indices, indptr = self.vectorize_texts(texts, unknown)
        cells = []
        for start, end in pairwise(indptr.tolist()):
            largest = start + 1 + (-values[start + 1 : end]).argsort(kind="stable")[: self.max_features_per_text]
            cells.append((indices[largest].tolist(), values[largest].tolist()))
        return cells


class _LinearTfidfFeaturizer(TfidfFeaturizer):
    """Applies a linear map to TF-IDF features. Each subclass declares `coefficients` with its own stored key."""

    coefficients: list[float]

    @cached_property
    def _coefficient_matrix(self) -> FloatArray:
        return np.array(self.coefficients).reshape(len(self.weights), -1)

    def _compute_outputs(self, texts: list[str], unknown: list[str]) -> tuple[FloatArray, IntArray]:
        """Return one row of outputs for each of `texts`, and the offsets of their TF-IDF features."""
        values, indices, indptr = self.vectorize_texts(texts, unknown)
        outputs = np.add.reduceat(values[:, None] * self._coefficient_matrix.take(indices, axis=0), indptr[:-1])
        return outputs, indptr


@dataclass(frozen=True)
class StackedTextFeaturizer(_LinearTfidfFeaturizer, StackedFeaturizer):
    """Encodes a text as one quantity: the target as predicted from its words alone."""

    stored_kind = "Verdict"
    coefficients: list[float] = stored_as("slopes")
    """A flattened matrix of TF-IDF features by ridge regressions."""

    def encode_texts(
        self, texts: list[str], unknown: list[str], pretrained: TextEmbedder | None = None
    ) -> list[SparseCell]:
        ridge_outputs, indptr = self._compute_outputs(texts, unknown)
        predictions = self.combine_outputs(ridge_outputs).tolist()
        return [
            self.encode_quantity(prediction if feature_count else np.nan)
            for prediction, feature_count in zip(predictions, _count_known_features(indptr), strict=True)
        ]


@dataclass(frozen=True)
class ClassScoresFeaturizer(_LinearTfidfFeaturizer):
    """Encodes a text as one feature per class: that class's score from the text's words alone."""

    stored_kind = "class_scores"
    coefficients: list[float] = stored_as("coefficients")
    """A flattened matrix of TF-IDF features by classes."""

    @property
    def size(self) -> int:
        return len(self.coefficients) // len(self.weights)

    def encode_texts(
        self, texts: list[str], unknown: list[str], pretrained: TextEmbedder | None = None
    ) -> list[SparseCell]:
        scores, _ = self._compute_outputs(texts, unknown)
        features = list(range(self.size))
        return [(features, row) for row in scores.tolist()]
