"""Uniform random numbers for a step on a device, and a fixed sequence with which two devices take the same step."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

DrawUniform = Callable[[int], Tensor]
"""Returns the given count of numbers in [0, 1), on the device."""
_PERIOD = 2**24
_MULTIPLIER = 10_368_889
"""The period divided by the golden ratio, which spreads any run of the sequence evenly."""


class FixedGenerator(np.random.Generator):
    """Every call of `random` returns the start of one sequence, which `create_sampler` also computes on a device."""

    def __init__(self) -> None:
        super().__init__(np.random.PCG64(0))

    def random(self, size: Any, dtype: Any = np.float64) -> Any:  # type: ignore[override]
        count = size if isinstance(size, int) else math.prod(size)
        return _compute_sequence(np.arange(count)).astype(dtype).reshape(size)


def create_sampler(random: np.random.Generator, device: torch.device) -> DrawUniform:
    """Draws from torch's generator for `device`, unless `random` is a `FixedGenerator`."""
    if isinstance(random, FixedGenerator):
        return lambda count: _compute_sequence(torch.arange(count, device=device))
    return lambda count: torch.rand(count, device=device)


def _compute_sequence(indices: Any) -> Any:
    return (indices + 1) * _MULTIPLIER % _PERIOD / _PERIOD


def apply_dropout(values: Tensor, dropout: float, draw_uniform: DrawUniform) -> Tensor:
    """Zero each of `values` with probability `dropout`, and scale the others to keep the mean."""
    if not dropout:
        return values
    return values * (draw_uniform(values.numel()).view_as(values) >= dropout) / (1 - dropout)
