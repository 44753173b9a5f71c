"""The parameters of the first-stage score of an item for a user profile.

    score = temperature * cosine(history, item) + bias(item) + similarity term + content term [+ text embedding term]

The similarity term comes from what was chosen along with the history's items, and the content term from the cosine
between the history's attributes and the item's. Neither is ever negative. Only the `accurate` preset has the text
embedding term.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from factorline.arrays import EMPTY_INDICES, EMPTY_WEIGHTS, BoolArray, FloatArray, IntArray, merge_indices
from factorline.artifacts.directory import VersionDirectory
from factorline.artifacts.stored_keys import stored_as
from factorline.encoders.embedding_bag import MIN_INPUT_NORM, QuantizedEmbedding, normalize_smoothly
from factorline.retrieval.index import VectorIndex
from factorline.scoring.csr import CsrMatrix
from factorline.scoring.event_sequences import EMPTY_HISTORY, EventHistory
from factorline.scoring.privacy import RareItemIndex
from factorline.scoring.query import QueryCombiner
from factorline.scoring.reranker_network import RerankerNetwork
from factorline.scoring.user_knn import UserKnn
from factorline.tasks.recommend.cold_items import ColdItems, ItemContent
from factorline.tasks.recommend.item_embeddings import ITEM_EMBEDDINGS_COMPONENT, ItemEmbeddings
from factorline.tasks.recommend.signal_index import SignalIndex

SIMILARITY_COMPONENT = "links"
_RERANKER_COMPONENT = "reranker"


@dataclass(frozen=True)
class ScoreWeights:
    temperature: float
    similarity_weight: float = stored_as("link_gain")
    similarity_scale: float = stored_as("link_scale")
    known_content_weight: float = stored_as("known_content_gain")
    cold_content_weight: float = stored_as("cold_content_gain")
    cold_bias: float = stored_as("cold_bias")
    warm_mask: BoolArray = stored_as("warm")
    """The items that some user has chosen."""
    distinctive_mask: BoolArray = stored_as("distinctive")
    """The attributes that few enough items share for the content term to use them. The vectors cover the rest."""
    popularity: FloatArray = stored_as("popularity")
    """The logarithm of each item's share of recent choices: its score for an empty profile."""


@dataclass(frozen=True, kw_only=True)
class RerankerParameters(RerankerNetwork):
    """The second stage's network, and what is added to the first-stage score of a pair that it does not score."""

    warm_offset: float
    cold_offset: float
    models_repeats: bool
    """Whether the network scores the items of a user's own history. It does if the log has enough repeats."""


class AddedEvent(NamedTuple):
    """An event on an item that was added to the catalogue after the training."""

    day: float
    """On the scale of the profile's `events`."""
    content: ItemContent


@dataclass(frozen=True)
class UserProfile:
    """Everything that a user's scores depend on. An empty profile is false."""

    items: IntArray
    """The history, sorted."""
    weights: FloatArray
    features: IntArray
    """The user's attributes."""
    feature_weights: FloatArray
    added_content: ItemContent | None = None
    """The weighted sum of the history's items that were added to the catalogue after the training."""
    user: int = -1
    """The user whose stored history this profile starts from, or -1."""
    supplied_items: IntArray = field(default_factory=lambda: EMPTY_INDICES)
    """The items of the history that come from the request or from feedback, and not from the stored history."""
    events: EventHistory = EMPTY_HISTORY
    """The events on `items`, in order. Only a model with a second stage keeps them."""
    added_events: Sequence[AddedEvent] = ()
    """The latest events on the items of `added_content`, in order."""

    def __bool__(self) -> bool:
        return bool(len(self.items) or len(self.features) or self.added_content)

    def remove_item(self, item: int) -> "UserProfile":
        """Return a copy whose history lacks `item`."""
        is_other = self.items != item
        supplied_items = self.supplied_items[self.supplied_items != item]
        events = self.events.select_events(self.events.items != item)
        return replace(
            self,
            items=self.items[is_other],
            weights=self.weights[is_other],
            supplied_items=supplied_items,
            events=events,
        )

    def remap_items(self, new_indices: IntArray) -> "UserProfile":
        """Return the history alone, for a version in which item i is `new_indices[i]`. That is -1 if it is absent."""
        items, first_indices = np.unique(new_indices[self.items], return_index=True)
        weights = self.weights[first_indices]
        events = EventHistory(new_indices[self.events.items], self.events.days)
        events = events.select_events(events.items >= 0)
        return UserProfile(items[items >= 0], weights[items >= 0], EMPTY_INDICES, EMPTY_WEIGHTS, events=events)


def merge_posted_items(
    items: IntArray, weights: FloatArray, posted_items: IntArray, max_history: int
) -> tuple[IntArray, FloatArray]:
    """Return the sorted union of `items` and `posted_items`. The latest `max_history` posted ones weigh at least 1."""
    merged_items = merge_indices(items, posted_items)
    merged_weights = np.zeros(len(merged_items), dtype=np.float32)
    merged_weights[merged_items.searchsorted(items)] = weights
    latest_indices = merged_items.searchsorted(posted_items[-max_history:])
    merged_weights[latest_indices] = np.maximum(merged_weights[latest_indices], 1)
    return merged_items, merged_weights


