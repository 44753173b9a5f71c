"""A plug-in encoder. This file is all of its code, for training and for serving, in every task."""

from dataclasses import dataclass

import numpy as np

from factorline.encoders.layer import Array, GroupLayer
from factorline.encoders.registry import register_encoder


@register_encoder
@dataclass(frozen=True)
class GatedEncoder(GroupLayer):
    """Rotates a group's vector, and scales each dimension by a gate between 0.5 and 1.5."""

    stored_kind = "gated"

    rotation: Array
    gate_weights: Array

    @classmethod
    def initialize_parameters(cls, dimensions, random):
        rotation, _ = np.linalg.qr(random.standard_normal((dimensions, dimensions)))
        return cls(rotation, np.zeros((dimensions, dimensions)))

    def encode(self, inputs):
        return (inputs @ self.rotation) * (1 + (inputs @ self.gate_weights).clip(-0.5, 0.5))
