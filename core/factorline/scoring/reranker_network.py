"""The network of a second stage, for any task: one hidden layer over the features of a (query, candidate) pair."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from factorline.arrays import FloatArray


@dataclass(frozen=True)
class RerankerNetwork:
    """Its score approximates the logarithm of a candidate's share of its query's true candidates."""

    min_features: FloatArray
    max_features: FloatArray
    """Features are clipped to the range of the training data, beyond which the network would extrapolate."""
    hidden_weights: FloatArray
    """Features by hidden units. The standardization of the features is folded into them."""
    hidden_biases: FloatArray
    output_weights: FloatArray
    output_bias: float

    @classmethod
    def from_ensemble(cls, networks: Sequence[Self]) -> Self:
        """Return one network whose score is the mean of the scores of `networks`, which have one feature range."""
        return cls(
            networks[0].min_features,
            networks[0].max_features,
            np.hstack([network.hidden_weights for network in networks]),
            np.concatenate([network.hidden_biases for network in networks]),
            np.concatenate([network.output_weights for network in networks]) / len(networks),
            sum(network.output_bias for network in networks) / len(networks),
        )

    def compute_scores(self, features: FloatArray) -> FloatArray:
        """Return a score for each row of `features`.

        The weights are float64, so the rounding differences between batch shapes stay far below a response's digits.
        """
        hidden = np.minimum(np.maximum(features, self.min_features), self.max_features) @ self.hidden_weights
        hidden += self.hidden_biases
        return np.maximum(hidden, 0, out=hidden) @ self.output_weights + self.output_bias
