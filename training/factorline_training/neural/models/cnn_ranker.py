"""Equation 8 with the text CNN on one side and a label's id on the other, trained by Adam as in the paper.

The examples are on the device and every label is scored, so a step has one shape and needs only row indices from the
host. The CPU and the GPU differ in one call: the one that computes the filters' peaks.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from factorline.arrays import BoolArray, IntArray
from factorline.encoders.cnn import ColdStartParameters
from factorline_training.neural.cnn.network import TextCnn
from factorline_training.neural.cnn.sparse import compute_sparse_peaks
from factorline_training.neural.cuda_graphs import StepGraphs
from factorline_training.neural.device import use_precision
from factorline_training.neural.models.ranker import ABSENT_SCORE, CANDIDATE_ALIGNMENT, BatchScores, RankingModel
from factorline_training.neural.objectives import PartialLabels, TargetPairs
from factorline_training.neural.optimizers import FlatAdam
from factorline_training.neural.resident.matrix import ResidentMatrix
from factorline_training.specs import ModelSpec, TextExamples, TrainedRanker

_LEARNING_RATE = 0.004
_SAMPLE_ROW_COUNT = 256


class CnnRanker(RankingModel):
    """In its methods, `device_rows` are `rows` on the device. If `rows` is None, the host takes no part."""

    def __init__(self, spec: ModelSpec, examples: TextExamples, device: torch.device, fused: bool) -> None:
        """With `fused`, the Triton kernels compute the peaks, and a CUDA graph holds the step."""
        super().__init__(spec, device)
        (cnn_spec,) = spec.cnns.values()
        (label_table,) = spec.tables.values()
        assert label_table.initial_vectors is not None
        self._texts = examples.sequences
        self._label_count = len(spec.counts)
        self._padding = -self._label_count % CANDIDATE_ALIGNMENT
        self.cnn = TextCnn(cnn_spec, spec.dimensions).to(device)
        initial_vectors = pad(self._to_device(label_table.initial_vectors), (0, 0, 0, self._padding))
        self._vectors = nn.Parameter(initial_vectors.clone())
        self._biases = nn.Parameter(self._vectors.new_zeros(len(self._vectors)))
        self._optimizer = FlatAdam([*self.cnn.parameters(), self._vectors, self._biases])
        self._targets = ResidentMatrix(examples.targets, device)
        partial_labels = examples.partial_labels
        self._partial_labels = None if partial_labels is None else ResidentMatrix(partial_labels, device)
        self._fused = fused
        if fused:
            self._tokens = self._to_device(self._texts.tokens)
            self._indptr = self._to_device(self._texts.indptr)
        self.update_spec(spec)

    def update_spec(self, spec: ModelSpec) -> None:
        super().update_spec(spec)
        self._is_trained = pad(self._to_device(self.is_warm), (0, self._padding))
        self._bias_offsets = pad(self._priors, (0, self._padding)).masked_fill(~self._is_trained, ABSENT_SCORE)
        self._noise = None if self._noise is None else pad(self._noise, (0, self._padding))
        self.discard_step()

    def discard_step(self) -> None:
        self._graphs = StepGraphs()

    def train_step(self, rows: IntArray, random: np.random.Generator, temperature: float, rate: float) -> Tensor:
        """The network learns the scale of its scores, so `temperature` matters only in serving."""
        device_rows = self._to_device(rows)
        if self._fused:
            capacities = [matrix.reserve_rows(rows) for matrix in (self._targets, self._partial_labels) if matrix]
            loss = self._graphs.run_step(partial(self._compute_gradients, None), capacities, device_rows)
        else:
            loss = self._compute_gradients(rows, device_rows)
        self._optimizer.apply_gradients(_LEARNING_RATE * rate)
        return loss

    def score_validation_rows(self, rows: IntArray, is_candidate: BoolArray) -> BatchScores:
        """Labels without examples are never scored, whatever `is_candidate` says."""
        return self._score_rows(rows, self._to_device(rows), training=False)

    @torch.no_grad()
    def export_model(self, temperature: float, cold_bias: float) -> TrainedRanker:
        """A label without examples gets the mean vector and a rare label's bias. A mention lifts it to about the top.

        The more such labels there are, the smaller is the lift of each.
        """
        vectors = self._vectors[: self._label_count].cpu().numpy().copy()
        mean_vector = vectors[self.is_warm].mean(axis=0)
        vectors[~self.is_warm] = mean_vector
        sample = self.score_validation_rows(self.spec.rows[:_SAMPLE_ROW_COUNT], self.is_warm)
        queries = temperature * sample.queries
        top_scores = linear(queries, sample.vectors, sample.biases).amax(dim=1)
        margins = top_scores - queries @ self._to_device(mean_vector)
        lift = max(float(margins.quantile(0.75)) - self.get_rarest_bias(), 0)
        is_cold = self.spec.eligible & ~self.is_warm
        sparse_weights = np.outer(is_cold * max(lift - np.log(is_cold.sum() or 1), 0), self.spec.signal_weights)
        return TrainedRanker(
            tables={},
            vectors=vectors,
            biases=self._export_biases(cold_bias),
            sparse_weights=sparse_weights.astype(np.float32),
            temperature=temperature,
            device=self.device.type,
            cnn=self.cnn.export_encoder(),
            cold_start_parameters=ColdStartParameters(mean_vector, lift * self.spec.signal_weights),
        )

    def get_state_tensors(self) -> list[Tensor]:
        return self._optimizer.get_state_tensors()

    def get_checked_tensors(self) -> list[Tensor]:
        """Adam's first steps are the gradient's signs, which rounding flips. Its running means are linear in it."""
        return self._optimizer.means

    def _get_learned_biases(self) -> Tensor:
        return self._biases[: self._label_count]

    def _compute_gradients(self, rows: IntArray | None, device_rows: Tensor) -> Tensor:
        loss = self.compute_loss(self._score_rows(rows, device_rows, training=True), 1.0)
        self._optimizer.compute_gradients(loss)
        return loss.detach()

    def _score_rows(self, rows: IntArray | None, device_rows: Tensor, training: bool) -> BatchScores:
        self.cnn.train(training)
        with use_precision(self.device, self.precision if training else torch.float32):
            queries = self._interaction.combine_queries([self.cnn.apply_head(self._compute_peaks(rows, device_rows))])
        row_indices, labels, weights = _gather_pairs(self._targets, rows, device_rows)
        targets = TargetPairs(row_indices, labels, weights * self._is_trained[labels], torch.zeros_like(weights))
        partial_labels = None
        if self._partial_labels:
            row_indices, labels, signs = _gather_pairs(self._partial_labels, rows, device_rows)
            partial_labels = PartialLabels(row_indices, labels, signs * self._is_trained[labels])
        biases = self._biases + self._bias_offsets
        return BatchScores(
            candidates=np.arange(len(biases)),
            queries=queries,
            vectors=self._interaction.combine_candidates([self._vectors]),
            biases=biases,
            targets=targets,
            log_odds=torch.zeros_like(biases),
            partial_labels=partial_labels,
            noise=self._noise if training else None,
        )

    def _compute_peaks(self, rows: IntArray | None, device_rows: Tensor) -> Tensor:
        if rows is not None:
            return compute_sparse_peaks(self._texts[rows], self.cnn.words, self.cnn.filters)
        # Triton comes only with torch's CUDA builds.
        from factorline_training.neural.cnn.fused import compute_fused_peaks

        starts = self._indptr[device_rows]
        lengths = self._indptr[device_rows + 1] - starts
        return compute_fused_peaks(self._tokens, starts, lengths, self.cnn.words, self.cnn.filters, self.precision)


def _gather_pairs(matrix: ResidentMatrix, rows: IntArray | None, device_rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the batch index, label and value of each pair. They are padded to a fixed size if `rows` is None."""
    entries = matrix.gather_rows(device_rows, None if rows is None else matrix.count_entries(rows))
    return entries.pattern.rows, entries.pattern.columns, entries.values
