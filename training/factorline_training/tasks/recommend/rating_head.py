"""Learn the target of pairs, such as a rating, with the table task's Bayesian factorization machine."""

import numpy as np

from factorline.arrays import FloatArray, IntArray
from factorline.artifacts.directory import VersionDirectory
from factorline.schema.record import normalize_column_name
from factorline.tasks.recommend.ratings import build_pair_features
from factorline.tasks.recommend.report import RatingReport
from factorline_training.context import TrainingContext
from factorline_training.evaluation.outliers import describe_outliers, find_outliers
from factorline_training.evaluation.row_metrics import SquaredError
from factorline_training.evaluation.validation_set import ActivePredictions, ValidationSet, hash_ids, mix_bits
from factorline_training.shallow.bayesian import fit_bayesian
from factorline_training.tasks.recommend.dataset import RecommendDataset
from factorline_training.tasks.recommend.gate_inputs import hash_users
from factorline_training.tasks.recommend.report import compute_rating_metrics
from factorline_training.tasks.recommend.split import compute_pair_keys

_HELD_OUT_SHARE = 0.1
_MAX_HELD_OUT_COUNT = 20_000
RatingTriples = tuple[IntArray, IntArray, FloatArray]
"""Users, items and values."""


def fit_ratings(
    dataset: RecommendDataset, ratings: RatingTriples, context: TrainingContext, version: VersionDirectory
) -> tuple[RatingReport, ValidationSet]:
    """Fit and write the rating model. Return the report's `rating`, and the held-out ratings for the gate."""
    users, items, values = _drop_outliers(dataset, ratings, context)
    shape = dataset.pairs.shape
    held_out_share = min(_HELD_OUT_SHARE, _MAX_HELD_OUT_COUNT / len(values))
    held_out_mask = compute_pair_keys(dataset.users.ids, dataset.items.ids, users, items) < held_out_share
    if held_out_mask.all():
        held_out_mask[:] = False
    item_features = dataset.items.features
    features = build_pair_features(users, items, item_features[items], *shape)
    groups = np.arange(3).repeat((*shape, item_features.shape[1]))
    fitted = fit_bayesian(
        features, values, groups=groups, binary=False, validation=held_out_mask, seed=context.settings.seed
    )
    version.write_component("ratings", fitted.model)
    min_rating = float(values.min())
    max_rating = float(values.max())
    predictions = np.clip(fitted.held_out, min_rating, max_rating)
    mean_rating = float(values[~held_out_mask].mean())
    report = compute_rating_metrics(values[held_out_mask], predictions, mean_rating)
    report["range"] = [min_rating, max_rating]
    report["mean"] = float(values.mean())

    user_hashes = mix_bits(hash_ids(dataset.users.ids, users[held_out_mask]).astype(np.uint64))
    validation_set = ValidationSet(
        name="ratings",
        row_noun="ratings",
        metric=SquaredError("the ratings' RMSE"),
        keys=user_hashes.view(np.int64) ^ hash_ids(dataset.items.ids, items[held_out_mask]),
        truth_indptr=np.arange(len(predictions) + 1),
        truth=values[held_out_mask].astype(np.float64),
        subject_hashes=hash_users(dataset, users[held_out_mask]),
        predictions=predictions,
        baselines={"guessing the mean": np.full(len(predictions), mean_rating)},
        feedback_mask=dataset.feedback_user_mask[users[held_out_mask]],
        active=_describe_active(context, len(predictions)),
    )
    return report, validation_set


def _drop_outliers(dataset: RecommendDataset, ratings: RatingTriples, context: TrainingContext) -> RatingTriples:
    users, items, values = ratings
    outliers = find_outliers(values - np.median(values))
    if not len(outliers):
        return ratings

    def locate_row(row: int) -> str:
        return f"user {dataset.users.ids[users[row]][:40]!r}, item {dataset.items.ids[items[row]][:40]!r}"

    context.progress.report_notice(describe_outliers(context.settings.target or "", values, outliers, locate_row))
    return np.delete(users, outliers), np.delete(items, outliers), np.delete(values, outliers)


def _describe_active(context: TrainingContext, row_count: int) -> ActivePredictions | None:
    """Return None unless the active version predicts the same column. Only the reference set compares row by row."""
    active = context.active
    rating = active.report.get("rating") if active else None
    if not active or not rating or not rating["pairs"]:
        return None
    if normalize_column_name(active.settings["target"]) != normalize_column_name(context.settings.target or ""):
        return None
    no_rows = np.zeros(row_count, dtype=bool)
    margin = rating["rmse_of_mean"] ** 2 - rating["rmse"] ** 2
    return ActivePredictions(np.zeros(row_count), no_rows, no_rows, margin, rating["pairs"])
