"""The `fast` preset: which parts a labelling model has, and how its settings follow from the size of the data."""

import math

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import BoolArray, IntArray
from factorline.features.text.mentions import SIGNALS
from factorline.settings import Settings
from factorline.tasks.label.fields import TEXT_TABLE
from factorline_training.specs import EmbeddingSpec, GroupSpec, ModelSpec, Schedule
from factorline_training.tasks.label.corpus import Corpus
from factorline_training.tasks.label.documents import DocumentExamples

_EPOCHS_BY_DOCUMENT_LIMIT = ((30_000, 7), (100_000, 6), (400_000, 5), (math.inf, 3))


def choose_dimensions(settings: Settings, label_count: int) -> int:
    """Vectors need no more dimensions than there are labels."""
    return settings.dimensions or min(256, 64 * math.ceil(label_count / 64))


def compute_feature_budget(settings: Settings, label_count: int) -> int:
    """Return how many float32 embeddings fit in `settings.memory_mb`."""
    return settings.memory_mb * 2**20 // (4 * choose_dimensions(settings, label_count))


def choose_text_dropout(document_count: int, entry_count: int) -> float:
    """Return the dropout rate of bags with `entry_count` features in all. A long text is redundant, so it gets more."""
    return 1 - min(0.85, (8 * document_count / (entry_count + 1)) ** 0.25)


def _choose_schedule(settings: Settings, document_count: int, label_count: int) -> Schedule:
    min_batch_size = min(max(document_count // 8, 8), 128)
    max_batch_size = 1024 if label_count > 2048 else 512
    batch_size = min(max(document_count // 28, min_batch_size), max_batch_size)
    epochs = settings.epochs or next(count for limit, count in _EPOCHS_BY_DOCUMENT_LIMIT if document_count < limit)
    temperature = min(max(1.3 * math.log(label_count), 4.0), 11.5)
    return Schedule(epochs, batch_size, settings.learning_rate, temperature)


def create_bag_spec(
    corpus: Corpus, examples: DocumentExamples, listed_mask: BoolArray, held_out_rows: IntArray, settings: Settings
) -> ModelSpec:
    """Return equation 8 with the joined text on one side, and a label's id and name on the other.

    `listed_mask` marks the labels of the label file, which may be suggested even without examples.
    """
    bags = examples.features[TEXT_TABLE]
    assert isinstance(bags, csr_array)
    document_count = bags.shape[0]
    label_count = len(listed_mask)
    rows = np.delete(np.arange(document_count), held_out_rows)
    counts = np.bincount(examples.targets[rows].indices, minlength=label_count).astype(np.float32)
    has_examples = counts > 0
    id_features = csr_array((has_examples.astype(np.float32), np.arange(label_count), np.arange(label_count + 1)))
    candidate_features = {"id": id_features}
    candidate_groups = [GroupSpec("id", "ids", "labels")]
    if corpus.label_bags.nnz:
        candidate_features["name"] = corpus.label_bags
        candidate_groups.append(GroupSpec("name", "bag", TEXT_TABLE, weight=0.3))
    frequencies = corpus.frequencies - np.bincount(bags[held_out_rows].indices, minlength=len(corpus.frequencies))
    composition = corpus.vocabulary.compute_weighted_composition(frequencies, len(rows))
    return ModelSpec(
        tables={
            TEXT_TABLE: EmbeddingSpec(
                len(frequencies), start_length=0.1, rate=0.3, parts=composition, part_dropout=0.55
            ),
            "labels": EmbeddingSpec(label_count, start_length=0.4, rate=1.0),
        },
        query_groups=[GroupSpec(TEXT_TABLE, "bag", TEXT_TABLE, dropout=choose_text_dropout(document_count, bags.nnz))],
        candidate_groups=candidate_groups,
        candidate_features=candidate_features,
        counts=counts,
        eligible=listed_mask | has_examples,
        signal_weights=np.full(len(SIGNALS), 0.4, dtype=np.float32),
        rows=rows,
        validation_rows=held_out_rows,
        dimensions=choose_dimensions(settings, label_count),
        schedule=_choose_schedule(settings, document_count, label_count),
        seed=settings.seed,
        device=settings.device,
    )
