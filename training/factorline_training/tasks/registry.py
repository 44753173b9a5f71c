"""The tasks by name."""

from collections.abc import Mapping
from typing import Any

from factorline_training.tasks.base import Task
from factorline_training.tasks.label.task import LabelTask
from factorline_training.tasks.predict.task import PredictTask
from factorline_training.tasks.recommend.task import RecommendTask

_TASKS: dict[str, Task[Any]] = {"label": LabelTask(), "recommend": RecommendTask(), "predict": PredictTask()}


def get_task(name: str) -> Task[Any]:
    return _TASKS[name]


def format_report(report: Mapping[str, Any]) -> str:
    """Return the `report` of any task as a few lines of text."""
    return get_task(report["task"]).format_report(report)
