"""Catalogue edits and clicks, laid over a trained model."""

from functools import reduce

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factorline.errors import InputError
from factorline.tasks.recommend.recent_events import RecentEvents

NEW_ITEM = {"id": "comet", "name": "The rocket orbit", "shelf": "space", "tags": ["gift", "rare"], "price": 99}


def get_ids(response):
    return [item["id"] for item in response["items"]]


def score_pair(model, user, item):
    return model.score([{"user_id": user, "item_id": item}])["scores"][0]


def attach_events(model, *events):
    recent_events = RecentEvents(model.settings)
    for user, item, event_type in events:
        recent_events.add_event({"user_id": user, "item_id": item, "event": event_type})
    return model.attach_events(recent_events)


def test_an_added_item_scores_as_the_same_row_does_in_the_index(books, shop):
    row = shop.items.set_index("item_id").loc["space-27"].to_dict()
    model = books.edited([{"id": "twin", **row}])
    scores = {item["id"]: item["score"] for item in model.recommend("u1", top=500)["items"]}
    assert scores["twin"] == pytest.approx(scores["space-27"], abs=1e-3)
    assert scores["twin"] == score_pair(model, "u1", "twin")
    assert model.similar("twin", top=1)["items"] == [{"id": "space-27", "score": pytest.approx(1, abs=1e-4)}]
    assert get_ids(model.similar("space-27", top=1)) == ["twin"]
    assert {int(user["id"][1:]) % 4 for user in model.audience("twin")["users"]} == {1}
    assert "twin" not in get_ids(books.recommend("u1", top=500))


def test_options_and_filters_apply_to_added_and_changed_items(books):
    model = books.edited([NEW_ITEM, {"id": "crime-20", "price": "120,5", "Shelf": "attic"}])
    assert set(get_ids(model.recommend("u1", filter={"price": {"min": 90}}))) == {"comet", "crime-20"}
    rare_response = model.recommend(filter={"tags": "rare", "shelf": "space"})
    assert (get_ids(rare_response), rare_response["ignored"]) == (["comet"], [])
    assert "crime-20" not in get_ids(model.recommend(filter={"shelf": "crime"}, top=100))
    assert get_ids(model.recommend("u1", only=["comet", "crime-1"], exclude=["crime-1"], explain=True)) == ["comet"]
    assert "comet" not in get_ids(model.recommend("u1", exclude=["comet"], top=500))
    assert score_pair(model, "u0", "crime-20") == score_pair(books, "u0", "crime-20")
    assert [entry["name"] for entry in model.entries(["comet", "nothing"])] == ["The rocket orbit"]


def test_a_changed_cold_item_moves_with_its_row_and_is_listed_once(books):
    model = books.edited([{"id": "crime-27", "title": "The rocket orbit", "shelf": "space"}])
    assert score_pair(model, "u1", "crime-27") > score_pair(books, "u1", "crime-27") + 1
    assert get_ids(model.recommend("u1", top=500)).count("crime-27") == 1


def test_hidden_items_never_appear(books):
    hidden = [*get_ids(books.recommend("u1", top=3)), get_ids(books.recommend())[0]]
    model = books.edited([{"id": id, "hidden": True} for id in dict.fromkeys(hidden)] + [NEW_ITEM | {"hidden": True}])
    for options in ({}, {"user": "u1"}, {"user": "u1", "filter": {"shelf": "space"}}, {"only": hidden}):
        all_ids = get_ids(books.recommend(top=500, **options))
        assert get_ids(model.recommend(top=5, **options)) == [id for id in all_ids if id not in hidden][:5]
    similar_ids = get_ids(model.similar("space-29", top=500))
    assert len(similar_ids) == 119 - len(set(hidden))
    assert {*hidden, "comet"}.isdisjoint(similar_ids)
    assert model.score([{"user_id": "u1", "item_id": "comet"}])["ignored"] == ["that item 'comet' is hidden"]


@pytest.mark.parametrize("invalid_field", [{"colour": "red"}, {"price": "dear"}, {"hidden": "yes"}, {"name": 5}])
def test_a_bad_entry_is_refused_unless_it_may_be_from_another_version(books, invalid_field):
    with pytest.raises(InputError, match=next(iter(invalid_field))):
        books.edited([NEW_ITEM | invalid_field])
    assert books.edited([NEW_ITEM | invalid_field], lenient=True).has_item("comet")


EDITS = st.fixed_dictionaries(
    {"id": st.sampled_from(["a", "dune", "m", "z", "crime-1", "crime-27", "space-28"])},
    optional={
        "title": st.sampled_from(["The rocket orbit", "A murder", "?"]),
        "shelf": st.sampled_from(["space", "attic"]),
        "tags": st.lists(st.sampled_from(["gift", "rare"]), max_size=2),
        "price": st.integers(1, 99),
        "hidden": st.booleans(),
    },
)


def collect_responses(model):
    filters = [None, {"shelf": "attic"}, {"tags": ["rare", "gift"]}, {"price": {"min": 30}}]
    return (
        [model.recommend("u1", top=200, filter=filter) for filter in filters],
        model.recommend(history=["z", "a", "m"], explain=True),
        model.similar("crime-27", top=200),
        list(model.entries()),
    )


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(st.lists(st.lists(EDITS, min_size=1, max_size=3), min_size=2, max_size=8))
def test_answers_do_not_depend_on_the_order_or_batching_of_edits(books, batches):
    latest_edits = {edit["id"]: edit for batch in batches for edit in batch}
    assert collect_responses(reduce(type(books).edited, batches, books)) == collect_responses(
        books.edited(reversed(latest_edits.values()))
    )


def test_clicks_count_as_they_would_in_training(books):
    liked = [("new", f"travel-{n}", "view") for n in range(3)]
    model = attach_events(books, *liked, ("new", "crime-0", "impression"))
    assert model.recommend("new") == books.recommend(history=[item for _, item, _ in liked])

    model = attach_events(books, *liked, ("new", "crime-0", "purchase"), ("new", "crime-0", "refund"))
    assert model.recommend("new", top=500) == books.recommend(
        history=[item for _, item, _ in liked], exclude=["crime-0"], top=500
    )
    model = attach_events(books, ("new", "travel-0", "view"), ("new", "crime-0", "purchase"))
    assert get_ids(model.recommend("new", top=1))[0].startswith("crime")


def test_a_click_on_an_added_item_makes_a_profile(books):
    response = attach_events(books.edited([NEW_ITEM]), ("new", "comet", "view")).recommend("new", top=5)
    assert response["source"] == "personal"
    assert all(id.startswith("space") for id in get_ids(response))


def test_audience_leaves_out_users_with_a_recent_event_on_the_item(books):
    best_user = books.audience("space-27", top=1)["users"][0]["id"]
    audience = attach_events(books, (best_user, "space-27", "view")).audience("space-27", top=500)["users"]
    assert best_user not in [user["id"] for user in audience]
