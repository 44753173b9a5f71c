"""The Pooling, Dense and Normalize modules of sentence-transformers, in a form that exports to ONNX."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import normalize

from factorline.errors import InputError
from factorline_training.pretrained.config import DenseConfig, EncoderConfig


class PoolingHead(torch.nn.Module):
    """Replaces a chunk's first token vector with its sentence embedding, so serving needs only first-token pooling.

    Each other token is embedded as if it were a chunk of its own. Explanations and window scores use those vectors.
    """

    def __init__(self, source: Path, config: EncoderConfig, hidden_size: int, skipped_token_count: int) -> None:
        """The first `skipped_token_count` tokens are left out of the pooling."""
        super().__init__()
        self._pooling_modes = config.pooling_modes
        self._skipped_token_count = skipped_token_count
        self.layers = torch.nn.Sequential()
        size = hidden_size * len(config.pooling_modes)
        for layer_config in config.layers:
            if isinstance(layer_config, DenseConfig):
                dense = _DenseLayer(source, layer_config, size)
                self.layers.append(dense)
                size = dense.linear.out_features
            else:
                self.layers.append(_NormalizeLayer())
        self.output_size = min(size, config.truncate_dim or size)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        """`states` is chunks by tokens by hidden size. `mask` is 1 for tokens, and 0 for the padding after them."""
        positions = mask.cumsum(dim=1).float()[:, :, None]  # From 1.
        token_counts = positions[:, -1:]
        first_positions = token_counts.clamp(max=self._skipped_token_count + 1)
        is_pooled = mask.bool()[:, :, None] & (positions >= first_positions)
        blocks = []
        for mode in self._pooling_modes:
            if mode == "max":
                pooled = states.masked_fill(~is_pooled, -torch.inf).amax(dim=1, keepdim=True)
            else:
                weights = _compute_weights(mode, is_pooled.float(), positions, first_positions, token_counts)
                pooled = weights.transpose(1, 2) @ states  # ReduceSum would round differently in another batch.
            blocks.append(torch.cat((pooled, states[:, 1:]), dim=1))
        return self.layers(torch.cat(blocks, dim=2))[:, :, : self.output_size]


def _compute_weights(mode: str, mask: Tensor, positions: Tensor, first: Tensor, last: Tensor) -> Tensor:
    """Each token's weight in the pooled vector. `first` and `last` are the positions where `mask` starts and ends."""
    if mode == "cls":
        return mask * (positions == first)
    if mode == "lasttoken":
        return mask * (positions == last)
    weights = mask * positions if mode == "weightedmean" else mask
    total = weights.sum(dim=1, keepdim=True)
    return weights / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)


class _DenseLayer(torch.nn.Module):
    def __init__(self, source: Path, config: DenseConfig, input_size: int) -> None:
        super().__init__()
        self.activation = getattr(torch.nn, config.activation)()
        self.residual: torch.nn.Module | None = None
        try:
            weights = load_file(source / config.weights_file)
            output_size = len(weights["linear.weight"])
            self.linear = torch.nn.Linear(input_size, output_size, bias="linear.bias" in weights)
            if config.use_residual and input_size == output_size:
                self.residual = torch.nn.Identity()
            elif config.use_residual:
                self.residual = torch.nn.Linear(input_size, output_size, bias=False)
            self.load_state_dict(weights)
        except (SafetensorError, KeyError, RuntimeError) as error:
            cause = " ".join(str(error).split())
            raise InputError(f"The pretrained encoder's {config.weights_file} cannot be loaded: {cause}") from None

    def forward(self, vectors: Tensor) -> Tensor:
        output = self.activation(self.linear(vectors))
        return output if self.residual is None else output + self.residual(vectors)


class _NormalizeLayer(torch.nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return normalize(vectors, dim=-1)
