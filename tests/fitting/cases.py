"""Small specs with their examples, which together have every part of every neural model."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, eye_array, hstack, random_array

from factorline.features.text.sequences import TokenSequences
from factorline.scoring.network import split_by_group
from factorline_training.coordination.messages import Notice, ProgressUpdate
from factorline_training.features.words.spec import CnnSpec
from factorline_training.neural.trainer import Trainer
from factorline_training.neural.worker import RequestHandler
from factorline_training.specs import (
    Batch,
    EmbeddingSpec,
    GroupSpec,
    ModelSpec,
    RowExamples,
    Schedule,
    TextColumn,
    TextExamples,
)
from factorline_training.tasks.label.documents import DocumentExamples
from factorline_training.tasks.recommend.histories import HistoryExamples

ROW_COUNT = 600
FEATURE_COUNT = 90
DIMENSIONS = 16


def create_matrix(row_count, column_count, entries_per_row, seed):
    density = entries_per_row / column_count
    return random_array((row_count, column_count), density=density, format="csr", dtype=np.float32, rng=seed)


def create_spec(targets, **fields):
    counts = np.bincount(targets.indices, minlength=targets.shape[1]).astype(np.float32)
    defaults = {
        "counts": counts,
        "eligible": np.ones(len(counts), dtype=bool),
        "signal_weights": np.full(3, 0.4, dtype=np.float32),
        "rows": np.arange(ROW_COUNT),
        "validation_rows": np.arange(20),
        "dimensions": DIMENSIONS,
        "schedule": Schedule(2, 50, 1.0, 6.0),
        "seed": 0,
        "device": "cpu",
    }
    return ModelSpec(**defaults | fields)


def create_partial_labels(label_count):
    partial_labels = create_matrix(ROW_COUNT, label_count, 0.3, seed=5)
    partial_labels.data = np.where(partial_labels.data > 0.5, 1, -1).astype(np.float32)
    return partial_labels


def create_labeller(label_count, **fields):
    targets = create_matrix(ROW_COUNT, label_count, 9, seed=1)
    mentions = create_matrix(ROW_COUNT, label_count, 5, seed=2) + targets
    signals = np.random.default_rng(0).random((mentions.nnz, 3)).astype(np.float16)
    bags = create_matrix(ROW_COUNT, FEATURE_COUNT, 6, seed=3)
    documents = DocumentExamples({"text": bags}, targets, mentions.indptr, mentions.indices, signals)
    parts = create_matrix(FEATURE_COUNT, FEATURE_COUNT, 3, seed=4)
    spec = create_spec(
        targets,
        tables={
            "text": EmbeddingSpec(FEATURE_COUNT, 0.1, 0.3, parts, 0.5),
            "labels": EmbeddingSpec(label_count, 0.4, 1.0),
        },
        query_groups=[GroupSpec("text", "bag", "text", dropout=0.3)],
        candidate_groups=[GroupSpec("id", "ids", "labels"), GroupSpec("name", "bag", "text", weight=0.3)],
        candidate_features={
            "id": csr_array((np.ones(label_count, np.float32), np.arange(label_count), np.arange(label_count + 1))),
            "name": create_matrix(label_count, FEATURE_COUNT, 2, seed=6),
        },
        **fields,
    )
    return spec, documents


def create_labeller_with_partial_labels():
    spec, documents = create_labeller(4000)
    return spec, documents.add_partial_labels(create_partial_labels(4000))


def create_pretrained_labeller():
    """The second model of the accurate preset: dense groups, a table without parts, and no mentions."""
    spec, documents = create_labeller(40)
    random = np.random.default_rng(0)
    features = {
        "text": random.standard_normal((ROW_COUNT, DIMENSIONS), np.float32),
        "clusters": documents.features["text"],
    }
    spec = replace(
        spec,
        tables={"labels": spec.tables["labels"], "clusters": EmbeddingSpec(FEATURE_COUNT, 0.5, 0.1)},
        query_groups=[
            GroupSpec("text", "dense", "labels", dropout=0.2),
            GroupSpec("clusters", "bag", "clusters", dropout=0.3),
        ],
        candidate_groups=[GroupSpec("id", "ids", "labels"), GroupSpec("name", "dense", "labels", weight=0.1)],
        candidate_features=spec.candidate_features | {"name": random.standard_normal((40, DIMENSIONS), np.float32)},
    )
    return spec, replace(documents, features=features, mention_indptr=np.zeros_like(documents.mention_indptr))


def create_recommender(item_count):
    size = item_count + 10
    histories = create_matrix(ROW_COUNT, item_count, 9, seed=1)
    attributes = hstack([csr_array(histories.shape, dtype=np.float32), create_matrix(ROW_COUNT, 10, 2, seed=2)], "csr")
    parts = eye_array(size, format="csr", dtype=np.float32) + create_matrix(size, size, 1, seed=3)
    spec = create_spec(
        histories,
        tables={"all": EmbeddingSpec(size, 2.5, 1.5, parts, 0.06)},
        query_groups=[GroupSpec("user", "bag", "all")],
        candidate_groups=[GroupSpec("item", "bag", "all")],
        candidate_features={"item": eye_array(item_count, size, format="csr", dtype=np.float32)},
        signal_weights=np.zeros(0, dtype=np.float32),
    )
    return spec, HistoryExamples(histories, histories.sqrt(), attributes, histories)


def create_cnn_parts(cnn, label_vectors):
    """Return the fields of a `ModelSpec` that has `cnn` on the query side and a label's id on the other."""
    return {
        "query_groups": [GroupSpec("text", "cnn", cnns=("text",))],
        "candidate_groups": [GroupSpec("id", "ids", "labels")],
        "tables": {"labels": EmbeddingSpec(len(label_vectors), 0.0, 1.0, initial_vectors=label_vectors)},
        "cnns": {"text": cnn},
        "normalizes_vectors": False,
    }


