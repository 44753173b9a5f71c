"""The default model of a table: a weighted mean of boosted trees and a quadratic form."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import FloatArray
from factorline.artifacts.directory import VersionDirectory
from factorline.features.tree_inputs import TreeInputs
from factorline.quadratic import Quadratic
from factorline.scoring.heads import compute_softmax
from factorline.scoring.one_vs_rest import OneVsRestQuadratic
from factorline.scoring.trees import ObliviousTrees

BLEND_COMPONENT = "blend"
TREE_INPUTS_COMPONENT = "tree-inputs"
Objective = Literal["squared", "logistic", "softmax"]


def convert_scores(objective: Objective, scores: FloatArray) -> FloatArray:
    """Return a number or a probability for each row of the trees' `scores`, or a probability for each class."""
    if objective == "softmax":
        return compute_softmax(scores)
    return scores[:, 0] if objective == "squared" else 0.5 + 0.5 * np.tanh(0.5 * scores[:, 0])


@dataclass(frozen=True)
class Blend:
    inputs: TreeInputs
    trees: ObliviousTrees
    objective: Objective
    tree_weight: float
    quadratic: Quadratic | None
    """None if `tree_weight` is 1."""

    def predict(self, x: csr_array) -> FloatArray:
        """Return a number or the probability of yes for each row of `x`, or rows by classes of probabilities."""
        outputs = convert_scores(self.objective, self.trees.compute_scores(self.inputs.compute_inputs(x)))
        if self.quadratic is None:
            return outputs
        return self.tree_weight * outputs + (1 - self.tree_weight) * self.quadratic.predict(x)

    def save(self, version: VersionDirectory) -> None:
        version.write_values(BLEND_COMPONENT, {"objective": self.objective, "tree_weight": self.tree_weight})
        version.write_component(TREE_INPUTS_COMPONENT, self.inputs)
        version.write_component("trees", self.trees)
        if self.quadratic:
            self.quadratic.save(version)

    @classmethod
    def load(cls, version: VersionDirectory) -> Self:
        values = version.read_values(BLEND_COMPONENT)
        quadratic_class = OneVsRestQuadratic if values["objective"] == "softmax" else Quadratic
        return cls(
            inputs=version.read_component(TREE_INPUTS_COMPONENT, TreeInputs),
            trees=version.read_component("trees", ObliviousTrees),
            objective=values["objective"],
            tree_weight=values["tree_weight"],
            quadratic=quadratic_class.load(version) if values["tree_weight"] < 1 else None,
        )