@dataclass(frozen=True)
class ItemScorer:
    embedding: QuantizedEmbedding
    """Rows for the items, then for their attributes, then for the users' attributes."""
    index: VectorIndex
    weights: ScoreWeights
    similarity: CsrMatrix | UserKnn
    """Maps a history to the items that are chosen with it."""
    content: CsrMatrix
    """Items by attributes."""
    attribute_index: CsrMatrix
    """Distinctive attributes by the items that have them, except items whose content weight is 0."""
    text_embeddings: ItemEmbeddings | None = None
    combiner: QueryCombiner = field(default_factory=QueryCombiner)
    """Holds the layer of the user's group, if it has one."""
    rare_items: RareItemIndex | None = None
    """Only with an item-to-item `similarity` or with `signals`. It is derived from the histories, and not stored."""
    signals: SignalIndex | None = None
    reranker: RerankerParameters | None = None
    """These two are only in a model with a second stage."""

    @classmethod
    def load(cls, version: VersionDirectory) -> Self:
        histories = version.read_component("histories", CsrMatrix)
        similarity: CsrMatrix | UserKnn
        if version.has_component(SIMILARITY_COMPONENT):
            similarity = version.read_component(SIMILARITY_COMPONENT, CsrMatrix)
        else:
            similarity = UserKnn.from_histories(histories)
        has_reranker = version.has_component(_RERANKER_COMPONENT)
        has_item_pairs = has_reranker or isinstance(similarity, CsrMatrix)
        has_embeddings = version.has_component(ITEM_EMBEDDINGS_COMPONENT)
        return cls(
            embedding=QuantizedEmbedding.load(version, "table"),
            index=VectorIndex.load(version, "items"),
            weights=version.read_component("blend", ScoreWeights),
            similarity=similarity,
            content=version.read_component("content", CsrMatrix),
            attribute_index=version.read_component("holders", CsrMatrix),
            text_embeddings=ItemEmbeddings.load(version) if has_embeddings else None,
            combiner=QueryCombiner.load(version),
            rare_items=RareItemIndex.from_histories(histories) if has_item_pairs else None,
            signals=SignalIndex.load(version) if has_reranker else None,
            reranker=version.read_component(_RERANKER_COMPONENT, RerankerParameters) if has_reranker else None,
        )

    def save(self, version: VersionDirectory) -> None:
        self.embedding.save(version, "table")
        self.combiner.save(version)
        self.index.save(version, "items")
        version.write_component("blend", self.weights)
        version.write_component("content", self.content)
        version.write_component("holders", self.attribute_index)
        if isinstance(self.similarity, CsrMatrix):
            version.write_component(SIMILARITY_COMPONENT, self.similarity)
        if self.text_embeddings:
            self.text_embeddings.save(version)
        if self.signals and self.reranker:
            self.signals.save(version)
            version.write_component(_RERANKER_COMPONENT, self.reranker)

    @cached_property
    def items_by_popularity(self) -> IntArray:
        return np.argsort(-self.weights.popularity, kind="stable")

    @cached_property
    def embedding_weights(self) -> FloatArray:
        """Each item's weight of the text embedding term."""
        embeddings = self.text_embeddings
        assert embeddings
        return np.where(self.weights.warm_mask, embeddings.known_weight, embeddings.cold_weight).astype(np.float32)

    def compute_query_vectors(self, sums: FloatArray, squared_input_norms: FloatArray) -> FloatArray:
        """Return the query of one or several users, before the temperature, from their `sums` of embeddings."""
        if self.combiner.is_plain:
            return normalize_smoothly(sums, squared_input_norms)
        pooled = sums / np.maximum(np.sqrt(squared_input_norms), MIN_INPUT_NORM)[..., None]
        return self.combiner.combine_groups([np.atleast_2d(pooled)]).reshape(sums.shape)

    def get_content_weights(self, items: IntArray) -> FloatArray:
        weights = self.weights
        return np.where(weights.warm_mask[items], weights.known_content_weight, weights.cold_content_weight)

    def compute_similarity_term(self, similarities: FloatArray, squared_history_norms: FloatArray) -> FloatArray:
        """Divides by the history's norm, so that a long history's `similarities` do not outweigh the other terms."""
        scales = self.weights.similarity_scale / np.sqrt(squared_history_norms + 1e-12)
        return self.weights.similarity_weight * np.log1p(similarities * scales)

    def encode_cold_items(self, contents: Sequence[ItemContent]) -> ColdItems:
        return ColdItems.from_contents(contents, self.embedding, self.index.size, self.content.width)

    def get_item_content(self, item: int) -> ItemContent:
        text_embedding = self.text_embeddings.vectors[item] if self.text_embeddings else None
        return ItemContent(*self.content.get_row(item), text_embedding)

    def get_item_vector(self, item: int, content: ItemContent | None) -> FloatArray:
        """Return the vector of `content` if it is given, and otherwise that of `item` in the index."""
        return self.encode_cold_items([content]).vectors[0] if content else self.index.vectors[item, :-1]
