"""The recommender's first stage in the ranking pipeline: items of the index, of the overlay and of the request."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from factorline.arrays import (
    EMPTY_INDICES,
    FloatArray,
    IntArray,
    find_run_offsets,
    merge_indices,
    search_sorted,
    select_top_indices,
)
from factorline.retrieval.candidates import CandidateList
from factorline.retrieval.pipeline import RankingPipeline
from factorline.tasks.recommend.cold_items import ColdItems, ItemContent
from factorline.tasks.recommend.query import UserQuery
from factorline.tasks.recommend.reranker import ItemReranker
from factorline.tasks.recommend.scorer import ItemScorer
from factorline.tasks.recommend.segment import ItemOverlay, get_cold_items, get_segment_content

QUERY_BATCH_SIZE = 128
"""How many queries share one pass over the items' vectors. More hardly save time, and each holds its own vectors."""


class ItemQueries(NamedTuple):
    """A batch of users, and the request's restrictions. The retriever applies those while it searches."""

    users: Sequence[UserQuery]
    excluded: Sequence[IntArray] = ()
    """For each user, the sorted items to leave out. Only a ranking needs it."""
    allowed: IntArray | None = None
    """The sorted items of the catalogue that may be returned. None allows all."""
    request_items: Sequence[ItemContent] = ()
    """Items that the request describes. Their indices follow those of the catalogue."""

    def get_content(self, item: int, overlay: ItemOverlay) -> ItemContent | None:
        """Return the content of `item`, or None if the index scores it."""
        if item >= overlay.size:
            return self.request_items[item - overlay.size]
        return get_segment_content(overlay, item)


ItemPipeline = RankingPipeline[ItemQueries, ItemOverlay]


def create_item_pipeline(scorer: ItemScorer, overlay: ItemOverlay | None = None) -> ItemPipeline:
    """Without `overlay`, the pipeline ranks the items of `scorer` as they were trained."""
    reranker = ItemReranker(scorer.reranker) if scorer.reranker else None
    return RankingPipeline(ItemRetriever(scorer), overlay or ItemOverlay.from_indices({}, scorer.index.size), reranker)


