"""What the gate needs to know about a recommender: its validation set, with the active version's rankings."""

import numpy as np

from factorline.arrays import EMPTY_INDICES, BoolArray, IntArray
from factorline.subjects import SubjectHasher
from factorline.tasks.recommend.erase import HeldOutRankings
from factorline.tasks.recommend.query import UserQuery
from factorline.tasks.recommend.recommender import Recommender
from factorline.tasks.recommend.report import BaselineName, BaselineReport, RecommendReport
from factorline.tasks.recommend.retriever import QUERY_BATCH_SIZE, ItemQueries
from factorline_training.context import TrainingContext
from factorline_training.evaluation.quality_checks import MIN_ROWS
from factorline_training.evaluation.row_metrics import Ndcg
from factorline_training.evaluation.validation_set import ActivePredictions, ValidationSet, hash_ids
from factorline_training.tasks.recommend.baselines import Bestsellers, rank_fixed_order
from factorline_training.tasks.recommend.dataset import RecommendDataset
from factorline_training.tasks.recommend.interactions import InteractionData
from factorline_training.tasks.recommend.report import EvaluationResult
from factorline_training.tasks.recommend.summary import describe_baseline, is_model_behind

STORED_DEPTH = 30
"""A stored ranking is longer than the metric's depth, since a user may have seen some of its items by the next gate."""
_METRIC = Ndcg(10)
_BASELINE_TITLES: dict[BaselineName, str] = {
    "bestsellers": "recommending recent bestsellers",
    "cooccurrence": "counting co-occurrences",
}


def build_held_out(result: EvaluationResult) -> HeldOutRankings:
    return HeldOutRankings(result.users, result.ranked, items=result.truth.indices, indptr=result.truth.indptr)


def build_validation_set(
    result: EvaluationResult, dataset: RecommendDataset, interactions: InteractionData, context: TrainingContext
) -> ValidationSet:
    """`result` and `interactions` are those of the model that was fitted without the held-out pairs."""
    item_ids = dataset.items.ids
    popular = result.baseline_rankings["bestsellers"]
    if not dataset.holds_out_latest:
        popular = result.popular
    elif result.bestseller_window_days is not None:
        all_time_items = Bestsellers.from_pairs(dataset.training_pairs, None).items
        popular = rank_fixed_order(all_time_items, result.excluded, _METRIC.depth)
    baselines = {"guessing the most popular": popular}
    baselines |= {_BASELINE_TITLES[name]: ranked for name, ranked in result.baseline_rankings.items()}
    active = None
    if context.active:
        active = _collect_active_predictions(context.active, result, dataset, interactions)
    return ValidationSet(
        name="ranking",
        row_noun="users",
        metric=_METRIC,
        keys=hash_ids(dataset.users.ids, result.users),
        truth_indptr=result.truth.indptr,
        truth=hash_ids(item_ids, result.truth.indices),
        subject_hashes=hash_users(dataset, result.users),
        predictions=hash_ids(item_ids, result.ranked[:, : _METRIC.depth]),
        baselines={name: hash_ids(item_ids, ranked[:, : _METRIC.depth]) for name, ranked in baselines.items()},
        feedback_mask=dataset.feedback_user_mask[result.users],
        active=active,
        holds_out_pairs=True,
        holds_out_latest=dataset.holds_out_latest,
    )


def hash_users(dataset: RecommendDataset, users: IntArray) -> IntArray:
    """Return the `subject_hashes` of rows that belong to `users`."""
    hashes = SubjectHasher().compute_short_hashes("user", [dataset.users.ids[user] for user in users.tolist()])
    return np.column_stack((hashes, np.zeros_like(hashes)))


def check_baselines(report: RecommendReport, validation: ValidationSet, context: TrainingContext) -> str | None:
    """Return a rejection if `report` is clearly behind a simple baseline that the active version's is clearly ahead of.

    Without seen items, the active version must also beat that baseline on the candidate's validation users, so that a
    shift which favours recent bestsellers over both versions blocks no retraining.
    """
    if context.active is None or validation.active is None:
        return None
    active_report = context.active.report
    mask = validation.active.comparable_mask
    active_scores = validation.score_predictions(validation.active.predictions)[mask]
    for name, baseline in report["baselines"].items():
        if _has_lost_margin(baseline, active_report.get("baselines", {}).get(name)) and len(active_scores) >= MIN_ROWS:
            baseline_scores = validation.score_predictions(validation.baselines[_BASELINE_TITLES[name]])[mask]
            if active_scores.mean() > baseline_scores.mean():
                return _describe_baseline_loss(name, baseline, "")
    own_items = report["repeats"].get("baselines", {}).get("own_most_chosen")
    active_own_items = active_report.get("repeats", {}).get("baselines", {}).get("own_most_chosen")
    if own_items and _has_lost_margin(own_items, active_own_items):
        return _describe_baseline_loss("own_most_chosen", own_items, " with seen items included")
    return None


