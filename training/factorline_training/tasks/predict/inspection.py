"""What the predict task reads from its files, for `factorline inspect`."""

import numpy as np

from factorline.io.table import Table
from factorline_training.context import TrainingContext
from factorline_training.features.columns import fit_column
from factorline_training.tasks.base import DataSummary
from factorline_training.tasks.predict.dataset import open_dataset
from factorline_training.tasks.predict.design import choose_column_types
from factorline_training.tasks.predict.target import choose_target, describe_integer_target, describe_target


def inspect_data(tables: list[Table], side_tables: dict[str, Table], context: TrainingContext) -> DataSummary:
    roles: dict[Table, dict[str, str]] = {}
    with open_dataset(context) as data:
        target, truth = choose_target(data.target, data.columns[data.target], context.settings, None)
        data.keep_rows(~np.isnan(truth))
        types = choose_column_types(data, context.settings)
        for name, column_type in types.items():
            if column_type in ("number", "date", "vector", "sparse"):  # The types that a cell can be wrong for.
                fit_column(name, column_type, data.columns[name], context.settings.time_format)
    input_types = {name: column_type for name, column_type in types.items() if column_type != "ignore"}
    for table in tables:
        roles[table] = {
            table.find_column(name) or "": column_type
            for name, column_type in (input_types | {data.target: "target"}).items()
        }
    for role, table in side_tables.items():
        roles[table] = {
            name: input_types.get(f"{role[:-1]}.{name}", input_types.get(name, "unused")) for name in table.columns
        }
    counts = {
        "rows": len(data.source_indices),
        "rows_without_target": int(np.isnan(truth).sum()),
        "inputs": len(input_types),
    }
    if target.is_binary:
        context.progress.report_notice(f"The model will give {describe_target(target)} (--positive).")
        counts["yes"] = int(np.nansum(truth))
    elif target.classes:
        context.progress.report_notice(f"The model will give {describe_target(target)}.")
        counts["classes"] = len(target.classes)
    for notice in describe_integer_target(target, truth, context.settings):
        context.progress.report_notice(notice)
    return DataSummary(counts, roles)