@dataclass(frozen=True)
class ItemRetriever:
    scorer: ItemScorer
    skips_hidden = True

    def retrieve_candidates(self, queries: ItemQueries, depth: int, overlay: ItemOverlay) -> CandidateList:
        """The candidates that a query's signals propose take the place of the first stage's lowest ones."""
        segment_items = get_cold_items(overlay)
        request_items = self.scorer.encode_cold_items(queries.request_items) if queries.request_items else None
        rows = []
        searches = zip(queries.users, queries.excluded, self._search_index(queries, depth, overlay), strict=True)
        for query, excluded, (items, scores, proposed_indices) in searches:
            sources = [(items, scores)]
            if segment_items:
                sources.append(_search_segment(query, segment_items, excluded, queries.allowed, depth, overlay))
            if request_items:
                request_indices = overlay.size + np.arange(len(queries.request_items))
                sources.append((request_indices, query.score_cold_items(request_items)))
            if len(sources) > 1:
                items, scores = map(np.concatenate, zip(*sources, strict=True))
            best = _select_candidates(scores, proposed_indices, depth)
            rows.append((items[best], scores[best]))
        return CandidateList.from_rows(rows)

    def score_pairs(self, queries: ItemQueries, rows: IntArray, indices: IntArray, overlay: ItemOverlay) -> FloatArray:
        has_cold_items = bool(queries.request_items) or len(overlay.segment_indices) > 0
        if not has_cold_items and len(queries.users) == 1:
            return queries.users[0].score_items(indices)
        is_cold = indices >= overlay.indexed_count
        if len(overlay.stale):
            is_cold |= search_sorted(overlay.stale, indices)[1]
        scores = np.empty(len(indices))
        for row, pairs in _group_by_row(rows, (~is_cold).nonzero()[0]):
            scores[pairs] = queries.users[row].score_items(indices[pairs])
        encoded_items: list[int] = []
        for row, pairs in _group_by_row(rows, is_cold.nonzero()[0]):
            items = indices[pairs].tolist()
            if items != encoded_items:  # An audience asks for the same item with every user.
                contents = [queries.get_content(item, overlay) or ItemContent() for item in items]
                cold_items = self.scorer.encode_cold_items(contents)
                encoded_items = items
            scores[pairs] = queries.users[row].score_cold_items(cold_items)
        return scores

    def _search_index(
        self, queries: ItemQueries, depth: int, overlay: ItemOverlay
    ) -> Iterator[tuple[IntArray, FloatArray, IntArray]]:
        """Yield for each user: at least the `depth` best items, their scores, and the proposed ones' indices."""
        excluded_lists = queries.excluded
        allowed = queries.allowed
        if overlay.entries or len(overlay.hidden):
            count = overlay.indexed_count
            excluded_lists = [np.union1d(items[items < count], overlay.masked) for items in excluded_lists]
            allowed = None if allowed is None else allowed[allowed < count]
        searches = list(zip(queries.users, excluded_lists, strict=True))
        shortlists = self._generate_shortlists([search for search in searches if search[0].user_profile], depth)
        for query, excluded in searches:
            if allowed is not None:
                items = np.setdiff1d(allowed, excluded, assume_unique=True)
            elif query.user_profile:
                items = next(shortlists)
            else:
                popular_items = self.scorer.items_by_popularity[: depth + len(excluded)]
                items = np.sort(np.setdiff1d(popular_items, excluded, assume_unique=True))
            proposed_indices: IntArray = EMPTY_INDICES
            if query.signals:
                proposed_items = query.signals.propose_candidates(excluded, allowed)
                if allowed is None:
                    items = merge_indices(items, proposed_items)
                proposed_indices = items.searchsorted(proposed_items)
            yield items, query.score_items(items), proposed_indices

    def _generate_shortlists(self, searches: Sequence[tuple[UserQuery, IntArray]], depth: int) -> Iterator[IntArray]:
        """Yield a shortlist for each (query, excluded items) of `searches`.

        The index cannot compute leave-one-out scores, so the history's items bypass it and are always shortlisted.
        """
        vectors = np.array([query.vector for query, _ in searches])
        adjustments = (
            (*query.compute_sparse_terms(), np.concatenate((excluded, query.user_profile.items)))
            for query, excluded in searches
        )
        shortlists = self.scorer.index.generate_shortlists(vectors, adjustments, depth)
        for (query, excluded), items in zip(searches, shortlists, strict=True):
            history = query.user_profile.items
            if len(excluded):
                history = history[~search_sorted(excluded, history)[1]]
            yield merge_indices(items, history) if len(history) else items


def _select_candidates(scores: FloatArray, proposed_indices: IntArray, depth: int) -> IntArray:
    """Return `depth` indices, best first: `proposed_indices`, and then those of the highest other `scores`."""
    if not len(proposed_indices):
        return select_top_indices(scores, depth)
    priorities = scores.copy()
    priorities[proposed_indices] = np.inf
    selected = select_top_indices(priorities, depth)
    return selected[np.argsort(-scores[selected], kind="stable")]


def _search_segment(
    query: UserQuery,
    segment_items: ColdItems,
    excluded: IntArray,
    allowed: IntArray | None,
    depth: int,
    overlay: ItemOverlay,
) -> tuple[IntArray, FloatArray]:
    """Return the `depth` best items of the overlay's segment, and their scores."""
    is_eligible = ~np.isin(overlay.segment_indices, np.concatenate((excluded, overlay.hidden)))
    if allowed is not None:
        is_eligible &= np.isin(overlay.segment_indices, allowed)
    scores = query.score_cold_items(segment_items)
    best = select_top_indices(np.where(is_eligible, scores, -np.inf), depth)
    return overlay.segment_indices[best], scores[best]


def _group_by_row(rows: IntArray, pairs: IntArray) -> Iterator[tuple[int, IntArray]]:
    """Split `pairs`, which are ascending indices into the sorted `rows`, into one array for each row."""
    if len(pairs):
        pair_rows = rows[pairs]
        for start, stop in pairwise(find_run_offsets(pair_rows).tolist()):
            yield int(pair_rows[start]), pairs[start:stop]
