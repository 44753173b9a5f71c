"""Featurizers of text columns that a neural encoder encodes. The caller supplies the encoder, which runs in batches."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from factorline.arrays import FloatArray
from factorline.artifacts.stored_keys import stored_as, stored_dataclass
from factorline.errors import InputError
from factorline.features.featurizers import SparseCell, TextEmbedder, TextFeaturizer
from factorline.features.projection import Projection
from factorline.features.stacking import StackedFeaturizer
from factorline.features.text.scanner import TextScanner
from factorline.features.text.sequences import TokenSequences


class SequenceEncoder(Protocol):
    def encode(self, sequences: TokenSequences, /) -> FloatArray: ...


@dataclass(frozen=True)
class CnnTextFeaturizer(TextFeaturizer):
    """A text column that a CNN encodes. Its one feature is constant, and the CNN's output is added to its embedding."""

    stored_kind = "Convolved"
    words: list[str]

    @property
    def size(self) -> int:
        return 1

    @cached_property
    def scanner(self) -> TextScanner:
        return TextScanner({word: index for index, word in enumerate(self.words, 1)}, {}, {}, {})

    def encode_texts(
        self, texts: list[str], unknown: list[str], pretrained: TextEmbedder | None = None
    ) -> list[SparseCell]:
        tokens = self.scanner.scan_texts(texts)
        max_word_indices = np.maximum.reduceat(tokens.feature_indices, tokens.indptr[:-1]).tolist()
        unknown += [text for text, word_index in zip(texts, max_word_indices, strict=True) if text and not word_index]
        return [([0], [1.0])] * len(texts)

    def encode_with_cnn(self, cnn: SequenceEncoder, texts: Sequence[str]) -> FloatArray:
        """Return a vector for each of `texts`. Equal texts, such as those from a side table, are encoded once."""
        indices_by_text = {text: index for index, text in enumerate(dict.fromkeys(texts))}
        vectors = cnn.encode(TokenSequences.from_batch(self.scanner.scan_texts(list(indices_by_text))))
        return vectors[[indices_by_text[text] for text in texts]]


@stored_dataclass
class EmbeddingFeaturizer(TextFeaturizer):
    """A text column whose features derive from a `Projection` of the pretrained encoder's vectors."""

    center: list[float] = stored_as("centre")
    axes: list[list[float]]
    """One row per axis."""

    @cached_property
    def projection(self) -> Projection:
        return Projection(np.array(self.center), np.array(self.axes).T)

    def encode_texts(
        self, texts: list[str], unknown: list[str], pretrained: TextEmbedder | None = None
    ) -> list[SparseCell]:
        if not pretrained:
            raise InputError(f"The version lacks the pretrained encoder that the column {self.column!r} needs.")
        vectors = iter(pretrained([text for text in texts if text]))
        return [
            self.encode_coordinates(self.projection.project_vectors(next(vectors)) if text else None) for text in texts
        ]

    @abstractmethod
    def encode_coordinates(self, coordinates: FloatArray | None) -> SparseCell:
        """Return a text's features from its projected `coordinates`, which are None for a blank."""


@dataclass(frozen=True)
class PrincipalAxesFeaturizer(EmbeddingFeaturizer):
    """Each coordinate is a feature."""

    stored_kind = "Meaning"

    @property
    def size(self) -> int:
        return len(self.axes)

    def encode_coordinates(self, coordinates: FloatArray | None) -> SparseCell:
        if coordinates is None:
            return [], []
        return list(range(self.size)), coordinates.tolist()


@dataclass(frozen=True)
class StackedEmbeddingFeaturizer(StackedFeaturizer, EmbeddingFeaturizer):
    """The axes are ridge coefficients, and the coordinates combine into one prediction of the target."""

    stored_kind = "Impression"

    def encode_coordinates(self, coordinates: FloatArray | None) -> SparseCell:
        prediction = np.nan if coordinates is None else float(self.combine_outputs(coordinates[None])[0])
        return self.encode_quantity(prediction)
