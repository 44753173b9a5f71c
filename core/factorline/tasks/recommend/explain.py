"""Split an item's score among the history's items, and name the attributes that it shares with them."""

from typing import Any

import numpy as np

from factorline.arrays import FloatArray, get_sparse_values, normalize_vectors, select_top_indices
from factorline.features.pipeline import FeaturePipeline
from factorline.scoring.csr import sum_runs
from factorline.tasks.recommend.cold_items import ItemContent
from factorline.tasks.recommend.query import UserQuery
from factorline.tasks.recommend.reranker import compute_signal_effects

_MAX_EVIDENCE_COUNT = 5
_MIN_EVIDENCE_WEIGHT = 0.001


def explain_item(
    query: UserQuery, item: int, cold_content: ItemContent | None, item_ids: list[str], attributes: FeaturePipeline
) -> dict[str, Any]:
    """Return the `evidence` of `item` for `query`. `cold_content` is None for an item that the index scores."""
    signal_items, signal_effects = compute_signal_effects(query, item)
    history_items = query.user_profile.items
    effects = get_sparse_values(signal_items, signal_effects, history_items)
    first_stage_effects, words = _explain_first_stage(query, item, cold_content, attributes)
    effects[history_items != item] += first_stage_effects
    return {
        "items": [
            {"id": item_ids[history_items[index]], "weight": weight} for index, weight in _select_largest(effects)
        ],
        "words": words,
    }


def _explain_first_stage(
    query: UserQuery, item: int, cold_content: ItemContent | None, attributes: FeaturePipeline
) -> tuple[FloatArray, list[dict[str, Any]]]:
    """Return what each other item of the history adds to the first-stage score of `item`, and the shared attributes."""
    scorer = query.scorer
    vector = scorer.get_item_vector(item, cold_content)
    content = cold_content or scorer.get_item_content(item)
    if item in query.user_profile.items:
        query = UserQuery(scorer, query.user_profile.remove_item(item))
    profile = query.user_profile
    if not len(profile.items):
        return np.zeros(0), []
    history_norm = max(float(np.linalg.norm(query.item_contributions.sum(axis=0))), 1e-9)
    effects = query.item_contributions @ vector * (np.linalg.norm(query.vector) / history_norm)

    features, values, lengths = scorer.content.gather_rows(profile.items, profile.weights)
    overlaps = values * get_sparse_values(content.features, content.weights, features)
    weights = scorer.weights
    is_warm = not cold_content and weights.warm_mask[item]
    content_weight = weights.known_content_weight if is_warm else weights.cold_content_weight
    distinctive_overlaps = sum_runs(overlaps * weights.distinctive_mask[features], lengths)
    effects = effects + content_weight * distinctive_overlaps / query.content_profile.norm

    contributions = query.similarity.compute_contributions(profile.items, profile.weights, item)
    similarity_term = scorer.compute_similarity_term(contributions.sum(), query.squared_history_norm)
    effects = effects + similarity_term * contributions / max(contributions.sum(), 1e-12)

    embeddings = scorer.text_embeddings
    if embeddings and content.text_embedding is not None:
        products = profile.weights * (embeddings.vectors[profile.items] @ content.text_embedding)
        embedding_weight = embeddings.known_weight if is_warm else embeddings.cold_weight
        embedding_norm = max(float(normalize_vectors(query.history_embedding) @ query.history_embedding), 1e-9)
        effects = effects + embedding_weight * products / embedding_norm

    is_shared = overlaps > 0
    shared_indices = content.features.searchsorted(features[is_shared])
    feature_overlaps = np.bincount(shared_indices, overlaps[is_shared], len(content.features))
    names = attributes.get_feature_names(content.features)
    # Stems and bigrams have no name, and are not shown to users.
    feature_overlaps = feature_overlaps * list(map(bool, names))
    feature_shares = feature_overlaps / max(feature_overlaps.sum(), 1e-12)
    return effects, [{"text": names[index], "weight": weight} for index, weight in _select_largest(feature_shares)]


def _select_largest(weights: FloatArray) -> list[tuple[int, float]]:
    indices = select_top_indices(weights, _MAX_EVIDENCE_COUNT).tolist()
    return [(index, round(float(weights[index]), 3)) for index in indices if weights[index] >= _MIN_EVIDENCE_WEIGHT]