def create_cnn_labeller(hidden_size, objective):
    random = np.random.default_rng(0)
    targets = create_matrix(ROW_COUNT, 40, 3, seed=1)
    tokens = random.integers(1, FEATURE_COUNT, (ROW_COUNT, 20), dtype=np.int32)
    tokens[:, [0, -1]] = 0
    words = random.standard_normal((FEATURE_COUNT, 16), dtype=np.float32)
    words[0] = 0
    label_vectors = 0.1 * random.standard_normal((40, DIMENSIONS), dtype=np.float32)
    spec = create_spec(targets, objective=objective, **create_cnn_parts(CnnSpec(words, 32, hidden_size), label_vectors))
    sequences = TokenSequences(tokens.ravel(), np.arange(ROW_COUNT + 1) * 20)
    return spec, TextExamples(sequences, targets, create_partial_labels(40))


def create_weighted_labeller():
    """Two query groups, of which the second has a layer, and a weight for each pair of groups."""
    spec, documents = create_labeller(40, interaction="weighted", non_negative=True)
    query_groups = [*spec.query_groups, GroupSpec("title", "bag", "text", weight=0.5, layer="layer")]
    features = {**documents.features, "title": create_matrix(ROW_COUNT, FEATURE_COUNT, 2, seed=7)}
    return replace(spec, query_groups=query_groups), replace(documents, features=features)


def create_row_model(interaction, objective, has_cnn=True):
    """A table model of three groups. The first has a layer, and the last a text CNN if `has_cnn` is set."""
    random = np.random.default_rng(0)
    features = random_array((60, 12), density=0.3, format="csr", dtype=np.float32, rng=0)
    texts = TokenSequences(random.integers(9, size=50, dtype=np.int32), np.arange(6) * 10)
    cnns = {"text": CnnSpec(random.random((9, 4), dtype=np.float32), 6, 5)} if has_cnn else {}
    output_width = 3 if objective == "softmax" else 1
    spec = ModelSpec(
        query_groups=[
            GroupSpec("first", "bag", "features", layer="layer"),
            GroupSpec("second", "bag", "features"),
            GroupSpec("third", "bag", "features", cnns=tuple(cnns)),
        ],
        tables={"features": EmbeddingSpec(12, 0.1, 0.5)},
        cnns=cnns,
        dimensions=4,
        interaction=interaction,
        activation="relu",
        non_negative=True,
        objective=objective,
        output_width=output_width,
        rows=np.arange(48),
        validation_rows=np.arange(48, 60),
        schedule=Schedule(4, 16, 1.0, decays=False),
        seed=0,
        device="cpu",
    )
    examples = RowExamples(
        split_by_group(features, np.arange(12) % 3, 3),
        np.arange(60, dtype=np.float32) % max(output_width, 2),
        {name: TextColumn(texts, np.arange(60) % 5) for name in cnns},
    )
    return spec, examples


