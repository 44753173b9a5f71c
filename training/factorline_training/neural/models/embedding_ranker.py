"""A ranker whose encoders read embedding tables, of which a step touches only the batch's rows."""

from typing import cast

import numpy as np
import torch
from torch import Tensor

from factorline.arrays import BoolArray, FloatArray, IntArray
from factorline.scoring.query import QueryCombiner
from factorline_training.neural.encoders.layers import create_layers, export_layers, list_layer_parameters
from factorline_training.neural.encoders.pooling import GroupPooling
from factorline_training.neural.models.ranker import MASK_PENALTY, BatchScores, RankingModel
from factorline_training.neural.objectives import PartialLabels, TargetPairs
from factorline_training.neural.optimizers import AccumulatingAdam
from factorline_training.neural.parameters import EmbeddingTable, SparseParameter
from factorline_training.sparse import get_row_indices
from factorline_training.specs import Batch, Examples, ModelSpec, TrainedRanker

MAX_FULLY_SCORED = 2048
"""With more candidates, a batch is scored against its true ones and about `NEGATIVE_COUNT` sampled ones."""
NEGATIVE_COUNT = 512
_EXPORT_BATCH_SIZE = 16_384
_PAIR_WEIGHT_RATE = 0.02
_LAYER_RATE = 0.001


def compute_sampling_probabilities(counts: FloatArray, is_eligible: BoolArray) -> FloatArray | None:
    """Return each candidate's probability of being a batch's negative, or None if all eligible ones are scored."""
    if np.count_nonzero(is_eligible) <= MAX_FULLY_SCORED:
        return None
    shares = np.sqrt(counts + 0.1) * is_eligible
    return np.minimum(shares * (NEGATIVE_COUNT / shares.sum()), 1)


