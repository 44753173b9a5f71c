"""Train a registered `GroupLayer`: the same class that serves it, with tensors as its fields."""

from collections.abc import Collection, Mapping

import numpy as np
import torch
from torch import Tensor

from factorline.encoders.layer import GroupLayer, get_layer_class
from factorline_training.neural.parameters import to_device
from factorline_training.specs import ModelSpec


def create_layers(spec: ModelSpec, device: torch.device, skipped_kinds: Collection[str] = ()) -> dict[int, GroupLayer]:
    """Return a trainable layer, by group index, for each query group whose layer is not among `skipped_kinds`."""
    layers = {}
    for group_index, group in enumerate(spec.query_groups):
        if group.layer is None or group.layer in skipped_kinds:
            continue
        random = np.random.default_rng([spec.seed, group_index])
        layer = get_layer_class(group.layer).initialize_parameters(spec.dimensions, random)
        parameters = {
            name: to_device(np.array(values, dtype=np.float32), device).requires_grad_()
            for name, values in layer.get_parameters().items()
        }
        layers[group_index] = type(layer)(**parameters)
    return layers


def list_layer_parameters(layers: Mapping[int, GroupLayer]) -> list[Tensor]:
    return [parameter for layer in layers.values() for parameter in layer.get_parameters().values()]


def export_layers(layers: Mapping[int, GroupLayer]) -> dict[int, GroupLayer]:
    """Return copies of `layers` with NumPy arrays as their fields."""
    exported = {}
    for group_index, layer in layers.items():
        parameters = {name: tensor.detach().cpu().numpy().copy() for name, tensor in layer.get_parameters().items()}
        exported[group_index] = type(layer)(**parameters)
    return exported
