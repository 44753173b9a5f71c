"""Fit the TF-IDF vocabulary of a text column."""

from itertools import chain

import numpy as np
from scipy.sparse import csr_array, vstack

from factorline.arrays import iterate_batches
from factorline.features.bag_of_words import BagOfWordsFeaturizer
from factorline.features.text.lexicon import Lexicon
from factorline.features.text.scanner import TextScanner
from factorline.schema.columns import CodedColumn
from factorline_training.features.columns import stack_cells
from factorline_training.features.vocabulary import count_words, select_bigrams, select_words
from factorline_training.sparse import compute_row_norms

_BIGRAM_WEIGHT = 0.7
_MAX_BATCH_TEXTS = 1024
_MAX_BATCH_CHARACTERS = 200_000
_MAX_TEXTS_WITH_SINGLETONS = 1000
"""With fewer distinct texts than this, words that occur only once are kept."""


def fit_bag_of_words(
    name: str, cells: CodedColumn, max_vocabulary_size: int, max_features_per_text: int | None = None
) -> tuple[BagOfWordsFeaturizer, csr_array]:
    """Return the featurizer of the text column `name`, and the matrix of its rows by the features."""
    word_counts = count_words(cells.values)
    min_count = 1 if len(cells.values) < _MAX_TEXTS_WITH_SINGLETONS else 2
    words = [word for word in select_words(word_counts, max_vocabulary_size) if word_counts[word] >= min_count]
    scanner = TextScanner({word: index for index, word in enumerate(words, 1)}, {}, {}, {}, remember=2_000_000)
    texts = [*cells.values, ""]  # Code -1, a blank, selects the last row.
    text_batches = [texts[batch] for batch in iterate_batches(texts, _MAX_BATCH_TEXTS, _MAX_BATCH_CHARACTERS)]
    token_batches = list(map(scanner.scan_texts, text_batches))
    lexicon = Lexicon(words, [], select_bigrams(token_batches, max_vocabulary_size - len(words)))

    blocks = []
    for values, indices, indptr in map(lexicon.count_features, token_batches):
        arrays = (values, indices.astype(np.int32), indptr.astype(np.int32))
        blocks.append(csr_array(arrays, shape=(len(indptr) - 1, lexicon.size)))
    matrix = vstack(blocks, "csr")
    del blocks
    document_frequencies = np.bincount(matrix.indices, minlength=lexicon.size)
    weights = (1 + np.log(len(texts) / (1 + document_frequencies))).astype(np.float32)
    weights[lexicon.bigram_offset :] *= _BIGRAM_WEIGHT
    weights[0] = 0
    featurizer = BagOfWordsFeaturizer(name, words, lexicon.bigrams.tolist(), weights.tolist(), max_features_per_text)

    if max_features_per_text:
        encoded_texts = chain.from_iterable(featurizer.encode_texts(batch, []) for batch in text_batches)
        return featurizer, stack_cells(encoded_texts, featurizer.size)[cells.codes]
    matrix.data *= weights[matrix.indices]
    matrix.eliminate_zeros()
    matrix.data /= compute_row_norms(matrix).repeat(np.diff(matrix.indptr))
    return featurizer, matrix[cells.codes]
