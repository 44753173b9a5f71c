"""Each validation user's likely items with the inputs of their scores, so that trying other weights is cheap."""

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import (
    EMPTY_INDICES,
    EMPTY_WEIGHTS,
    FloatArray,
    IntArray,
    get_sparse_values,
    normalize_vectors,
    search_sorted,
    select_top_indices,
)
from factorline.retrieval.candidates import PADDING_INDEX
from factorline.retrieval.index import VectorIndex
from factorline.tasks.recommend.query import UserQuery
from factorline.tasks.recommend.scorer import ItemScorer
from factorline_training.evaluation import metrics
from factorline_training.tasks.recommend.interactions import InteractionData
from factorline_training.tasks.recommend.report import iterate_query_batches

PADDING_SCORE = -1e9
"""The dense score of the padding after a user's items."""
TUNING_DEPTH = 20
"""Tuning maximizes nDCG at this depth, which has less variance than at 10."""
_SHORTLIST_SIZE = 50


def select_top_unseen(items: IntArray, scores: FloatArray, seen_items: IntArray, top: int) -> IntArray:
    """Return the `top` best of `items` that are not among the sorted `seen_items`."""
    best = items[select_top_indices(scores, top + len(seen_items))]
    if len(seen_items):
        best = best[~search_sorted(seen_items, best)[1]]
    return best[:top]


class Shortlists:
    """For each user, the best known or cold items by vector, by a sparse term and by text embedding."""

    def __init__(
        self, scorer: ItemScorer, interactions: InteractionData, truth: csr_array, users: IntArray, is_cold: bool
    ) -> None:
        self._truth = truth[users]
        self._is_cold = is_cold
        self._eligible_mask = scorer.weights.warm_mask != is_cold
        shape = (len(users), (3 if scorer.text_embeddings else 2) * _SHORTLIST_SIZE)
        self.items = np.full(shape, PADDING_INDEX)
        self.dense_scores = np.full(shape, PADDING_SCORE)
        self.similarities = np.zeros(shape)
        self.content_cosines = np.zeros(shape)
        self.embedding_cosines = np.zeros(shape)

        index = scorer.index
        indexed_items = np.arange(index.size)
        if is_cold:  # A search of all items would hardly ever return a cold one.
            indexed_items = indexed_items[self._eligible_mask]
            index = VectorIndex.from_vectors(index.vectors[indexed_items, :-1], index.vectors[indexed_items, -1])
        for batch, queries in iterate_query_batches(scorer, interactions.get_profile, users):
            vectors = np.array([query.vector for query in queries.users])
            adjustments = (
                (EMPTY_INDICES, EMPTY_WEIGHTS, EMPTY_INDICES if is_cold else seen_items)
                for seen_items in queries.excluded
            )
            shortlists = index.generate_shortlists(vectors, adjustments, _SHORTLIST_SIZE)
            searches = zip(queries.users, queries.excluded, shortlists, strict=True)
            for row, (query, seen_items, shortlist) in enumerate(searches, batch.start):
                self._fill_row(row, query, seen_items, indexed_items[shortlist])

    def compute_mean_ndcg(self, scores: FloatArray) -> float:
        return float(self.compute_user_ndcg(scores).mean())

    def compute_user_ndcg(self, scores: FloatArray) -> FloatArray:
        """Return each user's nDCG when `items` are ranked by `scores`."""
        ranked = np.take_along_axis(self.items, np.argsort(-scores)[:, :TUNING_DEPTH], 1)
        return metrics.compute_ndcg(metrics.find_hits(self._truth, ranked), np.diff(self._truth.indptr), TUNING_DEPTH)

    def _fill_row(self, row: int, query: UserQuery, seen_items: IntArray, nearest_items: IntArray) -> None:
        def select_top(items: IntArray, scores: FloatArray) -> IntArray:
            eligible_scores = np.where(self._eligible_mask[items], scores, -np.inf)
            return select_top_unseen(items, eligible_scores, seen_items, _SHORTLIST_SIZE)

        # Similarities without the privacy exclusions. With them, tuning would lower the similarity weight until the
        # vectors returned the excluded users' items, since those are often the right answers.
        similar_items: tuple[IntArray, FloatArray] = (EMPTY_INDICES, EMPTY_WEIGHTS)
        if not self._is_cold:
            similar_items = query.scorer.similarity.sum_rows(query.user_profile.items, query.user_profile.weights)
        sources = [
            select_top(nearest_items, query.compute_dense_scores(nearest_items)),
            select_top(*(query.content_matches if self._is_cold else similar_items)),
        ]
        embeddings = query.scorer.text_embeddings
        if embeddings:
            cosines = embeddings.vectors @ normalize_vectors(query.history_embedding)
            sources.append(select_top(np.arange(len(cosines)), cosines))
        items = np.unique(np.concatenate(sources))
        cells = (row, slice(len(items)))
        self.items[cells] = items
        self.dense_scores[cells] = query.compute_dense_scores(items)
        self.content_cosines[cells] = query.compute_content_cosines(items)
        if embeddings:
            self.embedding_cosines[cells] = query.compute_embedding_cosines(items)
        if not self._is_cold:
            history_norm = np.sqrt(query.squared_history_norm + 1e-12)
            self.similarities[cells] = get_sparse_values(*similar_items, items) / history_norm
