"""The interactions of the structured deep FM paper, for every task. Training runs them on tensors, serving on arrays.

In `score_groups`, `vectors` has the shape (rows, groups, dimensions). Entry g of a row is the sum of x_i beta_i over
the group's features, so that equation 6, the sum over i in I and j in J of x_i beta_i . x_j beta_j, is one dot product.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from operator import add

import numpy as np

from factorline.arrays import FloatArray
from factorline.encoders.layer import Array

Weights = Mapping[str, Array]
SampleNormal = Callable[[tuple[int, ...]], FloatArray]
"""Returns standard normal numbers in the given shape."""
_HIDDEN_SIZE = 64


class Interaction(ABC):
    """Turns the vectors of a row's groups into its scores."""

    @abstractmethod
    def create_weights(
        self, group_count: int, dimensions: int, output_width: int, sample_normal: SampleNormal
    ) -> dict[str, FloatArray]:
        """Return the initial `weights` of `score_groups`."""

    @abstractmethod
    def score_groups(self, vectors: Array, weights: Weights) -> Array:
        """Return one score per row, or rows by outputs if `weights` were created for several outputs."""


class IndexableInteraction(Interaction):
    """An interaction that, between a query's groups and a candidate's, is a single dot product.

    That product is of the blocks of `fold_queries` and of `fold_candidates`, each concatenated, so the candidates'
    vectors are computed once and indexed. Products within the query's side cannot change a ranking, and those within
    a candidate's are part of its bias.
    """

    def create_pair_weights(self, query_group_count: int, candidate_group_count: int) -> dict[str, FloatArray]:
        """Return the initial `weights` of `fold_candidates`."""
        return {}

    @abstractmethod
    def fold_queries(self, vectors: Sequence[Array]) -> list[Array]:
        """Return the blocks of the queries. `vectors` holds rows by dimensions for each query group."""

    @abstractmethod
    def fold_candidates(self, vectors: Sequence[Array], weights: Weights) -> list[Array]:
        """Return the blocks of the candidates. `vectors` holds rows by dimensions for each candidate group."""


class DotInteraction(IndexableInteraction):
    """Equations 5 and 8: the sum over groups i < j of phi_i . phi_j, in linear time by the square of the sum.

    With several outputs, each has its own weight for each dimension of the products, in `readout`.
    """

    def create_weights(
        self, group_count: int, dimensions: int, output_width: int, sample_normal: SampleNormal
    ) -> dict[str, FloatArray]:
        return {"readout": sample_normal((dimensions, output_width))} if output_width > 1 else {}

    def score_groups(self, vectors: Array, weights: Weights) -> Array:
        if "readout" in weights:
            # With 0 dimensions, as in `polynomial`, the stored nested list has lost its shape.
            readout = weights["readout"].reshape(vectors.shape[2], len(weights["bias"]))
            return (vectors.sum(1) ** 2 - (vectors**2).sum(1)) @ readout / 2
        return ((vectors.sum(1) ** 2).sum(1) - (vectors**2).sum((1, 2))) / 2

    def fold_queries(self, vectors: Sequence[Array]) -> list[Array]:
        return [reduce(add, vectors)]

    def fold_candidates(self, vectors: Sequence[Array], weights: Weights) -> list[Array]:
        return [reduce(add, vectors)]


class WeightedInteraction(DotInteraction):
    """Equation 7, deep-out: the sum over groups i < j of w_ij phi_i . phi_j. It starts as `DotInteraction`.

    For rows, `pairs` is w, whose other entries are 0. For candidates, it is query groups by candidate groups, and

        sum over i and j of w_ij q_i . c_j  =  sum over i of q_i . (sum over j of w_ij c_j)
    """

    def create_weights(
        self, group_count: int, dimensions: int, output_width: int, sample_normal: SampleNormal
    ) -> dict[str, FloatArray]:
        pairs = np.triu(np.ones((group_count, group_count), dtype=np.float32), 1)
        return {"pairs": pairs} | super().create_weights(group_count, dimensions, output_width, sample_normal)

    def score_groups(self, vectors: Array, weights: Weights) -> Array:
        products = (weights["pairs"] @ vectors) * vectors
        return products.sum(1) @ weights["readout"] if "readout" in weights else products.sum((1, 2))

    def create_pair_weights(self, query_group_count: int, candidate_group_count: int) -> dict[str, FloatArray]:
        return {"pairs": np.ones((query_group_count, candidate_group_count), dtype=np.float32)}

    def fold_queries(self, vectors: Sequence[Array]) -> list[Array]:
        return list(vectors)

    def fold_candidates(self, vectors: Sequence[Array], weights: Weights) -> list[Array]:
        return [
            reduce(add, (weight * group_vectors for weight, group_vectors in zip(row, vectors, strict=True)))
            for row in weights["pairs"]
        ]


class NeuralInteraction(Interaction):
    """Section 3.3: a network with one hidden layer over the groups' concatenated vectors."""

    def create_weights(
        self, group_count: int, dimensions: int, output_width: int, sample_normal: SampleNormal
    ) -> dict[str, FloatArray]:
        input_size = group_count * dimensions
        output_shape = (_HIDDEN_SIZE, output_width) if output_width > 1 else (_HIDDEN_SIZE,)
        return {
            "hidden": sample_normal((input_size, _HIDDEN_SIZE)) * (2 / input_size) ** 0.5,
            "hidden_biases": np.zeros(_HIDDEN_SIZE, dtype=np.float32),
            "output": sample_normal(output_shape) * _HIDDEN_SIZE**-0.5,
        }

    def score_groups(self, vectors: Array, weights: Weights) -> Array:
        hidden = vectors.reshape(-1, len(weights["hidden"])) @ weights["hidden"] + weights["hidden_biases"]
        return hidden.clip(min=0) @ weights["output"]


INTERACTIONS: dict[str, Interaction] = {
    "dot": DotInteraction(),
    "weighted": WeightedInteraction(),
    "neural": NeuralInteraction(),
}


def get_indexable_interaction(name: str) -> IndexableInteraction:
    interaction = INTERACTIONS[name]
    assert isinstance(interaction, IndexableInteraction)
    return interaction
