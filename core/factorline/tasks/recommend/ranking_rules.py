"""Apply a request's `boost` and `max_per` to a ranking."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from factorline.arrays import EMPTY_INDICES, EMPTY_WEIGHTS, FloatArray, IntArray, merge_indices, select_top_indices
from factorline.errors import InputError
from factorline.tasks.recommend.attribute_view import AttributeView
from factorline.tasks.recommend.entities import IgnoredInputs
from factorline.tasks.recommend.filters import ColumnValues
from factorline.tasks.recommend.retriever import ItemPipeline, ItemQueries

MAX_BOOST_COUNT = 10
MAX_BOOST_WEIGHT = 1e6
_OVERFETCH_FACTOR = 5


class UserRanker:
    """Ranks subsets of the items for one user, who is the `row` of `queries`."""

    def __init__(self, pipeline: ItemPipeline, queries: ItemQueries, row: int) -> None:
        self._pipeline = pipeline
        self._queries = ItemQueries([queries.users[row]], [queries.excluded[row]])
        self._request_items = pipeline.overlay.size + np.arange(len(queries.request_items))
        self._request_scores = EMPTY_WEIGHTS
        if queries.request_items:
            rows = np.full_like(self._request_items, row)
            self._request_scores = pipeline.score_pairs(queries, rows, self._request_items)

    def rank_items(
        self, allowed: IntArray | None, boosts: FloatArray | None, depth: int
    ) -> tuple[IntArray, FloatArray]:
        """Return the `depth` best of the sorted `allowed` items, or of all, and their scores plus their `boosts`.

        `allowed` and `boosts` cover the request's items too.
        """
        request_mask = np.ones(len(self._request_items), dtype=bool)
        if allowed is not None:
            request_mask = np.isin(self._request_items, allowed)
            allowed = allowed[allowed < self._pipeline.overlay.size]
        catalog_depth = depth
        if boosts is not None:
            allowed = self._select_boosted_candidates(allowed, boosts, depth)
            catalog_depth = max(len(allowed), 1)
        items, scores = self._pipeline.rank(self._queries._replace(allowed=allowed), catalog_depth).get_row(0)
        rankings = [
            (np.array(items, dtype=np.int64), np.array(scores)),
            (self._request_items[request_mask], self._request_scores[request_mask]),
        ]
        if boosts is not None:
            rankings = [(ranked_items, values + boosts[ranked_items]) for ranked_items, values in rankings]
        return _merge_rankings(rankings, depth)

    def _select_boosted_candidates(self, allowed: IntArray | None, boosts: FloatArray, depth: int) -> IntArray:
        """Return the best `allowed` items by first-stage score plus `boosts`, and a second stage's usual candidates."""
        pipeline = self._pipeline
        overlay = pipeline.overlay
        candidates: IntArray = EMPTY_INDICES
        if pipeline.reranker:
            depth = max(depth, pipeline.reranker.candidate_count)
            queries = self._queries._replace(allowed=allowed)
            candidates = pipeline.retriever.retrieve_candidates(queries, depth, overlay).indices[0]
        queries = self._queries._replace(allowed=np.arange(overlay.size) if allowed is None else allowed)
        eligible = pipeline.retriever.retrieve_candidates(queries, overlay.size, overlay)
        items = eligible.indices[0]
        return merge_indices(candidates, items[select_top_indices(eligible.scores[0] + boosts[items], depth)])


class ValueCounter:
    """Counts the values that the accepted items have in one column, up to `limit` items for each value."""

    def __init__(self, values: ColumnValues, limit: int) -> None:
        self._values = values
        self._limit = limit
        self._counts: Counter[int] = Counter()

    def accepts_item(self, item: int) -> bool:
        return all(self._counts[key] < self._limit for key in self._values.list_keys(item))

    def add_item(self, item: int) -> None:
        self._counts.update(self._values.list_keys(item))

    def find_blocked_items(self) -> IntArray:
        """Return the items that have a value whose limit is reached."""
        full_keys = [key for key, count in self._counts.items() if count >= self._limit]
        return self._values.items[np.isin(self._values.keys, full_keys)]


