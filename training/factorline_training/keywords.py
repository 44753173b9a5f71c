"""The settings as typed keyword arguments of `train`. A test keeps them equal to the fields of `Settings`.

`Settings` itself cannot serve: type checkers unpack only a `TypedDict`, and importing pydantic would delay `warm_up`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter, signature
from typing import TYPE_CHECKING, Any, Literal, TypedDict

if TYPE_CHECKING:
    from factorline.settings import ColumnType, ModelKind


class SettingsKeywords(TypedDict, total=False):
    task: Literal["label", "recommend", "predict"] | None
    target: str | None
    preset: Literal["fast", "accurate"] | None
    model: ModelKind | None
    seed: int
    device: Literal["auto", "cpu", "cuda"]
    id_column: str | None
    text_columns: Sequence[str] | None
    feature_columns: Sequence[str] | None
    labels_column: str | None
    label_separator: str | None
    user_column: str | None
    item_column: str | None
    event_column: str | None
    time_column: str | None
    time_format: str | None
    encoding: str | None
    sheet: str | None
    language: str | None
    column_types: Mapping[str, ColumnType] | None
    positive: str | None
    event_weights: Mapping[str, float] | None
    half_life_days: float | None
    max_history: int
    pretrained: str | None
    fine_tune: bool | None
    dimensions: int | None
    epochs: int | None
    learning_rate: float
    memory_mb: int
    objective: Literal["squared", "logistic", "softmax", "binary"] | None
    negatives: Literal["uniform", "empirical"] | None
    filters: int | None
    diagonal: bool
    refit: Literal["full", "diagonal"]
    groups: Mapping[str, Sequence[str]] | None
    encoders: Mapping[str, str] | None
    interaction: Literal["dot", "weighted", "neural"] | None
    activation: Literal["linear", "relu"]
    non_negative: bool


def expand_signature(function: Callable[..., Any]) -> None:
    """List each keyword in the run-time signature of `function`, which `help` and a notebook's completion read."""
    original = signature(function)
    parameters = [parameter for parameter in original.parameters.values() if parameter.kind != Parameter.VAR_KEYWORD]
    for name, annotation in SettingsKeywords.__annotations__.items():
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=..., annotation=annotation.__forward_arg__))
    function.__signature__ = original.replace(parameters=parameters)  # type: ignore[attr-defined]
