"""The ranking pipeline and the catalogue overlay, against brute-force references."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import pytest

from factorline.retrieval.candidates import CandidateList
from factorline.retrieval.overlay import CatalogOverlay
from factorline.retrieval.pipeline import RankingPipeline

CANDIDATE_COUNT = 60
QUERY_COUNT = 7
SCORES = np.random.default_rng(0).normal(size=(QUERY_COUNT, CANDIDATE_COUNT))
BONUSES = np.random.default_rng(1).normal(size=CANDIDATE_COUNT)


class MatrixRetriever:
    """Its queries are a matrix of first-stage scores."""

    skips_hidden = False

    def retrieve_candidates(self, queries, depth, overlay):
        indices = np.argsort(-queries, axis=1)[:, :depth]
        return CandidateList(indices, np.take_along_axis(queries, indices, 1), {"is_even": indices % 2 == 0})

    def score_pairs(self, queries, rows, indices, overlay):
        return queries[rows, indices]


@dataclass
class BonusReranker:
    candidate_count: int

    def score_pairs(self, queries, rows, indices, retrieval_scores):
        return retrieval_scores + BONUSES[indices]


def create_pipeline(hidden=(), reranker=None):
    return RankingPipeline(MatrixRetriever(), CatalogOverlay.from_indices({}, CANDIDATE_COUNT, hidden), reranker)


def sort_visible(scores, hidden):
    return [index for index in np.argsort(-scores).tolist() if index not in hidden]


@pytest.mark.parametrize("top", [1, 10, 1000])
@pytest.mark.parametrize("hidden_count", [0, 3, 40, CANDIDATE_COUNT])
def test_the_ranking_is_full_even_if_the_best_candidates_are_hidden(top, hidden_count):
    hidden = np.argsort(-SCORES[0])[:hidden_count].tolist()
    candidates = create_pipeline(hidden).rank(SCORES, top)
    assert candidates.indices.tolist() == [sort_visible(scores, hidden)[:top] for scores in SCORES]
    np.testing.assert_array_equal(candidates.scores, np.take_along_axis(SCORES, candidates.indices, 1))
    np.testing.assert_array_equal(candidates.signals["is_even"], candidates.indices % 2 == 0)


@pytest.mark.parametrize(("top", "candidate_count"), [(5, 20), (30, 20), (5, 1000)])
def test_the_reranker_reorders_the_best_candidates_of_the_first_stage(top, candidate_count):
    pipeline = create_pipeline(reranker=BonusReranker(candidate_count))
    candidates = pipeline.rank(SCORES, top)
    for row, scores in enumerate(SCORES):
        retrieved = sort_visible(scores, ())[: max(top, candidate_count)]
        expected = sorted(retrieved, key=dict(enumerate(scores + BONUSES)).get, reverse=True)[:top]
        assert candidates.indices[row].tolist() == expected
        pair_scores = pipeline.score_pairs(SCORES, np.full(top, row), np.array(expected))
        assert candidates.scores[row].tolist() == pair_scores.tolist() == (scores + BONUSES)[expected].tolist()


def test_the_reranker_does_not_bring_back_hidden_candidates():
    hidden = np.argsort(-BONUSES)[:25].tolist()
    candidates = create_pipeline(hidden, BonusReranker(CANDIDATE_COUNT)).rank(SCORES, 10)
    assert candidates.indices.tolist() == [sort_visible(scores + BONUSES, hidden)[:10] for scores in SCORES]


def test_short_rows_are_padded_and_read_back_without_the_padding():
    rows = [([4, 2], [0.5, 0.25]), ([], []), ([1, 3, 0], [3.0, 2.0, 1.0])]
    candidates = CandidateList.from_rows([(np.array(indices, dtype=int), np.array(scores)) for indices, scores in rows])
    assert [candidates.get_row(row) for row in range(3)] == rows
    candidates.allowed = np.array([[False, True, False], [False] * 3, [True, False, True]])
    best = candidates.select_top(2)
    assert [best.get_row(row) for row in range(3)] == [([2], [0.25]), ([], []), ([1, 0], [3.0, 1.0])]


def test_merging_keeps_the_higher_score_and_signal_of_a_candidate_in_both_lists():
    first = CandidateList(np.array([[5, 2]]), np.array([[3.0, 1.0]]), {"mentioned": np.array([[False, True]])})
    second = CandidateList(np.array([[2, 1]]), np.array([[4.0, 3.0]]), {"mentioned": np.array([[False, False]])})
    merged = first.merge_candidates(second)
    assert merged.get_row(0) == ([2, 1, 5], [4.0, 3.0, 3.0])
    assert merged.signals["mentioned"].tolist() == [[True, False, False]]


def test_the_overlay_does_not_depend_on_the_order_or_batching_of_edits():
    def apply_batch(overlay, states):
        hidden_ids = [id for id, state in states.items() if state == "hidden"]
        stale_ids = [id for id, state in states.items() if state == "stale"]
        return overlay.apply_edits(states, hidden_ids, stale_ids)[0]

    original = CatalogOverlay.from_indices({"x": 0, "y": 1, "z": 2}, 3, hidden=[2, 0])
    batches = [{"m": "hidden", "y": "hidden"}, {"a": "visible", "x": "visible"}, {"y": "stale", "q": "hidden"}]
    for overlay in (reduce(apply_batch, batches, original), apply_batch(original, reduce(dict.__or__, batches))):
        assert dict(overlay.id_map) == {"x": 0, "y": 1, "z": 2, "a": 3, "m": 4, "q": 5}
        assert overlay.size == 6
        assert overlay.hidden.tolist() == [2, 4, 5]
        assert overlay.stale.tolist() == [1]
        assert overlay.masked.tolist() == [1, 2]
    assert original.hidden.tolist() == [0, 2]