class PlantedExamples:
    """Query i has feature i % 30 among noise, and candidate i % 30 is its true one."""

    def __init__(self, candidate_count):
        answers = np.arange(ROW_COUNT) % 30
        self.features = (0.2 * create_matrix(ROW_COUNT, 30, 9, seed=3) + csr_array(np.eye(30)[answers])).astype(
            np.float32
        )
        self.targets = csr_array(np.eye(30, candidate_count, dtype=np.float32)[answers])

    def get_batch(self, rows, random):
        no_pairs = np.zeros(0, dtype=int)
        return Batch({"x": self.features[rows]}, self.targets[rows], no_pairs, no_pairs, np.zeros((0, 1), np.float32))


def create_planted_ranker(candidate_count):
    parts = 0.1 * create_matrix(30, 30, 9, seed=4) + eye_array(30, format="csr", dtype=np.float32)
    spec = ModelSpec(
        tables={"x": EmbeddingSpec(30, 0.1, 0.3, parts), "ids": EmbeddingSpec(candidate_count, 0.4, 1.0)},
        query_groups=[GroupSpec("x", "bag", "x")],
        candidate_groups=[GroupSpec("id", "ids", "ids")],
        candidate_features={"id": eye_array(candidate_count, format="csr", dtype=np.float32)},
        counts=np.ones(candidate_count, np.float32),
        eligible=np.ones(candidate_count, bool),
        signal_weights=np.zeros(1, np.float32),
        rows=np.arange(500),
        validation_rows=np.arange(500, ROW_COUNT),
        dimensions=32,
        schedule=Schedule(4, 50, 1.0, 8.0),
        seed=0,
        device="cpu",
    )
    return spec, PlantedExamples(candidate_count)


def create_planted_cnn(hidden_size=24, objective="binary", negatives="uniform"):
    """Text i holds word 1 + i % 6 among noise, and has label i % 6. A seventh label has no examples."""
    random = np.random.default_rng(0)
    labels = np.arange(360) % 6
    tokens = random.integers(7, 30, (360, 8), dtype=np.int32)
    tokens[:, [0, -1]] = 0
    tokens[:, 3] = 1 + labels
    words = random.standard_normal((30, 16), dtype=np.float32) * (np.arange(30) > 0)[:, None]
    spec = ModelSpec(
        **create_cnn_parts(CnnSpec(words, 32, hidden_size), 0.1 * random.standard_normal((7, 8), dtype=np.float32)),
        counts=np.array([50] * 6 + [0], np.float32),
        eligible=np.ones(7, bool),
        signal_weights=np.ones(1, np.float32),
        rows=np.arange(300),
        validation_rows=np.arange(300, 360),
        dimensions=8,
        schedule=Schedule(6, 16, 5.0),
        seed=0,
        device="cpu",
        objective=objective,
        negatives=negatives,
    )
    targets = csr_array(np.eye(7, dtype=np.float32)[labels])
    return spec, TextExamples(TokenSequences(tokens.ravel(), np.arange(361) * 8), targets)


def train_model(spec, examples, report_notice=print):
    """Return a trainer that has run all epochs of `spec`."""
    trainer = Trainer(spec, examples, lambda fraction: None, report_notice)
    for epoch_index in range(spec.schedule.epochs):
        trainer.run_epoch(epoch_index, spec.schedule.temperature)
    return trainer


class InProcessClient:
    """A `TrainerClient` without a child process, so that a test can patch the models."""

    def __init__(self, checkpoint_directory=None):
        self.checkpoint_directory = checkpoint_directory
        self.notices = []
        self.progress_fractions = []
        self.handler = RequestHandler(self.record_update)

    def record_update(self, update):
        match update:
            case Notice(text):
                self.notices.append(text)
            case ProgressUpdate(fraction):
                self.progress_fractions.append(fraction)

    def run_request(self, request, report_progress=None):
        return self.handler.handle_request(request)

    def submit_request(self, request):
        self.run_request(request)
