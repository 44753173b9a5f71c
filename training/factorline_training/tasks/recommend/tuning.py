"""Tune the weights of the terms beside the vectors, by how well they rank the validation users' held-out pairs."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import FloatArray, IntArray
from factorline.tasks.recommend.scorer import ItemScorer
from factorline_training.tasks.recommend.assemble import TunedWeights, compute_trend_shift
from factorline_training.tasks.recommend.interactions import InteractionData
from factorline_training.tasks.recommend.shortlists import PADDING_SCORE, Shortlists
from factorline_training.tasks.recommend.split import MIN_VALIDATION_USERS

_MAX_COLD_USER_COUNT = 600
_COLD_OFFSET_USER_COUNT = 300
_MIN_COLD_SHARE = 0.003
_WEIGHT_GRIDS = {
    "similarity_weight": (0.25, 0.5, 0.75, 1.1, 1.5, 2.1, 3.0, 4.2, 6.0, 8.5, 12.0),
    "trend_weight": (0.0, 0.25, 0.5, 1.0, 1.5),
    "known_content_weight": (0.0, 1.5, 3.0, 5.0, 8.0, 13.0),
    "cold_content_weight": (3.0, 5.0, 8.0, 13.0, 20.0),
    "known_embedding_weight": (0.0, 0.5, 1.0, 2.0, 3.0, 5.0, 8.0),
    "cold_embedding_weight": (0.0, 1.0, 2.0, 3.0, 5.0, 8.0, 13.0, 20.0, 32.0),
}
"""By field of `TunedWeights`."""
_TENTH_SIMILARITY_VALUE = 3.0
"""The similarity term of a typical tenth most similar item is log(1 + this) times the term's weight."""
_MIN_CONTENT_NDCG_RATIO = 1.005
"""The content term slows every request, so known items get it only if it multiplies nDCG by this."""
_MIN_STANDARD_ERRORS = 2.0
"""The best of several weights looks a little better than a weight of 0 by chance alone."""


