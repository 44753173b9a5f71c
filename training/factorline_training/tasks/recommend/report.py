"""Measure a recommender on pairs that it has not learned from, known and cold items apart, beside baselines."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import EMPTY_INDICES, BoolArray, FloatArray, IntArray
from factorline.retrieval.candidates import PADDING_INDEX
from factorline.scoring.csr import CsrMatrix
from factorline.tasks.recommend.query import UserQuery
from factorline.tasks.recommend.report import (
    BaselineName,
    BaselineReport,
    ItemGroup,
    RankingMetrics,
    RatingReport,
    RecommendReport,
)
from factorline.tasks.recommend.retriever import QUERY_BATCH_SIZE, ItemPipeline, ItemQueries
from factorline.tasks.recommend.scorer import ItemScorer, UserProfile
from factorline_training.evaluation import metrics
from factorline_training.tasks.recommend import baselines

ProfileGetter = Callable[[int], tuple[UserProfile, IntArray]]
"""Returns a user's profile, and the sorted items that they have seen."""
REPORT_DEPTH = 10
_NORMAL_QUANTILE = 1.96
"""Of a two-sided 95% interval."""


@dataclass(frozen=True)
class EvaluationResult:
    users: IntArray
    truth: csr_array
    ranked: IntArray
    popular: IntArray
    """The model's rankings and the baseline's. Both are padded with `PADDING_INDEX`."""
    profiles: list[UserProfile]
    excluded: list[IntArray]
    """For each user, the items that no ranking may contain."""
    baseline_rankings: dict[BaselineName, IntArray] = field(default_factory=dict)
    bestseller_window_days: int | None = None

    def compute_ndcg(self, ranked: IntArray) -> FloatArray:
        return metrics.compute_ndcg(metrics.find_hits(self.truth, ranked), np.diff(self.truth.indptr), REPORT_DEPTH)


def allow_seen_items(get_profile: ProfileGetter) -> ProfileGetter:
    """Return a variant of `get_profile` that excludes no item from the ranking."""
    return lambda user: (get_profile(user)[0], EMPTY_INDICES)


def iterate_query_batches(
    scorer: ItemScorer, get_profile: ProfileGetter, users: IntArray, allowed: IntArray | None = None
) -> Iterator[tuple[slice, ItemQueries]]:
    """Yield each batch of `users` as a slice, and the queries for its users' unseen items among `allowed`."""
    for start in range(0, len(users), QUERY_BATCH_SIZE):
        batch = slice(start, start + QUERY_BATCH_SIZE)
        profiles, seen_items = zip(*map(get_profile, users[batch].tolist()), strict=True)
        yield batch, ItemQueries([UserQuery(scorer, profile) for profile in profiles], seen_items, allowed)


def rank_held_out(
    pipeline: ItemPipeline,
    scorer: ItemScorer,
    get_profile: ProfileGetter,
    truth: csr_array,
    users: IntArray,
    cold_items: IntArray | None = None,
    top: int = REPORT_DEPTH,
) -> EvaluationResult:
    """Rank the `top` unseen items for those of `users` who have a row in `truth`, as `pipeline` serves them.

    With `cold_items`, only those are ranked. They have no popularity, so the baseline draws them at random.
    """
    users = users[np.diff(truth.indptr)[users] > 0]
    ranked = np.full((len(users), top), PADDING_INDEX)
    hidden = pipeline.overlay.hidden
    if cold_items is not None:
        cold_items = np.setdiff1d(cold_items, hidden, assume_unique=True)
    profiles: list[UserProfile] = []
    excluded: list[IntArray] = []
    for batch, queries in iterate_query_batches(scorer, get_profile, users, cold_items):
        best = pipeline.rank(queries, top).indices
        ranked[batch, : best.shape[1]] = best
        profiles += [query.user_profile for query in queries.users]
        excluded += [np.union1d(items, hidden) if len(hidden) else items for items in queries.excluded]
    if cold_items is None:
        popular = baselines.rank_fixed_order(scorer.items_by_popularity, excluded, top)
    else:
        popular = np.full((len(users), top), PADDING_INDEX)
        random = np.random.default_rng(0)
        for row in popular:
            row[: len(cold_items)] = random.choice(cold_items, min(top, len(cold_items)), replace=False)
    return EvaluationResult(users, truth[users], ranked, popular, profiles, excluded)


