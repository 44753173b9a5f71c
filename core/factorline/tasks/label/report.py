"""The report of a labeller. `docs/labelling.md` defines the metrics."""

from typing import NotRequired, TypedDict

from factorline.tasks.report import GroupPairWeight, Report

LabelGroupMetrics = TypedDict(
    "LabelGroupMetrics",
    {
        "labels": int,
        "true_pairs": int,
        "recall@10": float | None,
        "precision": float | None,
        "recall": float | None,
        "f1": float | None,
    },
)
"""The metrics of the frequent labels, or of the rare ones. They are None if no document has such a label."""

LabelMetrics = TypedDict(
    "LabelMetrics",
    {
        "p@1": float,
        "p@3": float,
        "p@5": float,
        "ndcg@5": float,
        "ndcg@10": float,
        "recall@5": float,
        "recall@10": float,
        "precision": float,
        "recall": float,
        "f1": float,
        "calibration_error": float,
        "frequent": LabelGroupMetrics,
        "rare": LabelGroupMetrics,
        "auc": float | None,
        "accuracy": NotRequired[float],
        "macro_f1": NotRequired[float],
        "negative_recall": NotRequired[float],
    },
)
"""`auc` is None if no true label has training examples. `accuracy` and `macro_f1` are for one class a document."""


class Confusion(TypedDict):
    """The ids of a true class and of the class that was ranked first instead."""

    true: str
    predicted: str
    documents: int


class WeakLabel(TypedDict):
    id: str
    name: str
    documents: int
    precision: float
    recall: float


class LabelEvaluation(TypedDict):
    """If `documents` is 0, nothing was held out and the other keys are absent."""

    documents: int
    metrics: NotRequired[LabelMetrics]
    popular: NotRequired[LabelMetrics]
    """Of the baseline that always ranks the labels by frequency."""
    reliability: NotRequired[list[dict[str, float]]]
    curve: NotRequired[list[dict[str, float]]]
    weakest: NotRequired[list[WeakLabel]]
    confusions: NotRequired[list[Confusion]]
    negative_documents: NotRequired[int]
    """How many of `documents` have no label."""


class FitSummary(TypedDict):
    """A model that was not fitted by gradient descent has only `dimensions`."""

    dimensions: int
    features: NotRequired[int]
    objective: NotRequired[str]
    negatives: NotRequired[str | None]
    device: NotRequired[str]
    epochs: NotRequired[int]
    validation_losses: NotRequired[list[float]]
    group_weights: NotRequired[list[GroupPairWeight]]


class LabelTrainingSummary(FitSummary):
    documents: int
    overwritten_rows: int
    labels: int


class LabelReport(Report, LabelEvaluation):
    threshold: float
    calibrated: NotRequired[bool]
    """If absent, the scores are calibrated whenever `documents` is positive."""
    from_labels: NotRequired[bool]
    """The model began as a label file without examples."""
    training: NotRequired[LabelTrainingSummary]
    """Only in the report of a training."""
