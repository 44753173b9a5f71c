"""The ranking pipeline of every task with a catalogue: retrieve, filter, rerank, calibrate.

Serving, the report and the gate all rank through it. The stages are fixed, and a task supplies their components.
"""

from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from factorline.arrays import FloatArray, IntArray, search_sorted
from factorline.retrieval.candidates import CandidateList
from factorline.retrieval.overlay import CatalogOverlay
from factorline.scoring.calibration import REFERENCE_DEPTH, Calibration

OVERFETCH_COUNT = 16
"""How many extra candidates are retrieved in case some are dropped. If that is too few, the retrieval is repeated."""

QueriesT = TypeVar("QueriesT")
OverlayT = TypeVar("OverlayT", bound=CatalogOverlay[Any, Any])
QueriesT_contra = TypeVar("QueriesT_contra", contravariant=True)
OverlayT_contra = TypeVar("OverlayT_contra", contravariant=True)


class Retriever(Protocol[QueriesT_contra, OverlayT_contra]):
    """The first stage: scores from the index, the sparse terms and the overlay's segment."""

    @property
    def skips_hidden(self) -> bool:
        """Whether the filter is pushed down, so that `retrieve_candidates` returns no hidden candidate."""

    def retrieve_candidates(self, queries: QueriesT_contra, depth: int, overlay: OverlayT_contra) -> CandidateList:
        """Return a list whose first `depth` columns are each query's best candidates."""

    def score_pairs(
        self, queries: QueriesT_contra, rows: IntArray, indices: IntArray, overlay: OverlayT_contra
    ) -> FloatArray:
        """Return the score that `retrieve_candidates` gives candidate `indices[i]` for query `rows[i]`."""


class Reranker(Protocol[QueriesT_contra]):
    """The second stage. It is pointwise: a pair's score must not depend on the other pairs of the call."""

    @property
    def candidate_count(self) -> int:
        """How many of the first stage's best candidates are reranked, unless a request's `top` is larger."""

    def score_pairs(
        self, queries: QueriesT_contra, rows: IntArray, indices: IntArray, retrieval_scores: FloatArray
    ) -> FloatArray:
        """Return the final score of candidate `indices[i]` for query `rows[i]`, given the first stage's score."""


@dataclass(frozen=True)
class RankingPipeline(Generic[QueriesT, OverlayT]):
    """`QueriesT` is a task's batch of encoded queries. The pipeline passes it to the stages without reading it."""

    retriever: Retriever[QueriesT, OverlayT]
    overlay: OverlayT
    reranker: Reranker[QueriesT] | None = None
    calibration: Calibration | None = None
    """If given, `rank` returns probabilities. It needs the retriever's `query_features`."""

    def rank(self, queries: QueriesT, top: int) -> CandidateList:
        """Return each query's `top` best candidates that are not hidden.

        Hidden candidates are calibrated with the others, so hiding one changes no other candidate's probability.
        """
        candidates = self.generate_candidates(queries, top)
        if self.calibration:
            assert candidates.query_features is not None
            candidates.scores = self.calibration.compute_probabilities(candidates.scores, candidates.query_features)
        return candidates.select_top(top)

    def generate_candidates(self, queries: QueriesT, top: int) -> CandidateList:
        """Retrieve, filter and rerank. The result is the input of the calibration, both when fitted and when applied.

        Hidden candidates may be in it, with False in `allowed`.
        """
        min_depth = REFERENCE_DEPTH if self.calibration else 1
        if not self.reranker:
            return self._retrieve_and_filter(queries, top, min_depth)[0]
        head_size = max(self.reranker.candidate_count, min_depth)
        candidates, depth = self._retrieve_and_filter(queries, max(top, head_size), min_depth)
        return _rerank_candidates(self.reranker, queries, candidates.truncate_columns(depth), head_size)

    def score_pairs(self, queries: QueriesT, rows: IntArray, indices: IntArray) -> FloatArray:
        """Return the uncalibrated score of candidate `indices[i]` for query `rows[i]`. `rows` is sorted."""
        scores = self.retriever.score_pairs(queries, rows, indices, self.overlay)
        return self.reranker.score_pairs(queries, rows, indices, scores) if self.reranker else scores

    def _retrieve_and_filter(self, queries: QueriesT, count: int, min_depth: int) -> tuple[CandidateList, int]:
        """Return a list and a depth within which each query has `count` allowed candidates, or all that exist."""
        overlay = self.overlay
        hidden_count = len(overlay.hidden)
        if not hidden_count or self.retriever.skips_hidden:
            depth = max(count, min_depth)
            return self.retriever.retrieve_candidates(queries, depth, overlay), depth
        count = min(count, overlay.size - hidden_count)
        for extra_count in (min(hidden_count, OVERFETCH_COUNT), hidden_count):
            depth = max(count + extra_count, min_depth)
            candidates = self.retriever.retrieve_candidates(queries, depth, overlay)
            candidates.allowed = ~search_sorted(overlay.hidden, candidates.indices)[1]
            if candidates.allowed[:, :depth].sum(axis=1).min() >= count:
                break
        return candidates, depth


def _rerank_candidates(
    reranker: Reranker[QueriesT], queries: QueriesT, candidates: CandidateList, head_size: int
) -> CandidateList:
    """Replace the scores of `candidates` with those of `reranker`, and sort the first `head_size` columns.

    The calibration takes its reference from the first columns. Those hold the same candidates for every `top`, so
    no probability depends on `top`. `CandidateList.select_top` sorts the remaining columns in.
    """
    rows, columns = (candidates.scores > -np.inf).nonzero()
    scores: FloatArray = np.full(candidates.scores.shape, -np.inf)
    if len(rows):
        indices = candidates.indices[rows, columns]
        scores[rows, columns] = reranker.score_pairs(queries, rows, indices, candidates.scores[rows, columns])
    candidates.scores = scores
    order = np.tile(np.arange(scores.shape[1]), (len(scores), 1))
    order[:, :head_size] = np.argsort(-scores[:, :head_size], axis=1, kind="stable")
    candidates = candidates.reorder_columns(order)
    candidates.is_sorted = scores.shape[1] <= head_size
    return candidates
