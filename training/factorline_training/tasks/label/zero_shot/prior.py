"""A scorer made from labels' names, synonyms and descriptions. Nothing in it is fitted to the user's texts.

The weights were fitted once, on 136 sentences of job postings with their ESCO skills.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import EMPTY_INDICES, FloatArray, IntArray, iterate_batches
from factorline.artifacts.directory import VersionDirectory
from factorline.artifacts.disk import compute_checksum
from factorline.encoders.embedding_bag import QuantizedEmbedding
from factorline.encoders.pretrained.encoder import ENCODER_FILES
from factorline.errors import InputError
from factorline.features.text.lexicon import Lexicon
from factorline.features.text.mentions import SIGNALS
from factorline.features.text.names import build_label_text, build_name_index, list_label_names
from factorline.retrieval.index import VectorIndex
from factorline.schema.label_entry import LabelEntry
from factorline.scoring.calibration import KNOTS, Calibration
from factorline.tasks.label.scorer import InteractionWeights
from factorline.tasks.label.zero_shot import CosineWeights, ZeroShotScorer
from factorline_training.context import TrainingContext
from factorline_training.evaluation.split import hash_texts
from factorline_training.features.vocabulary import count_words
from factorline_training.pretrained.preparation import write_encoder
from factorline_training.sparse import compute_row_norms
from factorline_training.tasks.label.corpus import build_corpus
from factorline_training.tasks.label.documents import build_label_matrix
from factorline_training.tasks.label.relations import list_broader_pairs

PRIOR_THRESHOLD = 0.25
_COSINE_WEIGHTS = CosineWeights(text=4.5, window=11.5)
_BAG_WEIGHT = 8.0
_MENTION_WEIGHTS = {"share": 2.3, "alone": 1.5, "density": 2.0}
_LOG_NAME_LENGTH_WEIGHT = -0.55
"""A label with a short name is usually a general one, and applies more often."""
_DEFAULT_NAME_LENGTH = 4
"""The word count that is assumed for a label without a name."""
_BAG_DIMENSIONS = 512
_PRETRAINED_CURVE = (0.6, 13.0)
"""The slope of the log odds, and the score at which the probability is 0.5."""
_BAG_CURVE = (0.95, 6.0)
_CACHE_COMPONENT = "described"


@dataclass(frozen=True)
class LabelVectorCache:
    """The labels' vectors before any example, stored so that a retraining encodes only the labels that changed."""

    keys: IntArray
    vectors: FloatArray


def build_prior_scorer(
    context: TrainingContext, version: VersionDirectory, catalog: Sequence[LabelEntry]
) -> ZeroShotScorer:
    """Return the scorer of `catalog` before any example. A pretrained encoder, if any, is written to `version`."""
    label_names = list_label_names(catalog)
    texts = list(map(build_label_text, label_names, catalog))
    if sum(map(bool, texts)) < 2:
        raise InputError("With no examples, the label file needs at least two labels with a name or a description.")
    signal_weights = np.array([_MENTION_WEIGHTS.get(signal, 0) for signal in SIGNALS], dtype=np.float32)
    mention_weights = np.tile(signal_weights, (len(texts), 1))
    empty_index = VectorIndex.from_vectors(np.zeros((0, 1), dtype=np.float32), np.zeros(0, dtype=np.float32))
    broader_pairs = list_broader_pairs(catalog)
    if context.settings.preset == "accurate":
        word_counts = count_words(texts)
        lexicon = Lexicon([word for word, _ in word_counts.most_common()], [], EMPTY_INDICES)
        ones = np.ones(lexicon.size, dtype=np.float32)
        table = QuantizedEmbedding(np.zeros((lexicon.size, 0), dtype=np.int8), ones, ones)
        names = build_name_index(label_names, word_counts, broader_pairs=broader_pairs)
        scorer = ZeroShotScorer(lexicon, names, table, empty_index, InteractionWeights(0.0, mention_weights))
        scorer.pretrained = write_encoder(version, context.settings, texts, context.progress)[0]
        scorer.weights = _COSINE_WEIGHTS
        vectors = _encode_labels_with_cache(context, version, scorer, texts)
    else:
        feature_budget = context.settings.memory_mb * 2**20 // (4 * _BAG_DIMENSIONS)
        truth = build_label_matrix([[entry.id] for entry in catalog], {})
        report_progress = context.progress.create_span(0.05, 0.4, "Finding text features")
        corpus, _ = build_corpus(texts, truth, catalog, feature_budget, report_progress)
        composition = corpus.vocabulary.compute_weighted_composition(corpus.frequencies, len(texts))
        table = _build_random_projection(composition, context.settings.seed)
        interaction = InteractionWeights(_BAG_WEIGHT, mention_weights)
        names = corpus.names
        if broader_pairs:
            names = build_name_index(label_names, count_words(texts), broader_pairs=broader_pairs)
        scorer = ZeroShotScorer(corpus.vocabulary.lexicon, names, table, empty_index, interaction)
        vectors = _encode_labels(context, scorer, texts)
    name_lengths = [max(len(names[0].split()), 1) if names else _DEFAULT_NAME_LENGTH for names in label_names]
    biases = _LOG_NAME_LENGTH_WEIGHT * np.log(name_lengths)
    scorer.index = VectorIndex.from_vectors(vectors, biases.astype(np.float32))
    return scorer


