"""From a table to a `predict` candidate: type the columns, encode, fit, calibrate and evaluate."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from factorline.arrays import BoolArray, FloatArray, IntArray
from factorline.artifacts.directory import VersionDirectory
from factorline.encoders.pretrained.encoder import PretrainedEncoder
from factorline.features.imputation import IMPUTER_COMPONENT
from factorline.io.scan import quote_values
from factorline.schema.record import Record
from factorline.scoring.heads import ClassCalibration
from factorline.tasks.predict.input_notes import InputNotes
from factorline.tasks.predict.report import PredictReport, PredictTraining
from factorline.tasks.predict.scorer import TableScorer
from factorline.tasks.predict.target import CALIBRATION_COMPONENT, Target
from factorline.tasks.predict.unknown_columns import UNKNOWN_COLUMNS_COMPONENT
from factorline_training.context import TrainingContext
from factorline_training.evaluation.split import KEY_RANGE, ValidationSplit
from factorline_training.presets import TABLES, choose_preset
from factorline_training.progress import ProgressReporter
from factorline_training.tasks.base import Candidate
from factorline_training.tasks.predict import data_checks, gate_inputs
from factorline_training.tasks.predict.calibration import cross_calibrate, fit_calibration
from factorline_training.tasks.predict.cnn_inputs import build_cnn_inputs
from factorline_training.tasks.predict.dataset import TableDataset
from factorline_training.tasks.predict.design import DesignMatrix, build_design_matrix, choose_column_types, fit_columns
from factorline_training.tasks.predict.gradient import fit_neural_model
from factorline_training.tasks.predict.groups import choose_groups, select_column_types
from factorline_training.tasks.predict.held_out import HELD_OUT_COMPONENT, HeldOutPredictions, split_rows
from factorline_training.tasks.predict.leakage import describe_leakage
from factorline_training.tasks.predict.metrics import (
    build_report,
    compute_constant,
    describe_rare_classes,
    repeat_constant,
)
from factorline_training.tasks.predict.outliers import drop_outliers
from factorline_training.tasks.predict.shallow_fit import fit_shallow, predict_fold
from factorline_training.tasks.predict.target import choose_target, describe_integer_target, describe_target
from factorline_training.tasks.predict.target_data import FitResult, TargetData
from factorline_training.tasks.predict.text_embeddings import fit_embedding_fields
from factorline_training.tasks.predict.unknown_columns import fit_unknown_columns

_MIN_VALIDATION_ROWS = 100
"""With fewer, calibration and the gate get out-of-fold predictions for all rows, where a fit is cheap. They are also
too few to weigh a blend."""
_FIT_END_FRACTION = 0.95
_ENCODER_R2_TOLERANCE = 0.003
"""If validation rows cannot tell the two models apart, the pretrained encoder stays, for the words that they lack."""
_TREE_START_FRACTION = 0.7


@dataclass(frozen=True)
class _PreparedTable:
    data: TableDataset
    types: dict[str, str]
    target: Target
    truth: FloatArray
    """The target's value in each row."""
    split: ValidationSplit
    basis: list[str]
    target_data: TargetData


