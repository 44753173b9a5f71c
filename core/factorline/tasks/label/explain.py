"""Attribute a label's score to the words of a text."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from factorline.arrays import EMPTY_INDICES, FloatArray, IntArray, search_sorted
from factorline.encoders.cnn import CnnEncoder
from factorline.encoders.embedding_bag import MIN_INPUT_NORM, NORM_SMOOTHING, FeatureBags, QuantizedEmbedding
from factorline.features.text.sequences import TokenSequences
from factorline.features.text.tokens import TOKEN, is_word
from factorline.schema.record import Record
from factorline.schema.values import normalize_token
from factorline.tasks.label.scorer import EncodedBatch, TextScorer

MAX_SPAN_COUNT = 5
_MIN_SPAN_WEIGHT = 0.01

_TokenSpan = tuple[int, int]
"""The index of a span's first token, and the index after its last."""


class _FeatureEffects(NamedTuple):
    """The first two arrays have one element for each use of a feature by a token."""

    token_indices: IntArray
    feature_indices: IntArray
    effects: FloatArray
    """Labels by features: what each feature adds to each label's score."""


class _GroupTerms(NamedTuple):
    """The features of one query group of one document."""

    feature_indices: IntArray
    """In the numbering of the lexicon, or of the feature pipeline if `is_feature_group`."""
    terms: FloatArray
    """One vector for each feature. Their sum is the group's vector."""
    is_feature_group: bool


def explain_labels(
    scorer: TextScorer, text: str, query: FloatArray, labels: Sequence[int], record: Record | None = None
) -> list[list[dict[str, Any]]]:
    """Return, for each of `labels`, the spans of `text` that raise its score most.

    `query` is the document's vector, and `record` has its fields. A repeated word is reported at its first occurrence.
    """
    tokens = list(TOKEN.finditer(text))
    if not tokens:  # The document has only feature values.
        return [[] for _ in labels]
    encoded = scorer.encode_batch([text], query[None])
    first_indices: dict[str, int] = {}
    first_occurrences = np.array(
        [first_indices.setdefault(normalize_token(token[0]), index) for index, token in enumerate(tokens)]
    )
    word_mask = np.array([is_word(token[0]) for token in tokens])

    terms, term_starts, term_lengths = scorer.names.find_occurrences(encoded.scan)
    postings, posting_occurrences = scorer.names.get_postings(terms)
    posting_labels = scorer.names.labels[postings]
    mention_scores = dict(zip(encoded.mention_keys.tolist(), encoded.mention_scores.tolist(), strict=True))

    if isinstance(scorer.encoder, CnnEncoder):
        token_indices, feature_indices, effects = _compute_cnn_effects(scorer, scorer.encoder, encoded, labels)
    else:
        token_indices, feature_indices, effects = _compute_bag_effects(scorer, encoded, labels, record)
    use_shares = 1 / np.bincount(feature_indices)[feature_indices]
    character_spans = np.array([token.span() for token in tokens])
    embedding_tokens, embedding_effects = _compute_embedding_effects(scorer, text, character_spans, labels)
    token_indices = first_occurrences[np.concatenate((token_indices, embedding_tokens))]

    label_evidence = []
    for rank, label in enumerate(labels):
        use_effects = np.concatenate((use_shares * effects[rank, feature_indices], embedding_effects[rank]))
        token_weights = np.bincount(token_indices, use_effects, len(tokens)) * word_mask
        span_weights: dict[_TokenSpan, float] = {}
        if mention_scores.get(label):
            label_postings = (posting_labels == label).nonzero()[0]
            occurrences = posting_occurrences[label_postings]
            posting_weights = scorer.names.weights[:, postings[label_postings]]
            name_spans = _find_name_spans(
                term_starts[occurrences], term_lengths[occurrences], terms[occurrences], posting_weights
            )
            for (start, end), share in name_spans.items():
                span_tokens = np.unique(first_occurrences[start:end])
                span_weights[start, end] = share * mention_scores[label] + token_weights[span_tokens].sum()
                token_weights[span_tokens] = 0
        for index in np.argsort(-token_weights)[:MAX_SPAN_COUNT].tolist():
            if token_weights[index] > 0:
                span_weights[index, index + 1] = token_weights[index]
        label_evidence.append(_format_spans(text, character_spans, span_weights))
    return label_evidence


