"""Turn the training texts into a vocabulary, and into the bags and mentions of `DocumentExamples`."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy.sparse import csr_array, vstack

from factorline.arrays import CANDIDATE_BITS, CANDIDATE_MASK, FloatArray, IntArray, iterate_batches
from factorline.errors import InputError
from factorline.features.text.lexicon import Lexicon
from factorline.features.text.mentions import SIGNALS, NameIndex
from factorline.features.text.names import build_label_text, build_name_index, list_label_names
from factorline.features.text.scanner import TextScanner, TokenBatch
from factorline.features.text.tokens import is_word
from factorline.fork_pool import map_in_forks
from factorline.schema.label_entry import LabelEntry
from factorline.tasks.label.fields import TEXT_TABLE
from factorline_training.features.vocabulary import Vocabulary, count_words, select_words
from factorline_training.tasks.label.documents import DocumentExamples, weight_targets

_BIGRAM_SAMPLE_CHARACTER_COUNT = 40_000_000
"""Bigrams are counted on an evenly spaced sample of the texts of about this size."""
_SCANNER_CACHE_SIZE = 600_000
"""The number of tokens that a scanner caches: about 100 MB in each fork."""


@dataclass(frozen=True)
class Corpus:
    vocabulary: Vocabulary
    names: NameIndex
    label_bags: csr_array
    """Each label's name, synonyms and description."""
    frequencies: IntArray
    """The document frequency of each feature."""


class _BatchFeatures(NamedTuple):
    bags: csr_array
    mention_counts: IntArray
    """For each document, its number of entries in the next two arrays."""
    mention_labels: IntArray
    mention_signals: FloatArray


def count_corpus_words(texts: Sequence[str]) -> Counter[str]:
    counts = count_words(texts)
    if not any(map(is_word, counts)):
        raise InputError(f"None of the {len(texts):,} texts has a word in it. Check --text-column.")
    return counts


def build_corpus(
    texts: Sequence[str],
    truth: csr_array,
    catalog: Sequence[LabelEntry],
    feature_budget: int,
    report_progress: Callable[[float], None],
) -> tuple[Corpus, DocumentExamples]:
    """Choose at most `feature_budget` features from `texts`, and return them with the examples of the joined text."""
    word_counts = count_corpus_words(texts)
    label_names = list_label_names(catalog)
    names = build_name_index(label_names, word_counts)
    words = select_words(word_counts, feature_budget)
    word_index = {word: index for index, word in enumerate(words, 1)}
    name_terms = names.build_word_terms(), names.build_stem_terms()

    stride = 1 + sum(map(len, texts)) // _BIGRAM_SAMPLE_CHARACTER_COUNT
    scanner = TextScanner(word_index, {}, *name_terms, _SCANNER_CACHE_SIZE)
    scans = list(map(scanner.scan_texts, _iterate_batches(texts[::stride])))
    vocabulary = Vocabulary.from_corpus(words, word_counts, scans, feature_budget)
    lexicon = vocabulary.lexicon
    scanner = TextScanner(word_index, lexicon.build_ngram_index(), *name_terms, _SCANNER_CACHE_SIZE)

    def extract_features(scan: TokenBatch) -> _BatchFeatures:
        mentions = names.find_mentions(scan)
        mention_counts = np.bincount(mentions.keys >> CANDIDATE_BITS, minlength=len(scan.word_counts))
        signals = mentions.signals.astype(np.float16, order="C")
        return _BatchFeatures(_build_bags(lexicon, scan), mention_counts, mentions.keys & CANDIDATE_MASK, signals)

    batches: Iterable[_BatchFeatures]
    if stride == 1 and len(words) == len(word_counts):  # Every text is scanned, and no word needs its n-grams.
        batches = map(extract_features, scans)
    else:
        scans.clear()
        batches = map_in_forks(lambda batch: extract_features(scanner.scan_texts(batch)), _iterate_batches(texts))

    bags = _GrowingMatrix(lexicon.size)
    mention_labels = _GrowingArray(np.int32)
    mention_signals = _GrowingArray(np.float16)
    mention_counts = []
    frequencies = np.zeros(lexicon.size, dtype=np.int64)
    processed_count = 0
    for batch in batches:
        bags.append_rows(batch.bags)
        np.add.at(frequencies, batch.bags.indices, 1)
        mention_counts.append(batch.mention_counts)
        mention_labels.append_values(batch.mention_labels)
        mention_signals.append_values(batch.mention_signals)
        processed_count += len(batch.mention_counts)
        report_progress(processed_count / len(texts))
    examples = DocumentExamples(
        features={TEXT_TABLE: bags.to_matrix()},
        targets=weight_targets(truth),
        mention_indptr=_build_indptr(mention_counts),
        mention_labels=mention_labels.to_array(),
        signals=mention_signals.to_array().reshape(-1, len(SIGNALS)),
    )
    label_texts = list(map(build_label_text, label_names, catalog))
    label_bags = [_build_bags(lexicon, scanner.scan_texts(batch)) for batch in _iterate_batches(label_texts)]
    return Corpus(vocabulary, names, vstack(label_bags, "csr"), frequencies), examples


