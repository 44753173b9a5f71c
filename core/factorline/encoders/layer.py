"""Encoders that transform a group's pooled vector. They are written once, for NumPy arrays and torch tensors."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self, cast

import numpy as np

from factorline.artifacts.directory import VersionDirectory
from factorline.encoders.base import Encoder, InputType
from factorline.encoders.registry import get_encoder_class, list_encoder_kinds, load_encoder, register_encoder

Array = Any
"""A NumPy array or a torch tensor."""


class GroupLayer(Encoder[Array]):
    """The function phi of equation 8, which users select for a group by its `stored_kind` in the setting `encoders`.

    A subclass is a frozen dataclass whose fields are its trainable parameters. The trainer replaces the fields by
    tensors and differentiates `encode`, so `encode` may use only operators and methods that arrays and tensors share.
    It maps rows by dimensions to the same shape.
    """

    input_type: ClassVar[InputType] = "dense"

    @classmethod
    @abstractmethod
    def initialize_parameters(cls, dimensions: int, random: np.random.Generator) -> Self:
        """Return an untrained layer for vectors of `dimensions`, with NumPy arrays as its fields."""

    def get_parameters(self) -> dict[str, Array]:
        return {field.name: getattr(self, field.name) for field in fields(cast(Any, self))}


@register_encoder
@dataclass(frozen=True)
class ResidualLayer(GroupLayer):
    """The sum s plus relu(s + b) W, which lets the features within a group act together. It starts as the identity."""

    stored_kind: ClassVar[str] = "layer"

    weights: Array
    biases: Array

    @classmethod
    def initialize_parameters(cls, dimensions: int, random: np.random.Generator) -> Self:
        return cls(np.zeros((dimensions, dimensions), dtype=np.float32), np.zeros(dimensions, dtype=np.float32))

    def encode(self, inputs: Array) -> Array:
        return inputs + (inputs + self.biases).clip(min=0) @ self.weights


def list_layer_kinds() -> list[str]:
    """Return the kinds of the registered encoders that are group layers, those of plug-ins included."""
    return [kind for kind in list_encoder_kinds() if issubclass(get_encoder_class(kind) or object, GroupLayer)]


def get_layer_class(kind: str) -> type[GroupLayer]:
    layer_class = get_encoder_class(kind)
    assert layer_class and issubclass(layer_class, GroupLayer)
    return layer_class


def save_layers(version: VersionDirectory, prefix: str, layers: Mapping[int, GroupLayer]) -> None:
    """Write each of `layers` as the component named by `prefix` and its group index."""
    for group_index, layer in layers.items():
        layer.save(version, f"{prefix}{group_index}")


def load_layers(version: VersionDirectory, prefix: str) -> dict[int, GroupLayer]:
    """Return the layers that `save_layers` wrote under `prefix`."""
    return {
        int(name.removeprefix(prefix)): cast(GroupLayer, load_encoder(version, name))
        for name in version.list_components(prefix)
    }
