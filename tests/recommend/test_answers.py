"""The responses of a trained recommender."""

import math

import numpy as np
import pytest

from factorline.errors import InputError, NotFoundError
from factorline.retrieval import index


def get_ids(response):
    return [item["id"] for item in response["items"]]


def get_genres(response):
    return {id.split("-")[0] for id in get_ids(response)}


def score_pair(model, **row):
    return model.score([row])["scores"][0]


def test_a_known_user_gets_unseen_items_of_their_genre(books, shop):
    response = books.recommend("u1")
    assert (response["source"], get_genres(response)) == ("personal", {"space"})
    assert set(get_ids(response)).isdisjoint(shop.pairs[shop.pairs.user_id == "u1"].item_id)


def test_an_unknown_user_gets_popular_items_without_a_history_or_attributes(books, shop):
    response = books.recommend("nobody", top=3)
    counts = shop.pairs.item_id.value_counts()
    assert (response["source"], response["ignored"]) == ("popular", ["user 'nobody'"])
    assert list(counts[get_ids(response)]) == list(counts[:3])
    for user_request in ({"history": ["crime-1", "crime-2", "crime-3"]}, {"attributes": {"Club": "Crime Club"}}):
        response = books.recommend("nobody", top=5, **user_request)
        assert (response["source"], get_genres(response)) == ("personal", {"crime"})


@pytest.mark.parametrize(
    "user_request",
    [{"user": "u2"}, {"user": "nobody"}, {"history": ["space-1", "crime-27", "space-9"]}, {"history": ["space-1"]}],
)
def test_a_pair_has_one_score_everywhere(books, user_request):
    all_items = books.recommend(**user_request, top=1000, include_seen=True)["items"]
    assert len(all_items) == 120
    rows = [
        {"user_id": user_request.get("user"), "history": user_request.get("history"), "item_id": hit["id"]}
        for hit in all_items
    ]
    assert (
        books.score(rows)["scores"] == [hit["score"] for hit in all_items] == [score_pair(books, **row) for row in rows]
    )
    assert books.recommend(**user_request, top=7, include_seen=True)["items"] == all_items[:7]
    assert books.recommend(**user_request, only=[all_items[50]["id"]], include_seen=True)["items"] == [all_items[50]]


@pytest.mark.parametrize("item", ["space-1", "crime-27"])
def test_a_history_item_is_scored_without_itself(books, item):
    history = ["space-1", "crime-27", "space-9", "crime-3"]
    other_items = [other for other in history if other != item]
    assert score_pair(books, history=history, item_id=item) == pytest.approx(
        score_pair(books, history=other_items, item_id=item), abs=1e-4
    )


def test_the_score_equals_its_formula(books):
    scorer = books.scorer
    weights = books.scorer.weights
    history = [books.directory.items[f"travel-{n}"] for n in (1, 4, 7)]
    rows = scorer.embedding.rows[history] * scorer.embedding.scales[history, None].astype(float)
    query = rows.sum(0) / math.hypot(
        np.linalg.norm(rows.sum(0)), 0.3 * np.linalg.norm(scorer.embedding.lengths[history])
    )
    item = books.directory.items["travel-0"]
    similarity = sum(
        weight for j in history for i, weight in zip(*scorer.similarity.get_row(j), strict=True) if i == item
    )
    *vector, bias = scorer.index.vectors[item]
    expected = (
        weights.temperature * query @ vector
        + bias
        + weights.similarity_weight * math.log1p(weights.similarity_scale * similarity / 3**0.5)
    )
    content = np.zeros((120, scorer.content.width))
    for row in range(120):
        content[row, scorer.content.get_row(row)[0]] = scorer.content.get_row(row)[1]
    profile = content[history].sum(0)
    expected += weights.known_content_weight * profile @ content[item] / np.linalg.norm(profile)
    assert similarity > 0
    score = score_pair(books, history=["travel-1", "travel-4", "travel-7"], item_id="travel-0")
    assert score == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "options", [{}, {"include_seen": True, "explain": True}, {"only": ["space-2", "crime-2", "x"]}]
)
def test_a_batch_of_requests_equals_the_single_requests(books, monkeypatch, options):
    monkeypatch.setattr(index, "_MAX_BLOCK_SCORE_COUNT", 120 * 50)
    monkeypatch.setattr(index, "_VECTOR_BLOCK_SIZE", 50)
    requests = [(f"u{n}" if n % 7 else f"stranger {n}", None if n % 3 else ["space-1"], None) for n in range(140)]
    single_responses = [books.recommend(user, history, top=5, **options) for user, history, _ in requests]
    assert books.recommend_each(requests, top=5, **options) == single_responses


