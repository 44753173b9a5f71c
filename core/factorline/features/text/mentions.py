"""Mention signals: how completely, how often and how early a text contains each label's name."""

from dataclasses import dataclass

import numpy as np

from factorline.arrays import (
    CANDIDATE_BITS,
    BoolArray,
    FloatArray,
    IntArray,
    concatenate_ranges,
    find_run_offsets,
    search_sorted,
    sort_with_order,
)
from factorline.artifacts.stored_keys import stored_as
from factorline.features.text.scanner import TokenBatch

SIGNALS = (
    "exact",  # The name or a synonym occurs verbatim.
    "phrase",  # It occurs after stemming.
    "alone",  # It occurs after stemming, and not only inside a longer name.
    "count",  # The phrase's frequency, first position and span.
    "early",
    "spread",
    "share",  # The fraction of the name's weight that occurs anywhere in the text, and its fourth power.
    "share4",
    "words_count",  # The frequency and first position of those words, and their density in the text.
    "words_early",
    "density",
)
MIN_NAME_COVERAGE = 0.35
"""A label becomes a candidate when this fraction of its name's weight occurs in the text."""


@dataclass(slots=True)
class Mentions:
    """Pairs of a text and a label whose name it contains at least in part."""

    keys: IntArray
    """`text << CANDIDATE_BITS | label`, sorted."""
    signals: FloatArray
    """Pairs by `SIGNALS`."""


@dataclass(frozen=True)
class NameIndex:
    """An inverted index from terms to labels.

    A term is a word of a name, the stem of one, or a phrase of either kind. Phrases form a trie: the term that
    extends term `t` by term `u` is numbered after all single-token terms, by the index of `t << 32 | u` in `edges`.
    """

    words: list[str]
    stems: list[str]
    edges: IntArray
    is_name: BoolArray
    """For each term, whether its stems are some label's whole name."""
    bounds: IntArray = stored_as("bounds")
    """The postings of term t are those from `indptr[t]` to `indptr[t + 1]`."""
    labels: IntArray = stored_as("labels")
    weights: FloatArray = stored_as("weights")
    """Three rows over the postings: the fraction of the label's name; a whole stemmed name; a whole verbatim name."""

    def build_word_terms(self) -> dict[str, int]:
        return {word: term for term, word in enumerate(self.words, 1)}

    def build_stem_terms(self) -> dict[str, int]:
        return {stem: term for term, stem in enumerate(self.stems, 1 + len(self.words))}

    def find_occurrences(self, batch: TokenBatch) -> tuple[IntArray, IntArray, IntArray]:
        """Return the term, first token and token count of every occurrence of a term in `batch`."""
        return self.find_term_occurrences(batch.terms)

    def find_term_occurrences(self, term_rows: IntArray) -> tuple[IntArray, IntArray, IntArray]:
        """Like `find_occurrences`, for the two rows of `TokenBatch.terms`. The last column must be 0."""
        phrase_offset = 1 + len(self.words) + len(self.stems)
        token_terms = term_rows.ravel()
        starts = token_terms.nonzero()[0]
        terms: IntArray = token_terms[starts].astype(np.int64)
        terms_by_length = [terms]
        starts_by_length = [starts]
        while len(self.edges):
            next_terms = token_terms[starts + len(terms_by_length)]
            extensible = next_terms.nonzero()[0]
            edge_indices, edge_mask = search_sorted(self.edges, (terms[extensible] << 32) | next_terms[extensible])
            terms = edge_indices[edge_mask] + phrase_offset
            starts = starts[extensible[edge_mask]]
            if not len(terms):
                break
            terms_by_length.append(terms)
            starts_by_length.append(starts)
        lengths = np.arange(1, len(terms_by_length) + 1).repeat([len(terms) for terms in terms_by_length])
        return np.concatenate(terms_by_length), np.concatenate(starts_by_length) % term_rows.shape[1], lengths

    def get_postings(self, terms: IntArray) -> tuple[IntArray, IntArray]:
        """Return the postings of all `terms`, and for each the index of its term in `terms`."""
        starts = self.bounds[terms]
        counts = self.bounds[terms + 1] - starts
        return concatenate_ranges(starts, counts), np.arange(len(terms)).repeat(counts)

    def find_mentions(self, batch: TokenBatch) -> Mentions:
        """Return the signals of the pairs that reach `MIN_NAME_COVERAGE` in `batch`."""
        document_indices, terms, statistics = self._compute_term_statistics(batch)
        postings, term_indices = self.get_postings(terms)
        keys, order = sort_with_order((document_indices[term_indices] << CANDIDATE_BITS) | self.labels[postings])
        run_offsets = find_run_offsets(keys)
        pair_indices = np.arange(len(run_offsets) - 1).repeat(run_offsets[1:] - run_offsets[:-1])
        weights = self.weights.take(postings[order], axis=1)

        # Most pairs share only one common word with the name: drop them before the more expensive sums.
        candidate_mask = np.bincount(pair_indices, weights[0] + weights[1]) >= MIN_NAME_COVERAGE
        selected = candidate_mask[pair_indices].nonzero()[0]
        keys = keys[selected]
        run_starts = find_run_offsets(keys)[:-1]
        keys = keys[run_starts]
        weights = weights.take(selected, axis=1)
        statistics = statistics.take(term_indices[order[selected]], axis=1)
        products = np.concatenate((weights[2:], weights[1] * statistics[:5], weights[0] * statistics[5:]))
        sums = np.add.reduceat(products, run_starts, 1)

        exact, phrase, alone, count, early, spread, share, words_count, words_early = sums
        np.minimum(sums[:3], 1, out=sums[:3])
        np.minimum(sums[4:7], 1, out=sums[4:7])
        share = np.maximum(share, phrase)
        share2 = share * share
        density = share2 * (1 + words_count) / np.sqrt(batch.word_counts + 1)[keys >> CANDIDATE_BITS]
        signals = exact, phrase, alone, count, early, spread, share, share2 * share2, words_count, words_early, density
        return Mentions(keys, np.array(signals).T)

    def _compute_term_statistics(self, batch: TokenBatch) -> tuple[IntArray, IntArray, FloatArray]:
        """Return each distinct (text, term) pair of `batch`, and the statistics that its postings' weights multiply."""
        terms, starts, lengths = self.find_occurrences(batch)
        name_indices = self.is_name[terms].nonzero()[0]
        name_lengths = lengths[name_indices]
        max_name_lengths = np.zeros(len(batch.feature_indices), dtype=lengths.dtype)
        name_tokens = concatenate_ranges(starts[name_indices], name_lengths)
        np.maximum.at(max_name_lengths, name_tokens, name_lengths.repeat(name_lengths))

        keys, order = sort_with_order((batch.document_indices[starts] << 32) | terms)
        run_offsets = find_run_offsets(keys)
        run_starts = run_offsets[:-1]
        run_ends = run_offsets[1:]
        keys = keys[run_starts]
        starts = starts[order]
        alone = np.logical_or.reduceat(max_name_lengths[starts] <= lengths[order], run_starts)
        document_indices = keys >> 32
        first_starts = starts[run_starts]
        document_starts = batch.indptr[document_indices]
        document_lengths = batch.indptr[document_indices + 1] - document_starts
        count = np.log(run_ends - run_starts)
        early = 1 - np.log1p(first_starts - document_starts) / np.log(document_lengths)
        spread = (starts[run_ends - 1] - first_starts) / document_lengths
        ones = np.ones(len(keys))
        statistics = np.array((ones, alone, count, early, spread, ones, count, early), dtype=np.float32)
        return document_indices, keys & 0xFFFFFFFF, statistics
