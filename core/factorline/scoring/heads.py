"""Output heads: from a scorer's outputs to a number, a probability or one of K classes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

import numpy as np

from factorline.arrays import FloatArray

MIN_PROBABILITY = 1e-7
"""Probabilities are raised to this before their logarithm is taken."""


class ScoreColumns(TypedDict):
    """The results for a batch of rows, as one list for each field."""

    classes: NotRequired[list[str]]
    scores: list[float]
    probabilities: NotRequired[list[dict[str, float]]]


class OutputHead(ABC):
    """Maps a scorer's outputs to predictions, and predictions to the fields of a result."""

    @abstractmethod
    def transform_outputs(self, outputs: FloatArray) -> FloatArray:
        """Return float64 predictions in the shape of `outputs`, which has one row for each input row."""

    def format_columns(self, predictions: FloatArray) -> ScoreColumns:
        """Return `predictions` as the lists of a `score` response."""
        return {"scores": predictions.tolist()}

    def format_results(self, predictions: FloatArray) -> list[dict[str, Any]]:
        """Return one result for each row of `predictions`."""
        return [{"score": score} for score in predictions.tolist()]


@dataclass(frozen=True)
class NumberHead(OutputHead):
    """Converts standardized outputs to the target's unit, and clips them to the range of the training rows."""

    mean: float
    scale: float
    minimum: float
    maximum: float

    def transform_outputs(self, outputs: FloatArray) -> FloatArray:
        return (outputs.astype(np.float64) * self.scale + self.mean).clip(self.minimum, self.maximum)


class ProbabilityHead(OutputHead):
    """The outputs are probabilities of the positive class. Rounding may have moved them past 0 or 1."""

    def transform_outputs(self, outputs: FloatArray) -> FloatArray:
        return outputs.astype(np.float64).clip(0.0, 1.0)


@dataclass(frozen=True)
class ClassCalibration:
    """Dirichlet calibration (Kull et al., 2019): `softmax(log(probabilities) @ weights + biases)`."""

    weights: FloatArray
    """(classes, classes)"""
    biases: FloatArray
    """(classes,)"""

    def calibrate_probabilities(self, probabilities: FloatArray) -> FloatArray:
        """Return rows that sum to 1. `probabilities` has the shape (rows, classes)."""
        return compute_softmax(compute_log_probabilities(probabilities) @ self.weights + self.biases)


@dataclass(frozen=True)
class ClassHead(OutputHead):
    """The outputs are uncalibrated probabilities, with one column for each of `classes`."""

    classes: list[str]
    calibration: ClassCalibration

    def transform_outputs(self, outputs: FloatArray) -> FloatArray:
        return self.calibration.calibrate_probabilities(outputs)

    def format_columns(self, predictions: FloatArray) -> ScoreColumns:
        return {
            "classes": [self.classes[index] for index in predictions.argmax(axis=1).tolist()],
            "scores": predictions.max(axis=1).tolist(),
            "probabilities": [dict(zip(self.classes, row, strict=True)) for row in predictions.tolist()],
        }

    def format_results(self, predictions: FloatArray) -> list[dict[str, Any]]:
        columns = self.format_columns(predictions)
        rows = zip(columns["classes"], columns["scores"], columns["probabilities"], strict=True)
        return [{"class": name, "score": score, "probabilities": probabilities} for name, score, probabilities in rows]


def compute_log_probabilities(probabilities: FloatArray) -> FloatArray:
    return np.log(probabilities.astype(np.float64).clip(MIN_PROBABILITY))


def compute_softmax(logits: FloatArray) -> FloatArray:
    """Return the softmax of each row of `logits`."""
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)
