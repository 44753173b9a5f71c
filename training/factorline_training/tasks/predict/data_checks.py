"""The gate's data checks for a table. Each `check_*` returns a rejection in one sentence, or None."""

from collections.abc import Callable

import numpy as np

from factorline.arrays import FloatArray, IntArray
from factorline.io.scan import quote_values
from factorline.schema.record import Record, normalize_column_name
from factorline.tasks.predict.predictor import Predictor
from factorline.tasks.predict.target import Target
from factorline_training.context import TrainingContext
from factorline_training.evaluation import data_checks
from factorline_training.evaluation.comparison import is_below
from factorline_training.evaluation.quality_checks import MIN_ROWS
from factorline_training.evaluation.validation_set import ValidationSet
from factorline_training.tasks.predict.dataset import TableDataset
from factorline_training.tasks.predict.gate_inputs import build_records, has_same_target

_TARGET_SETTINGS = ("positive", "objective")


def check_data(
    data: TableDataset, types: dict[str, str], target: Target, truth: FloatArray, context: TrainingContext
) -> str | None:
    """Return the first rejection. Appending loses nothing, except rows that are replaced by id."""
    rejection = data_checks.check_overwrites("rows", data.overwrites, context)
    if rejection or context.active is None:
        return rejection
    rejection = _check_target(data, target, truth, context)
    if rejection or not context.job.replaces_data:
        return rejection
    return _check_losses(data, types, context)


def _check_target(data: TableDataset, target: Target, truth: FloatArray, context: TrainingContext) -> str | None:
    active: Predictor = context.active
    if normalize_column_name(active.target.column) != normalize_column_name(target.column):
        return None
    if not has_same_target(active, target):
        is_requested = any(active.settings.get(name) != getattr(context.settings, name) for name in _TARGET_SETTINGS)
        return None if is_requested else _describe_changed_target(data, active.target, target, truth)
    if target.classes:
        return _check_class_loss(active, target) if context.job.replaces_data else None
    if target.is_binary:
        return None
    file_indices = data.compute_file_indices()
    for index, table in enumerate(data.tables):
        values = truth[file_indices == index]
        rejection = data_checks.check_target_range(
            table.name, target.column, values, active.target.minimum, active.target.maximum
        )
        if rejection:
            return rejection
    return None


def _check_class_loss(active: Predictor, target: Target) -> str | None:
    """Classes are weighted by their rows in the active version, so rare ones may disappear."""
    training = active.report["training"]
    names = active.target.classes
    row_counts = np.array([round(training["class_shares"][name] * training["rows"]) for name in names])
    remaining_names = {name for name in names if target.find_class(name) is not None}
    return data_checks.check_id_loss("classes", names, remaining_names, row_counts)


def _describe_changed_target(data: TableDataset, active_target: Target, target: Target, truth: FloatArray) -> str:
    advice = "correct the values, or promote this version if the change is intended"
    if not active_target.is_binary or not target.is_numeric:
        return f"The target {target.column!r} has other answers than in the active version; {advice}."
    other_rows = (~np.isin(truth, [-1, 0, 1])).nonzero()[0]
    location = f" (first in {data.locate_row(int(other_rows[0]))})" if len(other_rows) else ""
    return (
        f"The target {target.column!r} was yes or no, and would now be a number because {len(other_rows):,} rows have "
        f"other values{location}; {advice}."
    )


def _check_losses(data: TableDataset, types: dict[str, str], context: TrainingContext) -> str | None:
    active: Predictor = context.active
    # A column that the settings name is left out on request.
    named_columns = [*(context.settings.column_types or ()), context.settings.id_column or "", data.target]
    retained_keys = {
        normalize_column_name(name) for name in types if len(data.columns[name].values) > 1 or types[name] != "ignore"
    }
    retained_keys |= set(map(normalize_column_name, named_columns))
    lost_columns = [name for name in active.columns if normalize_column_name(name) not in retained_keys]
    rejections = [
        data_checks.check_column_loss("table", list(active.columns), lost_columns),
        data_checks.check_row_loss("rows", active.report["training"]["rows"], len(data.source_indices)),
    ]
    side_tables = {normalize_column_name(side_table.key): side_table for side_table in data.side_tables}
    for active_side_table in active.features.side_tables:
        if side_table := side_tables.get(normalize_column_name(active_side_table.key)):
            noun = f"side table's rows for {side_table.key!r}"
            rejections.append(
                data_checks.check_id_loss(noun, active_side_table.ids, set(side_table.ids), is_personal=True)
            )
    return next(filter(None, rejections), None)


def check_new_columns(
    validation: ValidationSet,
    rows: IntArray,
    data: TableDataset,
    types: dict[str, str],
    active: Predictor,
    predict_records: Callable[[list[Record]], FloatArray],
) -> str | None:
    """Reject a candidate that fails on current requests, which lack the columns that the active version lacks.

    `rows` are those of `validation` in `data`, and `predict_records` is the candidate.
    """
    active_keys = set(map(normalize_column_name, active.report["training"]["columns"]))
    new_columns = [
        name
        for name in data.input_columns
        if types[name] != "ignore" and normalize_column_name(name) not in active_keys
    ]
    if not new_columns or validation.active is None:
        return None
    mask = validation.active.comparable_mask
    if np.count_nonzero(mask) < MIN_ROWS:
        return None
    records = build_records(data, [name for name in data.input_columns if name not in new_columns], rows)
    scores = validation.score_predictions(predict_records(records))[mask]
    active_scores = validation.score_predictions(validation.active.predictions)[mask]
    metric = validation.metric
    if not is_below(scores, metric.compute_floor(active_scores, validation.rows.baseline_scores[mask])):
        return None
    return (
        f"The new version depends on the new column {quote_values(new_columns)}: without it, {metric.name} is "
        f"{metric.summarize_scores(scores)} against {metric.summarize_scores(active_scores)} for the active version; "
        "leave it out if it gives the target away, or promote this version once requests send it."
    )
