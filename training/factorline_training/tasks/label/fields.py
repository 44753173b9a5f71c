"""Fit the query groups of a labeller's text fields and feature columns.

The joined text stays the first group, and the others add to it:

- Each text field has a table of its own for its frequent words, so a word can mean different things in two fields.
- A short field, such as a title, is also embedded with the joined text's table, where longer fields outweigh it.
- The feature columns share one table.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import FloatArray, IntArray
from factorline.errors import InputError
from factorline.features.pipeline import FeaturePipeline
from factorline.schema.columns import CellError
from factorline.schema.record import Record, normalize_column_name
from factorline.settings import Settings
from factorline.tasks.label.documents import TEXT_KEY
from factorline.tasks.label.fields import TEXT_TABLE, FeatureSelection, FieldEncoder, FieldFeaturizer, FieldGroup
from factorline_training.features.pipeline import fit_pipeline
from factorline_training.specs import EmbeddingSpec, GroupSpec, ModelSpec, TrainedRanker
from factorline_training.tasks.label.corpus import Corpus, build_text_bags
from factorline_training.tasks.label.dataset import LabelDataset
from factorline_training.tasks.label.defaults import choose_text_dropout

_TEXT_FIELD_WEIGHT = 0.5
_MAX_SHORT_FIELD_SHARE = 1 / 3
"""A field is short if it has at most this share of the joined texts' features."""
_MIN_WORD_DOCUMENT_COUNT = 3
_WORD_BUDGET_SHARE = 0.25
"""The word tables of all fields together may add this share of the joined text's feature budget."""
_WORD_LEARNING_RATE = 0.3
_SMALL_DOCUMENT_COUNT = 5000
"""Fewer documents give few gradient steps, so the word tables, which start at zero, get a higher learning rate."""
_WORD_DROPOUT = 0.3
_FEATURE_GROUP_NAME = "features"
_FEATURE_WEIGHT = 1.0
_FEATURE_LEARNING_RATE = 2.0
_TEXT_FIELD_DROPOUT = 0.25
_FEATURE_DROPOUT = 0.5
"""A feature column that decides the label leaves no gradient for the text, which then learns only when it is dropped.
The number of epochs grows by the inverse of this, so that the text gets as many updates as it would alone."""


@dataclass(frozen=True)
class FittedFields:
    featurizer: FieldFeaturizer
    group_specs: list[GroupSpec]
    table_specs: dict[str, EmbeddingSpec]

    @property
    def dropout(self) -> float:
        """The share of training documents that are presented with only their joined text."""
        return _FEATURE_DROPOUT if self.featurizer.pipeline else _TEXT_FIELD_DROPOUT

    def extend_spec(self, spec: ModelSpec, settings: Settings) -> ModelSpec:
        """Return `spec`, whose query is the joined text, with the field groups after it."""
        schedule = spec.schedule
        if self.featurizer.pipeline and not settings.epochs:
            schedule = replace(schedule, epochs=round(schedule.epochs / _FEATURE_DROPOUT))
        query_groups = spec.query_groups + self.group_specs
        return replace(spec, tables=spec.tables | self.table_specs, query_groups=query_groups, schedule=schedule)

    def build_encoder(self, spec: ModelSpec, trained: TrainedRanker) -> FieldEncoder | None:
        """Return None if `spec` has only the joined text, as in matrix factorization."""
        return FieldEncoder(self.featurizer, trained.tables) if len(spec.query_groups) > 1 else None


def fit_fields(
    dataset: LabelDataset, corpus: Corpus, feature_budget: int, settings: Settings
) -> tuple[FittedFields | None, dict[str, csr_array]]:
    """Return the field groups of `dataset`, or None if it has none, and each group's matrix of documents by features.

    `feature_budget` is the maximum number of rows of the joined text's table.
    """
    if dataset.records is None:
        return None, {}
    builder = _GroupBuilder()
    if len(dataset.schema.text_columns) > 1:
        # A request with only `text` must be read as the joined text, so a column of that name has no group.
        columns = [name for name in dataset.schema.text_columns if normalize_column_name(name) != TEXT_KEY]
        max_word_count = int(_WORD_BUDGET_SHARE * feature_budget / len(columns))
        _add_text_fields(builder, dataset.records, columns, corpus, max_word_count)
    pipeline = _add_feature_columns(builder, dataset, settings) if dataset.schema.feature_columns else None
    if not builder.groups:
        return None, {}
    featurizer = FieldFeaturizer(builder.groups, builder.selections, pipeline)
    return FittedFields(featurizer, builder.group_specs, builder.table_specs), builder.matrices


