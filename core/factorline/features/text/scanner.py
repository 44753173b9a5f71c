"""Convert texts to integer arrays. This is the only step that processes each word in Python."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from factorline.arrays import FloatArray, IntArray, concatenate_ranges
from factorline.features.text.tokens import extract_character_ngrams, is_word, split_tokens, stem_word
from factorline.features.text.word_roles import CONTRACTION_SUFFIXES, NOT, WORD_ROLES
from factorline.schema.values import normalize_token

_pack_record = struct.Struct("=4i").pack
"""(feature index, word term, stem term, kind). A word's kind is the percentage of it that is known, plus its
value in `WORD_ROLES` shifted left by `ROLE_SHIFT`."""
ROLE_SHIFT = 8
_PERCENTAGE_MASK = (1 << ROLE_SHIFT) - 1
_NGRAM_KIND = -2
_SYMBOL_KIND = -1
_KNOWN_WORD_KIND = 100
_END_RECORD = _pack_record(0, 0, 0, _SYMBOL_KIND)
_MAX_CACHED_LENGTH = 48


@dataclass(slots=True)
class TokenBatch:
    """The concatenated tokens of several texts. A padding token ends each text, so that no match spans two."""

    document_indices: IntArray
    indptr: IntArray
    """Text i has the tokens from `indptr[i]` to `indptr[i + 1]`."""
    feature_indices: IntArray
    """For each token; 0 for an unknown word."""
    terms: IntArray
    """Two rows: each token's term as a word of a label name, and as the stem of one. 0 if it is neither."""
    ngram_token_indices: IntArray
    ngram_feature_indices: IntArray
    """The character n-grams that replace unknown words. `ngram_token_indices` has the token of each."""
    word_counts: FloatArray
    """For each text."""
    known_fractions: FloatArray
    """The fraction of each text's words that is known. An unknown word counts by its fraction of known n-grams."""
    kinds: IntArray
    """For each token, as in its packed record: negative unless it is a word."""

    def mask_tokens(self, token_indices: IntArray) -> "TokenBatch":
        """Return a batch in which the tokens `token_indices` have no features and are no part of a name."""
        feature_indices = self.feature_indices.copy()
        feature_indices[token_indices] = 0
        terms = self.terms.copy()
        terms[:, token_indices] = 0
        is_retained = ~np.isin(self.ngram_token_indices, token_indices)
        return replace(
            self,
            feature_indices=feature_indices,
            terms=terms,
            ngram_token_indices=self.ngram_token_indices[is_retained],
            ngram_feature_indices=self.ngram_feature_indices[is_retained],
        )

    def select_ranges(self, starts: IntArray, ends: IntArray) -> "TokenBatch":
        """Return a batch with one text for each range of tokens from `starts[i]` to `ends[i]`, within one text."""
        lengths = ends - starts + 1
        indptr = np.concatenate(([0], lengths.cumsum()))
        token_indices = concatenate_ranges(starts, lengths)
        token_indices[indptr[1:] - 1] = -1  # The padding token.
        ngram_starts = self.ngram_token_indices.searchsorted(starts)
        ngram_counts = self.ngram_token_indices.searchsorted(ends) - ngram_starts
        ngram_indices = concatenate_ranges(ngram_starts, ngram_counts)
        kinds = self.kinds[token_indices]
        return TokenBatch(
            np.arange(len(starts)).repeat(lengths),
            indptr,
            self.feature_indices[token_indices],
            self.terms[:, token_indices],
            self.ngram_token_indices[ngram_indices] + (indptr[:-1] - starts).repeat(ngram_counts),
            self.ngram_feature_indices[ngram_indices],
            *_count_words(kinds, indptr),
            kinds,
        )


def _count_words(kinds: IntArray, indptr: IntArray) -> tuple[FloatArray, FloatArray]:
    """Return `TokenBatch.word_counts` and `TokenBatch.known_fractions`."""
    word_counts = np.add.reduceat(kinds >= 0, indptr[:-1], dtype=np.float32)
    known_percentages = np.add.reduceat(np.maximum(kinds, 0) & _PERCENTAGE_MASK, indptr[:-1], dtype=np.float32)
    return word_counts, known_percentages / (_KNOWN_WORD_KIND * np.maximum(word_counts, 1))


