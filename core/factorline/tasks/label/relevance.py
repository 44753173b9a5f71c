"""Recognise texts on another topic than the examples, which no validation document can teach the calibration.

A text is off-topic if it has many unknown words, its other words say little about any label, and it names no label
except by a word that has an everyday meaning too, such as `go` or `python`, and that its context does not support.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from factorline.arrays import CANDIDATE_BITS, EMPTY_INDICES, FloatArray, IntArray, concatenate_ranges
from factorline.encoders.embedding_bag import FeatureBags
from factorline.features.text.scanner import TokenBatch
from factorline.features.text.tokens import TOKEN
from factorline.tasks.label.text_rules import find_exact_mentions

if TYPE_CHECKING:
    from factorline.tasks.label.scorer import TextScorer

_MIN_UNKNOWN_WORD_COUNT = 3
_MIN_UNKNOWN_WORD_SHARE = 0.15
_MAX_NAMED_LABEL_COUNT = 2
_DECAY_EXPONENT = 8
_MIN_RELEVANCE = 0.02
"""Scores that are scaled by this still rank the labels after rounding."""
_MIN_SUPPORTING_COSINE = 0.15
_MIN_UNAMBIGUOUS_LENGTH = 7
_MIN_PROPER_NOUN_LENGTH = 3


def compute_relevance(
    scorer: "TextScorer", texts: Sequence[str], scan: TokenBatch, exact_mention_keys: IntArray
) -> FloatArray | None:
    """Return a factor for the probabilities of each of `texts`, or None if it is 1 for all."""
    rows = _find_unfamiliar_rows(scan, exact_mention_keys)
    if not len(rows):
        return None
    selected_scan = scan.select_ranges(scan.indptr[rows], scan.indptr[rows + 1] - 1)
    indices, labels, starts, lengths = find_exact_mentions(selected_scan, scorer.names)
    contexts = pool_words(scorer, selected_scan.mask_tokens(concatenate_ranges(starts, lengths)))
    norms = np.linalg.norm(contexts, axis=1)
    min_norms = np.full(len(rows), scorer.rules.min_context_norm)
    min_norms[indices] = scorer.rules.median_context_norm
    factors = np.clip((norms / min_norms) ** _DECAY_EXPONENT, _MIN_RELEVANCE, 1)

    label_vectors = scorer.index.vectors[labels, : contexts.shape[1]]
    min_products = _MIN_SUPPORTING_COSINE * norms[indices] * np.linalg.norm(label_vectors, axis=1)
    factors[indices[np.vecdot(contexts[indices], label_vectors) > min_products]] = 1
    tokens_by_index: dict[int, list[str]] = {}
    offsets = starts - selected_scan.indptr[indices]
    for index, offset, length in zip(indices.tolist(), offsets.tolist(), lengths.tolist(), strict=True):
        if factors[index] < 1:
            if index not in tokens_by_index:
                tokens_by_index[index] = TOKEN.findall(texts[rows[index]])
            if length > 1 or _is_unambiguous(tokens_by_index[index][offset]):
                factors[index] = 1
    relevance = np.ones(len(texts))
    relevance[rows] = factors
    return relevance


def pool_words(scorer: "TextScorer", scan: TokenBatch) -> FloatArray:
    """Return each text's vector before it is normalized. It is long if the words agree on some labels."""
    return scorer.encoder.pool_features(FeatureBags(*scorer.lexicon.count_features(scan)))


def _find_unfamiliar_rows(scan: TokenBatch, exact_mention_keys: IntArray) -> IntArray:
    """Return the texts that have many unknown words and name few labels."""
    label_counts = np.bincount(exact_mention_keys >> CANDIDATE_BITS, minlength=len(scan.word_counts))
    has_few_labels = label_counts <= _MAX_NAMED_LABEL_COUNT
    if not has_few_labels.any():
        return EMPTY_INDICES
    is_unknown = (scan.feature_indices == 0) & (scan.kinds >= 0)
    if np.count_nonzero(is_unknown) < _MIN_UNKNOWN_WORD_COUNT:
        return EMPTY_INDICES
    unknown_counts = np.add.reduceat(is_unknown, scan.indptr[:-1], dtype=np.int32)
    min_counts = np.maximum(_MIN_UNKNOWN_WORD_SHARE * scan.word_counts, _MIN_UNKNOWN_WORD_COUNT)
    return ((unknown_counts >= min_counts) & has_few_labels).nonzero()[0]


def _is_unambiguous(word: str) -> bool:
    """Return whether `word`, as written, is unlikely to be meant as anything but a label's name."""
    is_proper_noun = len(word) >= _MIN_PROPER_NOUN_LENGTH and not word.islower()
    return is_proper_noun or len(word) >= _MIN_UNAMBIGUOUS_LENGTH or not word.isalpha()
