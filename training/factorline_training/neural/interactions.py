"""A ranker's interaction as tensors: an entry of `factorline.scoring.interactions`, its weights, and normalization."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from factorline.encoders.embedding_bag import NORM_SMOOTHING
from factorline.scoring.interactions import get_indexable_interaction
from factorline_training.neural.parameters import to_device
from factorline_training.specs import ModelSpec


class RankingInteraction:
    """Turns the groups' vectors of each side into one vector. `QueryCombiner` serves the query side."""

    def __init__(self, spec: ModelSpec, device: torch.device) -> None:
        self._interaction = get_indexable_interaction(spec.interaction)
        self._normalizes_vectors = spec.normalizes_vectors
        self._non_negative = spec.non_negative
        query_group_count = len(spec.query_groups)
        initial_weights = self._interaction.create_pair_weights(query_group_count, len(spec.candidate_groups))
        self.weights = {name: to_device(values, device).requires_grad_() for name, values in initial_weights.items()}
        block_count = len(self._interaction.fold_queries([0] * query_group_count))
        self.is_bounded = spec.normalizes_vectors and block_count == 1
        """Whether the dot products are cosines."""

    def combine_queries(self, vectors: Sequence[Tensor]) -> Tensor:
        blocks = self._interaction.fold_queries(vectors)
        queries = _concatenate_blocks(blocks)
        if not self._normalizes_vectors:
            return queries
        if len(blocks) == 1:
            return normalize_softly(queries, NORM_SMOOTHING)
        squared_norms = reduce(torch.add, blocks).square().sum(dim=1, keepdim=True) + NORM_SMOOTHING**2
        scaled_queries: Tensor = queries * (squared_norms / len(blocks)).rsqrt()
        return scaled_queries

    def combine_candidates(self, vectors: Sequence[Tensor]) -> Tensor:
        candidates = _concatenate_blocks(self._interaction.fold_candidates(vectors, self.weights))
        return normalize_softly(candidates, 1e-6) if self._normalizes_vectors else candidates

    @torch.no_grad()
    def constrain_weights(self) -> None:
        if self._non_negative:
            self.weights["pairs"].clamp_(min=0)


def _concatenate_blocks(blocks: list[Tensor]) -> Tensor:
    return blocks[0] if len(blocks) == 1 else torch.cat(blocks, dim=1)


def normalize_softly(vectors: Tensor, floor: float) -> Tensor:
    """Return each row x of `vectors` divided by hypot(|x|, `floor`)."""
    return _SoftNormalize.apply(vectors, floor)  # type: ignore[no-untyped-call]


class _SoftNormalize(torch.autograd.Function):
    """Written by hand, the gradient takes three passes over the rows instead of nine."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor, floor: float) -> Tensor:
        scales = torch.linalg.vector_norm(vectors, dim=1, keepdim=True).square_().add_(floor**2).rsqrt_()
        scaled: Tensor = vectors * scales
        ctx.save_for_backward(scaled, scales)
        return scaled

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        scaled, scales = ctx.saved_tensors
        projections = torch.linalg.vecdot(gradient, scaled)[:, None]
        return torch.addcmul(gradient, scaled, projections, value=-1).mul_(scales), None