def _format_spans(text: str, character_spans: IntArray, span_weights: dict[_TokenSpan, float]) -> list[dict[str, Any]]:
    """Return the heaviest of `span_weights` as evidence. `character_spans` has each token's offsets in `text`."""
    evidence = []
    for (start_token, end_token), weight in sorted(span_weights.items(), key=lambda item: -item[1])[:MAX_SPAN_COUNT]:
        start = int(character_spans[start_token, 0])
        end = int(character_spans[end_token - 1, 1])
        if weight >= _MIN_SPAN_WEIGHT:
            evidence.append({"text": text[start:end], "start": start, "end": end, "weight": round(float(weight), 3)})
    return evidence


def _compute_bag_effects(
    scorer: TextScorer, encoded: EncodedBatch, labels: Sequence[int], record: Record | None
) -> _FeatureEffects:
    """A feature's effect is its term in the dot product, summed over the joined text and the text fields."""
    scan = encoded.scan
    bag = FeatureBags(*scorer.lexicon.count_features(scan))
    groups = _list_group_terms(scorer, bag, record)
    effects = np.zeros((len(labels), len(bag.indices)), dtype=np.float32)
    for group_index, group in enumerate(groups):
        if not group.is_feature_group:
            term_rows, in_text = search_sorted(bag.indices, group.feature_indices)
            effects[:, term_rows[in_text]] += _compute_term_effects(scorer, groups, group_index, labels)[:, in_text]

    bigram_tokens, bigram_features = scorer.lexicon.find_bigrams(scan)
    word_features = scan.feature_indices[:-1]
    token_indices = np.concatenate(
        (np.arange(len(word_features)), scan.ngram_token_indices, bigram_tokens, bigram_tokens + 1)
    )
    used_features = np.concatenate((word_features, scan.ngram_feature_indices, bigram_features, bigram_features))
    return _FeatureEffects(token_indices, bag.indices.searchsorted(used_features), effects)


def explain_feature_columns(
    scorer: TextScorer, text: str, labels: Sequence[int], record: Record
) -> list[dict[str, float]]:
    """Return, for each of `labels`, what each feature column of `record` adds to its uncalibrated score."""
    pipeline = scorer.field_encoder.featurizer.pipeline if scorer.field_encoder else None
    if pipeline is None:
        return [{} for _ in labels]
    groups = _list_group_terms(scorer, scorer.count_features([text]), record)
    group_index = next(index for index, group in enumerate(groups) if group.is_feature_group)
    effects = _compute_term_effects(scorer, groups, group_index, labels)
    featurizer_indices = pipeline.find_featurizers(groups[group_index].feature_indices).tolist()
    columns = np.array([pipeline.featurizers[index].column for index in featurizer_indices])
    return [
        {column: round(float(label_effects[columns == column].sum()), 3) for column in dict.fromkeys(columns.tolist())}
        for label_effects in effects
    ]


def _list_group_terms(scorer: TextScorer, bag: FeatureBags, record: Record | None) -> list[_GroupTerms]:
    """Return the terms of each query group of one document. `bag` holds the features of its joined text."""
    groups = [_GroupTerms(bag.indices, _compute_pooled_terms(scorer.encoder, bag.data, bag.indices), False)]
    if scorer.field_encoder and record:
        featurizer = scorer.field_encoder.featurizer
        inputs = featurizer.build_inputs([record], scorer.count_features)
        for group, field_bag in zip(featurizer.groups, inputs, strict=True):
            table = scorer.field_encoder.tables[group.table]
            terms = group.weight * _compute_pooled_terms(table, field_bag.data, field_bag.indices)
            selection = featurizer.selections.get(group.table)
            feature_indices = selection.indices[field_bag.indices] if selection else field_bag.indices
            groups.append(_GroupTerms(feature_indices, terms, group.column is None))
    return groups


