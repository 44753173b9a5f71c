"""What `Trainer` needs from a model."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from factorline.arrays import BoolArray, FloatArray, IntArray
from factorline_training.neural.device import get_score_precision, seed_generators
from factorline_training.neural.parameters import to_device
from factorline_training.specs import ModelSpec

DIVERGENCE_MESSAGE = "The loss is no longer a finite number. Lower learning_rate."


class TrainableModel(ABC):
    """The parameters and optimizers of one `ModelSpec` on one device."""

    steps_per_progress_report: ClassVar[int] = 16

    def __init__(self, spec: ModelSpec, device: torch.device) -> None:
        seed_generators(spec.seed, device)
        self.spec = spec
        self.device = device
        self.precision = get_score_precision(device)

    def create_batches(self, rows: IntArray, random: np.random.Generator) -> list[IntArray]:
        """Return the batches of one pass over `rows`. `random` has the same state in every rank."""
        return np.array_split(random.permutation(rows), math.ceil(len(rows) / self.spec.schedule.batch_size))

    @abstractmethod
    def train_step(self, rows: IntArray, random: np.random.Generator, temperature: float, rate: float) -> Tensor:
        """Update the model from `rows` and those of the other ranks. Return their loss without waiting for it."""

    @abstractmethod
    def discard_step(self) -> None:
        """Release the gradients and buffers of a step that failed."""

    @abstractmethod
    def get_state_tensors(self) -> list[Tensor]:
        """Return every tensor that training changes, the optimizers' included."""

    @abstractmethod
    def get_checked_tensors(self) -> list[Tensor]:
        """Return the state tensors whose change in a step is compared between devices. It is smooth in the gradient."""

    def _to_device(self, array: FloatArray | IntArray | BoolArray) -> Tensor:
        return to_device(array, self.device)
