"""The `label` task: rank labels for a document."""

from __future__ import annotations

from contextlib import ExitStack
from typing import TYPE_CHECKING

from factorline.artifacts.directory import VersionDirectory
from factorline.io.table import Source, Table
from factorline.settings import ReaderOptions
from factorline.tasks.label.report import LabelReport
from factorline_training.context import TrainingContext
from factorline_training.tasks.base import Candidate, DataSummary, Task

if TYPE_CHECKING:
    from factorline.tasks.label.labeller import Labeller
    from factorline_training.tasks.label.dataset import LabelDataset


class LabelTask(Task["LabelDataset"]):
    side_table_roles = frozenset({"labels", "vectors"})

    def read_dataset(self, context: TrainingContext, resources: ExitStack) -> LabelDataset:
        from factorline_training.tasks.label.dataset import read_dataset

        return read_dataset(context)

    def fit_candidate(self, dataset: LabelDataset, context: TrainingContext, version: VersionDirectory) -> Candidate:
        from factorline_training.tasks.label.selection import fit_candidate

        return fit_candidate(dataset, context, version)

    def evaluate_model(self, model: Labeller, test: Source, options: ReaderOptions) -> LabelReport:
        from factorline_training.tasks.label.evaluate import evaluate_labeller

        return evaluate_labeller(model, test, options)

    def format_report(self, report: LabelReport) -> str:
        from factorline_training.tasks.label.summary import format_report

        return format_report(report)

    def inspect_data(self, tables: list[Table], side_tables: dict[str, Table], context: TrainingContext) -> DataSummary:
        from factorline_training.tasks.label.inspection import inspect_data

        return inspect_data(tables, side_tables, context)
