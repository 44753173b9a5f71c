"""Score documents against labels: the first stage of the labeller's ranking pipeline."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from factorline.arrays import (
    CANDIDATE_BITS,
    CANDIDATE_MASK,
    BoolArray,
    FloatArray,
    IntArray,
    get_sparse_values,
    iterate_batches,
    normalize_vectors,
    search_sorted,
)
from factorline.artifacts.directory import VersionDirectory
from factorline.encoders.cnn import ColdStartParameters
from factorline.encoders.embedding_bag import FeatureBags
from factorline.encoders.pretrained.text_embedding import TEXT_EMBEDDING_COMPONENT, TextEmbedding
from factorline.encoders.registry import load_encoder
from factorline.features.text.lexicon import Lexicon
from factorline.features.text.mentions import Mentions, NameIndex
from factorline.features.text.negation import blank_tokens, find_negated_tokens
from factorline.features.text.scanner import TextScanner, TokenBatch
from factorline.features.text.sequences import TokenSequences
from factorline.retrieval.index import VectorIndex
from factorline.schema.record import Record
from factorline.scoring.calibration import TRUSTED_KNOWN_SHARE
from factorline.scoring.query import QueryCombiner
from factorline.tasks.label.fields import TEXT_TABLE, FieldEncoder
from factorline.tasks.label.relevance import compute_relevance
from factorline.tasks.label.text_rules import TextRules

_MAX_BATCH_TEXT_COUNT = 512
_MAX_BATCH_CHARACTER_COUNT = 60_000
_MAX_PASSAGE_COUNT = 256
"""For one text."""
_COLD_START_COMPONENT = "newcomer"
_INDEX_NAME = "labels"


@dataclass(frozen=True)
class InteractionWeights:
    """The parameters of the score that are not vectors."""

    temperature: float
    sparse_weights: FloatArray
    """For each label, the weight of each signal of the mention term."""


@dataclass(slots=True)
class EncodedBatch:
    """A batch of documents, ready to be searched in the index."""

    scan: TokenBatch
    queries: FloatArray
    mention_keys: IntArray
    """The sorted (document, label) pairs that have a mention signal, each packed into one integer."""
    mention_scores: FloatArray
    """The mention term of each pair in `mention_keys`."""
    exact_mention_keys: IntArray
    """The pairs in which the document contains the label's name or a synonym."""
    known_shares: FloatArray
    """For each document, the share of its words that the model knows."""
    has_features: BoolArray | None
    """Whether each document has a known value in a feature column. None if no feature column was read."""
    relevance: FloatArray | None
    """The result of `compute_relevance`."""

    @property
    def calibration_features(self) -> FloatArray:
        """Four columns: the share of known words, the word count, 1 for a name or a feature value, the relevance."""
        features = np.zeros((len(self.queries), 4))
        features[:, 3] = 1 if self.relevance is None else self.relevance
        features[:, 0] = self.known_shares
        features[:, 1] = self.scan.word_counts
        features[self.exact_mention_keys >> CANDIDATE_BITS, 2] = 1
        if self.has_features is not None:
            features[self.has_features, 2:] = 1
        return features

    @property
    def has_input(self) -> BoolArray:
        """Whether each document has a word or a feature value. One that has neither gets no labels."""
        has_words = self.scan.word_counts > 0
        return has_words if self.has_features is None else has_words | self.has_features

    def get_mention_mask(self, labels: IntArray) -> BoolArray:
        """Return whether each document names each label in its row of `labels`."""
        if not len(self.exact_mention_keys):
            return np.zeros(labels.shape, dtype=bool)
        pair_keys = (np.arange(len(labels))[:, None] << CANDIDATE_BITS) | labels
        return search_sorted(self.exact_mention_keys, pair_keys)[1]


