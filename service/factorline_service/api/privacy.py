"""Withhold users' data from callers without the admin scope.

A model's description is filtered through allowlists, so a new report field or setting is private until it is listed
here. No list may name a field whose keys or strings come from the cells of the training data.
"""

from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from starlette.exceptions import HTTPException

from factorline.artifacts.directory import VersionDirectory
from factorline_service.api.access import Caller
from factorline_service.serving.served_model import ServedModel

_PUBLIC_COLUMN_FIELDS = frozenset({"name", "type"})

# fmt: off
_PUBLIC_REPORT_STATISTICS = frozenset({
    # Sections.
    "cold", "constant", "curve", "frequent", "gate", "group_weights", "half_life_days", "index", "known", "metrics",
    "path", "popular", "rare", "rating", "reliability", "training", "weights",
    "baselines", "bestsellers", "cooccurrence", "own_most_chosen", "repeats",
    # Counts.
    "negative_documents",
    "answers", "cold_items", "documents", "features", "items", "labels", "overwritten_rows", "pairs", "rows",
    "true_pairs", "users",
    # Metrics.
    "negative_recall",
    "accuracy", "auc", "calibration_error", "coverage", "f1", "found", "log_loss", "macro_f1", "mae", "mean", "ndcg@5",
    "ndcg@10", "p@1", "p@3", "p@5", "precision", "promised", "recall", "recall@5", "recall@10", "rmse", "rmse_of_mean",
    "validation_loss", "validation_losses", "difference", "interval", "share", "window_days",
    "reranker", "first_stage_ndcg@10", "kept", "queries",
    # Hyperparameters and outcomes of the training. `yes` is public only when it is null, for a numeric target.
    "alpha", "bends", "beta", "calibrated", "chains", "cold_content_gain", "cold_meaning_gain", "cold_offset",
    "diagonal", "dimensions", "effect", "epochs", "from_labels", "has_times", "known_content_gain",
    "known_meaning_gain", "link_gain", "link_scale", "optimal", "passed", "penalty", "rank", "rank_limit", "sweeps",
    "taste", "threshold", "trees", "trend", "trend_gain", "violation", "weight", "yes",
})
"""Report fields, at any depth, whose numbers, booleans and nulls are public. A string in one of them is withheld."""

_PUBLIC_REPORT_TEXTS = frozenset({
    "columns", "crosses", "device", "encoders", "feature_columns", "groups", "importance", "interaction", "kind",
    "measured_on", "members", "model", "negatives", "objective", "refit", "target", "task", "text_columns",
})
"""Report fields that are public as a whole: they hold only column names and Factorline's own terms."""

_PUBLIC_TEXT_SETTINGS = frozenset({
    "activation", "column_types", "device", "encoders", "encoding", "event_column", "feature_columns", "groups",
    "id_column", "interaction", "item_column", "label_separator", "labels_column", "language", "model", "negatives",
    "objective", "preset", "refit", "target", "task", "text_columns", "time_column", "time_format", "user_column",
})
"""Settings that hold only column names, formats and Factorline's own terms."""
# fmt: on

_has_email_ids: WeakKeyDictionary[VersionDirectory, bool] = WeakKeyDictionary()
"""By loaded version, which the copies with edits and clicks share."""


def filter_public_columns(columns: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return each column's name and type, without the values that training saw."""
    return [{key: value for key, value in column.items() if key in _PUBLIC_COLUMN_FIELDS} for column in columns]


def filter_public_report(report: Mapping[str, Any]) -> dict[str, Any]:
    """Return the allowlisted fields of `report`, or of one of its sections."""
    public_report = {}
    for key, value in report.items():
        if key in _PUBLIC_REPORT_TEXTS:
            public_report[key] = value
        elif key in _PUBLIC_REPORT_STATISTICS and not isinstance(value, str):
            public_report[key] = _filter_statistics(value)
    return public_report


def filter_public_settings(settings: Mapping[str, Any], is_trusted: bool) -> dict[str, Any]:
    """Return the numeric, unset and allowlisted settings. `pretrained` may be a path, so it needs `is_trusted`."""
    text_settings = _PUBLIC_TEXT_SETTINGS | {"pretrained"} if is_trusted else _PUBLIC_TEXT_SETTINGS
    return {
        name: value
        for name, value in settings.items()
        if name in text_settings or value is None or isinstance(value, int | float)
    }


def check_audience_access(caller: Caller, served: ServedModel) -> None:
    """`audience` lists user ids. `--public` does not open it, and ids that are e-mail addresses need an admin."""
    if "admin" in caller.scopes or not served.supports_operation("audience"):
        return
    if caller.key is None and not caller.is_trusted:
        detail = "`audience` lists user ids, so it needs a key even with --public. Send `Authorization: Bearer TOKEN`."
        raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
    model = served.model
    if model.version_directory not in _has_email_ids:
        _has_email_ids[model.version_directory] = any("@" in user_id for user_id in served.adapter.list_user_ids(model))
    if _has_email_ids[model.version_directory]:
        raise HTTPException(403, "This model's user ids are e-mail addresses, so `audience` needs the admin scope.")


def _filter_statistics(value: Any) -> Any:
    if isinstance(value, Mapping):
        return filter_public_report(value)
    if isinstance(value, list | tuple):
        return [_filter_statistics(element) for element in value if not isinstance(element, str)]
    return value
