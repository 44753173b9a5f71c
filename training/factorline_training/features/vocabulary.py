"""Select the text features of a corpus by frequency, up to a maximum count, and weight them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, repeat

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import FloatArray, IntArray, find_run_offsets, iterate_batches
from factorline.features.text.lexicon import Lexicon, compute_bigram_keys
from factorline.features.text.scanner import TokenBatch
from factorline.features.text.tokens import extract_character_ngrams, tokenize_text
from factorline.fork_pool import map_in_forks

_MAX_WORD_FRACTION = 0.45
_RESERVED_NGRAM_FRACTION = 0.3
"""The fraction of the features that bigrams must leave for character n-grams."""
_MAX_BIGRAMS_PER_TEXT = 20
_NGRAM_WEIGHT = 0.4
_BIGRAM_WEIGHT = 0.5
_COUNTING_BATCH_CHARACTERS = 20_000_000
"""Large enough that merging the batches' counts takes much less time than counting."""


def count_words(texts: Sequence[str]) -> Counter[str]:
    """Return the frequency of each token in `texts`. Each distinct whitespace-delimited chunk is tokenized once."""
    chunk_counts: Counter[str] = Counter()
    batches = (texts[batch] for batch in iterate_batches(texts, len(texts), _COUNTING_BATCH_CHARACTERS))
    for batch_counts in map_in_forks(_count_chunks, batches):
        chunk_counts.update(batch_counts)
    word_counts: Counter[str] = Counter()
    for chunk, count in chunk_counts.items():
        for word in tokenize_text(chunk):
            word_counts[word] = word_counts.get(word, 0) + count
    return word_counts


def _count_chunks(texts: Sequence[str]) -> Counter[str]:
    return Counter(chain.from_iterable(map(str.split, texts)))


def select_words(word_counts: Counter[str], max_feature_count: int) -> list[str]:
    """Return the most frequent words, for a vocabulary of at most `max_feature_count` features of all kinds."""
    return sorted(word_counts, key=word_counts.__getitem__, reverse=True)[: int(_MAX_WORD_FRACTION * max_feature_count)]


@dataclass(frozen=True)
class Vocabulary:
    lexicon: Lexicon
    composition: csr_array
    """Features by features: each feature is composed of itself and, for a word, its character n-grams."""

    @classmethod
    def from_corpus(
        cls, words: list[str], word_counts: Counter[str], batches: Sequence[TokenBatch], max_feature_count: int
    ) -> "Vocabulary":
        """Add character n-grams and bigrams to `words`. The scanner of `batches` needs to know only `words`."""
        word_ngrams = list(map(extract_character_ngrams, words))
        ngrams = list(chain.from_iterable(word_ngrams))
        first_indices: dict[str, int] = {}  # An n-gram's id is the index of its first occurrence in `ngrams`.
        ngram_ids = np.fromiter(map(first_indices.setdefault, ngrams, range(len(ngrams))), np.int64, len(ngrams))
        word_indices = np.arange(len(words)).repeat(list(map(len, word_ngrams)))
        word_frequencies = np.array(list(map(word_counts.get, words, repeat(0))))
        ngram_frequencies = np.bincount(ngram_ids, word_frequencies[word_indices], len(ngrams))

        remaining_count = max_feature_count - len(words)
        text_count = sum(len(batch.word_counts) for batch in batches)
        reserved_count = min(len(first_indices), int(_RESERVED_NGRAM_FRACTION * max_feature_count))
        bigrams = select_bigrams(batches, min(_MAX_BIGRAMS_PER_TEXT * text_count, remaining_count - reserved_count))
        selected_ids = _select_most_frequent(ngram_frequencies, 1, remaining_count - len(bigrams))
        lexicon = Lexicon(words, [ngrams[ngram_id] for ngram_id in selected_ids.tolist()], bigrams)

        features_by_id = np.zeros(len(ngrams), dtype=np.int64)
        features_by_id[selected_ids] = np.arange(lexicon.ngram_offset, lexicon.bigram_offset)
        selected = features_by_id[ngram_ids].nonzero()[0]
        diagonal = np.arange(1, lexicon.size)
        rows = np.concatenate((diagonal, word_indices[selected] + 1))
        columns = np.concatenate((diagonal, features_by_id[ngram_ids[selected]]))
        ones = np.ones(len(rows), dtype=np.float32)
        return cls(lexicon, csr_array((ones, (rows, columns)), shape=(lexicon.size, lexicon.size)))

    def compute_weighted_composition(self, document_frequencies: IntArray, text_count: int) -> csr_array:
        """Return `composition` with each column weighted by a damped inverse document frequency.

        A feature in none of the `text_count` texts gets no weight, so held-out texts are encoded like unseen ones.
        """
        lexicon = self.lexicon
        frequencies = np.minimum(self.composition.T @ document_frequencies, text_count)
        damped_idf = (1 + np.log((1 + text_count) / (1 + frequencies))) ** 0.8
        weights: FloatArray = damped_idf * np.sqrt(1.01 - frequencies / text_count) * (frequencies > 0)
        weights[lexicon.ngram_offset : lexicon.bigram_offset] *= _NGRAM_WEIGHT
        weights[lexicon.bigram_offset :] *= _BIGRAM_WEIGHT * (frequencies[lexicon.bigram_offset :] > 1)
        composition = self.composition.copy()
        composition.data *= weights.astype(np.float32)[composition.indices]
        composition.eliminate_zeros()
        return composition

    def mask_unseen_features(self, weighted_composition: csr_array) -> Lexicon:
        """Return the lexicon with "" for each word and n-gram that has no weight in `weighted_composition`."""
        lexicon = self.lexicon
        strings = lexicon.words + lexicon.ngrams
        for index in (weighted_composition.diagonal()[1 : lexicon.bigram_offset] == 0).nonzero()[0].tolist():
            strings[index] = ""
        return Lexicon(strings[: len(lexicon.words)], strings[len(lexicon.words) :], lexicon.bigrams)


def select_bigrams(batches: Sequence[TokenBatch], max_count: int) -> IntArray:
    """Return the sorted keys of up to `max_count` most frequent bigrams of known words that occur at least twice."""
    keys = np.concatenate([_list_known_bigrams(batch.feature_indices) for batch in batches])
    keys.sort()
    run_offsets = find_run_offsets(keys)
    return keys[run_offsets[_select_most_frequent(np.diff(run_offsets), 2, max_count)]]


def _list_known_bigrams(feature_indices: IntArray) -> IntArray:
    return compute_bigram_keys(feature_indices)[(feature_indices[:-1] > 0) & (feature_indices[1:] > 0)]


def _select_most_frequent(frequencies: FloatArray | IntArray, min_frequency: int, max_count: int) -> IntArray:
    """Return the sorted indices of up to `max_count` largest `frequencies` of at least `min_frequency`."""
    indices = (frequencies >= min_frequency).nonzero()[0]
    if len(indices) <= max_count:
        return indices
    return np.sort(indices[np.argsort(-frequencies[indices], kind="stable")[:max_count]])
