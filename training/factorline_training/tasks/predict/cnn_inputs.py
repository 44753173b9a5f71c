"""Prepare a column of text for the CNN."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import IntArray
from factorline.features.encoded_text import CnnTextFeaturizer
from factorline.features.text.sequences import TokenSequences
from factorline.schema import values
from factorline.schema.columns import CodedColumn
from factorline_training.context import TrainingContext
from factorline_training.features.columns import FittedColumn
from factorline_training.features.vocabulary import count_words
from factorline_training.features.words import initialization
from factorline_training.features.words.spec import CnnSpec
from factorline_training.presets import CnnShape, ModelPreset
from factorline_training.tasks.predict.dataset import TableDataset


@dataclass(frozen=True)
class CnnInput:
    """A text column, whose CNN's output is added to a group's first-order terms and vector."""

    group_index: int
    spec: CnnSpec
    texts: TokenSequences
    """Each distinct text once."""
    codes: IntArray
    """For each row, the index in `texts`."""


def fit_cnn_text(name: str, cells: CodedColumn, budget: int) -> FittedColumn:
    """A text that many rows share counts for each, or a short list of titles would have no word that occurs twice."""
    uses = np.bincount(cells.codes + 1, minlength=len(cells.values) + 1)[1:]
    counts = count_words([*cells.values, *(cells.values[code] for code in (uses > 1).nonzero()[0].tolist())])
    words = initialization.select_frequent_words(counts)[:budget]
    return CnnTextFeaturizer(name, words), csr_array(np.ones((len(cells.codes), 1), dtype=np.float32))


def build_cnn_inputs(
    fitted_columns: list[FittedColumn],
    data: TableDataset,
    group_indices: dict[str, int],
    preset: ModelPreset,
    context: TrainingContext,
) -> list[CnnInput]:
    """Return the input of each column that a CNN encodes. `group_indices` maps a column to its group."""
    shape = preset.cnn or CnnShape()
    settings = context.settings
    cnn_inputs = []
    for featurizer, _ in fitted_columns:
        if not isinstance(featurizer, CnnTextFeaturizer):
            continue
        cells = data.columns[featurizer.column]
        texts = initialization.encode_sequences(featurizer.scanner, [*map(values.format_cell, cells.values), ""])
        vector_file = context.side_tables.get("vectors")
        given_vectors = initialization.read_given_vectors(vector_file, featurizer.words, [], context.progress)
        word_vectors = initialization.create_word_vectors(
            featurizer.words, texts, given_vectors, settings.seed, shape.word_dimensions
        )
        spec = CnnSpec(word_vectors, settings.filters or shape.filter_count, shape.hidden_size)
        cnn_inputs.append(CnnInput(group_indices[featurizer.column], spec, texts, cells.codes % len(texts)))
    return cnn_inputs
