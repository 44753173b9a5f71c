"""The interface between the training pipeline and a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

from factorline.artifacts.directory import VersionDirectory
from factorline.errors import InputError
from factorline.io.table import Source, Table
from factorline.settings import ReaderOptions
from factorline.tasks.report import Report
from factorline_training.context import TrainingContext
from factorline_training.evaluation.validation_set import ValidationSet

DatasetT = TypeVar("DatasetT")


@dataclass(frozen=True)
class Candidate:
    """A fitted and evaluated model that has not been through the gate."""

    report: Any
    """The task's `Report`. The pipeline adds `gate` and `notes`."""
    validation_sets: Sequence[ValidationSet]
    """One for each thing that the model predicts, the main one first."""
    data_rejection: str | None
    """The rejection from the data checks, which takes precedence over any other."""
    write_model: Callable[[], None]
    """Writes the components that fitting has not already put into the version."""


@dataclass(frozen=True)
class DataSummary:
    """What a task would read from the files, as `factorline inspect` shows it."""

    counts: dict[str, int]
    column_roles: dict[Table, dict[str, str]] = field(default_factory=dict)
    """For each file, the use of each column that has one."""


class Task(ABC, Generic[DatasetT]):
    """Maps users' data to a model. Methods import their own dependencies, so that each command loads only its own."""

    side_table_roles: ClassVar[frozenset[str]]

    @abstractmethod
    def read_dataset(self, context: TrainingContext, resources: ExitStack) -> DatasetT:
        """Read and validate the files of `context`. `resources` is closed when `fit_candidate` has returned."""

    @abstractmethod
    def fit_candidate(self, dataset: DatasetT, context: TrainingContext, version: VersionDirectory) -> Candidate:
        """Split `dataset`, fit, tune, calibrate, evaluate and refit. `version` is the new version's directory."""

    @abstractmethod
    def evaluate_model(self, model: Any, test: Source, options: ReaderOptions) -> Report:
        """Measure a loaded `model` of this task on the examples of `test`, which are read with `options`."""

    def evaluate_with_seen_items(self, model: Any, test: Source, options: ReaderOptions) -> Report:
        """Like `evaluate_model`, but rank and count the items that a user has seen. Only a recommender has those."""
        raise InputError(f"--include-seen has no use in evaluating a model of the {model.task} task. Leave it out.")

    @abstractmethod
    def format_report(self, report: Any) -> str:
        """Return a `report` of this task as a few lines of text."""

    @abstractmethod
    def inspect_data(self, tables: list[Table], side_tables: dict[str, Table], context: TrainingContext) -> DataSummary:
        """Read `tables` and `side_tables` as training would, without fitting."""
