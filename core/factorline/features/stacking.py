"""Stacked features: the outputs of ridge regressions on a text, combined into one prediction of the target."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property

import numpy as np

from factorline.arrays import FloatArray
from factorline.artifacts.stored_keys import stored_as
from factorline.features.featurizers import PiecewiseLinearFeaturizer


def combine_ridge_outputs(ridge_outputs: FloatArray, ordinal_levels: FloatArray) -> FloatArray:
    """Return one prediction for each row of `ridge_outputs`.

    Args:
        ridge_outputs: Texts by regressions.
        ordinal_levels: One row for each level of an ordinal target: its value, then the intercept and coefficients
            of its logit in the ridge outputs. The prediction is the expected level. If there are no rows, the
            prediction is the only ridge output.
    """
    if not len(ordinal_levels):
        return ridge_outputs[:, 0]
    logits = np.vecdot(ridge_outputs[:, None], ordinal_levels[:, 2:]) + ordinal_levels[:, 1]
    likelihoods = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.vecdot(likelihoods, ordinal_levels[:, 0]) / likelihoods.sum(axis=1)


@dataclass(frozen=True)
class StackedFeaturizer(PiecewiseLinearFeaturizer):
    """Its quantity is a prediction of the target, from `combine_ridge_outputs`."""

    _: KW_ONLY
    ordinal_levels: list[list[float]] = stored_as("grades", default_factory=list)

    @cached_property
    def _level_array(self) -> FloatArray:
        return np.array(self.ordinal_levels)

    def combine_outputs(self, ridge_outputs: FloatArray) -> FloatArray:
        return combine_ridge_outputs(ridge_outputs, self._level_array)
