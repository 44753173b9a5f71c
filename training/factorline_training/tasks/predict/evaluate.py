"""Measure a `predict` version on a test file."""

import numpy as np

from factorline.arrays import FloatArray
from factorline.errors import InputError
from factorline.io.table import Source, open_table
from factorline.io.values import read_codes
from factorline.schema.columns import CellError
from factorline.settings import ReaderOptions
from factorline.tasks.predict.predictor import Predictor
from factorline.tasks.predict.report import PredictReport
from factorline_training.tasks.predict.dataset import find_target_column, get_first_column, is_totals_row, select_cells
from factorline_training.tasks.predict.metrics import build_report, describe_rare_classes
from factorline_training.tasks.predict.target import read_target


def evaluate_predictor(model: Predictor, test: Source, options: ReaderOptions) -> PredictReport:
    target = model.target
    column = options.target or target.column
    with open_table(test, options, [column, *model.columns]) as table:
        notes = list(table.notes)
        cells = read_codes(table, find_target_column(table, column))
        last_row = table.row_count - 1
        if is_totals_row(read_codes(table, get_first_column(table)), last_row, np.array([last_row])):
            notes.append(f"Skipped the row of totals in {table.name}, {table.locate_row(last_row)}.")
            cells = select_cells(cells, np.arange(last_row))
        try:
            truth = read_target(target, cells)
        except CellError as error:
            raise InputError(f"{table.name}, {table.locate_row(error.row)}: {error}") from None
        blank_mask = np.isnan(truth)
        if blank_mask.all():
            raise InputError(f"{table.name} has no values in its target column {column!r}.")
        if blank_mask.any():
            notes.append(f"{table.name}: skipped {blank_mask.sum():,} rows with no target.")
        unknown_rows = (truth == len(target.classes)).nonzero()[0]
        if target.classes and len(unknown_rows):
            if len(unknown_rows) == np.count_nonzero(~blank_mask):
                raise InputError(f"{table.name} has none of the model's classes in its target column {column!r}.")
            notes.append(
                f"{table.name}: {len(unknown_rows):,} rows have a class that the model lacks (first on "
                f"{table.locate_row(int(unknown_rows[0]))}). They count as errors, and are not in the confusion matrix."
            )
        predictions = np.concatenate(list(model.predict_batches(table, options, row_count=len(truth))))
    truth = truth[~blank_mask]
    notes += describe_rare_classes(truth, target)
    report = build_report("test", target, truth, predictions[~blank_mask], _get_constant(model))
    if "importance" in model.report:
        report["importance"] = model.report["importance"]
    report["notes"] = notes
    return report


def _get_constant(model: Predictor) -> FloatArray:
    training = model.report["training"]
    if model.target.classes:
        return np.array([training["class_shares"][name] for name in model.target.classes])
    return np.array(training["mean"])