class EmbeddingRanker(RankingModel):
    """Tables, biases and signal weights are trained by sparse Adagrad; pair weights and group layers by Adam."""

    def __init__(self, spec: ModelSpec, examples: Examples, device: torch.device) -> None:
        super().__init__(spec, device)
        self._examples = examples
        self._tables = {name: EmbeddingTable(table, spec.dimensions, device) for name, table in spec.tables.items()}
        self._query_poolings = [GroupPooling(group, self._tables, device) for group in spec.query_groups]
        self._candidate_poolings = [GroupPooling(group, self._tables, device) for group in spec.candidate_groups]
        candidate_count = len(spec.counts)
        self._biases = SparseParameter(torch.zeros(candidate_count, 1, device=device), 0.1, initial_accumulator=1.0)
        # Without signals, their weights start at 0 and have a learning rate of 0.
        signal_scale = float(spec.uses_signals)
        shared_weights = self._to_device(spec.signal_weights[None] * signal_scale)
        candidate_weights = torch.zeros(candidate_count, len(spec.signal_weights), device=device)
        self._shared_weights = SparseParameter(shared_weights, 0.4 * signal_scale, initial_accumulator=1.0)
        self._candidate_weights = SparseParameter(candidate_weights, 0.6 * signal_scale, initial_accumulator=5.0)
        self._sparse_parameters = [*self._tables.values(), self._biases, self._shared_weights, self._candidate_weights]

        self._layers = create_layers(spec, device)
        dense_groups = [
            (list(self._interaction.weights.values()), _PAIR_WEIGHT_RATE),
            (list_layer_parameters(self._layers), _LAYER_RATE),
        ]
        self._optimizers = [(AccumulatingAdam(weights), rate_scale) for weights, rate_scale in dense_groups if weights]
        self.update_spec(spec)

    def update_spec(self, spec: ModelSpec) -> None:
        super().update_spec(spec)
        for name, table_spec in spec.tables.items():
            self._tables[name].update_spec(table_spec)

    def train_step(self, rows: IntArray, random: np.random.Generator, temperature: float, rate: float) -> Tensor:
        scores = self._score_host_batch(self._examples.get_batch(rows, random), self.is_warm, random, training=True)
        loss = self._apply_loss(scores, temperature, rate)
        for optimizer, rate_scale in self._optimizers:
            optimizer.apply_gradients(rate_scale * rate)
        self._interaction.constrain_weights()
        return loss

    def _apply_loss(self, scores: BatchScores, temperature: float | Tensor, rate: float | Tensor) -> Tensor:
        """Backpropagate the loss of `scores`, and update the sparse parameters."""
        loss = self.compute_loss(scores, temperature)
        loss.backward()  # type: ignore[no-untyped-call]
        for parameter in self._sparse_parameters:
            parameter.apply_gradients(rate)
        return loss.detach()

    def discard_step(self) -> None:
        for parameter in self._sparse_parameters:
            parameter.discard_reads()
        for optimizer, _ in self._optimizers:
            optimizer.discard_gradients()

    def score_validation_rows(self, rows: IntArray, is_candidate: BoolArray) -> BatchScores:
        batch = self._examples.get_batch(rows, None)
        return self._score_host_batch(batch, is_candidate, np.random.default_rng(0), training=False)

    @torch.no_grad()
    def export_model(self, temperature: float, cold_bias: float) -> TrainedRanker:
        table_names = dict.fromkeys(group.table for group in self.spec.query_groups if group.table)
        candidates = np.arange(len(self.is_warm))
        batches = np.split(candidates, candidates[_EXPORT_BATCH_SIZE::_EXPORT_BATCH_SIZE])
        pair_weights = self._interaction.weights.get("pairs")
        return TrainedRanker(
            tables={name: self._tables[name].export_table() for name in table_names},
            vectors=torch.cat([self._encode_candidates(batch, None).cpu() for batch in batches]).numpy(),
            biases=self._export_biases(cold_bias),
            sparse_weights=(self._shared_weights.weight + self._candidate_weights.weight).cpu().numpy(),
            temperature=temperature,
            device=self.device.type,
            combiner=QueryCombiner(self.spec.interaction, len(self.spec.query_groups), export_layers(self._layers)),
            pair_weights=None if pair_weights is None else pair_weights.detach().cpu().numpy().copy(),
        )

    def get_state_tensors(self) -> list[Tensor]:
        tensors = [tensor for parameter in self._sparse_parameters for tensor in parameter.get_state_tensors()]
        return tensors + [tensor for optimizer, _ in self._optimizers for tensor in optimizer.get_state_tensors()]

    def get_checked_tensors(self) -> list[Tensor]:
        tensors = [parameter.weight for parameter in self._sparse_parameters]
        return tensors + [means for optimizer, _ in self._optimizers for means in optimizer.means]

    def _get_learned_biases(self) -> Tensor:
        return self._biases.weight[:, 0]

    def _score_host_batch(
        self, batch: Batch, is_candidate: BoolArray, random: np.random.Generator, training: bool
    ) -> BatchScores:
        candidates, log_odds = self._sample_host_candidates(batch, is_candidate, random)
        score_columns = np.full(len(is_candidate), -1)
        score_columns[candidates] = np.arange(len(candidates))
        dropout_random = random if training else None
        queries = self._encode_queries(batch, dropout_random)

        scored_pairs = (score_columns[batch.pair_candidates] >= 0).nonzero()[0]
        pair_columns = self._to_device(score_columns[batch.pair_candidates[scored_pairs]])
        pair_rows = self._to_device(batch.pair_queries[scored_pairs])
        weights = self._shared_weights.read_rows(np.zeros(1, dtype=int)) + self._candidate_weights.read_rows(candidates)
        signals = self._to_device(batch.signals[scored_pairs]).float()
        terms = torch.linalg.vecdot(signals, weights.index_select(0, pair_columns))
        if not training:  # Serving clamps the term. In training, that could stop its gradient for good.
            terms = terms.clamp(min=0)
        excluded = batch.excluded_candidates
        if excluded is not None:
            scored_entries = (score_columns[excluded.indices] >= 0).nonzero()[0]
            pair_rows = torch.cat((pair_rows, self._to_device(get_row_indices(excluded)[scored_entries])))
            pair_columns = torch.cat((pair_columns, self._to_device(score_columns[excluded.indices[scored_entries]])))
            terms = torch.cat((terms, terms.new_full(scored_entries.shape, -MASK_PENALTY)))

        is_scored_target = is_candidate[batch.targets.indices]
        target_columns = score_columns[batch.targets.indices[is_scored_target]]
        targets = TargetPairs(
            queries=self._to_device(get_row_indices(batch.targets)[is_scored_target]),
            candidates=self._to_device(target_columns),
            weights=self._to_device(batch.targets.data[is_scored_target]),
            log_odds=self._to_device(log_odds[target_columns]),
        )
        device_candidates = self._to_device(candidates)
        return BatchScores(
            candidates=candidates,
            queries=queries,
            vectors=self._encode_candidates(candidates, dropout_random),
            biases=self._biases.read_rows(candidates)[:, 0] + self._priors[device_candidates],
            targets=targets,
            log_odds=self._to_device(log_odds),
            partial_labels=self._gather_partial_labels(batch, is_candidate, score_columns),
            noise=self._noise[device_candidates] if training and self._noise is not None else None,
            pairs=(pair_rows, pair_columns),
            terms=terms,
        )

    def _gather_partial_labels(
        self, batch: Batch, is_candidate: BoolArray, score_columns: IntArray
    ) -> PartialLabels | None:
        labels = batch.partial_labels
        if labels is None:
            return None
        scored_entries = is_candidate[labels.indices].nonzero()[0]
        if not len(scored_entries):
            return None
        return PartialLabels(
            queries=self._to_device(get_row_indices(labels)[scored_entries]),
            candidates=self._to_device(score_columns[labels.indices[scored_entries]]),
            signs=self._to_device(labels.data[scored_entries]),
        )

    def _encode_queries(self, batch: Batch, random: np.random.Generator | None) -> Tensor:
        vectors = [
            pooling.pool_features(batch.features[pooling.group.name], random) for pooling in self._query_poolings
        ]
        for group_index, layer in self._layers.items():
            vectors[group_index] = cast(Tensor, layer.encode(vectors[group_index]))
        return self._interaction.combine_queries(vectors)

    def _encode_candidates(self, candidates: IntArray, random: np.random.Generator | None) -> Tensor:
        features = self.spec.candidate_features
        vectors = [
            pooling.pool_features(features[pooling.group.name][candidates], random)
            for pooling in self._candidate_poolings
        ]
        return self._interaction.combine_candidates(vectors)

    def _sample_host_candidates(
        self, batch: Batch, is_candidate: BoolArray, random: np.random.Generator
    ) -> tuple[IntArray, FloatArray]:
        """Return the candidates to score, and the logarithm of each one's probability of being among them."""
        counts = self.spec.counts
        probabilities = compute_sampling_probabilities(counts, is_candidate)
        if probabilities is None:
            return is_candidate.nonzero()[0], np.zeros(np.count_nonzero(is_candidate), dtype=np.float32)
        is_chosen = random.random(len(is_candidate), dtype=np.float32) < probabilities
        is_chosen[batch.targets.indices] = True
        if batch.partial_labels is not None:
            is_chosen[batch.partial_labels.indices] = True
        candidates = (is_chosen & is_candidate).nonzero()[0]
        absent_probabilities = np.exp(-counts[candidates] * (batch.targets.nnz / counts.sum()))
        return candidates, np.log1p(-(1 - probabilities[candidates]) * absent_probabilities)
