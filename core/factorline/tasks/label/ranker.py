"""The labeller's first stage in the ranking pipeline, and the lookups that combine the index with live edits."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from factorline.arrays import CANDIDATE_BITS, CANDIDATE_MASK, FloatArray, IntArray, search_sorted, select_top_indices
from factorline.retrieval.candidates import CandidateList
from factorline.retrieval.pipeline import OVERFETCH_COUNT, RankingPipeline
from factorline.schema.record import Record
from factorline.scoring.calibration import Calibration
from factorline.tasks.label.explain import explain_feature_columns, explain_labels
from factorline.tasks.label.scorer import EncodedBatch, TextScorer
from factorline.tasks.label.segment import LabelOverlay
from factorline.tasks.label.zero_shot import ZeroShotScorer


class LabelQueries(NamedTuple):
    texts: Sequence[str]
    encoded: EncodedBatch


LabelPipeline = RankingPipeline[LabelQueries, LabelOverlay]


def create_label_pipeline(
    scorer: TextScorer, label_ids: Sequence[str], hidden: Collection[int] = (), calibration: Calibration | None = None
) -> LabelPipeline:
    """Return the pipeline of a version without live edits. `hidden` holds indices into `label_ids`."""
    indices_by_id = {label_id: index for index, label_id in enumerate(label_ids)}
    overlay = LabelOverlay.from_indices(indices_by_id, len(label_ids), hidden)
    return RankingPipeline(LabelRetriever(scorer), overlay, calibration=calibration)


@dataclass(frozen=True)
class LabelRetriever:
    """Its candidates have the signal `mentioned`. A label in both the index and the segment gets the higher score."""

    scorer: TextScorer
    skips_hidden = False

    def retrieve_candidates(self, queries: LabelQueries, depth: int, overlay: LabelOverlay) -> CandidateList:
        if not overlay.segment:
            return _rank_labels(self.scorer, queries.encoded, depth)
        candidates = self._retrieve_current_labels(queries.encoded, depth, overlay.stale)
        segment_scorer = overlay.segment.scorer
        segment_candidates = _rank_labels(segment_scorer, _find_segment_mentions(segment_scorer, queries), depth)
        segment_candidates.indices = overlay.segment_indices[segment_candidates.indices]
        return candidates.merge_candidates(segment_candidates)

    def score_pairs(
        self, queries: LabelQueries, rows: IntArray, indices: IntArray, overlay: LabelOverlay
    ) -> FloatArray:
        if not overlay.segment:
            return self.scorer.score_pairs(queries.encoded, rows, indices)
        scores = np.full(len(rows), -np.inf)
        is_current = (indices < overlay.indexed_count) & ~np.isin(indices, overlay.stale)
        scores[is_current] = self.scorer.score_pairs(queries.encoded, rows[is_current], indices[is_current])
        segment_rows, in_segment = search_sorted(overlay.segment_indices, indices)
        encoded = _find_segment_mentions(overlay.segment.scorer, queries)
        segment_scores = overlay.segment.scorer.score_pairs(encoded, rows[in_segment], segment_rows[in_segment])
        scores[in_segment] = np.maximum(scores[in_segment], segment_scores)
        return scores

    def _retrieve_current_labels(self, encoded: EncodedBatch, depth: int, stale: IntArray) -> CandidateList:
        """Return at least `depth` of the version's labels that are not `stale`. Stale ones score -inf."""
        if not len(stale):
            return _rank_labels(self.scorer, encoded, depth)
        is_current = ~np.isin(encoded.mention_keys & CANDIDATE_MASK, stale)
        is_current_exact = ~np.isin(encoded.exact_mention_keys & CANDIDATE_MASK, stale)
        encoded = replace(
            encoded,
            mention_keys=encoded.mention_keys[is_current],
            mention_scores=encoded.mention_scores[is_current],
            exact_mention_keys=encoded.exact_mention_keys[is_current_exact],
        )
        for extra_count in (min(len(stale), OVERFETCH_COUNT), len(stale)):
            candidates = _rank_labels(self.scorer, encoded, depth + extra_count)
            is_stale = search_sorted(stale, candidates.indices)[1]
            if is_stale.sum(axis=1).max() <= extra_count:
                break
        candidates.scores[is_stale] = -np.inf
        return candidates


