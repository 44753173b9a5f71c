"""The feature index of each word, character n-gram and word bigram."""

from dataclasses import dataclass

import numpy as np

from factorline.arrays import FloatArray, IntArray, find_run_offsets, search_sorted
from factorline.artifacts.stored_keys import stored_as
from factorline.features.text.scanner import TokenBatch


def compute_bigram_keys(feature_indices: IntArray) -> IntArray:
    """Return `first << 32 | second` for each two adjacent `feature_indices`."""
    return (feature_indices[:-1].astype(np.int64) << 32) | feature_indices[1:]


@dataclass(frozen=True)
class Lexicon:
    """Feature 0 is padding. It is followed by the words, the character n-grams and the bigrams.

    In a served embedding table the feature weights are folded in, and a known word's row includes its n-grams. A
    text's vector is therefore a plain sum of few rows, and n-gram rows are read only for unknown words.
    """

    words: list[str]
    ngrams: list[str] = stored_as("grams")
    bigrams: IntArray = stored_as("pairs")
    """Sorted results of `compute_bigram_keys`."""

    @property
    def ngram_offset(self) -> int:
        return 1 + len(self.words)

    @property
    def bigram_offset(self) -> int:
        return self.ngram_offset + len(self.ngrams)

    @property
    def size(self) -> int:
        return self.bigram_offset + len(self.bigrams)

    def build_word_index(self) -> dict[str, int]:
        return dict(zip(self.words, range(1, self.ngram_offset), strict=True))

    def build_ngram_index(self) -> dict[str, int]:
        return dict(zip(self.ngrams, range(self.ngram_offset, self.bigram_offset), strict=True))

    def find_bigrams(self, batch: TokenBatch) -> tuple[IntArray, IntArray]:
        """Return the index of the first token, and the feature index, of each known bigram in `batch`."""
        if not len(self.bigrams):
            return self.bigrams, self.bigrams
        positions, known_mask = search_sorted(self.bigrams, compute_bigram_keys(batch.feature_indices))
        return known_mask.nonzero()[0], positions[known_mask] + self.bigram_offset

    def count_features(self, batch: TokenBatch) -> tuple[FloatArray, IntArray, IntArray]:
        """Return CSR arrays of texts by features, with the values 1 + log(count). Every text has feature 0."""
        bigram_tokens, bigram_features = self.find_bigrams(batch)
        document_keys = batch.document_indices << 32
        keys = np.concatenate(
            (
                document_keys | batch.feature_indices,
                document_keys[bigram_tokens] | bigram_features,
                document_keys[batch.ngram_token_indices] | batch.ngram_feature_indices,
            )
        )
        keys.sort()
        run_offsets = find_run_offsets(keys)
        keys = keys[run_offsets[:-1]]
        counts = (run_offsets[1:] - run_offsets[:-1]).astype(np.float32)
        return 1 + np.log(counts), keys & 0xFFFFFFFF, keys.searchsorted(np.arange(len(batch.indptr)) << 32)
