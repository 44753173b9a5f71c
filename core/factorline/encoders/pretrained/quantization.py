"""Quantize a transformer's matrix products to integers, which halves its CPU time, and dequantize them for a GPU.

ONNX Runtime's dynamic quantization uses one scale per batch, so a text's score would depend on the other texts. Here
each token has its own scale. Stored networks contain the tensor names below, and `dequantize_network` matches them.
"""

from typing import Any

import numpy as np
import onnx
from onnx.helper import make_node, make_opsetid
from onnx.numpy_helper import from_array, to_array

_INTEGER_MATMUL = "MatMulIntegerToFloat"
_DOMAIN = "com.microsoft"
_MAX_QUANTIZED_WEIGHT = 63
"""Seven bits. With eight, sums overflow on processors without VNNI, and a version would score differently there."""
_MIN_HALF_PRECISION_SIZE = 1_000_000
_CONSTANTS = {
    "q.axis": np.array([-1]),
    "q.step": np.array(1 / 127, dtype=np.float32),
    "q.least": np.array(1e-12, dtype=np.float32),
    "q.one": np.array(1, dtype=np.float32),
    "q.zero": np.array(128, dtype=np.uint8),
}


def quantize_network(network: bytes) -> bytes:
    """Return `network` with integer products by its weight matrices, and large embedding tables in float16."""
    model = onnx.load_from_string(network)
    weights = {weight.name: to_array(weight) for weight in model.graph.initializer} | _CONSTANTS
    nodes = []
    quantized_activations = set()
    for node in model.graph.node:
        output = node.output[0]
        if node.op_type == "MatMul" and node.input[1] in weights and weights[node.input[1]].ndim == 2:
            activation, matrix = node.input
            scale = np.abs(weights[matrix]).max(axis=0) / _MAX_QUANTIZED_WEIGHT + np.float32(1e-12)
            weights[f"{matrix}.scale"] = scale
            weights[f"{matrix}.bytes"] = np.round(weights[matrix] / scale).astype(np.int8)
            if activation not in quantized_activations:
                quantized_activations.add(activation)
                nodes += _create_rounding_nodes(activation)
            inputs = [f"{activation}.bytes", f"{matrix}.bytes", "q.one", f"{matrix}.scale", "q.zero"]
            nodes.append(make_node(_INTEGER_MATMUL, inputs, [f"{output}.raw"], domain=_DOMAIN))
            nodes.append(make_node("Mul", [f"{output}.raw", f"{activation}.scale"], [output]))
        elif _is_large_lookup(node, weights):
            table = node.input[0]
            weights[f"{table}.half"] = weights[table].astype(np.float16)
            nodes.append(make_node("Gather", [f"{table}.half", node.input[1]], [f"{output}.half"]))
            nodes.append(make_node("Cast", [f"{output}.half"], [output], to=onnx.TensorProto.FLOAT))
        else:
            nodes.append(node)
    model.opset_import.append(make_opsetid(_DOMAIN, 1))
    return _serialize_graph(model, nodes, weights)


def dequantize_network(network: bytes) -> bytes:
    """Return a quantized `network` with floating-point products. Its weights keep their rounding."""
    model = onnx.load_from_string(network)
    weights = {weight.name: to_array(weight) for weight in model.graph.initializer}
    nodes = []
    for node in model.graph.node:
        if node.op_type == _INTEGER_MATMUL:
            activation, matrix = (name.removesuffix(".bytes") for name in node.input[:2])
            weights[matrix] = weights[f"{matrix}.bytes"] * weights[f"{matrix}.scale"]
            nodes.append(make_node("MatMul", [activation, matrix], [node.output[0].removesuffix(".raw")]))
        elif not any(name in _CONSTANTS or name.endswith((".raw", ".scale")) for name in node.input):
            nodes.append(node)
    return _serialize_graph(model, [node for node in nodes if not node.output[0].endswith(".size")], weights)


def _is_large_lookup(node: Any, weights: dict[str, Any]) -> bool:
    if node.op_type != "Gather" or node.input[0] not in weights:
        return False
    return weights[node.input[0]].size > _MIN_HALF_PRECISION_SIZE


def _create_rounding_nodes(activation: str) -> list[Any]:
    """Return the nodes that quantize the tensor `activation` to uint8, with one scale per token."""
    return [
        make_node("Abs", [activation], [f"{activation}.size"]),
        make_node("ReduceMax", [f"{activation}.size", "q.axis"], [f"{activation}.largest"]),
        make_node("Mul", [f"{activation}.largest", "q.step"], [f"{activation}.step"]),
        make_node("Max", [f"{activation}.step", "q.least"], [f"{activation}.scale"]),
        make_node("Div", [activation, f"{activation}.scale"], [f"{activation}.steps"]),
        make_node("QuantizeLinear", [f"{activation}.steps", "q.one", "q.zero"], [f"{activation}.bytes"]),
    ]


def _serialize_graph(model: Any, nodes: list[Any], weights: dict[str, Any]) -> bytes:
    used_names = {name for node in nodes for name in node.input}
    graph = onnx.helper.make_graph(
        nodes,
        model.graph.name,
        model.graph.input,
        model.graph.output,
        [from_array(weight, name) for name, weight in weights.items() if name in used_names],
    )
    model.graph.CopyFrom(graph)
    serialized: bytes = model.SerializeToString()
    return serialized