def _rank_labels(scorer: TextScorer, encoded: EncodedBatch, depth: int) -> CandidateList:
    labels, scores = scorer.rank_labels(encoded, depth)
    return CandidateList(labels, scores, {"mentioned": encoded.get_mention_mask(labels)}, encoded.calibration_features)


def _find_segment_mentions(segment_scorer: TextScorer, queries: LabelQueries) -> EncodedBatch:
    """Return `queries.encoded` with the mentions of the segment's labels instead of the version's."""
    mentions = segment_scorer.encode_batch(queries.texts, queries.encoded.queries)
    relevance = queries.encoded.relevance
    if relevance is not None:  # The segment knows only its own names, so it judges only the texts that have one.
        rows = mentions.exact_mention_keys >> CANDIDATE_BITS
        relevance = relevance.copy()
        relevance[rows] = 1 if mentions.relevance is None else mentions.relevance[rows]
    return replace(
        queries.encoded,
        mention_keys=mentions.mention_keys,
        mention_scores=mentions.mention_scores,
        exact_mention_keys=mentions.exact_mention_keys,
        relevance=relevance,
    )


def find_evidence(
    scorer: TextScorer, overlay: LabelOverlay, text: str, query: FloatArray, labels: list[int], record: Record | None
) -> list[list[dict[str, Any]]]:
    """Return the spans of `text` behind each of `labels`. A renamed label gets those of the name that weighs more."""
    index_rows = {
        rank: label for rank, label in enumerate(labels) if label < overlay.indexed_count and label not in overlay.stale
    }
    sources = [(scorer, index_rows)]
    if overlay.segment:
        segment_rows = enumerate(map(overlay.find_segment_row, labels))
        sources.append((overlay.segment.scorer, {rank: row for rank, row in segment_rows if row is not None}))
    best_spans: list[list[dict[str, Any]]] = [[] for _ in labels]
    for source_scorer, rows_by_rank in sources:
        if not rows_by_rank:
            continue
        rows = list(rows_by_rank.values())
        label_spans = explain_labels(source_scorer, text, query, rows, record)
        if isinstance(source_scorer, ZeroShotScorer) and source_scorer.pretrained:
            windows = source_scorer.find_best_windows(text, rows)
            label_spans = [spans or [window] for spans, window in zip(label_spans, windows, strict=True)]
        for rank, spans in zip(rows_by_rank, label_spans, strict=True):
            best_spans[rank] = max(best_spans[rank], spans, key=_sum_weights) or spans
    return best_spans


def find_contributions(
    scorer: TextScorer, overlay: LabelOverlay, text: str, labels: list[int], record: Record
) -> list[dict[str, float]]:
    """Return what each feature column of `record` adds to the score of each of `labels`."""
    indexed_labels = [label for label in labels if label < overlay.indexed_count]
    contributions = dict(
        zip(indexed_labels, explain_feature_columns(scorer, text, indexed_labels, record), strict=True)
    )
    added_labels = [label for label in labels if label >= overlay.indexed_count]
    if added_labels and overlay.segment:
        rows = overlay.segment_indices.searchsorted(added_labels).tolist()
        added_contributions = explain_feature_columns(overlay.segment.scorer, text, rows, record)
        contributions.update(zip(added_labels, added_contributions, strict=True))
    return [contributions[label] for label in labels]


def _sum_weights(spans: list[dict[str, Any]]) -> float:
    return sum(span["weight"] for span in spans)


def find_similar_labels(scorer: TextScorer, overlay: LabelOverlay, label: int, top: int) -> tuple[IntArray, FloatArray]:
    """Return the `top` visible labels whose vectors have the highest cosines with that of `label`, and the cosines."""
    segment = overlay.segment
    if segment and label >= overlay.indexed_count:
        vector = segment.scorer.index.vectors[overlay.segment_indices.searchsorted(label), :-1]
    else:
        vector = scorer.index.vectors[label, :-1]
    cosines = scorer.index.compute_cosines(vector)
    if segment:
        is_added = overlay.segment_indices >= overlay.indexed_count
        cosines = np.append(cosines, segment.scorer.index.compute_cosines(vector)[is_added])
    cosines[overlay.hidden] = -np.inf
    cosines[label] = -np.inf
    best = select_top_indices(cosines, top)
    return best, cosines[best]
