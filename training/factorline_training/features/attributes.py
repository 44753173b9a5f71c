"""Fit a feature pipeline of IDF-weighted binary features on a table of items or users."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, count
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import EMPTY_INDICES, IntArray, find_run_offsets
from factorline.features.attributes import BinFeaturizer, IdfWeighting, TermFeaturizer
from factorline.features.featurizers import CategoryFeaturizer, Featurizer, SetFeaturizer, VocabularyFeaturizer
from factorline.features.pipeline import FeaturePipeline
from factorline.io.side_table import SideTable
from factorline.schema.columns import CodedColumn
from factorline.schema.inference import infer_schema
from factorline.schema.record import MULTI_VALUED_TYPES, Column, Schema
from factorline.settings import Settings

Cells = Sequence[str | None]

_QUANTILE_BIN_COUNT = 10
_MAX_EXACT_BIN_COUNT = 30
_BIN_SAMPLE_SIZE = 5000
_BIGRAM_WEIGHT = 0.5
_UNUSED_DECLARED_TYPES = ("vector", "sparse")
"""Binary features cannot represent their amounts. Inferred ones may be lists of codes, and are encoded like sets."""


def infer_attribute_schema(table: SideTable, settings: Settings) -> Schema:
    """Return the schema of the columns of `table` that become attributes.

    An ambiguous order of day and month is no error here, because it affects only the bins of the date.
    """
    column_types = {
        name: "ignore" if column_type in _UNUSED_DECLARED_TYPES else column_type
        for name, column_type in (settings.column_types or {}).items()
    }
    columns = {name: CodedColumn.from_cells(cells) for name, cells in table.columns.items()}
    return infer_schema(columns, column_types, settings.time_format, strict=False)


def describe_attribute_schema(role: str, schema: Schema) -> str:
    """Return a note that lists the columns of the `role` table by type."""
    column_types = dict.fromkeys(column.type for column in schema.columns.values())
    groups = [
        f"{column_type}: {', '.join(map(repr, schema.list_columns(column_type)))}" for column_type in column_types
    ]
    return f"The {role} table has {'; '.join(groups) or 'only ids'}."


def fit_attribute_pipeline(
    schema: Schema, columns: Mapping[str, Cells], row_indices: IntArray, row_count: int, max_feature_count: int
) -> tuple[FeaturePipeline, csr_array]:
    """Return a pipeline with the features that at least two rows share, and the matrix of the rows by those.

    Args:
        schema: The columns to encode.
        columns: Their cells. An invalid number or date counts as a blank.
        row_indices: For each cell of a column, its row in the matrix.
        row_count: The number of rows of the matrix.
        max_feature_count: Only this many of the most frequent features are selected.
    """
    featurizers = _create_featurizers(schema, columns)
    # Each key gets a candidate id when it first occurs, in one sequence for all featurizers.
    next_candidate_id = count().__next__
    candidate_ids: list[dict[Any, int]] = [defaultdict(next_candidate_id) for _ in featurizers]
    featurizer_indices = {
        name: index for index, featurizer in enumerate(featurizers) for name in featurizer.input_columns
    }
    entry_keys = [EMPTY_INDICES]
    for name in schema.columns:
        featurizer = featurizers[featurizer_indices[name]]
        get_candidate_id = candidate_ids[featurizer_indices[name]].__getitem__
        ids_by_cell = {
            cell: list(map(get_candidate_id, _extract_keys(featurizer, cell))) for cell in dict.fromkeys(columns[name])
        }
        id_lists = list(map(ids_by_cell.__getitem__, columns[name]))
        entry_rows = row_indices.astype(np.int64).repeat(list(map(len, id_lists)))
        entry_keys.append(entry_rows << 32 | np.fromiter(chain.from_iterable(id_lists), np.int64))
    sorted_keys = np.sort(np.concatenate(entry_keys))  # Much faster than `np.unique`, which hashes.
    entry_rows, entry_ids = np.divmod(sorted_keys[find_run_offsets(sorted_keys)[:-1]], 1 << 32)

    frequencies = np.bincount(entry_ids, minlength=next_candidate_id())
    feature_count = min(max_feature_count, int(np.count_nonzero(frequencies > 1)))
    selected_ids = np.sort(np.argsort(-frequencies, kind="stable")[:feature_count])
    output_indices = np.full(len(frequencies), -1)
    output_indices[selected_ids] = np.arange(feature_count)
    weights = np.log(1 + len(row_indices) / frequencies[selected_ids])

    fitted_featurizers = []
    input_to_output: list[int] = []
    for featurizer, ids_by_key in zip(featurizers, candidate_ids, strict=True):
        key_outputs = output_indices[np.fromiter(ids_by_key.values(), np.int64)].tolist()
        outputs_by_key = {key: output for key, output in zip(ids_by_key, key_outputs, strict=True) if output >= 0}
        if isinstance(featurizer, TermFeaturizer):
            weights[[output for term, output in outputs_by_key.items() if " " in term[:-1]]] *= _BIGRAM_WEIGHT
        if isinstance(featurizer, VocabularyFeaturizer):
            featurizer = replace(featurizer, values=list(outputs_by_key))
            outputs_by_key = dict(enumerate(outputs_by_key.values()))
        fitted_featurizers.append(featurizer)
        input_to_output += [outputs_by_key.get(index, -1) for index in range(featurizer.size)]
    weighting = IdfWeighting(np.array(input_to_output, dtype=np.int32), weights.astype(np.float32))
    matrix = weighting.build_matrix(entry_rows, output_indices[entry_ids], row_count)
    return FeaturePipeline(fitted_featurizers, weighting=weighting), matrix


def _create_featurizers(schema: Schema, columns: Mapping[str, Cells]) -> list[Featurizer]:
    """Return featurizers with empty vocabularies: one for each column, but a single one for all text columns."""
    text_columns = schema.list_columns("text")
    featurizers: list[Featurizer] = []
    for name, column in schema.columns.items():
        if column.type in ("number", "date"):
            featurizers.append(_fit_bins(name, column, columns[name]))
        elif column.type in MULTI_VALUED_TYPES:
            featurizers.append(SetFeaturizer(name, [], column.separator, column_type=column.type))
        elif column.type != "text":
            featurizers.append(CategoryFeaturizer(name, [], is_id=column.type == "id"))
        elif name == text_columns[0]:
            featurizers.append(TermFeaturizer(name, [], text_columns[1:]))
    return featurizers


def _fit_bins(name: str, column: Column, cells: Cells) -> BinFeaturizer:
    """Each distinct value of `cells` gets a bin if there are few. Otherwise the bins are deciles."""
    date_formats = list(column.date_formats) if column.type == "date" else None
    featurizer = BinFeaturizer(name, [], column.decimal_mark, date_formats)
    parsed_cells = []
    for cell in cells[:: 1 + len(cells) // _BIN_SAMPLE_SIZE]:
        with suppress(ValueError):
            parsed_cells.append(featurizer.parse_quantity(cell))
    quantities = np.array(parsed_cells)
    quantities = quantities[np.isfinite(quantities)]
    distinct_values = np.unique(quantities)
    if len(distinct_values) <= _MAX_EXACT_BIN_COUNT:
        return replace(featurizer, edges=distinct_values[1:].tolist())
    quantiles = np.quantile(quantities, np.arange(1, _QUANTILE_BIN_COUNT) / _QUANTILE_BIN_COUNT)
    return replace(featurizer, edges=np.unique(quantiles).tolist())


def _extract_keys(featurizer: Featurizer, cell: str | None) -> Sequence[str | int]:
    """Return the vocabulary keys of `cell`, or the index of its bin."""
    if isinstance(featurizer, VocabularyFeaturizer):
        return featurizer.extract_keys(cell)
    try:
        return featurizer.encode(cell, [])[0]
    except ValueError:
        return []
