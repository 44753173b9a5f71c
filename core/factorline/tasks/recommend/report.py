"""The report of a `recommend` model. It is a plain dictionary, as it is in JSON."""

from typing import Literal, NotRequired, TypedDict

from factorline.tasks.report import GroupPairWeight, Report

ItemGroup = Literal["known", "cold"]
"""Known items were chosen in the training data, and cold items were not."""
RankingMetrics = dict[str, float]
"""By name: `p@1`, `p@3`, `p@5`, `ndcg@5`, `ndcg@10`, `recall@5`, `recall@10` and `coverage`."""
BaselineName = Literal["bestsellers", "own_most_chosen", "cooccurrence"]


class BaselineReport(TypedDict):
    metrics: RankingMetrics
    difference: float
    """The model's nDCG@10 minus the baseline's."""
    interval: list[float] | None
    """The 95% confidence interval of `difference`, paired by user. None for a single user."""
    window_days: NotRequired[int | None]
    """Only for `bestsellers`. None is the whole log."""


class RepeatReport(TypedDict):
    share: float
    """Of the measured choices, those whose user had chosen the item before."""
    users: NotRequired[int]
    metrics: NotRequired[RankingMetrics]
    baselines: NotRequired[dict[BaselineName, BaselineReport]]
    """These three measure the ranking with `include_seen`. Only a training on a log with times and repeats has them."""


class RatingReport(TypedDict):
    pairs: int
    rmse: NotRequired[float]
    rmse_of_mean: NotRequired[float]
    """Both are missing if `pairs` is 0."""
    range: NotRequired[list[float]]
    mean: NotRequired[float]
    """The minimum and maximum, and the mean, of the training ratings. Only in the report of a training."""


class IndexReport(TypedDict):
    kind: Literal["exact", "approximate"]
    recall: float
    lists: NotRequired[int]
    searched: NotRequired[int]
    search_ms: NotRequired[float]
    exact_ms: NotRequired[float]
    """These four are only for an approximate index."""


RerankerReport = TypedDict(
    "RerankerReport", {"kept": bool, "queries": int, "ndcg@10": float, "first_stage_ndcg@10": float}
)
"""The second stage beside the first, on the queries that replay the validation period."""


class TrainingReport(TypedDict):
    users: int
    items: int
    cold_items: int
    pairs: int
    has_times: NotRequired[bool]
    dimensions: int
    device: str
    epochs: int
    validation_losses: list[float]
    half_life_days: dict[str, float | None]
    weights: dict[str, float]
    reranker: NotRequired[RerankerReport]
    group_weights: NotRequired[list[GroupPairWeight]]


class RecommendReport(Report):
    users: dict[ItemGroup, int]
    """How many users each group was measured on."""
    metrics: dict[ItemGroup, RankingMetrics]
    popular: dict[ItemGroup, RankingMetrics]
    """The model's metrics and the baseline's. Both lack a group that has no users."""
    baselines: NotRequired[dict[BaselineName, BaselineReport]]
    """For the known items."""
    repeats: NotRequired[RepeatReport]
    include_seen: NotRequired[bool]
    """Only in the report of `evaluate`: whether seen items were ranked, and counted in the metrics."""
    rating: NotRequired[RatingReport]
    """Only for a model with a target."""
    training: NotRequired[TrainingReport]
    index: NotRequired[IndexReport]
    """Both are only in the report of a training."""