def tune_weights(
    scorer: ItemScorer,
    interactions: InteractionData,
    known_truth: csr_array,
    cold_truth: csr_array,
    validation_users: IntArray,
    cold_share: float,
) -> TunedWeights:
    """`scorer` has the default weights. `cold_share` is the share of the top ten that cold items should get."""
    users = validation_users[np.diff(known_truth.indptr)[validation_users] > 0]
    if len(users) < MIN_VALIDATION_USERS:
        return TunedWeights()
    trend_shifts = compute_trend_shift(interactions)
    shortlists = Shortlists(scorer, interactions, known_truth, users, is_cold=False)
    has_trend = bool(np.isfinite(interactions.half_lives.trend))
    tuned, known_scores = _tune_known_weights(shortlists, trend_shifts if has_trend else None)
    if scorer.weights.warm_mask.all():
        return tuned

    cold_users = np.diff(cold_truth.indptr).nonzero()[0]
    if len(cold_users) >= MIN_VALIDATION_USERS:
        cold_users = cold_users[:: 1 + len(cold_users) // _MAX_COLD_USER_COUNT]
        shortlists = Shortlists(scorer, interactions, cold_truth, cold_users, is_cold=True)
        terms: dict[str, FloatArray] = {"cold_content_weight": shortlists.content_cosines}
        tuned = replace(tuned, **_search_weights_with_embedding(shortlists, "cold_embedding_weight", terms)[0])

    shortlists = Shortlists(scorer, interactions, known_truth, users[:_COLD_OFFSET_USER_COUNT], is_cold=True)
    content_terms = tuned.cold_content_weight * shortlists.content_cosines
    embedding_terms = tuned.cold_embedding_weight * shortlists.embedding_cosines
    cold_scores = shortlists.dense_scores + (content_terms + embedding_terms)
    penalty = _compute_cold_penalty(cold_scores, known_scores[:_COLD_OFFSET_USER_COUNT], cold_share)
    penalty += tuned.trend_weight * float(np.median(trend_shifts[scorer.weights.warm_mask]))
    return replace(tuned, cold_offset=min(tuned.cold_offset - penalty, 0.0))


def _tune_known_weights(shortlists: Shortlists, trend_shifts: FloatArray | None) -> tuple[TunedWeights, FloatArray]:
    """Return the weights for known items, and the scores that they give `shortlists.items`."""
    similarities = shortlists.similarities
    tenth_similarity = float(np.sort(similarities)[:, -10].mean()) or float(similarities.max()) or 1.0
    scale = _TENTH_SIMILARITY_VALUE / tenth_similarity
    terms = {"similarity_weight": np.log1p(scale * similarities), "known_content_weight": shortlists.content_cosines}
    if trend_shifts is not None:
        terms["trend_weight"] = trend_shifts[shortlists.items]
    weights, scores = _search_weights_with_embedding(shortlists, "known_embedding_weight", terms)
    scores_without_content = scores - weights["known_content_weight"] * shortlists.content_cosines
    min_ndcg = _MIN_CONTENT_NDCG_RATIO * shortlists.compute_mean_ndcg(scores_without_content)
    if shortlists.compute_mean_ndcg(scores) < min_ndcg:
        del terms["known_content_weight"]
        weights, scores = _search_weights_with_embedding(shortlists, "known_embedding_weight", terms)
        weights["known_content_weight"] = 0.0
    return TunedWeights(similarity_scale=scale, **weights), scores


def _search_weights(shortlists: Shortlists, terms: dict[str, FloatArray]) -> tuple[dict[str, float], FloatArray]:
    """Run two passes of coordinate search over the weights of `terms`. Return the weights and the resulting scores."""
    weights = dict.fromkeys(terms, 0.0)
    scores = shortlists.dense_scores
    for name in [*terms, *terms] if len(terms) > 1 else terms:
        other_scores = scores - weights[name] * terms[name]
        grid = _WEIGHT_GRIDS[name]
        ndcgs = [shortlists.compute_mean_ndcg(other_scores + weight * terms[name]) for weight in grid]
        # Smoothing over neighbouring grid points reduces the variance of the choice.
        smoothed_ndcgs = np.convolve(np.pad(ndcgs, 1, "edge"), [1, 2, 1], "valid")
        weights[name] = grid[smoothed_ndcgs.argmax()]
        scores = other_scores + weights[name] * terms[name]
    return weights, scores


def _search_weights_with_embedding(
    shortlists: Shortlists, weight_name: str, terms: dict[str, FloatArray]
) -> tuple[dict[str, float], FloatArray]:
    """As `_search_weights`, with the text embedding term as `weight_name` if it raises nDCG significantly."""
    weights, scores = _search_weights(shortlists, terms)
    if shortlists.embedding_cosines.any():
        all_weights, all_scores = _search_weights(shortlists, terms | {weight_name: shortlists.embedding_cosines})
        improvements = shortlists.compute_user_ndcg(all_scores) - shortlists.compute_user_ndcg(scores)
        if improvements.mean() > _MIN_STANDARD_ERRORS * improvements.std() / np.sqrt(len(improvements)):
            return all_weights, all_scores
    return weights, scores


def _compute_cold_penalty(cold_scores: FloatArray, known_scores: FloatArray, cold_share: float) -> float:
    """Return how much to subtract from `cold_scores`, for cold items to take `cold_share` of the top ten."""
    last_ranks = np.clip((known_scores > PADDING_SCORE / 2).sum(axis=1), 1, 10) - 1
    margins = cold_scores - np.take_along_axis(-np.sort(-known_scores), last_ranks[:, None], 1)
    margins = -np.sort(-margins[(cold_scores > PADDING_SCORE / 2) & (margins < -PADDING_SCORE / 2)])
    slot_count = int(max(cold_share, _MIN_COLD_SHARE) * 10 * len(last_ranks))
    return float(margins[min(slot_count, len(margins) - 1)]) if len(margins) else 0.0
