"""A second stage in the labeller's pipeline."""

from copy import copy
from dataclasses import replace

import numpy as np

from factorline.tasks.label.ranker import LabelQueries

TEXT = "We run Python services on Kubernetes, and our beekeeping club meets on Fridays."
EDITS = [{"id": "bees", "name": "Beekeeping"}, {"id": "kubernetes", "name": "Helm", "synonyms": []}]


class OddLabelReranker:
    """Raises the scores of the labels with odd indices."""

    candidate_count = 12

    def score_pairs(self, queries, rows, indices, retrieval_scores):
        return retrieval_scores + 3 * (indices % 2)


def add_reranker(model):
    reranked = copy(model)
    reranked.pipeline = replace(model.pipeline, reranker=OddLabelReranker())
    return reranked


def get_scores(model, top):
    return {label["id"]: label["score"] for label in model.label(TEXT, top=top)["results"][0]["labels"]}


def test_a_reranked_probability_depends_neither_on_top_nor_on_hidden_labels(jobs):
    model = add_reranker(jobs)
    scores = get_scores(model, 1000)
    assert list(scores) != list(get_scores(jobs, 1000))
    assert list(scores.values()) == sorted(scores.values(), reverse=True)
    for top in (1, 5, 15):
        assert get_scores(model, top).items() <= scores.items()
    hidden_ids = list(scores)[:2]
    visible_scores = get_scores(model.edited([{"id": id, "hidden": True} for id in hidden_ids]), 5)
    assert len(visible_scores) == 5
    assert visible_scores.items() <= scores.items()
    assert visible_scores.keys().isdisjoint(hidden_ids)


def test_scoring_pairs_agrees_with_ranking_for_trained_and_edited_labels(jobs):
    model = add_reranker(jobs).edited(EDITS)
    pipeline = replace(model.pipeline, calibration=None)
    texts = [TEXT, "Helm charts"]
    queries = LabelQueries(texts, model.scorer.encode_batch(texts))
    candidates = pipeline.rank(queries, 1000)
    assert candidates.indices.shape == (2, len(model.labels.ids))
    rows = np.arange(2).repeat(len(model.labels.ids))
    scores = pipeline.score_pairs(queries, rows, candidates.indices.ravel())
    np.testing.assert_array_equal(scores, candidates.scores.ravel())
