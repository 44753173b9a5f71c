"""Score every row of a table."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from factorline.io.result_layout import Batch, ResultLayout
from factorline.io.table import Source, Table, open_table
from factorline.tasks.file_predictor import FilePredictor, PredictionPlan
from factorline.tasks.predict.input_notes import InputNotes

if TYPE_CHECKING:
    from factorline.tasks.predict.predictor import Predictor  # noqa: F401  # Used in the base class's type argument.


class TableFilePredictor(FilePredictor["Predictor"]):
    has_flat_explanations = True

    def open_input(self, source: Source) -> AbstractContextManager[Table]:
        return open_table(source, self.options.reader_options, self.model.columns)

    def create_plan(self, table: Table) -> PredictionPlan:
        """The batches are already results, because an invalid cell's error needs its line number in `table`."""
        options = self.options
        options.reject_unsupported("scoring a table", "explain")
        self.report_table_notes(table)
        notes = InputNotes()

        def score_batches() -> Iterator[Batch]:
            yield from self.model.score_batches(table, options.reader_options, notes, options.explain)
            for notice in notes.describe_inputs():
                self.report_notice(notice)

        contribution_names = self.model.list_explained_columns() if options.explain else []
        layout = ResultLayout("score", self.model.target.classes, contribution_names)
        return PredictionPlan(layout, score_batches(), lambda results: (results, list(notes.ignored)), can_fork=False)
