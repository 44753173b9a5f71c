"""Build a scorer from the trained vectors, the similarity model and the tuned weights."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array, diags_array, hstack

from factorline.arrays import FloatArray, IntArray
from factorline.artifacts.stored_keys import stored_as
from factorline.features.attributes import compute_attribute_weight
from factorline.retrieval.index import VectorIndex
from factorline.scoring.csr import CsrMatrix
from factorline.scoring.privacy import RareItemIndex
from factorline.scoring.user_knn import UserKnn
from factorline.tasks.recommend.cold_items import compute_cold_vectors, encode_rows
from factorline.tasks.recommend.item_embeddings import ItemEmbeddings
from factorline.tasks.recommend.scorer import ItemScorer, ScoreWeights
from factorline_training.sparse import mask_columns
from factorline_training.specs import TrainedRanker
from factorline_training.tasks.recommend.dataset import RecommendDataset
from factorline_training.tasks.recommend.interactions import InteractionData

_MAX_DISTINCTIVE_ITEM_COUNT = 500


@dataclass(frozen=True)
class TunedWeights:
    """The weights of the score's terms, with the report's keys. The defaults apply with too few validation users."""

    similarity_weight: float = stored_as("link_gain", default=1.0)
    similarity_scale: float = stored_as("link_scale", default=5.0)
    trend_weight: float = stored_as("trend_gain", default=0.0)
    known_content_weight: float = stored_as("known_content_gain", default=1.0)
    cold_content_weight: float = stored_as("cold_content_gain", default=5.0)
    cold_offset: float = -3.0
    """A cold item's bias, relative to the median bias of the known items."""
    known_embedding_weight: float = stored_as("known_meaning_gain", default=0.0)
    cold_embedding_weight: float = stored_as("cold_meaning_gain", default=0.0)


def compute_trend_shift(interactions: InteractionData) -> FloatArray:
    """Return the log ratio of each item's recent popularity to its overall popularity."""
    counts = interactions.item_counts
    return interactions.compute_popularity() - np.log(np.maximum(counts, 0.5) / counts.sum())


class ScorerBuilder:
    """Holds the parts of a scorer that do not depend on the tuned weights."""

    def __init__(
        self,
        trained: TrainedRanker,
        interactions: InteractionData,
        similarity: CsrMatrix | UserKnn,
        item_features: csr_array,
    ) -> None:
        self._trained = trained
        self._interactions = interactions
        self._similarity = similarity
        self._content = CsrMatrix.from_scipy(item_features)
        self._embedding = trained.tables["all"]
        self._warm_mask = interactions.item_counts > 0
        self._rare_items = None
        if isinstance(similarity, CsrMatrix) or interactions.sequences:
            self._rare_items = RareItemIndex.from_histories(interactions.histories)
        cold_items = (~self._warm_mask).nonzero()[0]
        self._index = VectorIndex.from_vectors(trained.vectors, trained.biases)
        cold_vectors = compute_cold_vectors(self._embedding, len(self._warm_mask), item_features[cold_items])
        self._index.vectors[cold_items, :-1] = cold_vectors
        feature_counts = np.bincount(item_features.indices, minlength=item_features.shape[1])
        self._distinctive_mask = feature_counts <= _MAX_DISTINCTIVE_ITEM_COUNT
        self._items_by_attribute = mask_columns(item_features, self._distinctive_mask).T.tocsr()

    def build_scorer(self, tuned: TunedWeights, text_embeddings: ItemEmbeddings | None) -> ItemScorer:
        """Overwrites the biases in the index, which earlier scorers of this builder share.

        An approximate index only shortlists, and keeps its old biases.
        """
        warm_mask = self._warm_mask
        biases = self._trained.biases + tuned.trend_weight * compute_trend_shift(self._interactions)
        cold_bias = float(np.median(biases[warm_mask])) + tuned.cold_offset
        self._index.vectors[:, -1] = np.where(warm_mask, biases, cold_bias)
        has_content_term = ~warm_mask | (tuned.known_content_weight > 0)
        attribute_index = CsrMatrix.from_scipy(mask_columns(self._items_by_attribute, has_content_term))
        weights = ScoreWeights(
            temperature=self._trained.temperature,
            similarity_weight=tuned.similarity_weight,
            similarity_scale=tuned.similarity_scale,
            known_content_weight=tuned.known_content_weight,
            cold_content_weight=tuned.cold_content_weight,
            cold_bias=cold_bias,
            warm_mask=warm_mask,
            distinctive_mask=self._distinctive_mask,
            popularity=self._interactions.compute_popularity(),
        )
        if text_embeddings:
            text_embeddings = replace(
                text_embeddings, known_weight=tuned.known_embedding_weight, cold_weight=tuned.cold_embedding_weight
            )
        return ItemScorer(
            embedding=self._embedding,
            index=self._index,
            weights=weights,
            similarity=self._similarity,
            content=self._content,
            attribute_index=attribute_index,
            text_embeddings=text_embeddings,
            combiner=self._trained.combiner,
            rare_items=self._rare_items,
        )


def compute_user_vectors(
    scorer: ItemScorer, interactions: InteractionData, dataset: RecommendDataset, users: IntArray
) -> FloatArray:
    """Return the query vector of each of `users`, without the temperature."""
    histories = interactions.history_weights[users]
    attributes = diags_array(compute_attribute_weight(np.diff(histories.indptr))) @ dataset.users.features[users]
    item_attributes = csr_array((len(users), dataset.items.features.shape[1]))
    features = hstack((histories, item_attributes, attributes), "csr", dtype=np.float32)
    return encode_rows(scorer.embedding, features, scorer.combiner)