class TextScorer:
    """A label's score is the dot product of the query with its vector, plus its bias and the mention term."""

    def __init__(
        self,
        lexicon: Lexicon,
        names: NameIndex,
        encoder: Any,
        index: VectorIndex,
        interaction: InteractionWeights,
        text_embedding: TextEmbedding | None = None,
        cold_start_parameters: ColdStartParameters | None = None,
        field_encoder: FieldEncoder | None = None,
        combiner: QueryCombiner | None = None,
    ):
        self.lexicon = lexicon
        self.names = names
        self.encoder = encoder
        """The `Encoder` of the joined text. Its `input_type` is "bag" or "tokens"."""
        self.index = index
        self.interaction = interaction
        self.text_embedding = text_embedding
        """The pretrained group. Its vector follows the encoder's, in a query and in the index."""
        self.field_encoder = field_encoder
        """The groups of the text fields and feature columns, which are combined with the encoder's."""
        self.combiner = combiner or QueryCombiner()
        self.rules = TextRules()
        self._cold_start_parameters = cold_start_parameters

    @property
    def requires_worker_thread(self) -> bool:
        """Whether a text passes through a network, which takes too long for an event loop."""
        return self.text_embedding is not None or self.encoder.requires_worker_thread

    @cached_property
    def scanner(self) -> TextScanner:
        return TextScanner(
            self.lexicon.build_word_index(),
            self.lexicon.build_ngram_index(),
            self.names.build_word_terms(),
            self.names.build_stem_terms(),
        )

    @classmethod
    def load(cls, version: VersionDirectory) -> Self:
        encoder: Any = load_encoder(version, TEXT_TABLE)
        text_embedding = None
        if version.has_component(TEXT_EMBEDDING_COMPONENT):
            text_embedding = TextEmbedding.load(version, TEXT_EMBEDDING_COMPONENT)
        cold_start_parameters = None
        if version.has_component(_COLD_START_COMPONENT):
            cold_start_parameters = version.read_component(_COLD_START_COMPONENT, ColdStartParameters)
        scorer = cls(
            version.read_component("lexicon", Lexicon),
            version.read_component("names", NameIndex),
            encoder,
            VectorIndex.load(version, _INDEX_NAME),
            version.read_component("interaction", InteractionWeights),
            text_embedding,
            cold_start_parameters,
            FieldEncoder.load(version, encoder),
            QueryCombiner.load(version),
        )
        scorer.rules = TextRules.load(version)
        return scorer

    def save(self, version: VersionDirectory) -> None:
        version.write_component("lexicon", self.lexicon)
        version.write_component("names", self.names)
        self.encoder.save(version, TEXT_TABLE)
        self.index.save(version, _INDEX_NAME)
        version.write_component("interaction", self.interaction)
        self.combiner.save(version)
        self.rules.save(version)
        if self._cold_start_parameters:
            version.write_component(_COLD_START_COMPONENT, self._cold_start_parameters)
        if self.text_embedding:
            self.text_embedding.save(version, TEXT_EMBEDDING_COMPONENT)
        if self.field_encoder:
            self.field_encoder.save(version)

    def replace_labels(self, names: NameIndex, index: VectorIndex, sparse_weights: FloatArray) -> Self:
        """Return a scorer with the same query side, for the labels of `names`, `index` and `sparse_weights`."""
        scorer = copy(self)
        scorer.names = names
        scorer.index = index
        scorer.interaction = replace(self.interaction, sparse_weights=sparse_weights)
        vars(scorer).pop("scanner", None)
        return scorer

    def encode_labels(self, texts: Sequence[str]) -> FloatArray:
        """Return the vectors of labels without examples, from the `texts` that describe them."""
        if self._cold_start_parameters:
            return np.tile(self._cold_start_parameters.vector, (len(texts), 1))
        blocks = [self.combiner.expand_candidates(self._encode_text(self.scanner.scan_texts(texts)))]
        if self.text_embedding:
            blocks.append(self.text_embedding.encode(texts))
        return np.hstack([normalize_vectors(block) for block in blocks]) / np.sqrt(len(blocks))

    def get_cold_start_weights(self, is_rarest: BoolArray) -> FloatArray:
        """Return the mention weights of a label without examples. `is_rarest` marks the labels with the fewest."""
        if self._cold_start_parameters:
            return self._cold_start_parameters.sparse_weights
        return self.interaction.sparse_weights[is_rarest].mean(axis=0)

    def scan_documents(self, texts: Sequence[str]) -> TokenBatch:
        """Return the tokens of `texts`, without the names that they negate."""
        scan = self.scanner.scan_texts(texts)
        if self.rules.masks_negated_names:
            negated_tokens = find_negated_tokens(texts, scan, self.names, self.scanner)
            if len(negated_tokens):
                return scan.mask_tokens(negated_tokens)
        return scan

    def blank_negated_names(self, texts: Sequence[str]) -> Sequence[str]:
        """Return `texts` with spaces in place of the names that they negate, for an encoder with its own tokenizer."""
        if not self.rules.masks_negated_names:
            return texts
        scan = self.scanner.scan_texts(texts)
        return blank_tokens(texts, scan, find_negated_tokens(texts, scan, self.names, self.scanner))

    def count_features(self, texts: Sequence[str]) -> FeatureBags:
        """Return the bags of `texts` in the lexicon's features."""
        return FeatureBags(*self.lexicon.count_features(self.scan_documents(texts)))

    def encode_batch(
        self, texts: Sequence[str], queries: FloatArray | None = None, records: Sequence[Record] | None = None
    ) -> EncodedBatch:
        """Encode one batch of documents.

        Args:
            texts: Each document's joined text.
            queries: The documents' vectors, if they are known already.
            records: Each document's text fields and feature values, if any.
        """
        scan = self.scan_documents(texts)
        has_features = None
        if queries is None:
            queries, has_features = self._encode_queries(texts, scan, records)
        mentions = self.names.find_mentions(scan)
        mention_scores = self._score_mentions(mentions.keys & CANDIDATE_MASK, mentions.signals)
        exact_keys = mentions.keys[mentions.signals[:, 0] > 0]
        long_text_word_count = self.rules.long_text_word_count
        if long_text_word_count and len(exact_keys) and len(scan.kinds) > long_text_word_count:
            self._raise_passage_scores(scan, queries, mentions, mention_scores)
        known_shares = scan.known_fractions
        if self.text_embedding:
            known_shares = self.text_embedding.get_known_shares(texts, known_shares, TRUSTED_KNOWN_SHARE)
        relevance = compute_relevance(self, texts, scan, exact_keys) if self.rules.min_context_norm else None
        return EncodedBatch(
            scan, queries, mentions.keys, mention_scores, exact_keys, known_shares, has_features, relevance
        )

    def iterate_batches(
        self, texts: Sequence[str], records: Sequence[Record] | None = None, max_count: int = _MAX_BATCH_TEXT_COUNT
    ) -> Iterator[tuple[slice, EncodedBatch]]:
        """Encode any number of documents, in batches that fit the processor's cache and have at most `max_count`."""
        for batch in iterate_batches(texts, min(max_count, _MAX_BATCH_TEXT_COUNT), _MAX_BATCH_CHARACTER_COUNT):
            yield batch, self.encode_batch(texts[batch], records=None if records is None else records[batch])

    def rank_labels(self, encoded: EncodedBatch, top: int) -> tuple[IntArray, FloatArray]:
        """Return the indices and scores of each document's `top` best labels."""
        return self.index.search_top(encoded.queries, encoded.mention_keys, encoded.mention_scores, top)

    def score_pairs(self, encoded: EncodedBatch, rows: IntArray, labels: IntArray) -> FloatArray:
        """Return the score of label `labels[i]` for document `rows[i]`."""
        return self.index.score_pairs(encoded.queries, encoded.mention_keys, encoded.mention_scores, rows, labels)

    def _score_mentions(self, labels: IntArray, signals: FloatArray) -> FloatArray:
        weights = self.interaction.sparse_weights.take(labels, axis=0)
        return np.maximum(np.vecdot(np.ascontiguousarray(signals), weights), 0)

    def _raise_passage_scores(
        self, scan: TokenBatch, queries: FloatArray, mentions: Mentions, mention_scores: FloatArray
    ) -> None:
        """Raise `mention_scores` in place, so that a label that a long text names scores at least as in its passage.

        A long text's vector has almost no trace of one sentence.
        """
        rows = mentions.keys >> CANDIDATE_BITS
        is_long = scan.word_counts > self.rules.long_text_word_count
        pairs = (is_long[rows] & (mentions.signals[:, 0] > 0)).nonzero()[0]
        if not len(pairs):
            return
        pairs = pairs[np.lexsort((-mention_scores[pairs], rows[pairs]))]
        ranks = np.arange(len(pairs)) - rows[pairs].searchsorted(rows[pairs])
        pairs = np.sort(pairs[ranks < _MAX_PASSAGE_COUNT])
        labels = mentions.keys[pairs] & CANDIDATE_MASK

        passages = self.rules.select_passages(scan, self.names, mentions.keys[pairs])
        passage_mentions = self.names.find_mentions(passages)
        passage_scores = get_sparse_values(
            passage_mentions.keys,
            self._score_mentions(passage_mentions.keys & CANDIDATE_MASK, passage_mentions.signals),
            (np.arange(len(pairs)) << CANDIDATE_BITS) | labels,
        )
        passage_queries = self._combine_groups(passages, [])
        width = passage_queries.shape[1]  # A pretrained encoder's part of the query stays that of the whole text.
        passage_scores += np.vecdot(passage_queries - queries[rows[pairs], :width], self.index.vectors[labels, :width])
        mention_scores[pairs] = np.maximum(mention_scores[pairs], passage_scores)

    def _encode_queries(
        self, texts: Sequence[str], scan: TokenBatch, records: Sequence[Record] | None
    ) -> tuple[FloatArray, BoolArray | None]:
        """Return the query vectors, and `EncodedBatch.has_features`."""
        has_features = None
        field_vectors: list[FloatArray] = []
        if self.field_encoder and records is not None and any(records):
            field_vectors, has_features = self.field_encoder.encode_groups(records, self.count_features)
        queries = self._combine_groups(scan, field_vectors)
        if self.text_embedding:
            queries = np.concatenate((queries, self.text_embedding.encode(self.blank_negated_names(texts))), axis=1)
        return queries, has_features

    def _combine_groups(self, scan: TokenBatch, field_vectors: list[FloatArray]) -> FloatArray:
        """Return the queries of the joined texts in `scan` and of `field_vectors`, times the temperature."""
        if field_vectors or not self.combiner.is_plain:
            text_vectors = self.encoder.pool_features(FeatureBags(*self.lexicon.count_features(scan)))
            queries = self.combiner.combine_groups([text_vectors, *field_vectors])
        else:
            queries = self._encode_text(scan)
        queries *= self.interaction.temperature
        return queries

    def _encode_text(self, scan: TokenBatch) -> FloatArray:
        """Return the normalized output of `encoder`, without group layers, fields or the temperature."""
        if self.encoder.input_type == "tokens":
            return self.encoder.encode(TokenSequences.from_batch(scan))
        return self.encoder.encode(FeatureBags(*self.lexicon.count_features(scan)))
