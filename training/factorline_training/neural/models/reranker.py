"""The network of a second stage, trained with a softmax over each list of candidates."""

import numpy as np
import torch
from torch import Tensor

from factorline.arrays import IntArray
from factorline.scoring.reranker_network import RerankerNetwork
from factorline_training.neural.models.base import TrainableModel
from factorline_training.neural.optimizers import FlatAdam
from factorline_training.specs import ListExamples, ModelSpec

WEIGHT_DECAY = 0.1
_NORMALIZER_PENALTY = 0.01
"""A softmax leaves each list's offset free. This penalty on log(sum(exp(scores))) makes lists comparable."""
_PADDING_SCORE = -1e4
_MIN_DEVIATION = 1e-5


class RerankerModel(TrainableModel):
    """It has `spec.dimensions` hidden units."""

    def __init__(self, spec: ModelSpec, examples: ListExamples, device: torch.device) -> None:
        super().__init__(spec, device)
        self._examples = examples
        self._features = torch.from_numpy(examples.features)
        self._targets = torch.from_numpy(examples.targets)
        self._padding = torch.from_numpy(examples.is_padding * np.float32(_PADDING_SCORE))
        self._hidden = torch.nn.Linear(examples.features.shape[2], spec.dimensions, device=device)
        self._output = torch.nn.Linear(spec.dimensions, 1, device=device)
        self._weights = [*self._hidden.parameters(), *self._output.parameters()]
        self._optimizer = FlatAdam(self._weights, WEIGHT_DECAY)
        is_varying = examples.deviations > _MIN_DEVIATION
        self._means = self._to_device(examples.means)
        self._scales = self._to_device(is_varying / np.maximum(examples.deviations, _MIN_DEVIATION))

    def train_step(self, rows: IntArray, random: np.random.Generator, temperature: float, rate: float) -> Tensor:
        indices = torch.from_numpy(rows)
        features, targets, padding = (
            values.index_select(0, indices).to(self.device) for values in (self._features, self._targets, self._padding)
        )
        hidden = torch.nn.functional.linear(features, *self._fold_standardization()).relu_()
        scores = self._output(hidden)[..., 0] + padding
        normalizers = scores.logsumexp(1, keepdim=True)
        loss = ((normalizers - scores) * targets).sum() + _NORMALIZER_PENALTY * normalizers.square().sum()
        self._optimizer.compute_gradients(loss / len(rows))
        self._optimizer.apply_gradients(rate)
        return loss.detach()

    def discard_step(self) -> None:
        """Each step overwrites the gradients."""

    def get_state_tensors(self) -> list[Tensor]:
        return self._optimizer.get_state_tensors()

    def get_checked_tensors(self) -> list[Tensor]:
        return self._optimizer.means

    def export_model(self) -> RerankerNetwork:
        tensors = (*self._fold_standardization(), self._output.weight[0], self._output.bias)
        hidden_weights, hidden_biases, output_weights, output_bias = (
            tensor.detach().cpu().double().numpy() for tensor in tensors
        )
        return RerankerNetwork(
            self._examples.min_features,
            self._examples.max_features,
            hidden_weights.T,
            hidden_biases,
            output_weights,
            float(output_bias[0]),
        )

    def _fold_standardization(self) -> tuple[Tensor, Tensor]:
        """Return the hidden layer's weights and biases for raw features. That is cheaper than standardizing a batch."""
        weights = self._hidden.weight * self._scales
        return weights, self._hidden.bias - weights @ self._means
