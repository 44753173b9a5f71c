"""The report of a `predict` model."""

from typing import Any, NotRequired, TypedDict

from factorline.tasks.report import Report


class ConfusionMatrix(TypedDict):
    classes: list[str]
    counts: list[list[int]]
    """`counts[i][j]` rows have the true class `classes[i]` and the predicted class `classes[j]`."""


class GroupWeight(TypedDict):
    groups: list[str]
    weight: float
    effect: float


class ColumnImportance(TypedDict):
    column: str
    importance: float
    """The column's share of the mean absolute change in the predictions when one column at a time is unknown."""


class PredictTraining(TypedDict):
    """The stored dictionary also has the solver's own entries, such as `rank` and `epochs`."""

    model: str
    members: NotRequired[dict[str, float]]
    """The weight of each member of the model `blend`."""
    rows: int
    overwritten_rows: NotRequired[int]
    target: str
    yes: str | None
    """The positive value of a binary target."""
    mean: float | None
    """None for a multi-class target."""
    class_shares: NotRequired[dict[str, float]]
    """The fraction of the rows in each class, in the order of the model's outputs."""
    columns: dict[str, str]
    """The type of each column."""
    crosses: list[list[str]]
    features: int


class PredictReport(Report):
    rows: int
    """The number of measured rows. If it is 0, there are no metrics."""
    metrics: NotRequired[dict[str, float]]
    constant: NotRequired[dict[str, float]]
    """The metrics of always predicting the training rows' mean, or their class shares."""
    reliability: NotRequired[list[Any]]
    confusion_matrix: NotRequired[ConfusionMatrix]
    importance: NotRequired[list[ColumnImportance]]
    """Largest first. Only a version of a format before 3 lacks it."""
    group_weights: NotRequired[list[GroupWeight]]
    training: NotRequired[PredictTraining]
    """Only in the report of a training."""
