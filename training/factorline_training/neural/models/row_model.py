"""A model without candidates, as tensors. Its equations are `factorline.scoring.equations`, which also serve it."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from factorline.arrays import FloatArray, IntArray
from factorline.encoders.layer import ResidualLayer
from factorline.errors import TrainingError
from factorline.scoring.equations import compute_scores
from factorline.scoring.interactions import INTERACTIONS
from factorline_training.features.words.spec import CnnSpec
from factorline_training.neural.cnn.network import TextCnn
from factorline_training.neural.encoders.layers import create_layers, export_layers, list_layer_parameters
from factorline_training.neural.models.base import DIVERGENCE_MESSAGE, TrainableModel
from factorline_training.neural.objectives import ROW_OBJECTIVES
from factorline_training.neural.optimizers import AccumulatingAdam
from factorline_training.neural.parameters import EmbeddingTable
from factorline_training.sparse import CsrArrays
from factorline_training.specs import ModelSpec, RowExamples, TrainedRowModel

_DENSE_RATE = 0.005
_CNN_RATE = 0.002
_VALIDATION_BATCH_SIZE = 1024
_L2_PENALTY = 0.04
"""On the squared norm of each group's vector in every row, in standard deviations of the target.

It is divided by the number of groups that a group interacts with.
"""


class RowModel(TrainableModel):
    """All groups share one table, whose rows hold `output_width` first-order weights and then a vector."""

    def __init__(self, spec: ModelSpec, examples: RowExamples, device: torch.device) -> None:
        super().__init__(spec, device)
        self._examples = examples
        self._objective = ROW_OBJECTIVES[spec.objective]
        self._group_count = len(spec.query_groups)
        (table_spec,) = spec.tables.values()
        row_width = spec.output_width + spec.dimensions
        self.table = EmbeddingTable(table_spec, row_width, device)
        self.table.weight[:, : spec.output_width] = 0
        is_unused = np.bincount(self._get_features(spec.rows).indices, minlength=table_spec.size) == 0
        self.table.weight.masked_fill_(self._to_device(is_unused)[:, None], 0)  # No training row would correct them.

        targets = examples.targets[spec.rows]
        target_deviation = self._objective.compute_deviation(targets, spec.output_width)
        self._penalty = _L2_PENALTY * target_deviation / max(self._group_count - 1, 1)
        has_residual_layer = np.array([group.layer == ResidualLayer.stored_kind for group in spec.query_groups])
        self._residual_mask = self._to_device(has_residual_layer)[:, None, None]
        initial_weights = self._create_weights(targets, bool(has_residual_layer.any()))
        self.weights = {name: values.to(device).requires_grad_() for name, values in initial_weights.items()}
        self._layers = create_layers(spec, device, skipped_kinds=[ResidualLayer.stored_kind])
        self._cnns = {
            name: _create_cnn(cnn_spec, row_width, table_spec.start_length).to(device)
            for name, cnn_spec in spec.cnns.items()
        }
        self._cnn_groups = {name: index for index, group in enumerate(spec.query_groups) for name in group.cnns}

        dense_weights = [*self.weights.values(), *list_layer_parameters(self._layers)]
        self._optimizers = [(AccumulatingAdam(dense_weights), _DENSE_RATE)]
        self._optimizers += [(AccumulatingAdam(cnn.parameters()), _CNN_RATE) for cnn in self._cnns.values()]
        output_shape = (spec.output_width,) if spec.output_width > 1 else ()
        self._validation_scores = torch.zeros(len(spec.validation_rows), *output_shape, device=device)

    def train_step(self, rows: IntArray, random: np.random.Generator, temperature: float, rate: float) -> Tensor:
        sums = self._compute_sums(rows)
        loss = self._compute_loss(self._score_sums(sums), rows)
        loss = loss + self._penalty * sums[:, :, self.spec.output_width :].square().sum()
        loss.backward()  # type: ignore[no-untyped-call]
        self.table.apply_gradients(rate)
        for optimizer, rate_scale in self._optimizers:
            optimizer.apply_gradients(rate_scale * rate)
        self._constrain_weights()
        return loss.detach()

    def discard_step(self) -> None:
        self.table.discard_reads()
        for optimizer, _ in self._optimizers:
            optimizer.discard_gradients()

    def get_state_tensors(self) -> list[Tensor]:
        dense_tensors = [tensor for optimizer, _ in self._optimizers for tensor in optimizer.get_state_tensors()]
        return [*self.table.get_state_tensors(), *dense_tensors, self._validation_scores]

    def get_checked_tensors(self) -> list[Tensor]:
        """Adam's first steps are the gradient's signs, which rounding flips. Its running means are linear in it."""
        return [self.table.weight, *(means for optimizer, _ in self._optimizers for means in optimizer.means)]

    @torch.no_grad()
    def score_rows(self, rows: IntArray) -> Tensor:
        """Return the scores of `rows` before the objective's link function, without dropout."""
        batches = np.array_split(rows, -(-len(rows) // _VALIDATION_BATCH_SIZE))
        return torch.cat([self._score_sums(self._compute_sums(batch)) for batch in batches])

    def validate_rows(self, loss_to_beat: float) -> float:
        """Return the mean loss of the validation rows, and retain their scores if it is below `loss_to_beat`."""
        rows = self.spec.validation_rows
        scores = self.score_rows(rows)
        loss = float(self._compute_loss(scores, rows)) / len(rows)
        if loss < loss_to_beat:
            self._validation_scores.copy_(scores)
        return loss

    def get_validation_predictions(self) -> FloatArray:
        return self._objective.apply_link(self._validation_scores).cpu().numpy()

    def export_model(self) -> TrainedRowModel:
        # The trainer checks the losses, which do not show whether the very last step diverged.
        if not all(weight.isfinite().all() for weight in (self.table.weight, *self.weights.values())):
            raise TrainingError(DIVERGENCE_MESSAGE)
        return TrainedRowModel(
            table=self.table.weight.cpu().numpy(),
            weights={name: weight.tolist() for name, weight in self.weights.items()},
            layers=export_layers(self._layers),
            cnns=[cnn.export_encoder() for cnn in self._cnns.values()],
            device=self.device.type,
        )

    def _create_weights(self, targets: FloatArray, has_residual_layers: bool) -> dict[str, Tensor]:
        """Deep-out and deep-in both start as equation 5."""
        spec = self.spec
        weights = {"bias": self._objective.compute_initial_bias(targets, spec.output_width)}
        if has_residual_layers:
            weights["layers"] = torch.zeros(self._group_count, spec.dimensions, spec.dimensions)
            weights["layer_biases"] = torch.zeros(self._group_count, spec.dimensions)
        interaction_weights = INTERACTIONS[spec.interaction].create_weights(
            self._group_count, spec.dimensions, spec.output_width, self._sample_normal
        )
        return weights | {name: torch.from_numpy(values) for name, values in interaction_weights.items()}

    def _sample_normal(self, shape: tuple[int, ...]) -> FloatArray:
        return torch.randn(shape).numpy()

    def _get_features(self, rows: IntArray) -> csr_array:
        """Return one matrix row for each group of each of `rows`."""
        grouped_rows = rows[:, None] * self._group_count + np.arange(self._group_count)
        return self._examples.grouped_features[grouped_rows.ravel()]

    def _compute_sums(self, rows: IntArray) -> Tensor:
        """Return the first-order terms and the vector of each row and group. Dropout is on only with gradients."""
        features = self._get_features(rows)
        sums = self.table.sum_features(CsrArrays(features.data, features.indices, features.indptr), None)
        sums = sums.reshape(len(rows), self._group_count, -1)
        for name, cnn in self._cnns.items():
            column = self._examples.texts[name]
            text_indices, inverse = np.unique(column.codes[rows], return_inverse=True)
            outputs = cnn.train(torch.is_grad_enabled())(column.texts[text_indices])[self._to_device(inverse)]
            sums = sums.index_add(1, self._to_device(np.array([self._cnn_groups[name]])), outputs[:, None])
        return sums

    def _score_sums(self, sums: Tensor) -> Tensor:
        scores: Tensor = compute_scores(sums, self.weights, self._layers, self.spec.interaction, self.spec.activation)
        return scores

    def _compute_loss(self, scores: Tensor, rows: IntArray) -> Tensor:
        return self._objective.compute_loss(scores, self._to_device(self._examples.targets[rows]))

    @torch.no_grad()
    def _constrain_weights(self) -> None:
        """Project the weights back onto the set that the model allows."""
        if "pairs" in self.weights:
            self.weights["pairs"].triu_(1).clamp_(min=0 if self.spec.non_negative else -torch.inf)
        if "layers" in self.weights:
            self.weights["layers"].mul_(self._residual_mask)


def _create_cnn(spec: CnnSpec, output_size: int, initial_norm: float) -> TextCnn:
    """Its outputs start as short as the table's rows. Its last activation starts linear, as a score has either sign."""
    cnn = TextCnn(spec, output_size)
    with torch.no_grad():
        cnn.layers["last"].mul_(initial_norm)
        cnn.layers["slopes"].fill_(1)
    return cnn
