"""Fit the imputer of a feature pipeline."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import EMPTY_INDICES
from factorline.features.encoded_text import CnnTextFeaturizer
from factorline.features.featurizers import CategoryFeaturizer, PiecewiseLinearFeaturizer
from factorline.features.imputation import Imputer
from factorline.features.pipeline import FeaturePipeline

_MIN_ROW_COUNT = 50
_MIN_CORRELATION = 0.4
_MAX_CORRELATED_COUNT = 24
"""Imputing a row costs the cube of this."""
_RIDGE = 1e-4


def fit_marginal_imputer(features: FeaturePipeline, x: csr_array) -> Imputer:
    """A quantity's reference is its mean position in `x`, and a category's the feature of unseen values.

    Knots are quantiles, so the mean position is near the median. Sets, vectors, words and crosses get no features.
    """
    column_indices = {name: index for index, name in enumerate(features.schema.columns)}
    columns = [column_indices[featurizer.column] for featurizer in features.featurizers]
    block_columns = [(column, column) for column in columns]
    block_columns += [(columns[first], columns[second]) for first, second in features.crosses]
    feature_totals = np.bincount(x.indices, x.data, x.shape[1])
    positions = np.full(len(block_columns), -1.0)
    for index, (featurizer, start) in enumerate(zip(features.featurizers, features.offsets, strict=False)):
        if isinstance(featurizer, PiecewiseLinearFeaturizer):
            knot_features = np.arange(start, start + len(featurizer.knots))
            mean_position = np.average(knot_features, weights=feature_totals[knot_features] + 1e-9)
            positions[index] = np.clip(mean_position, start, knot_features[-1])
        elif isinstance(featurizer, CategoryFeaturizer | CnnTextFeaturizer):
            positions[index] = start + featurizer.size - 1
    return Imputer(np.array(features.offsets), np.array(block_columns).T, positions, EMPTY_INDICES, np.zeros((0, 0)))


def add_correlations(imputer: Imputer, features: FeaturePipeline, x: csr_array) -> Imputer:
    """Return `imputer` with a Gaussian model of the quantities in `x` that correlate most with another."""
    blocks = np.flatnonzero([isinstance(featurizer, PiecewiseLinearFeaturizer) for featurizer in features.featurizers])
    if len(blocks) < 2 or x.shape[0] < _MIN_ROW_COUNT:
        return imputer
    deviations = np.nan_to_num(replace(imputer, correlated_blocks=blocks).compute_deviations(x))
    covariance = deviations.T @ deviations / len(deviations) + _RIDGE * np.eye(len(blocks))
    scales = np.sqrt(covariance.diagonal())
    max_correlations = np.abs(covariance / scales / scales[:, None] - np.eye(len(blocks))).max(axis=1)
    selected = (-max_correlations).argsort(kind="stable")[:_MAX_CORRELATED_COUNT]
    selected = selected[max_correlations[selected] >= _MIN_CORRELATION]
    precision = np.linalg.inv(covariance[np.ix_(selected, selected)])
    return replace(imputer, correlated_blocks=blocks[selected], precision=precision)
