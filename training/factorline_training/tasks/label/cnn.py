"""The labelling models `deep-in-cnn` and `tagspace`: the text CNN on one side, and a label's id on the other."""

from dataclasses import dataclass

import numpy as np

from factorline.arrays import EMPTY_INDICES, IntArray
from factorline.features.text.lexicon import Lexicon
from factorline.features.text.mentions import NameIndex
from factorline.features.text.names import build_name_index, list_label_names
from factorline.features.text.scanner import TextScanner
from factorline.features.text.tokens import tokenize_text
from factorline.retrieval.index import VectorIndex
from factorline.tasks.label.scorer import InteractionWeights, TextScorer
from factorline_training.context import TrainingContext
from factorline_training.features.words import initialization
from factorline_training.features.words.spec import MAX_WORD_COUNT, WORD_DIMENSIONS, CnnSpec
from factorline_training.presets import LABELLING, apply_preset, choose_preset
from factorline_training.specs import Examples, ModelSpec, TextExamples, TrainedRanker
from factorline_training.tasks.label.cnn_spec import create_cnn_spec
from factorline_training.tasks.label.corpus import count_corpus_words
from factorline_training.tasks.label.dataset import LabelDataset
from factorline_training.tasks.label.documents import mask_accepted_targets, weight_targets

_DEFAULT_DIMENSIONS = 200
_BYTES_PER_WORD = 4 * 4 * WORD_DIMENSIONS
"""A word's vector, its gradient and Adam's two moments."""
_SCANNER_CACHE_SIZE = 2_000_000


@dataclass(frozen=True)
class CnnModel:
    lexicon: Lexicon
    names: NameIndex

    @classmethod
    def prepare_training(
        cls, context: TrainingContext, dataset: LabelDataset, held_out_rows: list[IntArray]
    ) -> tuple["CnnModel", Examples | TextExamples, list[ModelSpec]]:
        """Return the model's vocabulary, the examples, and a spec for each array of `held_out_rows`.

        The labels' initial vectors are trained without the first array, which is the validation rows.
        """
        settings = context.settings
        progress = context.progress
        progress.report_stage(0.05, "Finding the words")
        word_counts = count_corpus_words(dataset.texts)
        label_names = list_label_names(dataset.catalog)
        max_word_count = min(MAX_WORD_COUNT, settings.memory_mb * 2**20 // _BYTES_PER_WORD)
        words = initialization.select_frequent_words(word_counts, max_word_count)
        model = cls(Lexicon(words, [], EMPTY_INDICES), build_name_index(label_names, word_counts))
        scanner = TextScanner(model.lexicon.build_word_index(), {}, {}, {}, _SCANNER_CACHE_SIZE)
        sequences = initialization.encode_sequences(scanner, dataset.texts)
        del scanner  # Frees its cache.

        progress.report_stage(0.1, "Starting the vectors of words and labels")
        name_words = [tokenize_text(" ".join(names)) for names in label_names]
        all_name_words = [word for label_words in name_words for word in label_words]
        vector_file = context.side_tables.get("vectors")
        given_vectors = initialization.read_given_vectors(vector_file, words, all_name_words, progress)
        word_vectors = initialization.create_word_vectors(words, sequences, given_vectors, settings.seed)
        preset = choose_preset(settings, LABELLING)
        assert preset.cnn
        cnn = CnnSpec(word_vectors, settings.filters or preset.cnn.filter_count, preset.cnn.hidden_size)
        dimensions = settings.dimensions or _DEFAULT_DIMENSIONS
        training_rows = [np.delete(np.arange(len(sequences)), rows) for rows in held_out_rows]
        if given_vectors:
            label_vectors = initialization.average_name_vectors(name_words, given_vectors, dimensions, settings.seed)
        else:
            training_truth = dataset.truth[training_rows[0]]
            label_vectors = initialization.train_label_vectors(training_truth, dimensions, settings.seed)

        targets = mask_accepted_targets(weight_targets(dataset.truth), dataset.partial_labels)
        examples = TextExamples(sequences, targets, dataset.partial_labels)
        specs = [
            create_cnn_spec(examples, cnn, label_vectors, dataset.listed_mask, rows, validation_rows, settings)
            for rows, validation_rows in zip(training_rows, held_out_rows, strict=True)
        ]
        return model, examples, [apply_preset(spec, preset, settings) for spec in specs]

    @property
    def feature_count(self) -> int:
        return len(self.lexicon.words)

    def build_scorer(self, spec: ModelSpec, trained: TrainedRanker) -> TextScorer:
        assert trained.cnn
        index = VectorIndex.from_vectors(trained.vectors, trained.biases)
        interaction = InteractionWeights(trained.temperature, trained.sparse_weights)
        return TextScorer(
            self.lexicon,
            self.names,
            trained.cnn,
            index,
            interaction,
            cold_start_parameters=trained.cold_start_parameters,
        )