def _has_lost_margin(baseline: BaselineReport, active_baseline: BaselineReport | None) -> bool:
    active_interval = active_baseline["interval"] if active_baseline else None
    return active_interval is not None and active_interval[0] > 0 and is_model_behind(baseline)


def _describe_baseline_loss(name: BaselineName, baseline: BaselineReport, view: str) -> str:
    baseline_ndcg = baseline["metrics"]["ndcg@10"]
    return (
        f"Worse than a simple baseline that the active version beats: nDCG@10{view} is "
        f"{baseline_ndcg + baseline['difference']:.3f} against {baseline_ndcg:.3f} for "
        f"{describe_baseline(name, baseline)}; correct or withdraw the latest files and feedback, or promote this "
        "version if the change is intended."
    )


def _collect_active_predictions(
    active: Recommender, result: EvaluationResult, dataset: RecommendDataset, interactions: InteractionData
) -> ActivePredictions:
    """`active` ranks for each user whose held-out pairs are all new to it. Other users get its stored rankings."""
    stored = active.version_directory.read_component("held-out", HeldOutRankings)
    stored_rows = {user: row for row, user in enumerate(stored.users.tolist())}
    entities = active.directory
    to_active_item = np.array([entities.items.get(id, -1) for id in dataset.items.ids])
    from_active_item = np.full(active.size + 1, -1)  # The last entry maps the padding index.
    from_active_item[to_active_item[to_active_item >= 0]] = (to_active_item >= 0).nonzero()[0]
    active_users = np.array([entities.users.get(dataset.users.ids[user], -1) for user in result.users.tolist()])

    ranked = np.full((len(result.users), _METRIC.depth), -1)
    refit_mask: BoolArray = np.zeros(len(result.users), dtype=bool)
    comparable_mask: BoolArray = np.zeros(len(result.users), dtype=bool)
    for row, (user, active_user) in enumerate(zip(result.users.tolist(), active_users.tolist(), strict=True)):
        held_out_items = to_active_item[result.truth.indices[result.truth.indptr[row] : result.truth.indptr[row + 1]]]
        active_history = entities.histories.get_row(active_user)[0] if active_user >= 0 else EMPTY_INDICES
        trained_items = np.intersect1d(held_out_items, active_history)
        if not len(trained_items):
            refit_mask[row] = True
            continue
        stored_row = stored_rows.get(active_user)
        if stored_row is None:
            continue
        if np.isin(trained_items, stored.get_items(stored_row)).all():
            best = from_active_item[stored.ranked[stored_row]]
            best = best[~np.isin(best, interactions.histories.get_row(user)[0])][: _METRIC.depth]
            ranked[row, : len(best)] = best
            comparable_mask[row] = True

    refit_rows = refit_mask.nonzero()[0]
    for start in range(0, len(refit_rows), QUERY_BATCH_SIZE):
        rows = refit_rows[start : start + QUERY_BATCH_SIZE]
        queries = _build_active_queries(active, interactions, result.users[rows], to_active_item)
        best_items = active.pipeline.rank(queries, _METRIC.depth).indices
        ranked[rows, : best_items.shape[1]] = from_active_item[best_items]
    comparable_mask |= refit_mask

    # New accounts that all click the same items are easy to predict, and would hide a loss for everyone else.
    established_mask = comparable_mask & (active_users >= 0)
    if np.count_nonzero(established_mask) >= MIN_ROWS:
        comparable_mask = established_mask

    report = active.report
    row_count = report["users"]["known"]
    margin = report["metrics"]["known"]["ndcg@10"] - report["popular"]["known"]["ndcg@10"] if row_count else 0.0
    return ActivePredictions(hash_ids(dataset.items.ids, ranked), comparable_mask, refit_mask, margin, row_count)


def _build_active_queries(
    active: Recommender, interactions: InteractionData, users: IntArray, to_active_item: IntArray
) -> ItemQueries:
    """Return queries with the histories of `users` in `interactions`, in the item indices of `active`."""
    queries = []
    excluded = []
    for user in users.tolist():
        profile, seen_items = interactions.get_profile(user)
        queries.append(UserQuery(active.scorer, profile.remap_items(to_active_item)))
        excluded.append(np.setdiff1d(to_active_item[seen_items], -1))
    return ItemQueries(queries, excluded)
