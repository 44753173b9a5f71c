"""The interface through which a model of any task predicts for every row of a table."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

from factorline.errors import InputError
from factorline.io.result_layout import Batch, ResultLayout
from factorline.io.table import Source, Table
from factorline.settings import ReaderOptions

NoticeCallback = Callable[[str], object]
"""Receives a notice for the user, such as a guessed encoding."""
BatchResults = tuple[Batch, list[str]]
"""One result for each row of a batch, and the inputs that the model ignored."""
ModelT = TypeVar("ModelT")

_TASK_SPECIFIC_OPTIONS = ("threshold", "explain", "include_seen", "only", "filter", "boost", "max_per")


@dataclass(frozen=True)
class BulkOptions:
    """The options of `factorline predict`, under the same names."""

    reader_options: ReaderOptions = field(default_factory=ReaderOptions)
    top: int = 10
    threshold: float = 0.0
    explain: bool = False
    include_seen: bool = False
    only: list[str] | None = None
    filter: dict[str, Any] | None = None
    boost: list[dict[str, Any]] | None = None
    max_per: dict[str, int] | None = None
    keep_columns: bool = False

    def reject_unsupported(self, operation: str, *supported_options: str) -> None:
        """Raise an `InputError` that names `operation` if an option outside `supported_options` is set."""
        for option in _TASK_SPECIFIC_OPTIONS:
            if getattr(self, option) and option not in supported_options:
                raise InputError(f"--{option.replace('_', '-')} has no use in {operation}. Leave it out.")


@dataclass(frozen=True)
class PredictionPlan:
    """How to compute the results for one table: apply `predict_batch` to each of `batches`."""

    layout: ResultLayout
    batches: Iterable[Any]
    """Read lazily and in order. The length of a batch is its number of rows."""
    predict_batch: Callable[[Any], BatchResults]
    can_fork: bool
    """Whether `predict_batch` may run in forked processes."""


class FilePredictor(ABC, Generic[ModelT]):
    """Reads a task's input rows and predicts for them with `model`. `report_notice` receives notices for the user."""

    accepts_multiple_files: ClassVar[bool] = False
    """Whether the input may be several files or directories of documents, in place of one table."""
    has_flat_explanations: ClassVar[bool] = False
    """Whether explanations fit into the columns of a table, and do not need JSON Lines."""

    def __init__(self, model: ModelT, options: BulkOptions, report_notice: NoticeCallback) -> None:
        self.model = model
        self.options = options
        self.report_notice = report_notice

    @abstractmethod
    def open_input(self, source: Source) -> AbstractContextManager[Table]:
        """Open `source`, and find its header row by the task's column names."""

    @abstractmethod
    def create_plan(self, table: Table) -> PredictionPlan:
        """Validate the options, and return the plan for `table`, which must stay open while the plan runs."""

    def find_id_column(self, table: Table) -> str | None:
        """Return the column of `table` whose values the results repeat as their `id`."""
        return None

    def report_table_notes(self, table: Table) -> None:
        for note in table.notes:
            self.report_notice(note)
