"""Score texts against labels that are known by their names and descriptions, with few examples or none."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np

from factorline.arrays import (
    CANDIDATE_BITS,
    CANDIDATE_MASK,
    FloatArray,
    IntArray,
    normalize_vectors,
    select_top_indices,
)
from factorline.artifacts.directory import VersionDirectory
from factorline.encoders.pretrained.encoder import ENCODER_COMPONENT, PretrainedEncoder
from factorline.features.text.tokens import TOKEN, is_word
from factorline.schema.record import Record
from factorline.tasks.label.scorer import EncodedBatch, TextScorer

ZERO_SHOT_COMPONENT = "matcher"
_WINDOW_BATCH_SIZE = 256


@dataclass(frozen=True)
class CosineWeights:
    text: float
    """The weight of a label's cosine with the whole text."""
    window: float
    """The weight of its highest cosine with a window of tokens."""


@dataclass(slots=True)
class WindowedBatch(EncodedBatch):
    windows: list[FloatArray] = field(default_factory=list)
    """For each text, a unit vector for each window of tokens."""

    @property
    def calibration_features(self) -> FloatArray:
        """A label file's vocabulary cannot tell real words from gibberish, so all words count as known."""
        features = super(WindowedBatch, self).calibration_features
        features[:, 0] = 1
        return features


class ZeroShotScorer(TextScorer):
    """With a pretrained encoder, a label's score is

        text weight * cosine(text, label) + window weight * max over windows of cosine(window, label) + bias + mention

    and the table has width 0. Without one, it is a `TextScorer` whose table is a random projection of n-grams.
    """

    pretrained: PretrainedEncoder | None = None
    weights = CosineWeights(0, 0)

    @classmethod
    def load(cls, version: VersionDirectory) -> Self:
        scorer = super().load(version)
        scorer.weights = version.read_component(ZERO_SHOT_COMPONENT, CosineWeights)
        if version.has_component(ENCODER_COMPONENT):
            scorer.pretrained = PretrainedEncoder.load(version)
        return scorer

    def save(self, version: VersionDirectory) -> None:
        super().save(version)
        version.write_component(ZERO_SHOT_COMPONENT, self.weights)

    @property
    def requires_worker_thread(self) -> bool:
        return self.pretrained is not None

    def encode_labels(self, texts: Sequence[str]) -> FloatArray:
        """The name, which is a text's first line, weighs as much as the whole. A text without words gives zeros."""
        encode = self.pretrained.encode if self.pretrained else super().encode_labels
        names = [text.partition("\n")[0] for text in texts]
        distinct_texts = list({*texts, *names})
        has_words = np.array([any(is_word(token[0]) for token in TOKEN.finditer(text)) for text in distinct_texts])
        vectors = dict(zip(distinct_texts, encode(distinct_texts) * has_words[:, None], strict=True))
        sums = [vectors[name] + vectors[text] for name, text in zip(names, texts, strict=True)]
        return normalize_vectors(np.array(sums))

    def encode_batch(
        self, texts: Sequence[str], queries: FloatArray | None = None, records: Sequence[Record] | None = None
    ) -> WindowedBatch:
        """This scorer has no field groups, so `records` are not read."""
        windows: list[FloatArray] = []
        if self.pretrained and queries is None:
            text_vectors, windows = self.pretrained.encode_with_windows(self.blank_negated_names(texts))
            queries = self.weights.text * text_vectors
        encoded = super().encode_batch(texts, queries)
        values = {attribute.name: getattr(encoded, attribute.name) for attribute in fields(encoded)}
        return WindowedBatch(**values, windows=windows)

    def rank_labels(self, encoded: EncodedBatch, top: int) -> tuple[IntArray, FloatArray]:
        if not self.pretrained:
            return super().rank_labels(encoded, top)
        shape = len(encoded.queries), min(top, self.index.size)
        labels = np.empty(shape, dtype=np.int64)
        scores = np.empty(shape)
        for row in range(len(labels)):
            all_scores = self._score_all_labels(encoded, row)
            labels[row] = select_top_indices(all_scores, shape[1])
            scores[row] = all_scores[labels[row]]
        return labels, scores

    def score_pairs(self, encoded: EncodedBatch, rows: IntArray, labels: IntArray) -> FloatArray:
        if not self.pretrained:
            return super().score_pairs(encoded, rows, labels)
        scores = np.empty(len(rows))
        for row in np.unique(rows).tolist():
            in_row = rows == row
            scores[in_row] = self._score_all_labels(encoded, row)[labels[in_row]]
        return scores

    def find_best_windows(self, text: str, labels: Sequence[int]) -> list[dict[str, Any]]:
        """Return, for each of `labels`, the window of `text` with the highest cosine, as a span of evidence."""
        assert self.pretrained
        spans, windows = self.pretrained.locate_windows(text)
        evidence = []
        for cosines in self.index.vectors[list(labels), :-1] @ windows.T:
            start, end = spans[cosines.argmax()]
            weight = round(float(self.weights.window * (cosines.max() - np.median(cosines))), 3)
            evidence.append({"text": text[start:end], "start": start, "end": end, "weight": weight})
        return evidence

    def _score_all_labels(self, encoded: EncodedBatch, row: int) -> FloatArray:
        """Return every label's score for document `row`.

        The text's vector is added to each window's, so that one matrix product gives both cosines.
        """
        assert isinstance(encoded, WindowedBatch)
        queries = self.weights.window * encoded.windows[row] + encoded.queries[row]
        vectors = self.index.vectors
        scores = np.full(len(vectors), -np.inf, dtype=np.float32)
        for start in range(0, len(queries), _WINDOW_BATCH_SIZE):
            products = queries[start : start + _WINDOW_BATCH_SIZE] @ vectors[:, :-1].T
            np.maximum(scores, products.max(axis=0), out=scores)
        pairs = slice(*encoded.mention_keys.searchsorted((row << CANDIDATE_BITS, (row + 1) << CANDIDATE_BITS)))
        scores[encoded.mention_keys[pairs] & CANDIDATE_MASK] += encoded.mention_scores[pairs]
        return scores + vectors[:, -1]
