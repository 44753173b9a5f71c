"""Skip-gram with negative sampling (Mikolov et al., 2013), on one thread so that a seed fixes the result."""

import numpy as np
from numba import njit

from factorline.arrays import FloatArray, IntArray
from factorline.features.text.sequences import TokenSequences

_WINDOW_RADIUS = 5
_NEGATIVE_COUNT = 5
_LEARNING_RATE = 0.05
_SUBSAMPLING_THRESHOLD = 1e-3
"""A word with a larger share of the text than this is skipped more and more often."""
_MAX_EPOCHS = 15
_MAX_OPERATION_COUNT = 300_000_000
"""Tokens times dimensions. The vectors only initialize a model, so a larger corpus is sampled."""
_NOISE_TABLE_SIZE = 2**20


def train_word2vec(
    texts: TokenSequences, vocabulary_size: int, dimensions: int, seed: int, max_radius: int = _WINDOW_RADIUS
) -> FloatArray:
    """Return a vector for each token id below `vocabulary_size`. Padding and ids that `texts` lack get zeros."""
    random = np.random.default_rng(seed)
    counts = np.bincount(texts.tokens, minlength=vocabulary_size)
    counts[0] = 0
    if not counts.any():
        return np.zeros((vocabulary_size, dimensions), dtype=np.float32)
    epoch_count = min(_MAX_EPOCHS, _MAX_OPERATION_COUNT / (dimensions * counts.sum()))
    order = np.concatenate([random.permutation(len(texts)) for _ in range(int(epoch_count) + 1)])
    order = order[: max(1, round(epoch_count * len(texts)))]
    # In a short list of words, such as a few labels, every one is frequent.
    count_threshold = max(_SUBSAMPLING_THRESHOLD, 4 / np.count_nonzero(counts)) * counts.sum()
    keep_probabilities = np.sqrt(count_threshold / np.maximum(counts, 1)) * (counts > 0)
    cumulative_weights = (counts**0.75).cumsum()
    quantiles = (np.arange(_NOISE_TABLE_SIZE) + 0.5) * (cumulative_weights[-1] / _NOISE_TABLE_SIZE)
    noise_table = cumulative_weights.searchsorted(quantiles).astype(np.int32)
    vectors = (random.random((vocabulary_size, dimensions), dtype=np.float32) - 0.5) / dimensions
    vectors[counts == 0] = 0
    _run_skip_gram(texts.tokens, texts.indptr, order, keep_probabilities, noise_table, vectors, max_radius, seed)
    return vectors


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _run_skip_gram(
    tokens: IntArray,
    indptr: IntArray,
    order: IntArray,
    keep_probabilities: FloatArray,
    noise_table: IntArray,
    vectors: FloatArray,
    max_radius: int,
    seed: int,
) -> None:
    """For a word w, a neighbour c and noise words n, ascend  log s(w . c) + sum of log s(-w . n)."""
    np.random.seed(seed)
    dimensions = vectors.shape[1]
    contexts = np.zeros_like(vectors)
    word_update = np.zeros(dimensions, dtype=np.float32)
    text = np.empty((indptr[1:] - indptr[:-1]).max(), dtype=np.int32)
    random_state = np.int64(seed)
    for text_index, row in enumerate(order):
        rate = _LEARNING_RATE * (1 - text_index / len(order))
        length = 0
        for token in tokens[indptr[row] : indptr[row + 1]]:
            text[length] = token
            length += np.random.random() < keep_probabilities[token]
        for position in range(length):
            word = text[position]
            radius = np.random.randint(1, max_radius + 1)
            for context_position in range(max(position - radius, 0), min(position + radius + 1, length)):
                if context_position == position:
                    continue
                word_update[:] = 0
                for draw in range(1 + _NEGATIVE_COUNT):
                    random_state = (random_state * 25214903917 + 11) & 0xFFFFFFFFFFFF
                    context = noise_table[(random_state >> 16) % _NOISE_TABLE_SIZE] if draw else text[context_position]
                    if draw and context == text[context_position]:
                        continue
                    score = np.float32(0)
                    for axis in range(dimensions):
                        score += vectors[word, axis] * contexts[context, axis]
                    step = np.float32(rate * ((draw == 0) - 1 / (1 + np.exp(min(-float(score), 20.0)))))
                    for axis in range(dimensions):
                        word_update[axis] += step * contexts[context, axis]
                        contexts[context, axis] += step * vectors[word, axis]
                for axis in range(dimensions):
                    vectors[word, axis] += word_update[axis]
