"""The default `ModelSpec` of a recommender, and the hyperparameters that follow from the size of the data."""

import math

import numpy as np
from scipy.sparse import block_array, csr_array, diags_array, eye_array

from factorline.arrays import FloatArray, IntArray
from factorline.settings import Settings
from factorline_training.presets import RECOMMENDING, apply_preset, choose_preset
from factorline_training.specs import EmbeddingSpec, GroupSpec, ModelSpec, Schedule
from factorline_training.tasks.recommend.dataset import RecommendDataset
from factorline_training.tasks.recommend.histories import HistoryExamples
from factorline_training.tasks.recommend.interactions import InteractionData

_LARGE_CATALOG_SIZE = 5000
"""Above this, an epoch costs more and the similarity term matters more, so training takes fewer and larger steps."""
_ATTRIBUTE_GROUP_WEIGHT = 0.3
MIN_USERS_FOR_ID_VECTOR = 3
"""An id vector fitted to fewer users memorises their histories. Such an item is encoded by its attributes alone."""


def _normalize_per_user(matrix: csr_array, values: FloatArray) -> csr_array:
    """Return `matrix` with `values` divided by the square root of their row's length, and scaled to a mean of 1."""
    row_lengths = np.diff(matrix.indptr)
    weights = values / np.sqrt(row_lengths).repeat(row_lengths)
    weights /= weights.mean() if len(weights) else 1
    return csr_array((weights.astype(np.float32), matrix.indices, matrix.indptr), matrix.shape)


def choose_dimensions(item_count: int) -> int:
    if 500 < item_count <= _LARGE_CATALOG_SIZE:
        return 128
    return 256 if _LARGE_CATALOG_SIZE < item_count <= 50_000 else 64


def choose_schedule(settings: Settings, user_count: int, item_count: int, pair_count: int) -> Schedule:
    """The temperature is constant, and grows with the sparsity of the log: the information in one pair."""
    batch_size = min(max(user_count // 12, 8), 512)
    max_epochs = 12 if item_count > _LARGE_CATALOG_SIZE else 20
    epochs = settings.epochs or min(max(11_500_000 // pair_count, 2), max_epochs)
    temperature = min(max(2.45 * math.log(item_count * user_count / pair_count), 5.0), 16.0)
    return Schedule(epochs, batch_size, settings.learning_rate, temperature, True)


def _build_composition(dataset: RecommendDataset, interactions: InteractionData, rows: IntArray) -> csr_array:
    """Return the matrix that composes each row of the embedding from trained parameters.

    An item's row is its id vector plus its attributes' vectors. An attribute that no trained item or no user of
    `rows` has gets no parameter.
    """
    item_features = dataset.items.features
    has_id_vector = interactions.item_counts >= MIN_USERS_FOR_ID_VECTOR
    item_attributes = diags_array((item_features.T @ interactions.item_counts > 0).astype(np.float32))
    user_attributes = diags_array((dataset.users.features[rows].sum(axis=0) > 0).astype(np.float32))
    blocks = [
        [diags_array(has_id_vector.astype(np.float32)), item_features @ item_attributes, None],
        [None, item_attributes, None],
        [None, None, user_attributes],
    ]
    composition = block_array(blocks, format="csr", dtype=np.float32)
    composition.eliminate_zeros()
    return composition


def build_training_spec(
    dataset: RecommendDataset, interactions: InteractionData, validation: csr_array, settings: Settings
) -> tuple[ModelSpec, HistoryExamples]:
    """Equation 8 with one embedding. An item is its id plus its attributes, in a history and as a candidate alike.

    The embedding's rows are the items, then the items' attributes, then the users' attributes. `validation` has the
    held-out pairs, as users by items.
    """
    history_weights = interactions.history_weights
    item_features = dataset.items.features
    user_features = dataset.users.features
    user_count, item_count = history_weights.shape
    rows = np.diff(history_weights.indptr).nonzero()[0]
    composition = _build_composition(dataset, interactions, rows)
    embedding_size = composition.shape[0]
    columns = user_features.indices + (embedding_size - user_features.shape[1])
    attributes = csr_array((user_features.data, columns, user_features.indptr), (user_count, embedding_size))
    rate = 2.0 if item_count > _LARGE_CATALOG_SIZE else 1.5
    candidate_groups = [GroupSpec("item", "bag", "all")]
    candidate_features: dict[str, csr_array | FloatArray] = {
        "item": eye_array(item_count, embedding_size, format="csr", dtype=np.float32)
    }
    preset = choose_preset(settings, RECOMMENDING)
    if preset.interaction == "weighted" and item_features.nnz:
        # An item's vector includes its attributes. As a group of their own too, they get a weight of their own.
        candidate_groups.append(GroupSpec("attributes", "bag", "all", weight=_ATTRIBUTE_GROUP_WEIGHT))
        shifted_arrays = (item_features.data, item_features.indices + item_count, item_features.indptr)
        candidate_features["attributes"] = csr_array(shifted_arrays, (item_count, embedding_size), dtype=np.float32)
    spec = ModelSpec(
        tables={
            "all": EmbeddingSpec(embedding_size, start_length=2.5, rate=rate, parts=composition, part_dropout=0.06)
        },
        query_groups=[GroupSpec("user", "bag", "all")],
        candidate_groups=candidate_groups,
        candidate_features=candidate_features,
        counts=interactions.item_counts.astype(np.float32),
        eligible=interactions.item_counts > 0,
        signal_weights=np.zeros(0, dtype=np.float32),
        rows=rows,
        validation_rows=dataset.validation_users[np.diff(validation.indptr)[dataset.validation_users] > 0],
        dimensions=settings.dimensions or choose_dimensions(item_count),
        schedule=choose_schedule(settings, user_count, item_count, len(dataset.pairs.users)),
        seed=settings.seed,
        device=settings.device,
    )
    examples = HistoryExamples(
        history_weights=history_weights,
        loss_weights=_normalize_per_user(history_weights, interactions.trend_weights),
        attributes=attributes,
        validation=_normalize_per_user(validation, validation.data),
    )
    return apply_preset(spec, preset, settings), examples