def fit_candidate(
    data: TableDataset, open_files: ExitStack, context: TrainingContext, version: VersionDirectory
) -> Candidate:
    """Fit a model to `data`. `open_files` is closed as soon as no error can need a line number, to free its memory."""
    settings = context.settings
    preset = choose_preset(settings, TABLES)
    model = preset.name
    with open_files:
        target, truth = _prepare_target(data, context)
        types = select_column_types(choose_column_types(data, settings), preset, data)
        groups = choose_groups(types, preset, context)
        context.progress.report_stage(0.02 if settings.preset == "accurate" else 0.1, "Finding features")
        data_rejection = data_checks.check_data(data, types, target, truth, context)
        table = _split_table(data, types, target, truth, context)
        target_data = table.target_data
        _report_setup(model, table, context)
        columns = fit_columns(data, types, groups.cnn_columns, settings, target_data)
    cnn_inputs = build_cnn_inputs(columns, data, groups.group_indices, preset, context)
    designs = [build_design_matrix(columns, data, settings, target_data)]
    if settings.preset == "accurate":
        embedding_columns = fit_embedding_fields(data, types, target_data, context, version)
        if embedding_columns:
            designs.append(build_design_matrix(columns + embedding_columns, data, settings, target_data))
        del embedding_columns
    del columns

    def fit_design(design: DesignMatrix, progress: Callable[[float], None]) -> FitResult:
        if preset.is_neural:
            return fit_neural_model(preset, groups, cnn_inputs, design, target_data, context, progress)
        return fit_shallow(model, design, target_data, context, progress)

    validation_count = np.count_nonzero(target_data.validation)
    tries_trees = not preset.is_neural and not settings.model and validation_count >= _MIN_VALIDATION_ROWS
    end_fraction = _TREE_START_FRACTION if tries_trees else _FIT_END_FRACTION
    design, fit = _fit_best(fit_design, designs, target_data, context.progress, end_fraction)
    if design is not designs[-1]:
        PretrainedEncoder.remove_from_draft(version)
    if tries_trees:
        from factorline_training.tasks.predict.blend import add_tree_member  # It loads numba.

        progress = context.progress.create_span(end_fraction, _FIT_END_FRACTION, "Fitting trees")
        fit = add_tree_member(fit, design, target_data, table.split.keys, settings.seed, progress)
    _report_fit(design, fit, context.progress)

    outputs = np.full((len(truth), *fit.held_out.shape[1:]), np.nan)
    outputs[target_data.validation] = fit.held_out
    key_limit = table.split.limit
    if not preset.is_neural and len(designs) == 1 and 0 < validation_count < _MIN_VALIDATION_ROWS:
        _cross_validate(fit, table, context, outputs)
        key_limit = KEY_RANGE
    rows = (table.split.keys < key_limit).nonzero()[0]
    rows = rows[table.split.keys[rows].argsort(kind="stable")]
    calibration, predictions = _calibrate_outputs(table, outputs, rows)

    constant = compute_constant(target, truth[~target_data.validation])
    r2 = _compute_r2(table, predictions, constant)
    report = _build_training_report(model, table, design, fit, predictions, constant)
    _report_quality(table, r2, context.progress)
    scorer = TableScorer(design.features, fit.form, target, target.create_head(calibration), fit.cnns)
    scorer, report["importance"] = fit_unknown_columns(
        scorer,
        fit.validation_form or fit.form,
        design.x,
        data,
        rows if len(rows) else np.arange(len(truth)),
        target_data.get_expected_outputs(),
        compute_constant(target, truth),
    )
    for notice in describe_leakage(design, target_data, table.split.keys, report["importance"]):
        context.progress.report_notice(notice)
    held_out = HeldOutPredictions(table.basis, key_limit, table.split.keys[rows], predictions[rows], r2)
    validation_set = gate_inputs.build_validation_set(held_out, rows, truth, constant, data, target, context)

    def predict_records(records: list[Record]) -> FloatArray:
        return scorer.predict_rows(scorer.encode_records(records, InputNotes()))

    # A model with a CNN or a pretrained encoder can only predict once the version is written.
    if context.active and not data_rejection and not fit.cnns and design is designs[0]:
        data_rejection = data_checks.check_new_columns(
            validation_set, rows, data, types, context.active, predict_records
        )

    def write_model() -> None:
        design.features.save(version)
        fit.form.save(version)
        version.write_component(IMPUTER_COMPONENT, scorer.imputer)
        version.write_component(UNKNOWN_COLUMNS_COMPONENT, scorer.unknown_columns)
        for index, cnn in enumerate(fit.cnns):
            cnn.save(version, f"cnn-{index}")
        version.write_component("target", target)
        if calibration:
            version.write_component(CALIBRATION_COMPONENT, calibration)
        version.write_component(HELD_OUT_COMPONENT, held_out)

    return Candidate(report, [validation_set], data_rejection, write_model)