class TextScanner(dict[str, bytes]):
    """Caches the packed records of each whitespace-delimited chunk, so a frequent word costs one dictionary lookup.

    Args:
        word_indices: The feature index of each word.
        ngram_indices: The feature index of each character n-gram.
        word_terms: The term of each word of a label name.
        stem_terms: The term of each stem of a label name.
        remember: The cache is cleared when it holds this many chunks.
    """

    def __init__(
        self,
        word_indices: Mapping[str, int],
        ngram_indices: Mapping[str, int],
        word_terms: Mapping[str, int],
        stem_terms: Mapping[str, int],
        remember: int = 100_000,
    ) -> None:
        self._word_indices = word_indices
        self._ngram_indices = ngram_indices
        self._word_terms = word_terms
        self._stem_terms = stem_terms
        self._max_cache_size = remember

    def copy_with_terms(self, word_terms: Mapping[str, int], stem_terms: Mapping[str, int]) -> "TextScanner":
        """Return a scanner for other label names, which shares the large word and n-gram indices."""
        return TextScanner(self._word_indices, self._ngram_indices, word_terms, stem_terms, self._max_cache_size)

    def __missing__(self, chunk: str) -> bytes:
        tokens = split_tokens(chunk)
        if tokens == [chunk]:
            token = normalize_token(chunk)
            records = self._pack_token(token, WORD_ROLES.get(token, 0))
        elif "-" in chunk:  # In `no-code`, the first word is no negation.
            records = b"".join(map(self._pack_without_role, tokens))
        elif chunk.lower().endswith(CONTRACTION_SUFFIXES):
            records = b"".join(map(self.__getitem__, tokens[:-1])) + self._pack_token(normalize_token(tokens[-1]), NOT)
        else:
            records = b"".join(map(self.__getitem__, tokens))
        if len(chunk) <= _MAX_CACHED_LENGTH:
            if len(self) >= self._max_cache_size:
                self.clear()
            self[chunk] = records
        return records

    def _pack_without_role(self, token: str) -> bytes:
        return self._pack_token(normalize_token(token), 0) if token.lower() in WORD_ROLES else self[token]

    def _pack_token(self, token: str, role: int) -> bytes:
        feature_index = self._word_indices.get(token, 0)
        terms = (0, 0)
        if self._word_terms:
            terms = (self._word_terms.get(token, 0), self._stem_terms.get(stem_word(token), 0))
        if not is_word(token):
            return _pack_record(feature_index, *terms, _SYMBOL_KIND)
        if feature_index:
            return _pack_record(feature_index, *terms, _KNOWN_WORD_KIND | role << ROLE_SHIFT)
        ngrams = extract_character_ngrams(token)
        ngram_records = [
            _pack_record(index, 0, 0, _NGRAM_KIND) for index in map(self._ngram_indices.get, ngrams) if index
        ]
        known_percentage = _KNOWN_WORD_KIND * len(ngram_records) // max(len(ngrams), 1)
        return _pack_record(0, *terms, known_percentage | role << ROLE_SHIFT) + b"".join(ngram_records)

    def scan_texts(self, texts: Sequence[str]) -> TokenBatch:
        get_records = self.__getitem__
        packed_texts = [b"".join(map(get_records, text.split())) + _END_RECORD for text in texts]
        records = np.frombuffer(b"".join(packed_texts), dtype=np.int32).reshape(-1, 4)
        document_indices = np.arange(len(texts)).repeat([len(packed) // len(_END_RECORD) for packed in packed_texts])
        token_mask = records[:, 3] != _NGRAM_KIND
        ngram_positions = (~token_mask).nonzero()[0]
        ngram_feature_indices = records[ngram_positions, 0]
        if len(ngram_positions):
            records = records.compress(token_mask, axis=0)
            document_indices = document_indices[token_mask]
        indptr = document_indices.searchsorted(np.arange(len(texts) + 1))
        kinds = records[:, 3]
        word_counts, known_fractions = _count_words(kinds, indptr)
        return TokenBatch(
            document_indices,
            indptr,
            feature_indices=records[:, 0],
            terms=records[:, 1:3].T,
            ngram_token_indices=ngram_positions - np.arange(1, len(ngram_positions) + 1),
            ngram_feature_indices=ngram_feature_indices,
            word_counts=word_counts,
            known_fractions=known_fractions,
            kinds=kinds,
        )
