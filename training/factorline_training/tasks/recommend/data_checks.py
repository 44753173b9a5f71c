"""The gate's data checks for a log. Each `check_*` returns a rejection in one sentence, or None.

Validation has a few thousand users at most, and with times it has not learned the latest events. The checks of new
pairs use all of them, and so notice a faulty batch that validation would miss.
"""

from itertools import pairwise

import numpy as np

from factorline.arrays import BoolArray, FloatArray, IntArray, find_run_offsets
from factorline.io.scan import quote_values
from factorline.schema.record import normalize_column_name
from factorline.schema.values import format_cell
from factorline.scoring.csr import CsrMatrix
from factorline.tasks.recommend.entities import IgnoredInputs
from factorline.tasks.recommend.query import UserQuery
from factorline.tasks.recommend.recommender import Recommender
from factorline.tasks.recommend.retriever import ItemQueries
from factorline_training.context import TrainingContext
from factorline_training.evaluation import data_checks
from factorline_training.evaluation.comparison import estimate_difference, is_below
from factorline_training.tasks.recommend.dataset import RecommendDataset

_MIN_PAIRS = 400
_MIN_SHARE = 0.02
"""Of the active version's pairs. A batch that is smaller than this, or than `_MIN_PAIRS`, is not checked."""
_MAX_SAMPLED_PAIRS = 2000
_MIN_ASSOCIATION_AUC = 0.575
_MIN_LIFT = 1.1
"""An active version with a smaller multiple of the baseline's nDCG knows too little of its users to judge pairs."""
_MAX_CONCENTRATION = 10
_ADVICE = "correct or withdraw them, or promote this version if they are real"


def check_data(dataset: RecommendDataset, context: TrainingContext) -> str | None:
    """Return the first rejection of `dataset` in comparison with `context.active`."""
    active: Recommender | None = context.active
    if active is None:
        return None
    rejection = _check_losses(dataset, active, context) if context.job.replaces_data else None
    if rejection:
        return rejection

    entities = active.directory
    histories = entities.histories
    pairs = dataset.pairs.select_pairs(dataset.pairs.strengths > 0)
    active_users = np.array([entities.users.get(id, -1) for id in dataset.users.ids])[pairs.users]
    active_items = np.array([entities.items.get(id, -1) for id in dataset.items.ids])[pairs.items]
    history_sizes = np.append(np.diff(histories.indptr), 0)
    is_established = history_sizes[active_users] > 0
    trained_keys = np.arange(len(entities.user_ids)).repeat(history_sizes[:-1]) * active.size + histories.indices
    is_new = (active_items < 0) | ~np.isin(active_users * active.size + active_items, trained_keys)

    min_count = max(_MIN_PAIRS, _MIN_SHARE * len(histories.indices))
    scorable_mask: BoolArray = is_new & is_established & (active_items >= 0)
    if np.count_nonzero(scorable_mask) >= min_count:
        rejection = _check_association(active, active_users[scorable_mask], active_items[scorable_mask])
    if rejection or np.count_nonzero(~is_established) < min_count:
        return rejection
    return _check_concentration(active, pairs.items[~is_established], pairs.items[is_new & is_established], dataset)