@dataclass(frozen=True)
class RankingRules:
    item_count: int
    allowed: IntArray | None
    boosts: FloatArray | None
    """Each item's total boost."""
    caps: list[tuple[ColumnValues, int]]

    @classmethod
    def from_request(
        cls,
        attributes: AttributeView,
        allowed: IntArray | None,
        boost: Sequence[Mapping[str, Any]] | None,
        max_per: Mapping[str, int] | None,
        ignored: IgnoredInputs,
    ) -> Self:
        """Validate `boost` and `max_per`. `allowed` has the sorted items that may be returned, or is None for all."""
        boosts = _sum_boosts(attributes, boost, ignored) if boost else None
        if max_per and not (isinstance(max_per, Mapping) and all(map(_is_positive_integer, max_per.values()))):
            raise InputError("max_per maps column names to whole numbers of 1 or more.")
        limits: dict[str, int] = {}
        for column_name, limit in (max_per or {}).items():
            name = attributes.schema.find_column(column_name) or column_name
            limits[name] = min(limit, limits.get(name, limit))
        caps = [(attributes.get_column_values(name), limit) for name, limit in limits.items()]
        return cls(attributes.item_count, allowed, boosts, caps)

    def rank_items(self, ranker: UserRanker, top: int) -> tuple[IntArray, FloatArray]:
        """Return up to `top` items, and their boosted scores. An item is skipped if better ones have filled a cap."""
        if not self.caps:
            return ranker.rank_items(self.allowed, self.boosts, top)
        counters = [ValueCounter(values, limit) for values, limit in self.caps]
        scores_by_item: dict[int, float] = {}
        allowed = self.allowed
        depth = _OVERFETCH_FACTOR * top
        while True:
            items, scores = ranker.rank_items(allowed, self.boosts, depth)
            for item, score in zip(items.tolist(), scores.tolist(), strict=True):
                if len(scores_by_item) < top and all(counter.accepts_item(item) for counter in counters):
                    scores_by_item[item] = score
                    for counter in counters:
                        counter.add_item(item)
            if len(scores_by_item) == top or len(items) < depth:
                break
            eligible_mask = np.ones(self.item_count, dtype=bool)
            eligible_mask[list(scores_by_item)] = False
            for counter in counters:
                eligible_mask[counter.find_blocked_items()] = False
            allowed = eligible_mask.nonzero()[0] if allowed is None else allowed[eligible_mask[allowed]]
            depth *= 2
        return _merge_rankings([(np.fromiter(scores_by_item, np.int64), np.array(list(scores_by_item.values())))], top)


def _merge_rankings(rankings: Sequence[tuple[IntArray, FloatArray]], top: int) -> tuple[IntArray, FloatArray]:
    """Merge `rankings`, which have no item in common, and return the `top` best items and their scores."""
    items = np.concatenate([EMPTY_INDICES, *(items for items, _ in rankings)])
    scores = np.concatenate([EMPTY_WEIGHTS, *(scores for _, scores in rankings)])
    best = np.argsort(-scores, kind="stable")[:top]
    return items[best], scores[best]


def _sum_boosts(attributes: AttributeView, boost: Sequence[Mapping[str, Any]], ignored: IgnoredInputs) -> FloatArray:
    """Return, for each item, the sum of the weights of the entries of `boost` whose filter it matches."""
    if not isinstance(boost, list | tuple) or len(boost) > MAX_BOOST_COUNT:
        raise InputError(f"boost is a list of at most {MAX_BOOST_COUNT} entries, each with a `filter` and a `weight`.")
    totals = np.zeros(attributes.item_count)
    for number, entry in enumerate(boost, 1):
        if not isinstance(entry, Mapping) or entry.keys() != {"filter", "weight"} or not entry["filter"]:
            raise InputError(f"Entry {number} of boost needs a non-empty `filter` and a `weight`, and nothing else.")
        weight: Any = entry["weight"]
        if isinstance(weight, bool) or not isinstance(weight, Real) or not abs(float(weight)) <= MAX_BOOST_WEIGHT:
            limit = f"{MAX_BOOST_WEIGHT:,.0f}"
            raise InputError(f"The `weight` of entry {number} of boost must be a number from -{limit} to {limit}.")
        totals[attributes.find_matching_items(entry["filter"])] += float(weight)
        ignored.add_messages(attributes.list_unmatched_values(entry["filter"]))
    return totals


def _is_positive_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1