def _prepare_target(data: TableDataset, context: TrainingContext) -> tuple[Target, FloatArray]:
    """Return the target and its values, after dropping rows without a target, and outliers, from `data`."""
    active_target = context.active.target if context.active else None
    target, truth = choose_target(data.target, data.columns[data.target], context.settings, active_target)
    blank_mask = np.isnan(truth)
    if blank_mask.any():
        location = data.locate_row(int(blank_mask.argmax()))
        context.progress.report_notice(f"Skipped {blank_mask.sum():,} rows with no target (first in {location}).")
        data.keep_rows(~blank_mask)
        truth = truth[~blank_mask]
    active = context.active if context.active and gate_inputs.has_same_target(context.active, target) else None
    if target.is_numeric and drop_outliers(data, truth, active, context):
        return choose_target(data.target, data.columns[data.target], context.settings, active_target)
    return target, truth


def _split_table(
    data: TableDataset, types: dict[str, str], target: Target, truth: FloatArray, context: TrainingContext
) -> _PreparedTable:
    active_basis = None
    if context.active:
        active_basis = context.active.version_directory.read_component(HELD_OUT_COMPONENT, HeldOutPredictions).basis
    split, basis = split_rows(data, types, context.settings, active_basis)
    validation_mask: BoolArray = split.keys < split.limit
    target_data = TargetData(target.standardize_values(truth), validation_mask, target.is_binary, len(target.classes))
    return _PreparedTable(data, types, target, truth, split, basis, target_data)


def _fit_best(
    fit_design: Callable[[DesignMatrix, Callable[[float], None]], FitResult],
    designs: list[DesignMatrix],
    target_data: TargetData,
    progress: ProgressReporter,
    end: float,
) -> tuple[DesignMatrix, FitResult]:
    """A second design also has the pretrained encoder's features, and is chosen unless its error is clearly higher.

    `end` is the fraction of the whole training that is complete afterwards.
    """
    if len(designs) == 1:
        return designs[0], fit_design(designs[0], progress.create_span(0.2, end, "Fitting"))
    middle = (0.5 + end) / 2
    plain_fit = fit_design(designs[0], progress.create_span(0.5, middle, "Fitting without the pretrained encoder"))
    pretrained_fit = fit_design(designs[1], progress.create_span(middle, end, "Fitting with the pretrained encoder"))
    added_error = target_data.compute_error(pretrained_fit.held_out) - target_data.compute_error(plain_fit.held_out)
    constant_error = target_data.get_expected_outputs().var(axis=0).sum() * target_data.validation.sum()
    if added_error <= _ENCODER_R2_TOLERANCE * constant_error:
        return designs[1], pretrained_fit
    progress.report_notice(
        "The pretrained encoder did not help on the validation rows, so the version goes without it."
    )
    return designs[0], plain_fit


def _cross_validate(fit: FitResult, table: _PreparedTable, context: TrainingContext, outputs: FloatArray) -> None:
    """Fill the rows of `outputs` outside the validation fold with out-of-fold outputs of the shallow model of `fit`."""
    silent_context = replace(context, progress=ProgressReporter(None))
    outputs[~table.target_data.validation] = 0
    for fold_rows in table.split.list_folds()[1:]:
        fold_mask = np.isin(np.arange(len(table.truth)), fold_rows)
        fold_target = replace(table.target_data, validation=fold_mask)
        columns = fit_columns(table.data, table.types, set(), context.settings, fold_target)
        design = build_design_matrix(columns, table.data, context.settings, fold_target)
        outputs[fold_mask] = predict_fold(fit, design, fold_target, silent_context)


def _calibrate_outputs(
    table: _PreparedTable, outputs: FloatArray, rows: IntArray
) -> tuple[ClassCalibration | None, FloatArray]:
    """Return the calibration, if the target has classes, and the predictions for `outputs`. `rows` are held out."""
    if not table.target.classes:
        return None, table.target.create_head().transform_outputs(outputs)
    class_indices = table.truth[rows].astype(np.intp)
    predictions = np.full(outputs.shape, np.nan)
    predictions[rows] = cross_calibrate(outputs[rows], class_indices, table.split.keys[rows])
    return fit_calibration(outputs[rows], class_indices), predictions