def add_baselines(
    result: EvaluationResult, bestsellers: baselines.Bestsellers, histories: CsrMatrix, include_seen: bool
) -> EvaluationResult:
    """Return `result` with the rankings of the simple baselines. `histories` are those that the model learned from."""
    fallback = baselines.rank_fixed_order(bestsellers.items, result.excluded, REPORT_DEPTH)
    rankings: dict[BaselineName, IntArray] = {"bestsellers": fallback}
    if include_seen:
        rankings["own_most_chosen"] = baselines.rank_own_items(result.profiles, result.excluded, fallback)
    rankings["cooccurrence"] = baselines.rank_cooccurring_items(histories, result.profiles, result.excluded, fallback)
    return replace(result, baseline_rankings=rankings, bestseller_window_days=bestsellers.window_days)


def compare_with_baselines(result: EvaluationResult, item_count: int) -> dict[BaselineName, BaselineReport]:
    """Return the metrics of each of `result.baseline_rankings`, and the model's difference from it."""
    if not len(result.users):
        return {}
    model_scores = result.compute_ndcg(result.ranked)
    comparisons: dict[BaselineName, BaselineReport] = {}
    for name, ranked in result.baseline_rankings.items():
        differences = model_scores - result.compute_ndcg(ranked)
        difference = float(differences.mean())
        interval = None
        if len(differences) > 1:
            margin = float(_NORMAL_QUANTILE * differences.std(ddof=1) / np.sqrt(len(differences)))
            interval = [difference - margin, difference + margin]
        baseline_metrics = compute_metrics(result.truth, ranked, item_count)
        comparisons[name] = {"metrics": baseline_metrics, "difference": difference, "interval": interval}
    comparisons["bestsellers"]["window_days"] = result.bestseller_window_days
    return comparisons


def build_report(
    measured_on: Literal["validation", "test"], known: EvaluationResult, cold: EvaluationResult, warm_mask: BoolArray
) -> RecommendReport:
    """`known` ranks all items, and `cold` ranks only those that are False in `warm_mask`."""
    report: RecommendReport = {
        "task": "recommend",
        "measured_on": measured_on,
        "users": {"known": len(known.users), "cold": len(cold.users)},
        "metrics": {},
        "popular": {},
        "baselines": compare_with_baselines(known, len(warm_mask)),
    }
    groups: list[tuple[ItemGroup, EvaluationResult, int]] = [
        ("known", known, len(warm_mask)),
        ("cold", cold, int(np.count_nonzero(~warm_mask))),
    ]
    for group, result, item_count in groups:
        if len(result.users):
            report["metrics"][group] = compute_metrics(result.truth, result.ranked, item_count)
            report["popular"][group] = compute_metrics(result.truth, result.popular, item_count)
    return report


def compute_metrics(truth: csr_array, ranked: IntArray, item_count: int) -> RankingMetrics:
    ranked = ranked[:, :REPORT_DEPTH]
    ranking_metrics = metrics.compute_ranking_metrics(metrics.find_hits(truth, ranked), np.diff(truth.indptr))
    return {**ranking_metrics, "coverage": len(np.unique(ranked[ranked >= 0])) / item_count}


def compute_rating_metrics(ratings: FloatArray, predictions: FloatArray, mean_rating: float) -> RatingReport:
    if not len(ratings):
        return {"pairs": 0}
    return {
        "pairs": len(ratings),
        "rmse": float(np.sqrt(np.mean((ratings - predictions) ** 2))),
        "rmse_of_mean": float(np.sqrt(np.mean((ratings - mean_rating) ** 2))),
    }
