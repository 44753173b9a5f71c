"""Format a `predict` report as text."""

import math

from factorline.tasks.predict.report import ColumnImportance, ConfusionMatrix, GroupWeight, PredictReport
from factorline_training.evaluation.summary import format_metric_table

_TITLES = {
    "rmse": "RMSE",
    "mae": "Mean absolute error",
    "auc": "AUC",
    "log_loss": "Log loss",
    "accuracy": "Accuracy",
    "macro_f1": "Macro-F1",
    "calibration_error": "Calibration error",
}
_MAX_PAIR_COUNT = 8
_MAX_COLUMN_COUNT = 8
_MAX_CLASS_COUNT = 10
"""A larger confusion matrix does not fit a terminal, and is only in the JSON report."""
_MAX_NAME_LENGTH = 10


def format_report(report: PredictReport) -> str:
    if not report["rows"]:
        return "Not measured: there are too few rows to hold any out."
    constant = report["constant"]
    # The table's columns have room for numbers from 0.001 to 9999.
    magnitude = constant.get("rmse") or 1
    exponent = 0 if 0.1 <= magnitude < 1e4 else math.floor(math.log10(magnitude) / 3) * 3
    unit = f", in units of 1e{exponent}" if exponent else ""
    rows = [
        (_TITLES[key] + unit, value / 10**exponent, constant[key] / 10**exponent)
        for key, value in report["metrics"].items()
    ]
    lines = [format_metric_table(f"On {report['rows']:,} {report['measured_on']} rows", "constant", rows)]
    if "confusion_matrix" in report and len(report["confusion_matrix"]["classes"]) <= _MAX_CLASS_COUNT:
        lines += _format_confusion_matrix(report["confusion_matrix"])
    if len(report.get("importance", ())) > 1:
        lines += _format_importance(report["importance"])
    if report.get("group_weights"):
        lines += _format_group_weights(report["group_weights"])
    return "\n".join(lines)


def _format_confusion_matrix(matrix: ConfusionMatrix) -> list[str]:
    names = [" ".join(name.split()) for name in matrix["classes"]]
    names = [name if len(name) <= _MAX_NAME_LENGTH else name[: _MAX_NAME_LENGTH - 1] + "…" for name in names]
    rows = [["", *names]]
    rows += [[name, *(f"{count:,}" for count in counts)] for name, counts in zip(names, matrix["counts"], strict=True)]
    width = max(len(cell) for row in rows for cell in row)
    lines = ["Confusion matrix (rows: true class; columns: predicted class)"]
    for name, *cells in rows:
        lines.append(f"  {name:<{width}}" + "".join(f" {cell:>{width}}" for cell in cells))
    return lines


def _format_importance(importance: list[ColumnImportance]) -> list[str]:
    lines = [f"{'Columns that matter most':<38}{'importance':>10}"]
    for entry in importance[:_MAX_COLUMN_COUNT]:
        lines.append(f"  {' '.join(entry['column'].split()):<38}{entry['importance']:>8.1%}")
    return lines


def _format_group_weights(pairs: list[GroupWeight]) -> list[str]:
    lines = [f"{'Groups that matter together':<40}{'weight':>8}{'effect':>9}"]
    for pair in pairs[:_MAX_PAIR_COUNT]:
        lines.append(f"  {' and '.join(pair['groups']):<38}{pair['weight']:>8.3f}{pair['effect']:>9.3f}")
    return lines