def build_text_bags(lexicon: Lexicon, texts: Sequence[str]) -> csr_array:
    """Return the matrix of `texts` by the features of `lexicon`."""
    scanner = TextScanner(lexicon.build_word_index(), lexicon.build_ngram_index(), {}, {}, _SCANNER_CACHE_SIZE)
    bags = _GrowingMatrix(lexicon.size)
    for batch in map_in_forks(lambda batch: _build_bags(lexicon, scanner.scan_texts(batch)), _iterate_batches(texts)):
        bags.append_rows(batch)
    return bags.to_matrix()


class _GrowingArray:
    """An array that grows in place. Concatenating batches needs twice the memory, and the heap then retains half."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype = dtype
        self._buffer = bytearray()

    def append_values(self, values: NDArray[Any]) -> None:
        self._buffer += np.ascontiguousarray(values, self._dtype).data

    def to_array(self) -> NDArray[Any]:
        return np.frombuffer(self._buffer, self._dtype)


class _GrowingMatrix:
    """A CSR matrix whose arrays grow in place."""

    def __init__(self, column_count: int) -> None:
        self._column_count = column_count
        self._data = _GrowingArray(np.float32)
        self._indices = _GrowingArray(np.int32)
        self._row_lengths: list[IntArray] = []

    def append_rows(self, rows: csr_array) -> None:
        self._data.append_values(rows.data)
        self._indices.append_values(rows.indices)
        self._row_lengths.append(np.diff(rows.indptr))

    def to_matrix(self) -> csr_array:
        indptr = _build_indptr(self._row_lengths)
        shape = len(indptr) - 1, self._column_count
        return csr_array((self._data.to_array(), self._indices.to_array(), indptr), shape=shape)


def _build_indptr(row_lengths: Sequence[IntArray]) -> IntArray:
    """Use int32 if the offsets fit, since SciPy would otherwise widen the column indices to match."""
    indptr = np.concatenate(([0], *row_lengths)).cumsum()
    return indptr.astype(np.int32) if indptr[-1] < 2**31 else indptr


def _iterate_batches(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    return (texts[batch] for batch in iterate_batches(texts, 1024, 200_000))


def _build_bags(lexicon: Lexicon, scan: TokenBatch) -> csr_array:
    weights, indices, indptr = lexicon.count_features(scan)
    weights[indices == 0] = 0  # Feature 0 is padding.
    shape = len(scan.word_counts), lexicon.size
    bags = csr_array((weights, indices.astype(np.int32), indptr.astype(np.int32)), shape=shape)
    bags.eliminate_zeros()
    return bags
