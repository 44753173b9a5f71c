"""A pretrained encoder adapted to one model's texts: centered, optionally projected, and scaled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from factorline.arrays import FloatArray, IntArray
from factorline.artifacts.directory import VersionDirectory
from factorline.encoders.base import Encoder
from factorline.encoders.dense import DenseEncoder
from factorline.encoders.embedding_bag import normalize_smoothly
from factorline.encoders.pretrained.clusters import ClusterEmbeddings
from factorline.encoders.pretrained.encoder import PretrainedEncoder

TEXT_EMBEDDING_COMPONENT = "text-embedding"


@dataclass(frozen=True)
class TextEmbedding(Encoder[Sequence[str]]):
    stored_kind = "text_embedding"
    input_type = "text"
    requires_worker_thread = True

    encoder: PretrainedEncoder
    projection: DenseEncoder
    clusters: ClusterEmbeddings | None = None
    scale: float = 1.0
    """Multiplies the output: the temperature times the group's weight."""
    uses_encoder_vocabulary: bool = False
    """Whether the encoder's words count as known in calibration. False in versions that lack the key."""
    cached_vectors: Mapping[str, FloatArray] = field(default_factory=dict)
    """The encoder's output by text, so that a training encodes no held-out text twice. It is not stored."""

    @classmethod
    def load(cls, version: VersionDirectory, name: str) -> Self:
        clusters = None
        if version.has_component(f"{name}-clusters"):
            clusters = ClusterEmbeddings.load(version, f"{name}-clusters")
        values = version.read_values(name)
        return cls(
            encoder=PretrainedEncoder.load(version),
            projection=DenseEncoder.load(version, f"{name}-projection"),
            clusters=clusters,
            scale=values.get("scale", 1.0),
            uses_encoder_vocabulary=values.get("uses_encoder_vocabulary", False),
        )

    def save(self, version: VersionDirectory, name: str) -> None:
        values = {"scale": self.scale, "uses_encoder_vocabulary": self.uses_encoder_vocabulary}
        version.write_values(name, values, self.stored_kind)
        self.encoder.save(version)
        self.projection.save(version, f"{name}-projection")
        if self.clusters:
            self.clusters.save(version, f"{name}-clusters")

    def encode(self, texts: Sequence[str]) -> FloatArray:
        if texts and all(text in self.cached_vectors for text in texts):
            encoded = np.array([self.cached_vectors[text] for text in texts])
        else:
            encoded = self.encoder.encode(texts)
        vectors = self.projection.encode(encoded)
        if self.clusters:
            vectors = vectors + self.clusters.compute_offsets(vectors)
            vectors = normalize_smoothly(vectors, np.ones(len(vectors), dtype=np.float32))
        return self.scale * vectors

    def get_known_shares(self, texts: Sequence[str], lexicon_shares: FloatArray, max_share: float) -> FloatArray:
        """Raise each of `lexicon_shares` to the share of the text's words that the encoder knows, up to `max_share`.

        Texts above `max_share` are unaffected, so calibration still sees how much of them the training data covers.
        """
        if not self.uses_encoder_vocabulary:
            return lexicon_shares
        shares = lexicon_shares.copy()
        for index in np.flatnonzero(lexicon_shares < max_share).tolist():
            coverage = self.encoder.get_vocabulary_coverage(texts[index])
            shares[index] = max(shares[index], min(coverage, max_share))
        return shares

    def compute_token_terms(self, text: str) -> tuple[IntArray, FloatArray]:
        """Return the index in `text` of each token's last character, and the token's term in the text's vector.

        Special tokens have the index -1. The terms are those of mean pooling, also for an encoder that pools the first
        token, and exclude the cluster offsets. The projection must have no axes.
        """
        chunk_offsets, chunk_states = zip(*self.encoder.iter_states_with_offsets(text), strict=True)
        states = np.concatenate(chunk_states)
        terms = states / np.linalg.norm(states.sum(axis=0)) - self.projection.center / len(states)
        last_characters = np.array([end - 1 for offsets in chunk_offsets for _, end in offsets])
        return last_characters, terms * (self.scale / (np.linalg.norm(terms.sum(axis=0)) + 1e-6))
