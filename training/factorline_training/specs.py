"""The specification of a neural model, the examples that it is fitted to, and the trained result.

These are plain data that cross the pipe to the fitting process, so this module imports neither torch nor FAISS.
`factorline_training.presets` derives the parts of a specification from a user's settings.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import BoolArray, FloatArray, IntArray
from factorline.encoders.cnn import CnnEncoder, ColdStartParameters
from factorline.encoders.embedding_bag import QuantizedEmbedding
from factorline.encoders.layer import GroupLayer
from factorline.features.text.sequences import TokenSequences
from factorline.scoring.query import QueryCombiner
from factorline.tasks.report import GroupPairWeight
from factorline_training.features.words.spec import CnnSpec


@dataclass(frozen=True)
class EmbeddingSpec:
    """A trainable embedding table. Groups that name the same table share it."""

    size: int
    start_length: float
    """The expected norm of a randomly initialized row."""
    rate: float
    """Multiplies the schedule's learning rate."""
    parts: csr_array | None = None
    """Features by rows, if a feature is a weighted sum of rows, as a word is of itself and its n-grams."""
    part_dropout: float = 0.0
    initial_vectors: FloatArray | None = None
    """Replaces the random initialization of the candidates of a CNN ranker."""


@dataclass(frozen=True)
class GroupSpec:
    """One or more columns that an encoder turns into one vector."""

    name: str
    encoder: str
    """How the features are pooled: `bag`, `ids`, `dense`, `cnn` or `pretrained`."""
    table: str = ""
    """The key in `ModelSpec.tables`, for `bag` and `ids`."""
    weight: float = 1.0
    dropout: float = 0.0
    layer: str | None = None
    """The kind of a registered `GroupLayer` that transforms the pooled vector."""
    cnns: tuple[str, ...] = ()
    """The keys in `ModelSpec.cnns` of the text CNNs whose outputs the group's vector includes."""


@dataclass(frozen=True)
class Schedule:
    """The length of a training, and how its learning rate and softmax temperature change."""

    epochs: int
    """The maximum. Validation may stop the training sooner."""
    batch_size: float
    """An epoch has `ceil(row count / batch_size)` steps of equal size, so this need not be an integer."""
    rate: float
    temperature: float = 1.0
    """Of the first epoch. Validation tunes it for the later ones, unless `steady` is set."""
    steady: bool = False
    decays: bool = True
    """Whether the learning rate falls linearly to zero over `epochs`."""
    warmup_share: float = 0.0
    """The share of all steps over which the learning rate first rises linearly."""


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """Groups, their encoders, an interaction and an objective: every neural model of every task.

    A model with `candidate_groups` ranks candidates for a query. One without gives `output_width` scores per row.
    """

    query_groups: list[GroupSpec]
    candidate_groups: list[GroupSpec] = field(default_factory=list)
    tables: dict[str, EmbeddingSpec] = field(default_factory=dict)
    cnns: dict[str, CnnSpec] = field(default_factory=dict)
    pretrained_directory: Path | None = None
    """The Hugging Face model of the encoder `pretrained`."""
    dimensions: int

    interaction: str = "dot"
    """A key of `factorline.scoring.interactions.INTERACTIONS`."""
    activation: str = "linear"
    non_negative: bool = False
    """Whether the pair weights of the interaction `weighted` are kept at 0 or more."""
    normalizes_vectors: bool = True
    """Whether a ranker scales both sides to unit length, which makes their dot product a cosine."""

    objective: str = "softmax"
    """For a ranker `softmax` or `binary`; otherwise `squared`, `logistic`, or `softmax` over the outputs."""
    negatives: str = "uniform"
    """The noise distribution of the objective `binary`: `uniform` or `empirical`."""
    output_width: int = 1

    candidate_features: dict[str, csr_array | FloatArray] = field(default_factory=dict)
    """For each of `candidate_groups`, one row per candidate."""
    counts: FloatArray = field(default_factory=lambda: np.zeros(0, dtype=np.float32))
    """The number of training rows of each candidate. Candidates with none are not trained."""
    eligible: BoolArray = field(default_factory=lambda: np.zeros(0, dtype=bool))
    """The candidates that may be returned. The others occur only in held-out rows, and are ranked last."""
    signal_weights: FloatArray = field(default_factory=lambda: np.zeros(0, dtype=np.float32))
    """The initial weight of each sparse signal of a pair."""
    uses_signals: bool = True
    """If false, the score is the interaction plus the candidate's bias, and every signal's weight is 0."""

    rows: IntArray
    """The indices of the examples to train on."""
    validation_rows: IntArray
    schedule: Schedule
    seed: int
    device: str


