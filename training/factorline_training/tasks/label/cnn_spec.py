"""The default `ModelSpec` of the CNN labellers, whose schedule follows from the size of the data."""

import math

import numpy as np

from factorline.arrays import BoolArray, FloatArray, IntArray
from factorline.features.text.mentions import SIGNALS
from factorline.settings import Settings
from factorline_training.features.words.spec import CnnSpec
from factorline_training.specs import EmbeddingSpec, GroupSpec, ModelSpec, Schedule, TextExamples


def create_cnn_spec(
    examples: TextExamples,
    cnn: CnnSpec,
    label_vectors: FloatArray,
    is_listed: BoolArray,
    rows: IntArray,
    validation_rows: IntArray,
    settings: Settings,
) -> ModelSpec:
    """`label_vectors` are the labels' initial vectors, and `is_listed` marks the labels of the label file."""
    label_count, dimensions = label_vectors.shape
    counts = np.bincount(examples.targets[rows].indices, minlength=label_count).astype(np.float32)
    document_count = len(examples.sequences)
    batch_size = 2 ** min(max(round(math.log2(document_count / 100)), 4), 10)
    epochs = settings.epochs or (10 if document_count < 30_000 else 8 if document_count < 400_000 else 6)
    initial_vectors = label_vectors * np.float32(dimensions**-0.5)
    return ModelSpec(
        query_groups=[GroupSpec("text", "cnn", cnns=("text",))],
        candidate_groups=[GroupSpec("id", "ids", "labels")],
        tables={"labels": EmbeddingSpec(label_count, start_length=0.0, rate=1.0, initial_vectors=initial_vectors)},
        cnns={"text": cnn},
        dimensions=dimensions,
        normalizes_vectors=False,
        counts=counts,
        eligible=is_listed | (counts > 0),
        signal_weights=np.array([name == "phrase" for name in SIGNALS], dtype=np.float32),
        rows=rows,
        validation_rows=validation_rows,
        schedule=Schedule(epochs, batch_size, settings.learning_rate),
        seed=settings.seed,
        device=settings.device,
    )
