"""The fields that the reports of all tasks share. A report is a plain dictionary, as it is in JSON."""

from typing import Literal, NotRequired, TypedDict

TaskName = Literal["label", "recommend", "predict"]


class GroupPairWeight(TypedDict):
    """A report's entry for one weight of a ranker's interaction `weighted`."""

    groups: list[str]
    """The names of the query group and of the candidate group."""
    weight: float


class GateReport(TypedDict):
    passed: bool
    detail: str


class Report(TypedDict):
    task: TaskName
    measured_on: Literal["validation", "test"]
    gate: NotRequired[GateReport]
    """Only in the report of a training."""
    notes: NotRequired[list[str]]
