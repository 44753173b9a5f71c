"""Fit a stacked feature for a text column: the target as predicted from the text's words."""

import numpy as np
from scipy.sparse import csr_array

from factorline.features.bag_of_words import ClassScoresFeaturizer, StackedTextFeaturizer
from factorline.schema.columns import CodedColumn
from factorline_training.features.bag_of_words import fit_bag_of_words
from factorline_training.features.columns import FittedColumn, choose_knots, encode_quantities
from factorline_training.tasks.predict.dataset import TableDataset
from factorline_training.tasks.predict.stacking import fit_class_scores, fit_stacked_ridge
from factorline_training.tasks.predict.target_data import TargetData

_COEFFICIENTS_PER_WORD = 10
"""What the vocabulary limit allows for. With more classes than this, the vocabulary shrinks in proportion."""
_COEFFICIENT_DECIMALS = 6
"""The coefficients are stored as JSON, and make up most of a version's size."""


def has_distinct_texts(data: TableDataset, name: str) -> bool:
    """Return whether the texts of the column `name` rarely repeat, as with reviews but not with item titles."""
    values, codes = data.columns[name]
    return name in data.input_columns and 4 * len(values) > int(np.count_nonzero(codes >= 0))


def fit_stacked_text(name: str, cells: CodedColumn, max_vocabulary_size: int, target: TargetData) -> FittedColumn:
    """Fit ridge regressions on the TF-IDF vectors of `cells`, and encode their out-of-fold predictions.

    Hundreds of word features per row would slow a factorization machine, and their interactions mostly add noise.
    """
    if target.class_count:
        return _fit_class_scores(name, cells, max_vocabulary_size, target)
    tfidf, matrix = fit_bag_of_words(name, cells, max_vocabulary_size)
    result = fit_stacked_ridge(matrix, np.diff(matrix.indptr) == 0, cells, target)
    featurizer = StackedTextFeaturizer(
        column=name,
        words=tfidf.words,
        bigrams=tfidf.bigrams,
        weights=tfidf.weights,
        knots=choose_knots(result.predictions),
        coefficients=result.coefficients.round(_COEFFICIENT_DECIMALS).ravel().tolist(),
        ordinal_levels=result.ordinal_levels,
    )
    return featurizer, encode_quantities(featurizer, result.predictions)


def _fit_class_scores(name: str, cells: CodedColumn, max_vocabulary_size: int, target: TargetData) -> FittedColumn:
    vocabulary_size = max_vocabulary_size * _COEFFICIENTS_PER_WORD // max(target.class_count, _COEFFICIENTS_PER_WORD)
    tfidf, matrix = fit_bag_of_words(name, cells, vocabulary_size)
    scores, coefficients = fit_class_scores(matrix, cells, target)
    featurizer = ClassScoresFeaturizer(
        column=name,
        words=tfidf.words,
        bigrams=tfidf.bigrams,
        weights=tfidf.weights,
        coefficients=coefficients.round(_COEFFICIENT_DECIMALS).ravel().tolist(),
    )
    return featurizer, csr_array(scores.astype(np.float32))
