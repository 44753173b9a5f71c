"""The `accurate` preset: embed the items' texts with a pretrained encoder."""

import numpy as np

from factorline.arrays import IntArray
from factorline.artifacts.directory import VersionDirectory
from factorline.encoders.dense import DenseEncoder
from factorline.encoders.pretrained.encoder import PretrainedEncoder
from factorline.encoders.pretrained.text_embedding import TextEmbedding
from factorline.tasks.recommend.item_embeddings import ItemEmbeddings
from factorline_training.context import TrainingContext
from factorline_training.pretrained.preparation import FineTuningDataset, write_encoder
from factorline_training.progress import ProgressReporter
from factorline_training.tasks.recommend.assemble import TunedWeights
from factorline_training.tasks.recommend.interactions import InteractionData

_MAX_AXIS_COUNT = 128
_MAX_USER_COUNT = 50_000
_SAMPLE_SIZE = 50_000


def fit_item_embeddings(
    texts: list[str], interactions: InteractionData, context: TrainingContext, version: VersionDirectory
) -> ItemEmbeddings | None:
    """Write the encoder into `version` and return the items' embeddings with zero weights, or None without texts.

    Args:
        texts: Each item's text, which may be empty.
        interactions: Without the validation pairs. Fine-tuning learns to predict an item's users from its text.
        context: The settings and the progress reporter.
        version: The draft.
    """
    items_with_text = np.flatnonzero([bool(text) for text in texts])
    if len(items_with_text) < 2:
        context.progress.report_notice(
            "The accurate preset reads the items' texts, and no column of --items holds any: same as fast."
        )
        return None

    non_empty_texts = [texts[item] for item in items_with_text.tolist()]
    fine_tuning_dataset = _create_fine_tuning_dataset(texts, items_with_text, interactions)
    encoder, _ = write_encoder(
        version, context.settings, non_empty_texts, context.progress, fine_tuning_dataset, context.trainer
    )
    context.progress.report_stage(0.3, f"Reading the texts of {len(non_empty_texts):,} items")
    encoded = encoder.encode(non_empty_texts)

    center = encoded.mean(axis=0)
    sample = encoded[:: 1 + len(encoded) // _SAMPLE_SIZE] - center
    _, ascending_axes = np.linalg.eigh(sample.T @ sample)
    axes = np.ascontiguousarray(ascending_axes[:, ::-1][:, :_MAX_AXIS_COUNT])
    projection = DenseEncoder(center, axes)
    vectors = np.zeros((len(texts), axes.shape[1]), dtype=np.float32)
    vectors[items_with_text] = projection.encode(encoded)
    return ItemEmbeddings(TextEmbedding(encoder, projection), vectors)


def drop_unused_embeddings(
    embeddings: ItemEmbeddings, weights: TunedWeights, version: VersionDirectory, progress: ProgressReporter
) -> ItemEmbeddings | None:
    """Return `embeddings`, or None after removing the encoder from `version` if both of their `weights` are zero."""
    if weights.known_embedding_weight or weights.cold_embedding_weight:
        return embeddings
    PretrainedEncoder.remove_from_draft(version)
    progress.report_notice(
        "The pretrained encoder did not improve the ranking of validation pairs, so the version goes without."
    )
    return None


def _create_fine_tuning_dataset(
    texts: list[str], items_with_text: IntArray, interactions: InteractionData
) -> FineTuningDataset:
    """Each item's targets are its users among the `_MAX_USER_COUNT` with the longest histories."""
    histories = interactions.history_weights
    users = np.sort(np.argsort(-np.diff(histories.indptr), kind="stable")[:_MAX_USER_COUNT])
    item_users = histories[users].T.tocsr()
    items = items_with_text[np.diff(item_users.indptr)[items_with_text] > 0]
    return FineTuningDataset([texts[item] for item in items.tolist()], item_users[items].sign(), "softmax")