class _GroupBuilder:
    """Collects the serving side, the training side and the input matrix of each group."""

    def __init__(self) -> None:
        self.groups: list[FieldGroup] = []
        self.selections: dict[str, FeatureSelection] = {}
        self.group_specs: list[GroupSpec] = []
        self.table_specs: dict[str, EmbeddingSpec] = {}
        self.matrices: dict[str, csr_array] = {}

    def add_table(self, selection: FeatureSelection, learning_rate: float) -> str:
        """Add a table with a row for each feature of `selection`, and return its name. Its rows start at zero."""
        name = f"field-table-{len(self.selections)}"
        self.selections[name] = selection
        self.table_specs[name] = EmbeddingSpec(len(selection.indices), start_length=0.0, rate=learning_rate)
        return name

    def add_group(self, group: FieldGroup, matrix: csr_array, dropout: float) -> None:
        """`matrix` has all features of the group's column. The selection of its table, if any, is applied here."""
        selection = self.selections.get(group.table)
        if selection:
            data, indices, indptr = selection.select_features(matrix)
            index_type = matrix.indptr.dtype
            arrays = data, indices.astype(index_type), indptr.astype(index_type)
            matrix = csr_array(arrays, shape=(matrix.shape[0], len(selection.indices)))
        self.groups.append(group)
        self.group_specs.append(GroupSpec(group.name, "bag", group.table, weight=group.weight, dropout=dropout))
        self.matrices[group.name] = matrix


def _add_text_fields(
    builder: _GroupBuilder, records: Sequence[Record], columns: Sequence[str], corpus: Corpus, max_word_count: int
) -> None:
    lexicon = corpus.vocabulary.lexicon
    learning_rate = _WORD_LEARNING_RATE * max(math.sqrt(_SMALL_DOCUMENT_COUNT / len(records)), 1)
    for column in columns:
        bags = build_text_bags(lexicon, [record.get(column) or "" for record in records])
        words = _select_words(bags, lexicon.ngram_offset, max_word_count)
        if len(words):
            # Without IDF weights: a rare word has too few examples to learn a separate meaning in each field.
            table = builder.add_table(FeatureSelection(words, np.ones(len(words), dtype=np.float32)), learning_rate)
            name = f"{column} (text)" if column == _FEATURE_GROUP_NAME else column
            builder.add_group(FieldGroup(name, column, table, _TEXT_FIELD_WEIGHT), bags, _WORD_DROPOUT)
        # Only the documents that have the field are compared, since older files may have had just the joined text.
        filled_count = np.count_nonzero(np.diff(bags.indptr))
        joined_entry_count = filled_count * corpus.frequencies.sum() / len(records)
        if 0 < bags.nnz <= _MAX_SHORT_FIELD_SHARE * joined_entry_count:
            group = FieldGroup(f"{column} (short)", column, TEXT_TABLE, _TEXT_FIELD_WEIGHT)
            builder.add_group(group, bags, choose_text_dropout(int(filled_count), bags.nnz))


def _select_words(bags: csr_array, word_end: int, max_count: int) -> IntArray:
    """Return the sorted indices of the at most `max_count` most frequent words, which are the features < `word_end`."""
    document_counts = np.bincount(bags.indices, minlength=word_end)[:word_end]
    words = np.argsort(-document_counts, kind="stable")[:max_count]
    return np.sort(words[document_counts[words] >= _MIN_WORD_DOCUMENT_COUNT])


def _add_feature_columns(builder: _GroupBuilder, dataset: LabelDataset, settings: Settings) -> FeaturePipeline | None:
    """Return None if no document has a usable feature value."""
    assert dataset.records is not None
    columns = {name: [record.get(name) for record in dataset.records] for name in dataset.schema.feature_columns}
    try:
        pipeline, matrix = fit_pipeline(columns, settings.column_types, settings.time_format)
    except CellError as error:
        document_id = dataset.ids[error.row] if error.row < len(dataset.ids) else None
        document = f"The example with the id {document_id!r}" if document_id else f"Example {error.row + 1:,}"
        raise InputError(f"{document}: {error} Correct it, or choose another --column-type.") from None
    # Blank and unseen values get no row, so a request without feature values scores exactly as its text does.
    blank_features = pipeline.encode_records([{}], {}).indices
    indices = np.setdiff1d(matrix.indices, blank_features).astype(np.int64)
    if not len(indices):
        return None
    weights: FloatArray = np.ones(len(indices), dtype=np.float32)
    table = builder.add_table(FeatureSelection(indices, weights), _FEATURE_LEARNING_RATE)
    builder.add_group(FieldGroup(_FEATURE_GROUP_NAME, None, table, _FEATURE_WEIGHT), matrix, dropout=0.0)
    return pipeline
