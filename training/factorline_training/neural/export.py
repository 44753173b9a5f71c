"""Turn a torch module into ONNX, which is served without torch."""

import logging
import warnings
from collections.abc import Mapping

import torch
from torch import Tensor


def export_onnx(module: torch.nn.Module, inputs: Mapping[str, Tensor], axes: Mapping[str, Mapping[int, str]]) -> bytes:
    """`inputs` are examples, by the names of `forward`'s arguments. `axes` names their dimensions that may vary.

    An example's varying dimensions must be longer than 1, or the exporter takes them as fixed.
    """
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            module.cpu().eval(),
            kwargs=dict(inputs),
            dynamic_shapes={name: dict(axes.get(name, {})) for name in inputs},
            output_names=["output"],
            verbose=False,
        )
    assert program is not None
    network = program.model_proto
    for node in network.graph.node:
        del node.metadata_props[:]  # Stack traces, with the paths of the machine that trained.
    serialized: bytes = network.SerializeToString()
    return serialized
