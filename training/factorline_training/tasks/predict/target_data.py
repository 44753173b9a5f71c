"""The target as every solver of a table receives it, and the result that each returns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from factorline.arrays import BoolArray, FloatArray
from factorline.encoders.cnn import CnnEncoder
from factorline.scoring.blend import Objective
from factorline.tasks.predict.scorer import TableForm


@dataclass(frozen=True)
class TargetData:
    y: FloatArray
    """For each row: a standardized number, 0 or 1 if `binary`, or a class index."""
    validation: BoolArray
    binary: bool
    class_count: int = 0
    """0 for a numeric or binary target."""

    @property
    def objective(self) -> Objective:
        if self.class_count:
            return "softmax"
        return "logistic" if self.binary else "squared"

    @property
    def output_width(self) -> int:
        return self.class_count or 1

    def get_expected_outputs(self) -> FloatArray:
        """Return the outputs of a perfect model: `y`, or its one-hot encoding for classes."""
        if not self.class_count:
            return self.y
        return np.eye(self.class_count)[self.y.astype(np.intp)]

    def split_outputs(self) -> list["TargetData"]:
        """Return one binary target for each class, or only this target if it has one output."""
        if not self.class_count:
            return [self]
        return [
            TargetData((self.y == class_index).astype(np.float64), self.validation, binary=True)
            for class_index in range(self.class_count)
        ]

    def compute_error(self, held_out: FloatArray) -> float:
        """Return the squared error of `held_out`, clipped to the target's range, as the gate would measure it."""
        expected = self.get_expected_outputs()
        return float(np.square(held_out.clip(expected.min(), expected.max()) - expected[self.validation]).sum())


@dataclass(frozen=True)
class FitResult:
    form: TableForm
    held_out: FloatArray
    """Outputs for the validation rows, made before training on them. For classes, one probability for each class."""
    details: dict[str, Any]
    """The solver's entries in the report."""
    cnns: list[CnnEncoder] = field(default_factory=list)
    """One for each text column that a CNN encodes."""
    validation_form: TableForm | None = None
    """If `form` stores target statistics, the same model with statistics that exclude the validation rows."""