def _check_association(active: Recommender, users: IntArray, items: IntArray) -> str | None:
    """A permutation test: does the active version prefer a user's new item to the new item of some other user?

    Both come from the same events, so a shift in popularity changes nothing. `users` and `items` are the active
    version's indices.
    """
    report = active.report
    if not report["users"]["known"]:
        return None
    if report["metrics"]["known"]["ndcg@10"] < _MIN_LIFT * report["popular"]["known"]["ndcg@10"]:
        return None
    random = np.random.default_rng(0)
    sample = np.sort(random.permutation(len(users))[:_MAX_SAMPLED_PAIRS])
    other_items = random.choice(items, len(sample))
    user_offsets = find_run_offsets(users[sample]).tolist()
    outcomes = []
    for start, stop in pairwise(user_offsets):
        user_id = active.directory.user_ids[users[sample[start]]]
        profile, seen_items = active.directory.build_profile(user_id, None, None, IgnoredInputs())
        compared_items = np.stack((items[sample[start:stop]], other_items[start:stop]))
        compared_items = compared_items[:, ~np.isin(compared_items[1], seen_items)]
        if profile and compared_items.size:
            distinct_items, inverse = np.unique(compared_items, return_inverse=True)
            queries = ItemQueries([UserQuery(active.scorer, profile)])
            distinct_scores = active.pipeline.score_pairs(queries, np.zeros_like(distinct_items), distinct_items)
            scores = distinct_scores[inverse].reshape(2, -1)
            outcomes.append((np.sign(scores[0] - scores[1]) + 1) / 2)
    wins: FloatArray = np.concatenate([np.zeros(0), *outcomes])
    if estimate_difference(wins, 0.5).is_above() or not is_below(wins, _MIN_ASSOCIATION_AUC):
        return None
    return (
        f"The {len(users):,} new pairs of known users look random: the active version prefers a user's own item to "
        f"another user's in {wins.mean():.0%} of cases, where chance gives 50%; {_ADVICE}."
    )


def _check_concentration(
    active: Recommender, new_user_items: IntArray, known_user_items: IntArray, dataset: RecommendDataset
) -> str | None:
    """New accounts that choose a few items which known users ignore, as in a load test, would make those a trend.

    Concentration is the probability that two events have the same item. The items are those of new pairs.
    """
    active_shares = _compute_shares(active.directory.histories.indices, active.size)
    shares = _compute_shares(new_user_items, len(dataset.items.ids))
    concentration = shares @ shares
    known_overlap = shares @ _compute_shares(known_user_items, len(dataset.items.ids))
    if concentration < _MAX_CONCENTRATION * max(active_shares @ active_shares, known_overlap):
        return None
    order = np.argsort(-shares, kind="stable")
    item_count = int(shares[order].cumsum().searchsorted(0.5)) + 1
    examples = quote_values([dataset.items.ids[item] for item in order[: min(item_count, 5)].tolist()])
    return (
        f"Half of the {len(new_user_items):,} pairs of new users have one of {item_count:,} items that known users "
        f"hardly choose, such as {examples}, as in a load test; {_ADVICE}."
    )


def _compute_shares(items: IntArray, item_count: int) -> FloatArray:
    return np.bincount(items, minlength=item_count) / max(len(items), 1)


def _check_losses(dataset: RecommendDataset, active: Recommender, context: TrainingContext) -> str | None:
    entities = active.directory
    item_counts = np.bincount(entities.histories.indices, minlength=len(entities.item_ids))
    rejections = [
        data_checks.check_id_loss(
            "items", list(map(format_cell, entities.item_ids)), set(dataset.items.ids), item_counts
        ),
        data_checks.check_row_loss("pairs", len(entities.histories.indices), len(dataset.pairs.users)),
    ]
    if active.report["training"].get("has_times") and not dataset.has_times:
        rejections.append(data_checks.check_column_loss("log", ["user", "item", "time"], ["time"]))

    ignored_keys = set(map(normalize_column_name, context.settings.column_types or ()))
    tables = (
        ("item", dataset.items, entities.item_ids, entities.item_attributes, "content"),
        ("user", dataset.users, entities.user_ids, entities.user_attributes, "user-features"),
    )
    for role, table, active_ids, active_attributes, component_name in tables:
        active_feature_counts = np.diff(active.version_directory.read_component(component_name, CsrMatrix).indptr)
        described_ids = [format_cell(active_ids[index]) for index in active_feature_counts.nonzero()[0].tolist()]
        remaining_ids = {table.ids[index] for index in np.diff(table.features.indptr).nonzero()[0].tolist()}
        rejections.append(
            data_checks.check_id_loss(
                f"rows of the {role} table", described_ids, remaining_ids, is_personal=role == "user"
            )
        )
        current_keys = set(map(normalize_column_name, table.attributes.schema.columns)) | ignored_keys
        lost_columns = [
            name for name in active_attributes.schema.columns if normalize_column_name(name) not in current_keys
        ]
        rejections.append(
            data_checks.check_column_loss(f"{role} table", list(active_attributes.schema.columns), lost_columns)
        )
    return next(filter(None, rejections), None)
