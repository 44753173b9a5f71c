"""Choose the words of a corpus, and the initial vectors of the words and the labels."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import FloatArray, iterate_batches
from factorline.errors import InputError
from factorline.features.text.scanner import TextScanner
from factorline.features.text.sequences import TokenSequences
from factorline.io.table import Source
from factorline_training.features.words.spec import MAX_WORD_COUNT, WORD_DIMENSIONS
from factorline_training.features.words.vector_file import read_vectors
from factorline_training.progress import ProgressReporter

_INITIAL_RMS = 0.5
"""The root mean square of the numbers in initial vectors."""


def select_frequent_words(counts: Counter[str], max_count: int = MAX_WORD_COUNT) -> list[str]:
    """Word i gets the token id i + 1. A word seen once is omitted, so that training also sees unknown words."""
    return [word for word, count in counts.most_common(max_count) if count > 1]


def encode_sequences(scanner: TextScanner, texts: Sequence[str]) -> TokenSequences:
    return TokenSequences.concatenate_parts(
        [TokenSequences.from_batch(scanner.scan_texts(texts[batch])) for batch in iterate_batches(texts, 1024, 200_000)]
    )


def read_given_vectors(
    source: Source | None, words: Sequence[str], extra_words: Sequence[str], progress: ProgressReporter
) -> dict[str, FloatArray]:
    """Return the vectors of `words` and `extra_words` in the user's vector file `source`, if there is one."""
    if source is None:
        return {}
    if not isinstance(source, str | os.PathLike):
        raise InputError("Pass the word vectors as the path of a file.")
    vectors = read_vectors(source, {*words, *extra_words})
    known_count = sum(word in vectors for word in words)
    if not known_count:
        raise InputError(f"The vector file has none of the texts' {len(words):,} words. Is it for their language?")
    progress.report_notice(f"The vector file has {known_count:,} of the texts' {len(words):,} words.")
    return vectors


def create_word_vectors(
    words: Sequence[str],
    texts: TokenSequences,
    given_vectors: Mapping[str, FloatArray],
    seed: int,
    dimensions: int = WORD_DIMENSIONS,
) -> FloatArray:
    """Return `CnnSpec.words`: from `given_vectors` if there are any, or else from word2vec on `texts`."""
    if given_vectors:
        vectors = average_name_vectors([[], *([word] for word in words)], given_vectors, dimensions, seed)
    else:
        from factorline_training.features.words.word2vec import train_word2vec  # numba is slow to import.

        vectors = _standardize_vectors(train_word2vec(texts, 1 + len(words), dimensions, seed), dimensions, seed)
    vectors[0] = 0
    return vectors


def average_name_vectors(
    names: Sequence[Sequence[str]], given_vectors: Mapping[str, FloatArray], dimensions: int, seed: int
) -> FloatArray:
    """Return, for each of `names`, the standardized mean of its words' `given_vectors`."""
    vectors = np.zeros((len(names), len(next(iter(given_vectors.values())))))
    for row, name in enumerate(names):
        word_vectors = [given_vectors[word] for word in name if word in given_vectors]
        if word_vectors:
            vectors[row] = sum(word_vectors) / len(word_vectors)
    return _standardize_vectors(vectors, dimensions, seed)


def train_label_vectors(truth: csr_array, dimensions: int, seed: int) -> FloatArray:
    """Run word2vec with each row of `truth` as a sentence in random order."""
    from factorline_training.features.words.word2vec import train_word2vec

    label_counts = np.diff(truth.indptr)
    order = np.argsort(
        np.arange(len(label_counts)).repeat(label_counts) + np.random.default_rng(seed).random(truth.nnz)
    )
    sentences = TokenSequences(truth.indices[order].astype(np.int32) + 1, truth.indptr.astype(np.int64))
    return _standardize_vectors(train_word2vec(sentences, 1 + truth.shape[1], dimensions, seed)[1:], dimensions, seed)


def _standardize_vectors(vectors: FloatArray, dimensions: int, seed: int) -> FloatArray:
    """Center `vectors`, project them onto `dimensions` principal axes, and rescale them. Noise separates equal rows."""
    is_known = vectors.any(axis=1)
    initial_vectors = np.random.default_rng(seed).standard_normal((len(vectors), dimensions), dtype=np.float32) * (
        _INITIAL_RMS / 5
    )
    if is_known.sum() > 1:
        centered = vectors[is_known] - vectors[is_known].mean(axis=0)
        if centered.shape[1] > dimensions:
            centered = centered @ np.linalg.eigh(centered.T @ centered)[1][:, -dimensions:]
        initial_vectors[is_known, : centered.shape[1]] += centered * (_INITIAL_RMS / (centered.std() + 1e-12))
    return initial_vectors