def test_pages_are_full_while_enough_items_qualify(books):
    top_twenty = books.recommend("u0", top=20)["items"]
    only = [hit["id"] for hit in top_twenty]
    for excluded_count in (10, 18, 20):
        assert (
            books.recommend("u0", top=5, only=only, exclude=only[:excluded_count])["items"]
            == top_twenty[excluded_count:][:5]
        )
    assert books.recommend("u0", top=5, exclude=only[:10])["items"] == top_twenty[10:15]
    assert books.recommend("u0", only=[])["items"] == []


def test_filters_take_categories_sets_and_ranges(books, shop):
    response = books.recommend(
        "u0", top=100, filter={"Shelf": ["SPACE", "travel"], "tags": "gift", "price": {"max": 20.5}}
    )
    items = shop.items
    expected_mask = items.shelf.isin(["space", "travel"]) & items.tags.str.contains("gift") & (items.index % 30 <= 15)
    assert set(get_ids(response)) == set(items[expected_mask].item_id)
    assert get_ids(books.recommend("u0", filter={"shelf": "poetry"})) == []
    with pytest.raises(InputError, match="title, shelf, tags, price"):
        books.recommend("u0", filter={"colour": "red"})


def test_a_cold_item_scores_the_same_from_the_table_as_from_a_request(books, shop):
    row = shop.items.set_index("item_id").loc["space-28"].to_dict()
    from_table = score_pair(books, user_id="u1", item_id="space-28")
    assert score_pair(books, user_id="u1", item_id="brand-new", **row) == pytest.approx(from_table, abs=1e-4)
    assert from_table > score_pair(books, user_id="u0", item_id="space-28") + 2
    cold = [f"{genre}-{n}" for genre in ("crime", "space", "travel") for n in range(25, 30)]
    assert get_genres(books.recommend("u1", only=cold, top=5)) == {"space"}


def test_unseen_values_are_named_and_the_score_is_finite(books):
    response = books.score([{"user_id": "u1", "item_id": "x", "shelf": "poetry", "title": "Zzyzx rocket", "hue": 1}])
    assert math.isfinite(response["scores"][0])
    assert sorted(response["ignored"]) == ["column 'hue'", "shelf: 'poetry'", "title: 'zzyzx'"]


def test_request_items_obey_the_same_restrictions(books):
    new_items = [
        {"item_id": "a", "title": "rocket orbit", "shelf": "space"},
        {"item_id": "b", "title": "oven", "shelf": "cooking"},
    ]
    assert get_ids(books.recommend("u1", new_items=new_items, only=["b", "a"])) == ["a", "b"]
    assert get_ids(books.recommend("u1", new_items=new_items, only=["b", "a"], filter={"shelf": "cooking"})) == ["b"]
    assert "a" not in get_ids(books.recommend("u1", new_items=new_items, exclude=["a"], top=500))


def test_the_audience_of_an_item_prefers_its_genre_and_has_not_seen_it(books, shop):
    new_item = {"title": "The pastry recipe", "shelf": "cooking"}
    users = books.audience(new_item)["users"]
    assert {int(user["id"][1:]) % 4 for user in users} == {2}
    assert users[0]["score"] == score_pair(books, user_id=users[0]["id"], **new_item)
    buyers = set(shop.pairs[shop.pairs.item_id == "crime-0"].user_id)
    assert {user["id"] for user in books.audience("crime-0", top=1000)["users"]} == set(shop.users.user_id) - buyers


def test_explain_names_history_items_and_shared_words(books):
    hit = books.recommend(history=["space-1", "space-2", "crime-5"], only=["space-3"], explain=True)["items"][0]
    assert hit["evidence"]["items"][0]["id"] in {"space-1", "space-2"}
    assert "shelf: space" in [word["text"] for word in hit["evidence"]["words"]]


def test_similar_items_and_bad_calls(books):
    assert get_genres(books.similar("crime-3")) == {"crime"}
    with pytest.raises(NotFoundError):
        books.similar("nope")
    for call, cause in (
        (lambda: books.recommend(history="crime-1"), "list of item ids"),
        (lambda: books.recommend(7.0), "must be a string"),
        (lambda: books.score([{"user_id": "u1"}]), "no item"),
    ):
        with pytest.raises(InputError, match=cause):
            call()