def _compute_r2(table: _PreparedTable, predictions: FloatArray, constant: FloatArray) -> float:
    """Return the fraction of the squared error of `constant` that `predictions` remove on the validation rows."""
    validation_mask = table.target_data.validation
    if not validation_mask.any():
        return 0.0
    truth = table.truth[validation_mask]
    errors = gate_inputs.compute_squared_errors(table.target, truth, predictions[validation_mask])
    baseline_errors = gate_inputs.compute_squared_errors(table.target, truth, repeat_constant(constant, len(truth)))
    return float(1 - errors.sum() / (baseline_errors.sum() or 1.0))


def _build_training_report(
    model: str,
    table: _PreparedTable,
    design: DesignMatrix,
    fit: FitResult,
    predictions: FloatArray,
    constant: FloatArray,
) -> PredictReport:
    target = table.target
    validation_mask = table.target_data.validation
    report = build_report("validation", target, table.truth[validation_mask], predictions[validation_mask], constant)
    details: dict[str, Any] = {"model": model} | fit.details
    if "group_weights" in details:
        report["group_weights"] = details.pop("group_weights")
    training: PredictTraining = {
        "model": details["model"],
        "rows": len(table.truth),
        "overwritten_rows": table.data.overwrites.count,
        "target": target.column,
        "yes": target.binary_values[1] if target.is_binary else None,
        "mean": None if target.classes else float(table.truth.mean()),
        "columns": table.types,
        "crosses": design.cross_names,
        "features": design.x.shape[1],
    }
    if target.classes:
        class_shares = compute_constant(target, table.truth).tolist()
        training["class_shares"] = dict(zip(target.classes, class_shares, strict=True))
    report["training"] = cast(PredictTraining, details | training)
    return report


def _report_setup(model: str, table: _PreparedTable, context: TrainingContext) -> None:
    progress = context.progress
    is_default_model = model == TABLES.default_model and not context.settings.model
    progress.report_notice(
        f"Task predict: {describe_target(table.target)}, by {'the default model' if is_default_model else model}; "
        f"{len(table.truth):,} rows, {table.target_data.validation.sum():,} for validation."
    )
    for notice in describe_integer_target(table.target, table.truth, context.settings):
        progress.report_notice(notice)
    names_by_type: dict[str, list[str]] = {}
    for name, column_type in table.types.items():
        names_by_type.setdefault(column_type, []).append(name)
    descriptions = [f"{column_type}: {quote_values(names, 20)}" for column_type, names in names_by_type.items()]
    progress.report_notice(f"Column types: {'; '.join(descriptions)}.")


def _report_fit(design: DesignMatrix, fit: FitResult, progress: ProgressReporter) -> None:
    members = fit.details.get("members", {})
    if design.cross_names and members.keys() != {"trees"}:
        crosses = [" with ".join(map(repr, names)) for names in design.cross_names]
        progress.report_notice(f"Also taken as one feature: {'; '.join(crosses)}.")
    if members:
        weights = [f"{weight:.0%} {name}" for name, weight in members.items()]
        progress.report_notice(f"The validation rows chose a blend of {' and '.join(weights)}.")
    if fit.details.get("model") == "additive":
        progress.report_notice(
            "A regression without interactions did better on the validation rows, so it is the model."
        )


def _report_quality(table: _PreparedTable, r2: float, progress: ProgressReporter) -> None:
    validation_mask = table.target_data.validation
    notices = describe_rare_classes(table.truth[validation_mask], table.target)
    # A binary target with a rare value explains a poor result. One rare class among many does not.
    if validation_mask.any() and r2 <= 0 and not (notices and table.target.is_binary):
        baseline_name = gate_inputs.get_baseline_name(table.target)
        notices.append(f"The model does no better than always {baseline_name}. Check the data.")
    for notice in notices:
        progress.report_notice(notice)
