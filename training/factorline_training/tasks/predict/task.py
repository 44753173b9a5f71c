"""The `predict` task: predict one column of a table from the others."""

from __future__ import annotations

from contextlib import ExitStack
from typing import TYPE_CHECKING

from factorline.artifacts.directory import VersionDirectory
from factorline.io.table import Source, Table
from factorline.settings import ReaderOptions
from factorline.tasks.predict.report import PredictReport
from factorline_training.context import TrainingContext
from factorline_training.tasks.base import Candidate, DataSummary, Task

if TYPE_CHECKING:
    from factorline.tasks.predict.predictor import Predictor
    from factorline_training.tasks.predict.dataset import TableDataset


class PredictTask(Task[tuple["TableDataset", ExitStack]]):
    side_table_roles = frozenset({"items", "users", "vectors"})

    def read_dataset(self, context: TrainingContext, resources: ExitStack) -> tuple[TableDataset, ExitStack]:
        from factorline_training.presets import TABLES, choose_preset
        from factorline_training.tasks.predict.dataset import open_dataset

        if not choose_preset(context.settings, TABLES).is_neural:
            context.trainer.terminate_process()
        open_files = resources.enter_context(ExitStack())
        return open_files.enter_context(open_dataset(context)), open_files

    def fit_candidate(
        self, dataset: tuple[TableDataset, ExitStack], context: TrainingContext, version: VersionDirectory
    ) -> Candidate:
        from factorline_training.tasks.predict.pipeline import fit_candidate

        data, open_files = dataset
        return fit_candidate(data, open_files, context, version)

    def evaluate_model(self, model: Predictor, test: Source, options: ReaderOptions) -> PredictReport:
        from factorline_training.tasks.predict.evaluate import evaluate_predictor

        return evaluate_predictor(model, test, options)

    def format_report(self, report: PredictReport) -> str:
        from factorline_training.tasks.predict.summary import format_report

        return format_report(report)

    def inspect_data(self, tables: list[Table], side_tables: dict[str, Table], context: TrainingContext) -> DataSummary:
        from factorline_training.tasks.predict.inspection import inspect_data

        return inspect_data(tables, side_tables, context)
