"""Format a labeller's report as a few lines of text."""

from collections.abc import Mapping
from typing import Any

from factorline.tasks.label.report import LabelReport
from factorline_training.evaluation.summary import format_metric_table
from factorline_training.tasks.label.evaluation import MIN_FREQUENT_COUNT

_MAX_CONFUSION_COUNT = 5
_METRIC_TITLES = {
    "accuracy": "Accuracy",
    "macro_f1": "Macro-F1",
    "p@1": "P@1",
    "p@5": "P@5",
    "ndcg@5": "nDCG@5",
    "recall@10": "Recall@10",
    "f1": "F1 at the threshold",
    "negative_recall": "Negative examples left unlabelled",
    "auc": "AUC, frequency-neutral",
    "calibration_error": "Calibration error, top 10",
}


def format_report(report: LabelReport) -> str:
    if not report["documents"]:
        return "Not measured: there are too few documents to hold any out."
    metrics: Mapping[str, Any] = report["metrics"]
    baseline: Mapping[str, Any] = report["popular"]
    rows = [(title, metrics[key], baseline[key]) for key, title in _METRIC_TITLES.items() if key in metrics]
    for group in ("frequent", "rare"):
        if metrics[group]["true_pairs"]:
            title = f"Recall@10, {metrics[group]['labels']:,} {group} labels"
            rows.append((title, metrics[group]["recall@10"], baseline[group]["recall@10"]))
    heading = f"On {report['documents']:,} {report['measured_on']} documents"
    footer = (
        f"Recommended threshold: {report['threshold']:.2f}. "
        f"A rare label has under {MIN_FREQUENT_COUNT} training documents."
    )
    lines = [format_metric_table(heading, "popular", rows), footer]
    confusions = report.get("confusions", [])[:_MAX_CONFUSION_COUNT]
    if confusions:
        pairs = (f"{pair['true']!r} as {pair['predicted']!r} ({pair['documents']:,})" for pair in confusions)
        lines.append(f"Most confused: {', '.join(pairs)}.")
    return "\n".join(lines)
