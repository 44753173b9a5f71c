"""`boost`, `max_per` and negated filters, against a brute-force reference over the full ranking."""

from collections import Counter
from dataclasses import replace
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factorline.errors import InputError
from factorline.tasks.recommend.query import UserQuery

EDITS = [
    {"id": "space-1", "shelf": "crime"},
    {"id": "space-2", "hidden": True},
    {"id": "added", "shelf": "space", "tags": "gift", "price": 7.5},
]
NEW_ITEMS = [{"item_id": "posted", "shelf": "space", "tags": "sale|new"}, {"item_id": "blank", "title": "rocket"}]
CONDITIONS = [
    ({"shelf": "crime"}, lambda row: row["shelf"] == {"crime"}),
    ({"Shelf": {"not": ["space", "travel"]}}, lambda row: not row["shelf"] & {"space", "travel"}),
    ({"tags": {"not": "sale"}}, lambda row: "sale" not in row["tags"]),
    ({"tags": "gift", "shelf": {"not": "crime"}}, lambda row: "gift" in row["tags"] and row["shelf"] != {"crime"}),
    ({"price": {"not": {"min": 10}}}, lambda row: all(price < 10 for price in row["price"])),
    ({"price": {"max": 9, "not": 7.5}}, lambda row: bool(row["price"] & {5.5, 6.5, 8.5})),
]


@pytest.fixture(scope="module")
def model(books):
    return books.edited(EDITS)


@pytest.fixture(scope="module")
def values_by_id(shop):
    rows = {row["item_id"]: row for row in [*shop.items.to_dict("records"), *NEW_ITEMS]}
    for edit in EDITS:
        rows[edit["id"]] = rows.get(edit["id"], {}) | edit
    return {
        id: {
            "shelf": {row["shelf"]} if "shelf" in row else set(),
            "tags": set(row["tags"].split("|")) if "tags" in row else set(),
            "price": {float(str(row["price"]).replace(",", "."))} if "price" in row else set(),
        }
        for id, row in rows.items()
    }


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    user=st.sampled_from(["u1", "u2", None]),
    top=st.sampled_from([1, 4, 30]),
    condition=st.sampled_from([(None, lambda _: True), *CONDITIONS]),
    boosts=st.lists(st.tuples(st.sampled_from(CONDITIONS), st.sampled_from([-20.1, 0.37, 20.3])), max_size=3),
    max_per=st.dictionaries(st.sampled_from(["shelf", "tags", "price"]), st.integers(1, 3), max_size=2),
)
def test_rules_equal_a_greedy_pass_over_all_boosted_scores(model, values_by_id, user, top, condition, boosts, max_per):
    scores = {
        item["id"]: item["score"]
        + sum(weight for (_, is_match), weight in boosts if is_match(values_by_id[item["id"]]))
        for item in model.recommend(user, top=1000, new_items=NEW_ITEMS)["items"]
        if condition[1](values_by_id[item["id"]])
    }
    boost = [{"filter": conditions, "weight": weight} for (conditions, _), weight in boosts]
    items = model.recommend(user, top=top, filter=condition[0], boost=boost, max_per=max_per, new_items=NEW_ITEMS)[
        "items"
    ]

    counts = Counter()

    def list_capped_values(id):
        return [(name, value) for name in max_per for value in values_by_id[id][name]]

    def list_eligible_ids():
        return [id for id in scores if all(counts[key] < max_per[key[0]] for key in list_capped_values(id))]

    for item in items:  # Items with equal scores may come in any order.
        assert item["id"] in list_eligible_ids()
        best_score = max(map(scores.get, list_eligible_ids()))
        assert [item["score"], scores.pop(item["id"])] == pytest.approx([best_score] * 2, abs=1e-4)
        counts.update(list_capped_values(item["id"]))
    assert len(items) == top or not list_eligible_ids()


def test_the_number_of_scoring_passes_does_not_grow_with_the_boosts(model):
    boost = [{"filter": conditions, "weight": 2.0**-index} for index, (conditions, _) in enumerate(CONDITIONS)]
    with patch.object(UserQuery, "score_items", autospec=True, side_effect=UserQuery.score_items) as score_items:
        model.recommend("u1", boost=boost)
    assert score_items.call_count == 2


@pytest.mark.parametrize(("conditions", "is_match"), CONDITIONS)
def test_similar_applies_a_filter(model, values_by_id, conditions, is_match):
    expected = [item for item in model.similar("space-3", top=1000)["items"] if is_match(values_by_id[item["id"]])]
    response = model.similar("space-3", top=5, exclude=[expected[0]["id"]], filter=conditions)
    assert response == {"items": expected[1:6], "ignored": []}


def test_each_request_of_a_batch_gets_its_own_rules_and_misspelled_values_are_named(model):
    options = {"max_per": {"shelf": 2}, "boost": [{"filter": {"tags": ["sale", "slae"]}, "weight": 1}], "explain": True}
    responses = model.recommend_each([("u1", None, None), ("u2", ["crime-1"], None)], **options)
    assert responses == [model.recommend("u1", **options), model.recommend("u2", ["crime-1"], **options)]
    assert responses[0]["ignored"] == ["tags: 'slae'"]
    assert model.recommend("u1", only=[], **options)["items"] == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_per": {"colour": 1}}, "max_per names the column 'colour'"),
        ({"max_per": {"shelf": 0}}, "1 or more"),
        ({"max_per": ["shelf"]}, "maps column names"),
        ({"boost": {"filter": {"shelf": "crime"}, "weight": 1}}, "is a list"),
        ({"boost": [{"filter": {}, "weight": 1}]}, "non-empty `filter`"),
        ({"boost": [{"filter": "crime", "weight": 1}]}, "maps column names"),
        ({"boost": [{"filter": {"shelf": "crime"}, "weight": float("nan")}]}, "must be a number"),
        ({"filter": {"shelf": {"not": {"not": "crime"}}}}, "does not hold numbers"),
    ],
)
def test_invalid_rules_are_refused(model, options, message):
    with pytest.raises(InputError, match=message):
        model.recommend("u1", **options)


def test_an_index_without_columns_asks_for_a_retraining(books):
    index = replace(books._filter_index, columns=None)
    with pytest.raises(InputError, match="Retrain"):
        index.get_column_values(books.directory.item_attributes.schema, "shelf")