def _compute_term_effects(
    scorer: TextScorer, groups: list[_GroupTerms], group_index: int, labels: Sequence[int]
) -> FloatArray:
    """Return a matrix of `labels` by the terms of `groups[group_index]`: what each term adds to each score.

    If the query is a plain sum, the effects add up to the dot product. With group layers or pair weights, an effect is
    what the score loses without the term.
    """
    terms = groups[group_index].terms
    sums = [group.terms.sum(axis=0) for group in groups]
    if scorer.combiner.is_plain:
        total = np.add.reduce(sums)
        query_terms = terms / np.sqrt(total @ total + NORM_SMOOTHING**2)
    else:
        occluded_sums = [np.broadcast_to(group_sum, terms.shape) for group_sum in sums]
        occluded_sums[group_index] = sums[group_index] - terms
        query = scorer.combiner.combine_groups([group_sum[None] for group_sum in sums])
        query_terms = query - scorer.combiner.combine_groups(occluded_sums)
    return scorer.index.vectors[list(labels), : query_terms.shape[1]] @ query_terms.T * scorer.interaction.temperature


def _compute_pooled_terms(table: QuantizedEmbedding, weights: FloatArray, indices: IntArray) -> FloatArray:
    """Return one vector for each feature of a bag. Their sum is `table.pool_features` of that bag."""
    vectors, squared_inputs = table.compute_terms(weights, indices)
    return vectors / max(float(np.sqrt(squared_inputs.sum())), MIN_INPUT_NORM)


def _compute_embedding_effects(
    scorer: TextScorer, text: str, character_spans: IntArray, labels: Sequence[int]
) -> tuple[IntArray, FloatArray]:
    """Return, for each token of the pretrained encoder, its index in `character_spans` and its effect on each label.

    Every token attends to the whole text, so much of the effect is common to all. Only the remainder is attributed.
    """
    if not scorer.text_embedding:
        return EMPTY_INDICES, np.zeros((len(labels), 0))
    offsets, terms = scorer.text_embedding.compute_token_terms(text)
    token_indices = character_spans[:, 0].searchsorted(offsets, side="right") - 1
    in_token = (token_indices >= 0) & (offsets < character_spans[token_indices, 1])
    vectors = scorer.index.vectors[list(labels), -1 - terms.shape[1] : -1]
    return token_indices[in_token], vectors @ (terms[in_token] - terms.mean(axis=0)).T


def _compute_cnn_effects(
    scorer: TextScorer, cnn: CnnEncoder, encoded: EncodedBatch, labels: Sequence[int]
) -> _FeatureEffects:
    """A feature is a word, and its effect is what a label's score loses when the word is masked.

    A word may shift all scores equally, which changes no ranking. So each label is compared with the mean label.
    """
    words, occluded_queries = cnn.encode_occluded(TokenSequences.from_batch(encoded.scan))
    vectors = scorer.index.vectors[list(labels), :-1] - scorer.index.vectors[:, :-1].mean(axis=0)
    feature_indices, was_occluded = search_sorted(words, encoded.scan.feature_indices[:-1])
    effects = vectors @ (encoded.queries - occluded_queries * scorer.interaction.temperature).T * (words > 0)
    return _FeatureEffects(was_occluded.nonzero()[0], feature_indices[was_occluded], effects)


def _find_name_spans(
    starts: IntArray, lengths: IntArray, terms: IntArray, weights: FloatArray
) -> dict[_TokenSpan, float]:
    """Return each span's share of the mention term: the first whole name, preferably exact, or else its words."""
    word_shares, phrase_weights, exact_weights = weights
    for is_whole_name in (exact_weights > 0, phrase_weights > 0):
        if is_whole_name.any():
            first = min(is_whole_name.nonzero()[0], key=lambda index: (starts[index], -lengths[index]))
            return {(int(starts[first]), int(starts[first] + lengths[first])): 1.0}
    first_indices = np.unique(terms, return_index=True)[1]
    total = word_shares[first_indices].sum()
    return {(int(starts[index]), int(starts[index]) + 1): word_shares[index] / total for index in first_indices}
