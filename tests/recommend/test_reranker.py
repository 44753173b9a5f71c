"""A second stage in the recommender's pipeline applies to every route, and to evaluation."""

from copy import copy
from dataclasses import replace

import numpy as np
import pytest

import factorline_training

ADDED_ITEM = {"id": "comet", "title": "The rocket orbit", "shelf": "space"}
REQUEST_ITEM = {"item_id": "tart", "title": "The pastry oven", "shelf": "cooking"}


class InvertingReranker:
    """Prefers the items that the first stage scores lowest, and reads each pair's query too."""

    candidate_count = 200

    def score_pairs(self, queries, rows, indices, retrieval_scores):
        history_lengths = np.array([len(query.user_profile.items) for query in queries.users])
        return history_lengths[rows] - retrieval_scores


@pytest.fixture(scope="module")
def reranked(books):
    model = copy(books)
    model.pipeline = replace(books.pipeline, reranker=InvertingReranker())
    return model


def get_scores(response):
    return {item["id"]: item["score"] for item in response["items"]}


def test_a_pair_has_the_rerankers_score_in_every_route(books, reranked, shop):
    edits = [ADDED_ITEM, {"id": "crime-27", "shelf": "space"}, {"id": "crime-0", "hidden": True}]
    model = reranked.edited(edits)
    options = {"top": 500, "new_items": [REQUEST_ITEM]}
    first_stage_scores = get_scores(books.edited(edits).recommend("u1", **options))
    scores = get_scores(model.recommend("u1", **options))
    history_length = (shop.pairs.user_id == "u1").sum()
    assert scores == pytest.approx({id: history_length - score for id, score in first_stage_scores.items()}, abs=1e-4)
    assert list(scores.values()) == sorted(scores.values(), reverse=True)

    assert list(get_scores(model.recommend("u1", top=3, new_items=[REQUEST_ITEM])).items()) == list(scores.items())[:3]
    rows = [{"user_id": "u1", **(REQUEST_ITEM if id == "tart" else {"item_id": id})} for id in scores]
    assert model.score(rows)["scores"] == list(scores.values())
    for item_id, item in (
        ("comet", "comet"),
        ("crime-27", "crime-27"),
        ("travel-3", "travel-3"),
        ("tart", REQUEST_ITEM),
    ):
        audience = {user["id"]: user["score"] for user in model.audience(item, top=500)["users"]}
        assert audience["u1"] == scores[item_id]


def test_users_with_lists_of_different_lengths_are_reranked_together(reranked):
    requests = [("u1", None, None), ("nobody", None, None), (None, ["space-1", "space-2"], None)]
    options = {"top": 5, "only": ["space-1", "space-2"]}
    responses = reranked.recommend_each(requests, **options)
    assert responses == [reranked.recommend(user, history, **options) for user, history, _ in requests]
    assert [len(response["items"]) for response in responses[1:]] == [2, 0]


def test_evaluation_measures_the_rankings_that_are_served(books, reranked, shop):
    users = [f"u{index}" for index in range(8)]
    test = shop.users[:8][["user_id"]].assign(item_id=[books.recommend(user)["items"][0]["id"] for user in users])

    def measure_precision(model, pairs=test, group="known"):
        return factorline_training.evaluate(model, pairs)["metrics"][group]["p@1"]

    assert measure_precision(books) == 1
    assert measure_precision(reranked) == 0
    assert measure_precision(books.edited([{"id": id, "hidden": True} for id in test.item_id])) == 0
    hidden_cold_items = [{"id": f"space-{index}", "hidden": True} for index in range(25, 30)]
    added_pairs = test[1:2].assign(item_id="comet")
    assert measure_precision(books.edited([ADDED_ITEM, *hidden_cold_items]), added_pairs, "cold") == 1
