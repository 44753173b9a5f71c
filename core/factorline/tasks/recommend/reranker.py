"""The recommender's second stage: a small network over the signals of a (user, item) pair."""

from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from factorline.arrays import (
    EMPTY_INDICES,
    EMPTY_WEIGHTS,
    BoolArray,
    FloatArray,
    IntArray,
    find_run_offsets,
    search_sorted,
)
from factorline.scoring.reranker_network import RerankerNetwork
from factorline.tasks.recommend.query import UserQuery
from factorline.tasks.recommend.scorer import RerankerParameters
from factorline.tasks.recommend.signals import MAX_ITEM_COUNT

if TYPE_CHECKING:
    from factorline.tasks.recommend.retriever import ItemQueries

CANDIDATE_COUNT = 100


@dataclass(frozen=True)
class ItemReranker:
    """A kind of pair that the network was not trained on keeps its first-stage score, moved to the network's scale."""

    parameters: RerankerParameters
    candidate_count = CANDIDATE_COUNT

    def score_pairs(
        self, queries: "ItemQueries", rows: IntArray, indices: IntArray, retrieval_scores: FloatArray
    ) -> FloatArray:
        scores = np.empty(len(indices))
        for start, stop in pairwise(find_run_offsets(rows).tolist()):
            query = queries.users[rows[start]]
            for block_start in range(start, stop, MAX_ITEM_COUNT):
                pairs = slice(block_start, min(block_start + MAX_ITEM_COUNT, stop))
                scores[pairs] = self._score_items(query, indices[pairs], retrieval_scores[pairs])
        return scores

    def get_network(self, query: UserQuery) -> RerankerNetwork:
        return self.parameters

    def _score_items(self, query: UserQuery, items: IntArray, retrieval_scores: FloatArray) -> FloatArray:
        if not query.user_profile:
            return retrieval_scores
        parameters = self.parameters
        is_warm = _find_warm_items(query, items)
        scores = retrieval_scores + np.where(is_warm, parameters.warm_offset, parameters.cold_offset)
        is_modelled = _find_modelled_items(parameters, query, items, is_warm)
        if is_modelled.any():
            features = query.compute_pair_features(items[is_modelled], retrieval_scores[is_modelled])
            scores[is_modelled] = self.get_network(query).compute_scores(features)
        return scores


def compute_signal_effects(query: UserQuery, item: int) -> tuple[IntArray, FloatArray]:
    """Return items of the history, and how much lower the network would score `item` without each one's signals."""
    network = query.scorer.reranker
    items = np.array([item])
    if not network or not _find_modelled_items(network, query, items, _find_warm_items(query, items))[0]:
        return EMPTY_INDICES, EMPTY_WEIGHTS
    assert query.signals
    features = query.compute_pair_features(items, query.score_items(items))
    history_items, ablated_features = query.signals.ablate_features(item, features[0])
    return history_items, network.compute_scores(features) - network.compute_scores(ablated_features)


def _find_modelled_items(
    parameters: RerankerParameters, query: UserQuery, items: IntArray, is_warm: BoolArray
) -> BoolArray:
    """Return which of `items` the network scores for `query`."""
    if not query.signals:
        return np.zeros(len(items), dtype=bool)
    if parameters.models_repeats:
        return is_warm
    return is_warm & ~search_sorted(query.user_profile.items, items)[1]


def _find_warm_items(query: UserQuery, items: IntArray) -> BoolArray:
    """Return which of `items`, from the index, the overlay or the request, some user had chosen before the training."""
    warm_mask = query.scorer.weights.warm_mask
    return warm_mask.take(items, mode="clip") & (items < len(warm_mask))
