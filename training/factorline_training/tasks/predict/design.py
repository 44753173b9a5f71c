"""Build the design matrix of a table: choose column types, fit their featurizers, and add crosses."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array, hstack

from factorline.arrays import IntArray
from factorline.errors import InputError
from factorline.features.featurizers import CategoryFeaturizer, DateFeaturizer, PiecewiseLinearFeaturizer
from factorline.features.pipeline import FeaturePipeline
from factorline.io.scan import quote_values
from factorline.schema.record import normalize_column_name
from factorline.settings import Settings
from factorline_training.features.bag_of_words import fit_bag_of_words
from factorline_training.features.columns import FittedColumn, fit_column
from factorline_training.features.crosses import MAX_CROSS_COUNT, find_crosses
from factorline_training.tasks.predict.cnn_inputs import fit_cnn_text
from factorline_training.tasks.predict.column_types import choose_column_type
from factorline_training.tasks.predict.dataset import TableDataset
from factorline_training.tasks.predict.target_data import TargetData
from factorline_training.tasks.predict.text_features import fit_stacked_text, has_distinct_texts

_BYTES_PER_WORD = 2048
_MAX_CROSS_SEARCHES = 10
_MAX_FEATURES_PER_REPEATED_TEXT = 16


@dataclass(frozen=True)
class DesignMatrix:
    features: FeaturePipeline
    x: csr_array

    @property
    def featurizer_indices(self) -> IntArray:
        """For each feature, the index of its featurizer or cross."""
        return np.arange(len(self.features.offsets) - 1).repeat(np.diff(self.features.offsets))

    @property
    def id_featurizer_indices(self) -> list[int]:
        """The featurizers of id columns, excluding those of side tables."""
        side_columns = {name for side_table in self.features.side_tables for name in side_table.columns}
        return [
            index
            for index, featurizer in enumerate(self.features.featurizers)
            if isinstance(featurizer, CategoryFeaturizer) and featurizer.is_id and featurizer.column not in side_columns
        ]

    @property
    def cross_names(self) -> list[list[str]]:
        """The two column names of each cross, for the report."""
        names = [
            f"{featurizer.column} ({featurizer.part})" if isinstance(featurizer, DateFeaturizer) else featurizer.column
            for featurizer in self.features.featurizers
        ]
        return [[names[first], names[second]] for first, second in self.features.crosses]


def resolve_column(name: str, columns: list[str], setting: str) -> str:
    """Return the one of `columns` that `name` refers to, or raise an InputError that names `setting`."""
    if name in columns:
        return name
    for column in columns:
        if normalize_column_name(column) == normalize_column_name(name):
            return column
    raise InputError(
        f"The setting {setting} names the column {name!r}, but the inputs are {quote_values(columns, 30)}."
    )


def choose_column_types(data: TableDataset, settings: Settings) -> dict[str, str]:
    """Return the type of each input column of `data`: the one that `settings` declares, or else the inferred one."""
    names = [name for name in data.columns if name != data.target]
    declared_types: dict[str, str] = {}
    for name, column_type in (settings.column_types or {}).items():
        declared_types[resolve_column(name, names, "column_types")] = column_type
    if settings.id_column:
        declared_types.setdefault(resolve_column(settings.id_column, names, "id_column"), "ignore")
    for name in settings.text_columns or ():
        declared_types.setdefault(resolve_column(name, names, "text_columns"), "text")
    key_columns = data.key_columns.values()
    return {
        name: declared_types.get(name)
        or choose_column_type(name, data.columns[name], name in key_columns, settings.time_format)
        for name in names
    }


def fit_columns(
    data: TableDataset, column_types: dict[str, str], cnn_columns: set[str], settings: Settings, target: TargetData
) -> list[FittedColumn]:
    """Fit the featurizers of each column in `column_types`. The text columns in `cnn_columns` are encoded by a CNN."""
    is_default_model = _is_default_model(settings)
    text_column_count = max(list(column_types.values()).count("text"), 1)
    max_vocabulary_size = (settings.memory_mb << 20) // (_BYTES_PER_WORD * text_column_count)
    input_columns = set(data.input_columns)
    fitted_columns: list[FittedColumn] = []
    for name, column_type in column_types.items():
        cells = data.columns[name]
        if name in cnn_columns:
            fitted_columns.append(fit_cnn_text(name, cells, max_vocabulary_size))
        elif column_type == "text" and is_default_model and has_distinct_texts(data, name):
            fitted_columns.append(fit_stacked_text(name, cells, max_vocabulary_size, target))
        elif column_type == "text":
            max_features = _MAX_FEATURES_PER_REPEATED_TEXT if is_default_model else None
            fitted_columns.append(fit_bag_of_words(name, cells, max_vocabulary_size, max_features))
        elif column_type != "ignore":
            parts = fit_column(name, column_type, cells, settings.time_format)
            # A side table's date, such as a birth or release date, keeps only its time: its weekday is noise.
            fitted_columns += parts if name in input_columns else parts[:1]
    return fitted_columns


def build_design_matrix(
    fitted_columns: list[FittedColumn], data: TableDataset, settings: Settings, target: TargetData
) -> DesignMatrix:
    """Concatenate the matrices of `fitted_columns` and, for the default model, the crosses that predict `target`."""
    featurizers = [featurizer for featurizer, _ in fitted_columns]
    blocks = [block for _, block in fitted_columns]
    sizes = [featurizer.size for featurizer in featurizers]
    codes = {
        index: block.indices[block.indptr[:-1]]
        for index, (featurizer, block) in enumerate(fitted_columns)
        if _is_default_model(settings) and isinstance(featurizer, CategoryFeaturizer | PiecewiseLinearFeaturizer)
    }
    crosses = _select_crosses(codes, sizes, target)

    row_count = len(target.y)
    ones = np.ones(row_count, dtype=np.float32)
    indptr = np.arange(row_count + 1, dtype=np.int32)
    for first, second in crosses:
        indices = codes[first] * sizes[second] + codes[second]
        blocks.append(csr_array((ones, indices, indptr), shape=(row_count, sizes[first] * sizes[second])))
    x = hstack(blocks, "csr")
    x.sort_indices()

    used_columns = {featurizer.column for featurizer in featurizers}
    side_tables = [
        replace(table, columns={name: cells for name, cells in table.columns.items() if name in used_columns})
        for table in data.side_tables
    ]
    return DesignMatrix(FeaturePipeline(featurizers, crosses, side_tables), x)


def _select_crosses(codes: dict[int, IntArray], sizes: list[int], target: TargetData) -> list[tuple[int, int]]:
    """Run `find_crosses` on the training rows. For classes, take the crosses that most of the largest ones select."""
    training_mask = ~target.validation
    training_codes = {index: row_codes[training_mask] for index, row_codes in codes.items()}
    outputs = sorted(target.split_outputs(), key=lambda output: -output.y.sum())[:_MAX_CROSS_SEARCHES]
    votes = Counter(
        cross for output in outputs for cross in find_crosses(training_codes, sizes, output.y[training_mask])
    )
    return [cross for cross, _ in votes.most_common(MAX_CROSS_COUNT)]


def _is_default_model(settings: Settings) -> bool:
    """Only the default model gets stacked text features and crosses. A named model is exactly the paper's."""
    return not (settings.model or settings.groups or settings.encoders or settings.interaction)
