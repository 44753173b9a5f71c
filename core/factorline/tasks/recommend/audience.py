"""Rank users for an item."""

import numpy as np

from factorline.arrays import EMPTY_INDICES, EMPTY_WEIGHTS
from factorline.retrieval.index import VectorIndex
from factorline.tasks.recommend.cold_items import ItemContent
from factorline.tasks.recommend.entities import EntityStore, IgnoredInputs
from factorline.tasks.recommend.query import UserQuery
from factorline.tasks.recommend.retriever import QUERY_BATCH_SIZE, ItemPipeline, ItemQueries

_OVERFETCH_COUNT = 300


def rank_users(
    pipeline: ItemPipeline,
    entities: EntityStore,
    user_index: VectorIndex,
    item: int,
    content: ItemContent | None,
    top: int,
) -> list[tuple[int, float]]:
    """Return the `top` best (user, score) among those who have not seen `item`. It is -1 if only `content` is known.

    Users are shortlisted by their vectors in `user_index`, and then scored by `pipeline`.
    """
    scorer = entities.scorer
    histories = entities.histories
    shortlist_size = top + _OVERFETCH_COUNT
    item_users = histories.indptr.searchsorted((histories.indices == item).nonzero()[0], "right") - 1
    vectors = scorer.get_item_vector(item, content)[None]
    adjustments = [(EMPTY_INDICES, EMPTY_WEIGHTS, item_users)]
    (shortlist,) = user_index.generate_shortlists(vectors, adjustments, shortlist_size)
    shortlist = shortlist[: 2 * shortlist_size]

    request_items = [content] if item < 0 and content else []
    candidate = pipeline.overlay.size if request_items else item
    scored_users: list[tuple[int, float]] = []
    for start in range(0, len(shortlist), QUERY_BATCH_SIZE):
        queries_by_user = {}
        for user in shortlist[start : start + QUERY_BATCH_SIZE].tolist():
            profile, seen_items = entities.build_profile(entities.user_ids[user], None, None, IgnoredInputs())
            if profile and item not in seen_items:
                queries_by_user[user] = UserQuery(scorer, profile)
        if queries_by_user:
            queries = ItemQueries(list(queries_by_user.values()), request_items=request_items)
            rows = np.arange(len(queries_by_user))
            scores = pipeline.score_pairs(queries, rows, np.full_like(rows, candidate))
            scored_users += zip(queries_by_user, scores.tolist(), strict=True)
    return sorted(scored_users, key=lambda scored_user: -scored_user[1])[:top]
