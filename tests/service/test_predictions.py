import asyncio
import json

import httpx
import pytest

from factorline_service import limits
from factorline_service.api.schemas import labelling
from support import TOPICS, get_problem_detail

LABEL = "/v1/models/topics/label"


def get_label_ids(result):
    return [label["id"] for label in result["labels"]]


def test_the_response_matches_its_schema(server):
    response_body = server.post(LABEL, json={"documents": [{"id": "a", "text": "yeast dough"}], "explain": True}).json()
    assert labelling.LabelAnswer.model_validate(response_body, extra="forbid").model == "topics"
    assert response_body["version"] == "2"
    best = response_body["results"][0]["labels"][0]
    assert (best["id"], best["name"], best["mentioned"]) == ("baking", "Topic baking", False)
    assert best["score"] >= response_body["threshold"]
    assert best["evidence"]
    assert all("yeast dough"[word["start"] : word["end"]] == word["text"] for word in best["evidence"])


@pytest.mark.parametrize("id", TOPICS)
def test_edge_case_ids_are_preserved_and_can_be_queried(server, id):
    (result,) = server.post(LABEL, json={"documents": [{"id": id, "text": TOPICS[id]}]}).json()["results"]
    assert result["id"] == get_label_ids(result)[0] == id
    similar = server.get("/v1/models/topics/similar", params={"id": id, "top": 100}).json()
    assert (similar["model"], similar["version"]) == ("topics", "2")
    assert {item["id"] for item in similar["items"]} == TOPICS.keys() - {id}


def test_empty_texts_get_no_labels_and_leave_the_others_alone(server):
    results = server.post_label_texts("", "mast keel", "  \n", "?!", "flour oven", top=1)["results"]
    assert list(map(get_label_ids, results)) == [[], ["sailing"], [], [], ["baking"]]
    assert server.post_label_texts()["results"] == []


def test_top_beyond_the_catalogue_and_a_threshold_that_nothing_passes(server):
    assert sorted(get_label_ids(server.post_label_texts("flour", top=5000)["results"][0])) == sorted(TOPICS)
    assert get_label_ids(server.post_label_texts("team office", threshold=1)["results"][0]) == []


def test_a_large_request_gives_the_same_results_as_small_ones(server):
    texts = list(TOPICS.values())
    assert (
        server.post_label_texts(*texts * 50)["results"]
        == [server.post_label_texts(text)["results"][0] for text in texts] * 50
    )


def test_simultaneous_requests_each_get_their_own_response(server):
    texts = list(TOPICS.values())
    bodies = [
        {"documents": [{"id": f"{n}.{k}", "text": texts[(n + k) % 8]} for k in range(n % 3)], "top": 1 + n % 2}
        for n in range(96)
    ]

    async def send_concurrently():
        async with httpx.AsyncClient(base_url=server.base_url, trust_env=False, timeout=60) as client:
            return await asyncio.gather(*(client.post(LABEL, json=body) for body in bodies))

    assert [r.json() for r in asyncio.run(send_concurrently())] == [
        server.post(LABEL, json=body).json() for body in bodies
    ]


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
def test_json_is_read_whatever_the_content_type(server, mark):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    response = server.post(LABEL, content=mark + b'{"documents": [{"text": "flour"}]}', headers=form)
    assert response.json() == server.post_label_texts("flour")


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        (b"", "must be JSON"),
        (b"text=flour", "must be JSON"),
        (b'{"documents": [{"text": "\xff"}]}', "UTF-8"),
        (b'{"documents": [{"text": "\\ud800 x"}]}', "surrogate"),
        (b'{"documents": [{"text": "\\udc00"}]}', "surrogate"),
        (b'{"documents": [{"text": NaN}]}', "documents.0.text"),
        (b'{"documents": [{"id": 7, "text": ""}]}', "documents.0.id"),
        (b'{"text": "flour"}', "documents: Field required"),
        (b'{"documents": [], "threshold": NaN}', "threshold"),
        (b'{"documents": [], "top": 0}', "top"),
        (b'{"documents": [], "limit": 3}', "limit"),
        (b"[]", "body"),
    ],
)
def test_an_invalid_body_gets_a_specific_error(server, body, expected_message):
    assert expected_message in get_problem_detail(server.post(LABEL, content=body), 422)


@pytest.mark.parametrize(
    ("documents", "length", "top", "limit"),
    [
        (limits.MAX_DOCUMENTS + 1, 1, 10, limits.MAX_DOCUMENTS),
        (1, limits.MAX_TEXT_CHARACTERS + 1, 10, limits.MAX_TEXT_CHARACTERS),
        (1, 1, limits.MAX_TOP + 1, limits.MAX_TOP),
        (1001, 1, 1000, limits.MAX_LABELS_PER_REQUEST),
    ],
)
def test_a_refusal_states_the_limit(server, documents, length, top, limit):
    body = json.dumps({"documents": [{"text": "x" * length}] * documents, "top": top})
    assert str(limit) in get_problem_detail(server.post(LABEL, content=body), 422).replace(",", "")


def test_errors_name_the_missing_resource(server):
    assert "The models are: topics" in get_problem_detail(
        server.post("/v1/models/other/label", json={"documents": []}), 404
    )
    assert "'other'" in get_problem_detail(server.get("/v1/models/other"), 404)
    assert "knitting" in get_problem_detail(server.get("/v1/models/topics/similar?id=knitting"), 404)
    assert "query.id" in get_problem_detail(server.get("/v1/models/topics/similar"), 422)
    assert "/docs" in get_problem_detail(server.get("/v2"), 404)
    assert "/docs" in get_problem_detail(server.get(LABEL), 405)


def test_models_are_described(server):
    described = server.get("/v1/models/topics").json()
    assert server.get("/v1/models").json() == {"models": [described]}
    assert (described["task"], described["version"], described["problem"]) == ("label", "2", None)
    assert described["report"]["gate"]["passed"]
    assert [version["version"] for version in described["versions"]] == ["2", "1"]
    assert server.get("/health/ready").json() == {"status": "ok"}


def test_the_docs_are_served_from_here_and_their_example_works(server):
    page = server.get("/docs").raise_for_status()
    assert "https://" not in page.text
    schema = server.get("/openapi.json").json()
    (example,) = schema["components"]["schemas"]["LabelRequest"]["examples"]
    assert len(server.post(LABEL, json=example).json()["results"][0]["labels"]) == example["top"]
    for operations in schema["paths"].values():
        for operation in operations.values():
            errors = [response_body for status, response_body in operation["responses"].items() if status >= "400"]
            assert all(list(response_body["content"]) == ["application/problem+json"] for response_body in errors)
