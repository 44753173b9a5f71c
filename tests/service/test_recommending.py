import pytest

from factorline_service import limits
from factorline_service.api.schemas import labelling, scoring
from support import EDGE_CASE_IDS, ITEMS, USERS, generate_pairs, get_problem_detail, list_category_items

SHOP = "/v1/models/shop"


def get_ids(result, key="items"):
    return [entry["id"] for entry in result[key]]


def get_seen_items(user):
    return {pair["item_id"] for pair in generate_pairs() if pair["user_id"] == user}


@pytest.mark.parametrize("user", EDGE_CASE_IDS)
def test_all_routes_agree_on_a_pair_score_and_preserve_edge_case_ids(shop, user):
    page = shop.get(f"{SHOP}/recommend", params={"user": user, "top": 5}).json()
    assert page == shop.post_model_request("recommend", user=user, top=5)
    assert (page["model"], page["version"], page["source"], page["ignored"]) == ("shop", "1", "personal", [])
    assert len(set(get_ids(page)) & set(list_category_items(USERS[user])) - get_seen_items(user)) == 5

    everything = shop.post_model_request("recommend", user=user, top=1000, include_seen=True)
    assert sorted(get_ids(everything)) == sorted(ITEMS)
    scores = {item["id"]: item["score"] for item in everything["items"]}
    assert shop.post_model_request("score", rows=[{"user_id": user, "item_id": item} for item in scores])[
        "scores"
    ] == pytest.approx(list(scores.values()), abs=1e-5)
    for item in EDGE_CASE_IDS:
        result = shop.get(f"{SHOP}/score", params={"user": user, "item": item}).json()
        assert (result["score"], result["ignored"]) == (pytest.approx(scores[item], abs=1e-5), [])


def test_responses_match_their_schemas(shop):
    for schema, result in [
        (scoring.RecommendAnswer, shop.post_model_request("recommend", user="u8", explain=True)),
        (scoring.ScoreAnswer, shop.post_model_request("score", rows=[])),
        (scoring.PairAnswer, shop.get(f"{SHOP}/score?user=u8&item=i8").json()),
        (scoring.AudienceAnswer, shop.post_model_request("audience", item="i8")),
        (labelling.SimilarAnswer, shop.get(f"{SHOP}/similar?id=i8").json()),
    ]:
        assert schema.model_validate(result, extra="forbid").version == "1"
    described = shop.get(SHOP).json()
    assert (described["task"], described["threshold"]) == ("recommend", None)


def test_an_unknown_user_gets_popular_items_until_something_is_known(shop):
    unknown_user_page = shop.get(f"{SHOP}/recommend?user=stranger").json()
    assert (unknown_user_page["source"], len(unknown_user_page["items"])) == ("popular", 10)
    assert shop.get(f"{SHOP}/recommend").json()["items"] == unknown_user_page["items"]
    history = list_category_items("garden")[:3]
    page = shop.post_model_request("recommend", user="stranger", history=[*history, "no-such-item"], top=5)
    assert page["source"] == "personal"
    assert set(get_ids(page)) <= set(list_category_items("garden")) - set(history)
    assert "no-such-item" in str(page["ignored"])
    assert set(get_ids(shop.post_model_request("recommend", attributes={"club": "toys club"}, top=5))) <= set(
        list_category_items("toys")
    )


def test_exclusions_leave_a_full_page_while_enough_items_qualify(shop):
    ranked = shop.post_model_request("recommend", user="u8", only=list(ITEMS)[:20], include_seen=True, top=20)["items"]
    for excluded_count in (10, 18, 20):
        exclude = [item["id"] for item in ranked[:excluded_count]]
        page = shop.post_model_request(
            "recommend", user="u8", only=list(ITEMS)[:20], exclude=exclude, include_seen=True, top=5
        )
        assert get_ids(page) == [item["id"] for item in ranked[excluded_count : excluded_count + 5]]
    assert shop.post_model_request("recommend", user="u8", only=[])["items"] == []


def test_a_filter_takes_values_and_ranges(shop):
    page = shop.post_model_request("recommend", user="u8", filter={"category": ["toys", "garden"], "price": {"max": 8}})
    assert set(get_ids(page)) == {item for item in list(ITEMS)[:8] if ITEMS[item] in ("toys", "garden")}


def test_a_new_item_is_scored_ranked_and_finds_its_audience(shop):
    new = {"item_id": "new", "title": "spade hose rake zzyzx", "category": "garden"}
    result = shop.post_model_request("score", rows=[{"user_id": "u6", **new}, {"user_id": "u8", **new}])
    assert result["scores"][0] > result["scores"][1]
    assert "zzyzx" in str(result["ignored"])
    assert "new" in get_ids(shop.post_model_request("recommend", user="u6", new_items=[new], top=1000))
    for item in (new, "i6"):
        assert [USERS[user] for user in get_ids(shop.post_model_request("audience", item=item, top=5), "users")] == [
            "garden"
        ] * 5


def test_post_similar_takes_exclude_and_filter(shop, server):
    body = {"id": "i8", "top": 3, "filter": {"category": {"not": [ITEMS["i8"], "typo"]}}}
    first, *others = get_ids(shop.post_model_request("similar", **body))
    response = shop.post_model_request("similar", **body, exclude=[first])
    assert get_ids(response)[:2] == others
    assert ITEMS["i8"] not in map(ITEMS.get, get_ids(response))
    assert response["ignored"] == ["category: 'typo'"]
    assert shop.post_model_request("similar", id="i8") == shop.get(f"{SHOP}/similar?id=i8").json()

    path = "/v1/models/topics/similar"
    assert "baking" not in get_ids(server.post(path, json={"id": "sailing", "exclude": ["baking"]}).json())
    assert "has labels" in get_problem_detail(server.post(path, json={"id": "sailing", "filter": {"a": 1}}), 422)


