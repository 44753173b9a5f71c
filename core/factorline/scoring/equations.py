"""The score of a row by the structured deep FM paper, written once: training runs it on tensors, serving on arrays.

`sums` has the shape (rows, groups, outputs + dimensions): a group's first-order terms, and then its pooled vector.
"""

from collections.abc import Mapping

from factorline.encoders.layer import Array, GroupLayer
from factorline.scoring.interactions import INTERACTIONS, Weights


def encode_groups(sums: Array, weights: Weights, layers: Mapping[int, GroupLayer]) -> Array:
    """Return phi of equation 8 for each row and group. `layers` are keyed by group index."""
    pooled = sums[:, :, len(weights["bias"]) :]
    vectors = _apply_residual_layers(pooled, weights) if "layers" in weights else pooled
    if layers:
        vectors = vectors * 1  # A copy, for arrays and tensors alike.
        for group_index, layer in layers.items():
            vectors[:, group_index] = layer.encode(pooled[:, group_index])
    return vectors


def _apply_residual_layers(vectors: Array, weights: Weights) -> Array:
    """Apply a `ResidualLayer` to every group in one batched product. A group whose matrix is 0 keeps its sum."""
    activations = (vectors + weights["layer_biases"]).clip(min=0)
    return vectors + (activations.swapaxes(0, 1) @ weights["layers"]).swapaxes(0, 1)


def compute_scores(
    sums: Array, weights: Weights, layers: Mapping[int, GroupLayer], interaction: str, activation: str
) -> Array:
    """Return b_0 + sum of b_i x_i + psi(interaction), before the link omega.

    The result has one score per row, or is rows by outputs if `weights["bias"]` has several entries.
    """
    output_width = len(weights["bias"])
    first_order = sums[:, :, :output_width].sum(1) if output_width > 1 else sums[:, :, 0].sum(1)
    second_order = INTERACTIONS[interaction].score_groups(encode_groups(sums, weights, layers), weights)
    if activation == "relu":
        second_order = second_order.clip(min=0)
    return weights["bias"] + first_order + second_order