@dataclass(frozen=True)
class Batch:
    """Some queries of a ranker. The matrices are queries by candidates."""

    features: dict[str, csr_array | FloatArray]
    """For each group of the query side."""
    targets: csr_array
    """The true candidates, with their weights in the loss."""
    pair_queries: IntArray
    pair_candidates: IntArray
    signals: FloatArray
    """The inputs of the sparse term, one row for each entry of `pair_queries` and `pair_candidates`."""
    excluded_candidates: csr_array | None = None
    """Candidates that are part of the query, and so are neither true nor false."""
    partial_labels: csr_array | None = None
    """1 for true and -1 for false, for queries whose other candidates are unlabelled."""


class Examples(Protocol):
    """The examples of a ranker whose encoders read embedding tables."""

    def get_batch(self, rows: IntArray, random: np.random.Generator | None) -> Batch:
        """Return the batch of `rows`. It is for validation if `random` is None."""


@dataclass(frozen=True)
class TextExamples:
    """The examples of a CNN ranker, which are loaded onto the device whole. The matrices are as in `Batch`."""

    sequences: TokenSequences
    targets: csr_array
    partial_labels: csr_array | None = None


@dataclass(frozen=True)
class TextColumn:
    """The input of one CNN of a row model."""

    texts: TokenSequences
    """Each distinct text once."""
    codes: IntArray
    """For each row, the index in `texts`."""


@dataclass(frozen=True)
class RowExamples:
    """The examples of a model without candidates."""

    grouped_features: csr_array
    """Row `r * group count + g` holds the features of group `g` in example `r`."""
    targets: FloatArray
    """A number, 0 or 1, or a class index, by the objective."""
    texts: dict[str, TextColumn] = field(default_factory=dict)
    """For each of `ModelSpec.cnns`."""


@dataclass(frozen=True)
class FineTuningExamples:
    """The examples on which the pretrained encoder is fine-tuned."""

    texts: list[str]
    targets: csr_array | FloatArray
    """Texts by candidates for the objective `softmax`; a number for each text for `squared` and `logistic`."""


@dataclass(frozen=True)
class ListExamples:
    """The examples of a second stage: lists of candidates, as in `coordination.reranking.CandidateLists`."""

    features: FloatArray
    targets: FloatArray
    is_padding: BoolArray
    means: FloatArray
    deviations: FloatArray
    min_features: FloatArray
    max_features: FloatArray
    """These four have one value for each feature."""


TrainingExamples = Examples | TextExamples | RowExamples | FineTuningExamples | ListExamples


@dataclass(frozen=True)
class TrainedRanker:
    """The parameters of a trained model with candidates, in the form that is served."""

    tables: dict[str, QuantizedEmbedding]
    """The embedding tables of the query side."""
    vectors: FloatArray
    """One for each candidate, to be indexed."""
    biases: FloatArray
    sparse_weights: FloatArray
    """Candidates by signals."""
    temperature: float
    device: str
    cnn: CnnEncoder | None = None
    cold_start_parameters: ColdStartParameters | None = None
    combiner: QueryCombiner = field(default_factory=QueryCombiner)
    """Turns the vectors of the query groups into the vector that searches `vectors`."""
    pair_weights: FloatArray | None = None
    """Query groups by candidate groups, for the interaction `weighted`. They are already folded into `vectors`."""

    def list_pair_weights(self, spec: ModelSpec) -> list[GroupPairWeight]:
        """Return `pair_weights` for the report, with the group names of the `spec` that was trained."""
        assert self.pair_weights is not None
        return [
            {"groups": [query_group.name, candidate_group.name], "weight": float(weight)}
            for query_group, weights in zip(spec.query_groups, self.pair_weights, strict=True)
            for candidate_group, weight in zip(spec.candidate_groups, weights, strict=True)
        ]


@dataclass(frozen=True)
class TrainedRowModel:
    """The parameters of a trained model without candidates, as `factorline.scoring.network.Network` serves them."""

    table: FloatArray
    weights: dict[str, list[object]]
    layers: dict[int, GroupLayer]
    """By group index."""
    cnns: list[CnnEncoder]
    """In the order of `ModelSpec.cnns`."""
    device: str
