"""What every model with candidates has, whatever its encoders: an interaction, an objective, and candidate biases."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from factorline.arrays import BoolArray, FloatArray, IntArray
from factorline_training.neural.interactions import RankingInteraction
from factorline_training.neural.models.base import TrainableModel
from factorline_training.neural.objectives import (
    PartialLabels,
    TargetPairs,
    compute_binary_loss,
    compute_partial_label_loss,
    compute_softmax_loss,
)
from factorline_training.specs import ModelSpec, TrainedRanker

MASK_PENALTY = 50.0
"""Subtracted from a score, this removes a candidate from the ranking."""
ABSENT_SCORE = -1e4
"""The bias of a column of the scores that is padding."""
CANDIDATE_ALIGNMENT = 64
"""Tensor cores need the number of scored candidates to be a multiple of this."""


@dataclass
class BatchScores:
    """The terms of a batch's scores against some candidates, kept apart so that validation can tune them."""

    candidates: IntArray | None
    """The candidate of each column, if the host has chosen them."""
    queries: Tensor
    vectors: Tensor
    biases: Tensor
    targets: TargetPairs
    log_odds: Tensor
    """For each column, the logarithm of the probability that its candidate was sampled."""
    partial_labels: PartialLabels | None
    noise: Tensor | None
    """For the binary objective. Without it the loss is the softmax, which validation uses for every model."""
    pairs: tuple[Tensor, Tensor] | None = None
    """The rows and columns to which `terms` are added."""
    terms: Tensor | None = None

    @cached_property
    def dot_products(self) -> Tensor:
        """They are cached, because validation tries several temperatures and biases."""
        return self.queries @ self.vectors.T


class RankingModel(TrainableModel):
    """The score of a pair is temperature * (query . candidate) + the candidate's bias + the sparse term."""

    def __init__(self, spec: ModelSpec, device: torch.device) -> None:
        super().__init__(spec, device)
        self._interaction = RankingInteraction(spec, device)

    def update_spec(self, spec: ModelSpec) -> None:
        """Switch to a `spec` of the same shape, and keep the learned parameters."""
        self.spec = spec
        self.is_warm: BoolArray = spec.counts > 0
        self._priors = self._to_device(0.5 * np.log((spec.counts + 0.1) * (1000 / len(spec.rows))))
        self._noise: Tensor | None = None
        if spec.objective == "binary":
            noise = spec.counts if spec.negatives == "empirical" else self.is_warm.astype(np.float32)
            self._noise = self._to_device(noise / noise[self.is_warm].mean())

    @abstractmethod
    def score_validation_rows(self, rows: IntArray, is_candidate: BoolArray) -> BatchScores:
        """Score `rows` against the same sample of candidates at every call, so that epochs can be compared."""

    @abstractmethod
    def export_model(self, temperature: float, cold_bias: float) -> TrainedRanker:
        """`cold_bias` is the bias of candidates without examples, relative to `get_rarest_bias`."""

    @abstractmethod
    def _get_learned_biases(self) -> Tensor:
        """Return each candidate's bias, without its popularity prior."""

    def compute_loss(self, scores: BatchScores, temperature: float | Tensor) -> Tensor:
        biases = scores.biases - scores.log_odds
        if torch.is_grad_enabled():
            queries = (scores.queries * temperature).to(self.precision)
            logits = linear(queries, scores.vectors.to(self.precision), biases.to(self.precision))
        else:
            logits = torch.add(biases, scores.dot_products, alpha=float(temperature))
        if scores.pairs and scores.terms is not None:
            logits.index_put_(scores.pairs, scores.terms.to(logits.dtype), accumulate=True)
        partial_label_loss = None
        if scores.partial_labels:  # It comes first, because the objective overwrites the logits.
            partial_label_loss = compute_partial_label_loss(logits, scores.partial_labels, scores.log_odds)
        if scores.noise is None:
            loss = compute_softmax_loss(logits, scores.targets, self._interaction.is_bounded)
        else:
            loss = compute_binary_loss(logits, scores.targets, scores.noise, scores.log_odds)
        return loss if partial_label_loss is None else partial_label_loss + loss

    def get_rarest_bias(self) -> float:
        """Return the mean bias of the trained candidates with the fewest examples."""
        counts = self.spec.counts
        return float(self._get_total_biases()[counts == counts[self.is_warm].min()].mean())

    def _export_biases(self, cold_bias: float) -> FloatArray:
        biases = np.where(self.is_warm, self._get_total_biases(), self.get_rarest_bias() + cold_bias)
        return biases - MASK_PENALTY * ~self.spec.eligible

    def _get_total_biases(self) -> FloatArray:
        return (self._get_learned_biases().detach() + self._priors).cpu().numpy()