def test_invalid_boosts_and_caps_are_refused(shop):
    entry = {"filter": {"category": "toys"}, "weight": 1}
    for body, expected in (({"boost": [entry] * 11}, "at most 10"), ({"max_per": {"category": 0}}, "max_per")):
        assert expected in get_problem_detail(shop.post(f"{SHOP}/recommend", json=body), 422)
    assert "POST" in get_problem_detail(shop.get(f"{SHOP}/recommend?max_per=2"), 422)


def test_similar_items_and_evidence(shop):
    similar = shop.get(f"{SHOP}/similar", params={"id": "a/b", "top": 5}).json()
    assert [ITEMS[item] for item in get_ids(similar)] == [ITEMS["a/b"]] * 5
    assert similar["items"][0].keys() == {"id", "score"}
    assert "knitting" in get_problem_detail(shop.get(f"{SHOP}/similar?id=knitting"), 404)
    (best,) = shop.get(f"{SHOP}/recommend?user=u8&top=1&explain=true").json()["items"]
    assert set() < set(get_ids(best["evidence"])) <= get_seen_items("u8")


def test_integer_ids_are_parsed_as_strings(shop):
    large_id = 9007199254740993
    assert shop.post_model_request("recommend", user=large_id, exclude=[7]) == shop.post_model_request(
        "recommend", user=str(large_id), exclude=["7"]
    )
    as_numbers = shop.post_model_request("score", rows=[{"user_id": 7, "item_id": large_id, "history": [7]}])
    assert as_numbers == shop.post_model_request(
        "score", rows=[{"user_id": "7", "item_id": str(large_id), "history": ["7"]}]
    )
    assert as_numbers["ignored"] == []


@pytest.mark.parametrize(
    ("operation", "body", "expected_message"),
    [
        ("recommend", b"", "must be JSON"),
        ("recommend", b'{"user": 7.0}', "user: Input should be a valid string"),
        ("recommend", b'{"history": [true]}', "history.0"),
        ("recommend", b'{"history": "i8"}', "history"),
        ("recommend", b'{"user_id": "u8"}', "user_id"),
        ("recommend", b'{"top": 0}', "top"),
        ("recommend", b'{"filter": {"colour": "red"}}', "colour"),
        ("recommend", b'{"filter": {"price": {"max": NaN}}}', "price"),
        ("recommend", b'{"new_items": [{"title": "kite"}]}', "item_id"),
        ("score", b'{"user_id": "u8", "item_id": "i8"}', "rows: Field required"),
        ("score", b'{"rows": [{"user_id": "u8"}]}', "item_id"),
        ("score", b'{"rows": [{"user_id": "u8", "item_id": 9007199254740993.0}]}', "item_id"),
        ("score", b'{"rows": [{"user_id": ["u8"], "item_id": "i8"}]}', "user_id"),
        ("score", b'{"rows": [{"history": "i9", "item_id": "i8"}]}', "history"),
        ("audience", b'{"item": 1.5}', "item"),
    ],
)
def test_an_invalid_body_gets_a_specific_error(shop, operation, body, expected_message):
    assert expected_message in get_problem_detail(shop.post(f"{SHOP}/{operation}", content=body), 422)


@pytest.mark.parametrize(
    ("query", "expected_message"),
    [
        ("score?user=u8", "query.item"),
        ("recommend?user=u8&top=many", "query.top"),
        ("recommend?user_id=u8", "not `user_id`"),
        ("recommend?user=u8&exclude=i8", "`exclude` in the body of a POST"),
    ],
)
def test_an_invalid_query_gets_a_specific_error(shop, query, expected_message):
    assert expected_message in get_problem_detail(shop.get(f"{SHOP}/{query}"), 422)


@pytest.mark.parametrize(
    ("operation", "field", "member", "limit"),
    [
        ("score", "rows", {}, limits.MAX_ROWS),
        ("recommend", "new_items", {}, limits.MAX_ROWS),
        ("recommend", "history", "7", limits.MAX_HISTORY),
        ("recommend", "only", "7", limits.MAX_LISTED_ITEMS),
    ],
)
def test_a_refusal_states_the_limit(shop, operation, field, member, limit):
    assert str(limit) in get_problem_detail(shop.post(f"{SHOP}/{operation}", json={field: [member] * (limit + 1)}), 422)


def test_explaining_has_a_limit(shop):
    query = {"explain": True, "top": limits.MAX_EXPLAINED_ITEMS + 1}
    assert f"{limits.MAX_EXPLAINED_ITEMS:,}" in get_problem_detail(shop.get(f"{SHOP}/recommend", params=query), 422)


def test_a_route_of_another_task_names_the_right_ones(shop, server):
    assert "recommend, score" in get_problem_detail(shop.post(f"{SHOP}/label", json={"documents": []}), 422)
    for response in (
        server.get("/v1/models/topics/score?user=a&item=b"),
        server.get("/v1/models/topics/recommend?user=a"),
        server.post("/v1/models/topics/score", json={"rows": []}),
        server.post("/v1/models/topics/audience", json={"item": "a"}),
    ):
        assert "Its routes are: label, similar" in get_problem_detail(response, 422)


def test_the_examples_in_the_docs_are_accepted(shop):
    schemas = shop.get("/openapi.json").json()["components"]["schemas"]
    for operation in ("score", "recommend"):
        for example in schemas[f"{operation.title()}Request"]["examples"]:
            assert shop.post_model_request(operation, **example)["model"] == "shop"
    assert len(shop.post_model_request("audience", **schemas["AudienceRequest"]["examples"][1])["users"]) == 10
