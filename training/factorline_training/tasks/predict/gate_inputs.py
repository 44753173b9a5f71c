"""The gate's input for a table: its validation set, with the active version's predictions."""

from collections.abc import Iterable

import numpy as np

from factorline.arrays import BoolArray, FloatArray, IntArray, search_sorted
from factorline.schema.columns import CellError
from factorline.schema.record import Record, normalize_column_name
from factorline.subjects import SubjectHasher, SubjectKind
from factorline.tasks.predict.predictor import Predictor
from factorline.tasks.predict.target import Target
from factorline_training.context import TrainingContext
from factorline_training.evaluation.row_metrics import Array, BrierScore, RowMetric, SquaredError
from factorline_training.evaluation.validation_set import ActivePredictions, ValidationSet, hash_ids
from factorline_training.tasks.predict.dataset import TableDataset
from factorline_training.tasks.predict.held_out import HELD_OUT_COMPONENT, HeldOutPredictions
from factorline_training.tasks.predict.metrics import repeat_constant


def has_same_target(active: Predictor, target: Target) -> bool:
    """Return whether the predictions of `active` are comparable with those for `target`. Classes may come and go."""
    if normalize_column_name(active.target.column) != normalize_column_name(target.column):
        return False
    if active.target.classes or target.classes:
        return not active.target.class_indices.keys().isdisjoint(target.class_indices)
    has_same_positive_value = active.target.binary_values[1:] == target.binary_values[1:]
    return has_same_positive_value or (active.target.signed and target.signed)


def build_records(data: TableDataset, names: Iterable[str], rows: IntArray) -> list[Record]:
    """Return the cells of `rows` in those of the columns `names` that `data` has, as a request would send them."""
    columns_by_key = {normalize_column_name(name): cells for name, cells in data.columns.items()}
    keys = {name: normalize_column_name(name) for name in names}
    columns = {name: columns_by_key[key] for name, key in keys.items() if key in columns_by_key}
    return [
        {name: values[codes[row]] for name, (values, codes) in columns.items() if codes[row] >= 0}
        for row in rows.tolist()
    ]


def predict_rows(active: Predictor, data: TableDataset, rows: IntArray) -> FloatArray:
    """Return the predictions of `active`, or all NaN if it cannot read `rows`, as when a column's type has changed."""
    try:
        return active.predict_records(build_records(data, active.columns, rows), {})
    except CellError:
        class_count = len(active.target.classes)
        return np.full((len(rows), class_count) if class_count else len(rows), np.nan)


def compute_squared_errors(target: Target, truth: FloatArray, predictions: FloatArray) -> FloatArray:
    """Return the squared error, or the Brier score, of each row."""
    return -_create_metric(target).score_rows(np.arange(len(truth) + 1), _encode_truth(target, truth), predictions)


def build_validation_set(
    held_out: HeldOutPredictions,
    rows: IntArray,
    truth: FloatArray,
    constant: FloatArray,
    data: TableDataset,
    target: Target,
    context: TrainingContext,
) -> ValidationSet:
    """Collect the candidate's, the baseline's and the active version's predictions.

    Args:
        held_out: The candidate's predictions.
        rows: Indices into `data` and `truth`, in the order of `held_out.keys`.
        truth: The target's value in each row of `data`.
        constant: The baseline's prediction.
        data: The training data.
        target: The candidate's target.
        context: Provides the active version.
    """
    baseline_predictions = repeat_constant(constant, len(rows))
    active_predictions = None
    if context.active and has_same_target(context.active, target):
        baseline_errors = compute_squared_errors(target, truth[rows], baseline_predictions)
        baseline_error = float(baseline_errors.mean()) if len(rows) else 0.0
        active_predictions = _collect_active_predictions(context.active, held_out, rows, data, target, baseline_error)
    return ValidationSet(
        name="target",
        row_noun="rows",
        metric=_create_metric(target),
        keys=held_out.keys,
        truth_indptr=np.arange(len(rows) + 1),
        truth=_encode_truth(target, truth[rows]),
        subject_hashes=_hash_subjects(data, rows, context),
        predictions=held_out.predictions,
        baselines={get_baseline_name(target): baseline_predictions},
        feedback_mask=data.source_indices[rows] >= data.file_row_count,
        active=active_predictions,
    )


def get_baseline_name(target: Target) -> str:
    return "guessing the class shares" if target.classes else "guessing the mean"


def _create_metric(target: Target) -> RowMetric:
    if target.classes:
        return BrierScore(class_hashes=_encode_truth(target, np.arange(len(target.classes), dtype=np.float64)))
    return SquaredError("RMSE of the probability" if target.is_binary else "RMSE")


def _encode_truth(target: Target, truth: FloatArray) -> Array:
    """Replace class indices by hashes of the names, which do not change when a later version has other classes."""
    return hash_ids(list(target.class_indices), truth.astype(np.intp)) if target.classes else truth


def _collect_active_predictions(
    active: Predictor,
    held_out: HeldOutPredictions,
    rows: IntArray,
    data: TableDataset,
    target: Target,
    baseline_error: float,
) -> ActivePredictions:
    stored = active.version_directory.read_component(HELD_OUT_COMPONENT, HeldOutPredictions)
    predictions = np.full(held_out.predictions.shape, np.nan)
    refit_mask: BoolArray = np.zeros(len(rows), dtype=bool)
    if stored.basis == held_out.basis and len(stored.keys):
        indices, stored_mask = search_sorted(stored.keys, held_out.keys)
        predictions[stored_mask] = _align_classes(stored.predictions[indices[stored_mask]], active.target, target)
        refit_mask = ~stored_mask & (held_out.keys < stored.limit)
        predictions[refit_mask] = _align_classes(predict_rows(active, data, rows[refit_mask]), active.target, target)
    missing_mask = np.isnan(predictions).any(axis=tuple(range(1, predictions.ndim)))
    return ActivePredictions(predictions, ~missing_mask, refit_mask, stored.r2 * baseline_error, active.report["rows"])


def _align_classes(predictions: FloatArray, active_target: Target, target: Target) -> FloatArray:
    """Reorder the columns of `predictions` to the classes of `target`. A class that `active_target` lacks gets 0."""
    if not target.classes:
        return predictions
    indices = [active_target.class_indices.get(key, -1) for key in target.class_indices]
    return np.pad(predictions, ((0, 0), (0, 1)))[:, indices]


def _hash_subjects(data: TableDataset, rows: IntArray, context: TrainingContext) -> IntArray:
    hasher = SubjectHasher.from_settings(context.settings.model_dump())
    columns: dict[SubjectKind, str | None] = {"user": data.key_columns.get("user"), "document": data.id_column}
    hashes = np.zeros((len(rows), len(columns)), dtype=np.int64)
    for index, (kind, name) in enumerate(columns.items()):
        if name:
            values, codes = data.columns[name]
            cells = [values[code] if code >= 0 else None for code in codes[rows].tolist()]
            hashes[:, index] = hasher.compute_short_hashes(kind, cells)
    return hashes
