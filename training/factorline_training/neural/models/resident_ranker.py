"""`EmbeddingRanker`'s step for a GPU: the batch, dropout and negatives come from the device, in one CUDA graph.

A graph needs fixed shapes, so the step computes every row of a table where the base class selects the batch's rows.
A row outside the batch has a zero gradient, which Adagrad leaves unchanged. Validation and export are inherited.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from factorline.arrays import IntArray
from factorline_training.neural import distributed
from factorline_training.neural.cuda_graphs import StepGraphs
from factorline_training.neural.models.embedding_ranker import (
    NEGATIVE_COUNT,
    EmbeddingRanker,
    compute_sampling_probabilities,
)
from factorline_training.neural.models.ranker import ABSENT_SCORE, CANDIDATE_ALIGNMENT, MASK_PENALTY, BatchScores
from factorline_training.neural.objectives import PartialLabels, TargetPairs
from factorline_training.neural.resident.examples import ResidentBatch, load_examples
from factorline_training.neural.resident.matrix import SparseEntries, load_entries
from factorline_training.neural.sampling import DrawUniform, apply_dropout, create_sampler
from factorline_training.specs import Examples, GroupSpec, ModelSpec

_MAX_NEGATIVES = 2 * NEGATIVE_COUNT
"""The number of sampled negatives exceeds this with a probability below 1e-80."""


class ResidentRanker(EmbeddingRanker):
    def __init__(self, spec: ModelSpec, examples: Examples, device: torch.device) -> None:
        self._resident_examples = load_examples(examples, device)
        super().__init__(spec, examples, device)

    def update_spec(self, spec: ModelSpec) -> None:
        super().update_spec(spec)
        self._lengths = {name: self._to_device(table.lengths) for name, table in self._tables.items()}
        self._parts = {
            name: load_entries(table.parts, self.device)
            for name, table in spec.tables.items()
            if table.parts is not None
        }
        self._candidate_features = {
            group: load_entries(features, self.device) if isinstance(features, csr_array) else self._to_device(features)
            for group, features in spec.candidate_features.items()
        }
        self._is_warm = self._to_device(self.is_warm)
        self._warm_count = int(np.count_nonzero(self.is_warm))
        self._count_shares = self._to_device(spec.counts / spec.counts.sum())
        probabilities = compute_sampling_probabilities(spec.counts, self.is_warm)
        self._samples_negatives = probabilities is not None
        self._probabilities = self._is_warm.float() if probabilities is None else self._to_device(probabilities).float()
        self._graphs = StepGraphs()

    def discard_step(self) -> None:
        super().discard_step()
        self._graphs = StepGraphs()
        for matrix in self._resident_examples.matrices:
            matrix.capacity = 0

    def train_step(self, rows: IntArray, random: np.random.Generator, temperature: float, rate: float) -> Tensor:
        capacities = [matrix.reserve_rows(rows) for matrix in self._resident_examples.matrices]
        inputs = self._to_device(rows), self._to_device(np.array([temperature, rate], dtype=np.float32))
        step = partial(self._run_step, create_sampler(random, self.device))
        if distributed.get_rank_count() > 1:  # The step holds the ranks' all-reduce, which stays out of graphs.
            return step(*inputs)
        return self._graphs.run_step(step, capacities, *inputs)

    def _run_step(self, draw_uniform: DrawUniform, rows: Tensor, hyperparameters: Tensor) -> Tensor:
        temperature, rate = hyperparameters.unbind()
        batch = self._resident_examples.gather_batch(rows, draw_uniform)
        return self._apply_loss(self._score_batch(batch, draw_uniform), temperature, rate)

    def _score_batch(self, batch: ResidentBatch, draw_uniform: DrawUniform) -> BatchScores:
        candidates, is_candidate, score_columns = self._sample_candidates(batch, draw_uniform)
        padding_column = len(candidates) - 1
        absent_probabilities = torch.exp(-self._count_shares[candidates] * batch.targets.mask.sum())
        log_odds = torch.log1p((self._probabilities[candidates] - 1) * absent_probabilities).where(is_candidate, 0)

        def find_columns(entries: SparseEntries) -> Tensor:
            """Return each entry's column in the scores, or `padding_column` if it is masked or not scored."""
            columns = score_columns[entries.pattern.columns.clamp(max=len(score_columns) - 1)]
            return columns.where(entries.mask, padding_column)

        queries = self._interaction.combine_queries(
            [self._encode_group(group, batch.features[group.name], draw_uniform) for group in self.spec.query_groups]
        )
        group_vectors = [
            self._encode_group(group, self._candidate_features[group.name], draw_uniform).index_select(0, candidates)
            for group in self.spec.candidate_groups
        ]
        biases = (self._biases.read_all_rows()[:, 0] + self._priors).index_select(0, candidates)

        target_columns = find_columns(batch.targets)
        target_weights = batch.targets.values * (target_columns != padding_column)
        partial_labels = None
        if batch.partial_labels is not None:
            labelled_columns = find_columns(batch.partial_labels)
            signs = batch.partial_labels.values * (labelled_columns != padding_column)
            partial_labels = PartialLabels(batch.partial_labels.pattern.rows, labelled_columns, signs)
        scores = BatchScores(
            None,
            queries,
            self._interaction.combine_candidates(group_vectors),
            biases.where(is_candidate, ABSENT_SCORE),
            TargetPairs(batch.targets.pattern.rows, target_columns, target_weights, log_odds[target_columns]),
            log_odds,
            partial_labels,
            None if self._noise is None else self._noise[candidates] * is_candidate,
        )

        pair_terms = []
        if batch.signals is not None:
            weights = self._shared_weights.read_all_rows() + self._candidate_weights.read_all_rows()
            terms = torch.linalg.vecdot(batch.signals.values, weights.index_select(0, batch.signals.pattern.columns))
            pair_terms.append((batch.signals.pattern.rows, find_columns(batch.signals), terms))
        excluded = batch.excluded_candidates
        if excluded is not None:
            pair_terms.append((excluded.pattern.rows, find_columns(excluded), excluded.mask * -MASK_PENALTY))
        pair_rows, pair_columns, terms = (torch.cat(parts) for parts in zip(*pair_terms, strict=True))
        is_scored = pair_columns != padding_column
        # Repeated positions are accumulated serially, so the unscored pairs add their 0 to many different columns.
        spread_columns = torch.arange(len(terms), device=self.device) % len(candidates)
        return replace(
            scores, pairs=(pair_rows, pair_columns.where(is_scored, spread_columns)), terms=terms * is_scored
        )

    def _sample_candidates(self, batch: ResidentBatch, draw_uniform: DrawUniform) -> tuple[Tensor, Tensor, Tensor]:
        """Return the candidate of each score column, whether the column is not padding, and each candidate's column.

        The last column is always padding, and stands for every candidate that is not scored.
        """
        candidate_count = len(self._is_warm)
        known_pairs = [entries for entries in (batch.targets, batch.partial_labels) if entries is not None]
        capacity = self._warm_count
        is_chosen = self._is_warm
        if self._samples_negatives:
            capacity = min(capacity, _MAX_NEGATIVES + sum(len(entries.mask) for entries in known_pairs))
            selection_counts = (draw_uniform(candidate_count) < self._probabilities).float()
            for entries in known_pairs:
                selection_counts.index_add_(
                    0, entries.pattern.columns.clamp(max=candidate_count - 1), entries.mask.float()
                )
            is_chosen = self._is_warm & (selection_counts > 0)
        column_count = (capacity // CANDIDATE_ALIGNMENT + 1) * CANDIDATE_ALIGNMENT
        chosen_counts = is_chosen.cumsum(0)
        columns = torch.arange(column_count, device=self.device)
        is_candidate = columns < chosen_counts[-1].clamp(max=capacity)
        candidates = torch.searchsorted(chosen_counts, columns, right=True)
        candidates = candidates.where(is_candidate, columns % candidate_count)
        score_columns = (chosen_counts - 1).where(is_chosen & (chosen_counts <= capacity), column_count - 1)
        return candidates, is_candidate, score_columns

    def _encode_group(self, group: GroupSpec, features: SparseEntries | Tensor, draw_uniform: DrawUniform) -> Tensor:
        """Return what `GroupPooling.pool_features` computes on the host."""
        if isinstance(features, Tensor):
            return apply_dropout(features * group.weight, group.dropout, draw_uniform)
        table = self._tables[group.table].read_all_rows()
        if group.encoder == "ids":
            weights = apply_dropout(features.values * group.weight, group.dropout, draw_uniform) * (1 - group.dropout)
            return table.index_select(0, features.pattern.columns) * weights[:, None]
        assert group.encoder == "bag"
        squares = (features.values * self._lengths[group.table][features.pattern.columns]).square()
        scales = group.weight / features.sum_rows(squares).sqrt().clamp(min=1e-6)
        weights = apply_dropout(features.values * scales[features.pattern.rows], group.dropout, draw_uniform)
        parts = self._parts.get(group.table)
        if parts is not None:
            part_weights = apply_dropout(parts.values, self.spec.tables[group.table].part_dropout, draw_uniform)
            table = replace(parts, values=part_weights).multiply_dense(table)
        return replace(features, values=weights).multiply_dense(table)
