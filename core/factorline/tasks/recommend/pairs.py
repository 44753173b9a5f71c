"""Score given (user, item) pairs: by affinity, or by the predicted rating if the model has a target."""

from collections.abc import Hashable

import numpy as np

from factorline.arrays import FloatArray
from factorline.tasks.recommend.entities import EntityStore, IgnoredInputs
from factorline.tasks.recommend.query import UserQuery
from factorline.tasks.recommend.ratings import RatingModel
from factorline.tasks.recommend.retriever import ItemPipeline, ItemQueries
from factorline.tasks.recommend.rows import RequestPair


def score_pairs(
    pipeline: ItemPipeline, entities: EntityStore, pairs: list[RequestPair], ignored: IgnoredInputs
) -> FloatArray:
    """Return the affinity of each of `pairs`. Pairs with the same user, history and attributes share a query."""
    groups: dict[Hashable, list[int]] = {}
    for pair_index, pair in enumerate(pairs):
        groups.setdefault(pair.query_key, []).append(pair_index)
    catalog_size = pipeline.overlay.size
    scores = np.empty(len(pairs))
    for pair_indices in groups.values():
        first_pair = pairs[pair_indices[0]]
        profile, _ = entities.build_profile(first_pair.user, first_pair.history, first_pair.attributes, ignored)
        items = []
        request_items = []
        for pair_index in pair_indices:
            pair = pairs[pair_index]
            if pair.item < 0 and pair.content:
                request_items.append(pair.content)
                items.append(catalog_size + len(request_items) - 1)
            else:
                items.append(pair.item)
        queries = ItemQueries([UserQuery(entities.scorer, profile)], request_items=request_items)
        scores[pair_indices] = pipeline.score_pairs(queries, np.zeros(len(items), dtype=np.int64), np.array(items))
    return scores


def predict_pair_ratings(
    ratings: RatingModel, entities: EntityStore, pairs: list[RequestPair], ignored: IgnoredInputs
) -> FloatArray:
    users = [entities.get_user_index(pair.user) for pair in pairs]
    if any(pair.history or pair.attributes for pair in pairs):
        ignored.add_messages(["history and user columns, which do not change a rating"])
    unknown_ids = [pair.user for pair, user in zip(pairs, users, strict=True) if pair.user and user < 0]
    ignored.add_messages(f"user {user_id[:80]!r}" for user_id in unknown_ids)
    return ratings.predict_ratings(users, [pair.item for pair in pairs], [pair.content for pair in pairs])
