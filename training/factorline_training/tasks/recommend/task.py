"""The `recommend` task: rank items for a user."""

from __future__ import annotations

from contextlib import ExitStack
from typing import TYPE_CHECKING

from factorline.artifacts.directory import VersionDirectory
from factorline.io.table import Source, Table
from factorline.settings import ReaderOptions
from factorline.tasks.recommend.report import RecommendReport
from factorline_training.context import TrainingContext
from factorline_training.tasks.base import Candidate, DataSummary, Task

if TYPE_CHECKING:
    from factorline.tasks.recommend.recommender import Recommender
    from factorline_training.tasks.recommend.dataset import RecommendDataset


class RecommendTask(Task["RecommendDataset"]):
    side_table_roles = frozenset({"items", "users"})

    def read_dataset(self, context: TrainingContext, resources: ExitStack) -> RecommendDataset:
        from factorline_training.tasks.recommend.dataset import read_dataset

        return read_dataset(context)

    def fit_candidate(
        self, dataset: RecommendDataset, context: TrainingContext, version: VersionDirectory
    ) -> Candidate:
        from factorline_training.tasks.recommend.pipeline import fit_candidate

        return fit_candidate(dataset, context, version)

    def evaluate_model(self, model: Recommender, test: Source, options: ReaderOptions) -> RecommendReport:
        from factorline_training.tasks.recommend.evaluate import evaluate_recommender

        return evaluate_recommender(model, test, options)

    def evaluate_with_seen_items(self, model: Recommender, test: Source, options: ReaderOptions) -> RecommendReport:
        from factorline_training.tasks.recommend.evaluate import evaluate_recommender

        return evaluate_recommender(model, test, options, include_seen=True)

    def format_report(self, report: RecommendReport) -> str:
        from factorline_training.tasks.recommend.summary import format_report

        return format_report(report)

    def inspect_data(self, tables: list[Table], side_tables: dict[str, Table], context: TrainingContext) -> DataSummary:
        from factorline_training.tasks.recommend.inspection import inspect_data

        return inspect_data(tables, side_tables, context)