def build_prior_calibration(scorer: ZeroShotScorer) -> Calibration:
    """Return a logistic function of the raw score. Unlike a trained model's, these scores compare across texts."""
    slope, midpoint = _PRETRAINED_CURVE if scorer.pretrained else _BAG_CURVE
    slopes = np.full(len(KNOTS) - 1, slope)
    # The first query feature is a quarter of the reference score, which the pieces have subtracted.
    feature_weights = np.array([4 * slope, 0, 0, 0])
    feature_limits = np.array([100.0, 0, 0, 0])
    return Calibration(slopes, feature_weights, np.array([-slope * midpoint]), -feature_limits, feature_limits)


def _encode_labels(context: TrainingContext, scorer: ZeroShotScorer, texts: Sequence[str]) -> FloatArray:
    report_progress = context.progress.create_span(0.05, 0.8, "Reading the labels")
    batch_vectors = []
    for batch in iterate_batches(texts, 1024, 400_000):
        batch_vectors.append(scorer.encode_labels(texts[batch]).astype(np.float32))
        report_progress(batch.stop / len(texts))
    return np.concatenate(batch_vectors)


def _encode_labels_with_cache(
    context: TrainingContext, version: VersionDirectory, scorer: ZeroShotScorer, texts: Sequence[str]
) -> FloatArray:
    """Reuse the active version's vector of each of `texts` that is unchanged, and store all in `version`."""
    encoder_checksums = " ".join(compute_checksum(version.path / name) for name in ENCODER_FILES)
    keys = hash_texts([f"{encoder_checksums} {text}" for text in texts])
    vectors_by_key = {}
    if context.active and context.active.version_directory.has_component(_CACHE_COMPONENT):
        cache = context.active.version_directory.read_component(_CACHE_COMPONENT, LabelVectorCache)
        vectors_by_key = dict(zip(cache.keys.tolist(), cache.vectors, strict=True))
    new_texts = {key: text for key, text in zip(keys.tolist(), texts, strict=True) if key not in vectors_by_key}
    if new_texts:
        new_vectors = _encode_labels(context, scorer, list(new_texts.values())).astype(np.float16)
        vectors_by_key |= zip(new_texts, new_vectors, strict=True)
    vectors = np.array([vectors_by_key[key] for key in keys.tolist()])
    version.write_component(_CACHE_COMPONENT, LabelVectorCache(keys, vectors))
    return vectors.astype(np.float32)


def _build_random_projection(composition: csr_array, seed: int) -> QuantizedEmbedding:
    """With a random direction for each feature, the cosine of two sums is close to that of the two TF-IDF bags."""
    signs = np.random.default_rng(seed).integers(0, 2, (composition.shape[1], _BAG_DIMENSIONS), dtype=np.int8) * 2 - 1
    vectors = composition @ signs.astype(np.float32)
    scales = np.abs(vectors).max(axis=1) / 127
    vectors /= np.maximum(scales, 1e-20)[:, None]
    rows = np.round(vectors, out=vectors).astype(np.int8)
    return QuantizedEmbedding(rows, scales / np.float32(_BAG_DIMENSIONS**0.5), compute_row_norms(composition))
