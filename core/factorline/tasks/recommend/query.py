"""One user profile against the items: the score of a pair, and its terms."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from factorline.arrays import (
    EMPTY_INDICES,
    EMPTY_WEIGHTS,
    FloatArray,
    IntArray,
    get_sparse_values,
    normalize_vectors,
    search_sorted,
)
from factorline.features.attributes import compute_attribute_weight
from factorline.scoring.csr import CsrMatrix, sum_runs
from factorline.scoring.privacy import MAX_COVERAGE
from factorline.scoring.user_knn import UserKnn
from factorline.tasks.recommend.cold_items import ColdItems
from factorline.tasks.recommend.scorer import ItemScorer, UserProfile
from factorline.tasks.recommend.signals import QuerySignals

_EMBEDDING_SHORTLIST_SIZE = 500
"""How many items the text embedding term adds to the shortlist of an approximate index."""
_MAX_DIRECT_COSINE_ITEM_COUNT = 128
"""For up to this many items, reading their attributes is faster than finding all items that share the history's."""


class ContentProfile(NamedTuple):
    """The weighted sum of the distinctive attributes of a history's items."""

    features: IntArray
    weights: FloatArray
    """Of unit length."""
    norm: float
    """The length before normalization."""


class UserQuery:
    """Each sparse signal is computed when it is first needed."""

    def __init__(self, scorer: ItemScorer, profile: UserProfile) -> None:
        self.scorer = scorer
        self.user_profile = profile
        self.item_contributions, self._squared_norms = scorer.embedding.compute_terms(profile.weights, profile.items)
        self._vector_sum = self.item_contributions.sum(axis=0)
        self.squared_history_norm = profile.weights @ profile.weights
        self.vector = self._compute_query_vectors(self._vector_sum, self._squared_norms.sum(), len(profile.items))

    @cached_property
    def signals(self) -> QuerySignals | None:
        """The inputs of the second stage. None if the model has none, or the profile has no events."""
        has_events = self.scorer.signals and len(self.user_profile.events.items)
        return QuerySignals(self.scorer, self.user_profile) if has_events else None

    @cached_property
    def similarity(self) -> CsrMatrix | UserKnn:
        """The scorer's similarity model, with the privacy exclusions for this profile."""
        similarity = self.scorer.similarity
        profile = self.user_profile
        if isinstance(similarity, UserKnn):
            return replace(
                similarity, query_user=profile.user, supplied_items=profile.supplied_items, max_coverage=MAX_COVERAGE
            )
        if self.scorer.rare_items is None:
            return similarity
        return self.scorer.rare_items.mask_similarity(similarity, profile.items, profile.supplied_items, profile.user)

    @cached_property
    def similar_items(self) -> tuple[IntArray, FloatArray]:
        """The sorted items that are similar to the history, and their similarity sums."""
        return self.similarity.sum_rows(self.user_profile.items, self.user_profile.weights)

    @cached_property
    def content_profile(self) -> ContentProfile:
        features, sums = self.scorer.content.sum_rows(self.user_profile.items, self.user_profile.weights)
        added = self.user_profile.added_content
        if added:
            features, inverse = np.unique(np.concatenate((features, added.features)), return_inverse=True)
            sums = np.bincount(inverse, np.concatenate((sums, added.weights))).astype(np.float64)
        sums = sums * self.scorer.weights.distinctive_mask[features]
        norm = max(float(np.sqrt(sums @ sums)), 1e-9)
        return ContentProfile(features, sums / norm, norm)

    @cached_property
    def content_matches(self) -> tuple[IntArray, FloatArray]:
        """The sorted items that share an attribute with `content_profile`, and their cosines with it."""
        attribute_index = self.scorer.attribute_index
        if not len(attribute_index.indices):
            return EMPTY_INDICES, EMPTY_WEIGHTS
        return attribute_index.sum_rows(self.content_profile.features, self.content_profile.weights)

    @cached_property
    def history_embedding(self) -> FloatArray:
        """The weighted sum of the text embeddings of the history's items."""
        assert self.scorer.text_embeddings
        total = self.user_profile.weights @ self.scorer.text_embeddings.vectors[self.user_profile.items]
        added = self.user_profile.added_content
        return total if not added or added.text_embedding is None else total + added.text_embedding

    def compute_embedding_cosines(self, items: IntArray) -> FloatArray:
        assert self.scorer.text_embeddings
        return np.vecdot(self.scorer.text_embeddings.vectors[items], normalize_vectors(self.history_embedding))

    def compute_content_cosines(self, items: IntArray) -> FloatArray:
        if len(items) > _MAX_DIRECT_COSINE_ITEM_COUNT:
            return get_sparse_values(*self.content_matches, items)
        profile = self.content_profile
        features, values, lengths = self.scorer.content.gather_rows(items, np.ones(len(items)))
        return sum_runs(values * get_sparse_values(profile.features, profile.weights, features), lengths)

    def compute_dense_scores(self, items: IntArray) -> FloatArray:
        rows = np.zeros_like(items)
        return self.scorer.index.score_pairs(self.vector[None], EMPTY_INDICES, EMPTY_WEIGHTS, rows, items)

    def score_items(self, items: IntArray) -> FloatArray:
        """Return the scores of `items` of the index. An item of the history is scored as if it were not there."""
        scorer = self.scorer
        profile = self.user_profile
        if not profile:
            return scorer.weights.popularity[items].astype(np.float64)
        scores = self.compute_dense_scores(items).astype(np.float64)
        squared_norms = np.full(len(items), self.squared_history_norm, dtype=np.float64)
        content_weights = scorer.get_content_weights(items)
        cosines = self.compute_content_cosines(items) if content_weights.any() else np.zeros(len(items))
        similarities = get_sparse_values(*self.similar_items, items)

        # `items[seen]` are the history's items `profile.items[history_indices]`.
        seen: IntArray = EMPTY_INDICES
        history_indices: IntArray = EMPTY_INDICES
        if len(profile.items):
            insertion_indices, in_history = search_sorted(profile.items, items)
            seen = in_history.nonzero()[0]
        if len(seen):
            history_indices = insertion_indices[seen]
            scores[seen] = self._compute_leave_one_out_scores(history_indices)
            squared_norms[seen] = np.maximum(self.squared_history_norm - profile.weights[history_indices] ** 2, 0)
            if isinstance(self.similarity, UserKnn):  # An item-to-item matrix has a zero diagonal.
                history_similarities = self.similarity.score_history_items(profile.items, profile.weights)
                similarities[seen] = history_similarities[history_indices]
            if content_weights[seen].any():
                cosines[seen] = self._compute_leave_one_out_cosines(history_indices, cosines[seen])
        if scorer.text_embeddings:
            embedding_cosines = self.compute_embedding_cosines(items)
            vectors = scorer.text_embeddings.vectors[items[seen]]
            remainders = self.history_embedding - profile.weights[history_indices, None] * vectors
            has_remainder = np.vecdot(remainders, remainders) > 1e-8
            embedding_cosines[seen] = np.vecdot(normalize_vectors(remainders), vectors) * has_remainder
            scores += scorer.embedding_weights[items] * embedding_cosines
        return scores + scorer.compute_similarity_term(similarities, squared_norms) + content_weights * cosines

    def compute_pair_features(self, items: IntArray, retrieval_scores: FloatArray) -> FloatArray:
        """Return the second stage's input for `items` of the index, given their scores from `score_items`."""
        assert self.signals
        return self.signals.compute_features(items, retrieval_scores, self.compute_dense_scores(items))

    def score_cold_items(self, cold_items: ColdItems) -> FloatArray:
        """Return the scores that `cold_items` would have if they were in the index and nobody had chosen them."""
        weights = self.scorer.weights
        embeddings = self.scorer.text_embeddings
        if not self.user_profile:
            return np.full(len(cold_items.contents), weights.popularity.min(), dtype=np.float64)
        dense_profile = np.zeros(cold_items.features.shape[1], dtype=np.float32)
        dense_profile[self.content_profile.features] = self.content_profile.weights
        scores = np.vecdot(cold_items.vectors, self.vector).astype(np.float64) + weights.cold_bias
        scores += weights.cold_content_weight * (cold_items.features @ dense_profile)
        if embeddings and cold_items.text_embeddings is not None:
            cosines = np.vecdot(cold_items.text_embeddings, normalize_vectors(self.history_embedding))
            scores += embeddings.cold_weight * cosines
        return scores

    def compute_sparse_terms(self) -> tuple[IntArray, FloatArray]:
        """Return items, some of them more than once, and the terms that add to their dense scores."""
        scorer = self.scorer
        similar_items, similarities = self.similar_items
        matching_items, cosines = self.content_matches
        items = [similar_items, matching_items]
        terms = [
            scorer.compute_similarity_term(similarities, self.squared_history_norm),
            scorer.get_content_weights(matching_items) * cosines,
        ]
        if scorer.text_embeddings:
            embedding_cosines = scorer.text_embeddings.vectors @ normalize_vectors(self.history_embedding)
            embedding_terms = scorer.embedding_weights * embedding_cosines
            if scorer.index.approximate and len(embedding_terms) > _EMBEDDING_SHORTLIST_SIZE:
                items.append(np.argpartition(-embedding_terms, _EMBEDDING_SHORTLIST_SIZE)[:_EMBEDDING_SHORTLIST_SIZE])
            else:
                items.append(np.arange(len(embedding_terms)))
            terms.append(embedding_terms[items[-1]])
        return np.concatenate(items), np.concatenate(terms)

    def _compute_query_vectors(self, sums: FloatArray, squared_norms: FloatArray, history_length: int) -> FloatArray:
        """Add the added items and the user's attributes to `sums`, one or several sums of item vectors. Normalize."""
        scorer = self.scorer
        profile = self.user_profile
        if profile.added_content:
            rows = profile.added_content.features + scorer.index.size
            vectors, added_norms = scorer.embedding.compute_terms(profile.added_content.weights, rows)
            sums = sums + vectors.sum(axis=0)
            squared_norms = squared_norms + added_norms.sum()
        if len(profile.features):
            rows = profile.features + (scorer.index.size + scorer.content.width)
            weights = profile.feature_weights * compute_attribute_weight(history_length)
            vectors, attribute_norms = scorer.embedding.compute_terms(weights, rows)
            sums = sums + vectors.sum(axis=0)
            squared_norms = squared_norms + attribute_norms.sum()
        return scorer.compute_query_vectors(sums, squared_norms) * scorer.weights.temperature

    def _compute_leave_one_out_scores(self, history_indices: IntArray) -> FloatArray:
        """Return the dense score of each of the history's items at `history_indices`, for the rest of the history."""
        scorer = self.scorer
        profile = self.user_profile
        items = profile.items[history_indices]
        if len(profile.items) == 1 and not len(profile.features) and not profile.added_content:
            return scorer.weights.popularity[items]
        sums = self._vector_sum - self.item_contributions[history_indices]
        squared_norms = np.maximum(self._squared_norms.sum() - self._squared_norms[history_indices], 0)
        queries = self._compute_query_vectors(sums, squared_norms, len(profile.items) - 1)
        vectors = scorer.index.vectors[items]
        return np.vecdot(queries, vectors[:, :-1]) + vectors[:, -1]

    def _compute_leave_one_out_cosines(self, history_indices: IntArray, cosines: FloatArray) -> FloatArray:
        """With the content profile p, and an item's attributes c and weight x: (p - x c) . c / |p - x c|."""
        scorer = self.scorer
        items = self.user_profile.items[history_indices]
        weights = self.user_profile.weights[history_indices].astype(np.float64)
        norm = self.content_profile.norm
        features, values, lengths = scorer.content.gather_rows(items, np.ones(len(items)))
        squared_item_norms = sum_runs(values**2 * scorer.weights.distinctive_mask[features], lengths)
        products = cosines * norm
        squared_remainders = norm**2 - 2 * weights * products + weights**2 * squared_item_norms
        remainder_norms = np.sqrt(np.where(squared_remainders > 1e-5 * norm**2, squared_remainders, np.inf))
        return np.maximum(products - weights * squared_item_norms, 0) / remainder_norms
