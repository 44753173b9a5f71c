"""Measure a recommender on a file of pairs."""

import numpy as np

from factorline.arrays import IntArray
from factorline.io.events import read_events, recode_column
from factorline.io.table import Source
from factorline.settings import ReaderOptions
from factorline.tasks.recommend.entities import IgnoredInputs, resolve_id
from factorline.tasks.recommend.recommender import Recommender
from factorline.tasks.recommend.report import RecommendReport
from factorline.tasks.recommend.scorer import UserProfile
from factorline.tasks.recommend.segment import get_segment_content
from factorline_training.progress import ProgressReporter
from factorline_training.sparse import mask_columns
from factorline_training.tasks.recommend.baselines import Bestsellers, get_bestsellers_component
from factorline_training.tasks.recommend.event_weights import compute_event_weights
from factorline_training.tasks.recommend.pairs import InteractionPairs
from factorline_training.tasks.recommend.report import (
    add_baselines,
    allow_seen_items,
    build_report,
    compute_rating_metrics,
    rank_held_out,
)
from factorline_training.tasks.recommend.summary import list_warnings


def evaluate_recommender(
    model: Recommender, test: Source, options: ReaderOptions, include_seen: bool = False
) -> RecommendReport:
    """Measure the rankings that `model` serves: items added by edits count as cold, and hidden ones are not ranked.

    With `include_seen`, a user's seen items are ranked, and their rows in `test` count.
    """
    events = read_events([test], options)
    entities = model.directory
    progress = ProgressReporter(None)
    item_count = len(entities.item_ids)
    user_ids = events.users.values
    users = events.users.codes
    item_ids = [resolve_id(id, entities.items) for id in events.items.values]
    items = recode_column(events.items._replace(values=item_ids), dict(entities.items))
    model_users = np.array([entities.get_user_index(user_id) for user_id in user_ids])[users]

    histories = entities.histories
    seen_keys = np.arange(len(entities.user_ids)).repeat(np.diff(histories.indptr)) * item_count + histories.indices
    is_unknown = items >= item_count
    is_seen = ~is_unknown & np.isin(model_users * item_count + items, seen_keys)
    is_skipped_repeat = is_seen & (not include_seen)
    exclusions = (
        (is_unknown, "the model lacks their items"),
        (is_skipped_repeat, "the user had seen the item in training"),
    )
    for is_excluded, reason in exclusions:
        if is_excluded.any():
            excluded_count = np.count_nonzero(is_excluded)
            progress.report_notice(f"{excluded_count:,} of {len(items):,} rows are not ranked, because {reason}.")
    weights = compute_event_weights(events, model.settings["event_weights"], progress)
    is_choice = ~is_unknown & (weights > 0)
    pair_keys = users.astype(np.int64) * item_count + items
    repeat_share = len(np.unique(pair_keys[is_choice & is_seen])) / max(len(np.unique(pair_keys[is_choice])), 1)
    is_ranked = is_choice & ~is_skipped_repeat
    pairs = InteractionPairs.from_events(
        (len(user_ids), item_count), users[is_ranked], items[is_ranked], weights[is_ranked], events.days[is_ranked]
    )
    truth = pairs.to_matrix(pairs.strengths)
    warm_mask = np.pad(model.scorer.weights.warm_mask, (0, item_count - model.size))
    all_users = np.arange(len(user_ids))

    def build_profile(user: int) -> tuple[UserProfile, IntArray]:
        return entities.build_profile(user_ids[user], None, None, IgnoredInputs())

    get_profile = allow_seen_items(build_profile) if include_seen else build_profile
    known = rank_held_out(model.pipeline, model.scorer, get_profile, mask_columns(truth, warm_mask), all_users)
    known = add_baselines(known, _load_bestsellers(model, include_seen), histories, include_seen)
    cold_truth = mask_columns(truth, ~warm_mask)
    cold = rank_held_out(model.pipeline, model.scorer, get_profile, cold_truth, all_users, (~warm_mask).nonzero()[0])
    report = build_report("test", known, cold, warm_mask)
    report["repeats"] = {"share": repeat_share}
    report["include_seen"] = include_seen
    if model.ratings:
        is_rated = np.isfinite(events.targets)
        rated_items = np.where(is_unknown, -1, items)[is_rated]
        contents = [get_segment_content(entities.overlay, item) for item in rated_items.tolist()]
        predictions = model.ratings.predict_ratings(model_users[is_rated], rated_items, contents)
        report["rating"] = compute_rating_metrics(events.targets[is_rated], predictions, model.report["rating"]["mean"])
    report["notes"] = events.notes + progress.notices + list_warnings(report)
    return report


def _load_bestsellers(model: Recommender, include_seen: bool) -> Bestsellers:
    """Return the bestsellers that training stored for the view, or else for the default view, or the whole log's."""
    version = model.version_directory
    for name in map(get_bestsellers_component, (include_seen, False)):
        if version.has_component(name):
            return version.read_component(name, Bestsellers)
    histories = model.directory.histories
    user_counts = np.bincount(histories.indices[histories.data > 0], minlength=histories.width)
    return Bestsellers(np.argsort(-user_counts, kind="stable"), None)
