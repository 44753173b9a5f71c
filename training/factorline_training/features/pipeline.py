"""Fit a feature pipeline on columns of any type."""

from collections.abc import Mapping, Sequence
from typing import Any

from scipy.sparse import csr_array, hstack

from factorline.features.pipeline import FeaturePipeline
from factorline.schema.columns import CodedColumn
from factorline.schema.inference import infer_schema
from factorline_training.features.bag_of_words import fit_bag_of_words
from factorline_training.features.columns import FittedColumn, fit_column

_MAX_VOCABULARY_SIZE = 50_000
"""The number of words and bigrams of one text column."""


def fit_pipeline(
    columns: Mapping[str, Sequence[Any] | CodedColumn],
    column_types: Mapping[str, str] | None = None,
    time_format: str | None = None,
) -> tuple[FeaturePipeline, csr_array]:
    """Return a pipeline fitted on `columns`, and the float32 matrix of the rows by its features.

    Args:
        columns: For each column, one cell per row: a string, a JSON value, or None for a blank.
        column_types: Types that override inference, by column name in any letter case. Other names are skipped.
        time_format: The user's `strptime` format for dates, if any.

    Raises:
        CellError: A cell does not have its column's type.
    """
    coded_columns = {
        name: cells if isinstance(cells, CodedColumn) else CodedColumn.from_cells(cells)
        for name, cells in columns.items()
    }
    fitted_columns: list[FittedColumn] = []
    for name, column in infer_schema(coded_columns, column_types, time_format).columns.items():
        if column.type == "text":
            fitted_columns.append(fit_bag_of_words(name, coded_columns[name], _MAX_VOCABULARY_SIZE))
        else:
            fitted_columns += fit_column(name, column.type, coded_columns[name], time_format)
    pipeline = FeaturePipeline([featurizer for featurizer, _ in fitted_columns])
    if not fitted_columns:
        row_count = max((len(cells.codes) for cells in coded_columns.values()), default=0)
        return pipeline, csr_array((row_count, 0), dtype="float32")
    matrix = hstack([block for _, block in fitted_columns], "csr")
    matrix.sort_indices()
    return pipeline, matrix
