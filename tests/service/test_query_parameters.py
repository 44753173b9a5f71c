"""Every query parameter is either honoured or refused."""

import re

import pytest

from support import ADMIN_HEADERS, get_problem_detail


def test_every_route_refuses_an_unknown_query_parameter(server):
    paths = server.get("/openapi.json").json()["paths"]
    assert len(paths) > 30
    for template, operations in paths.items():
        path = re.sub(r"{(name|project_id)}", "absent", template)
        path = re.sub(r"{\w+}", "1", path)
        for method in operations:
            if method == "get":
                path = path.replace("absent", "topics")
            response = server.request(method, path, params={"colour": ""}, headers=ADMIN_HEADERS)
            assert "colour" in get_problem_detail(response, 422), (method, template)
            path = path.replace("topics", "absent")


def test_declared_parameters_and_console_links_are_accepted(server):
    assert server.get("/?utm_source=mail").status_code == 200
    assert len(server.get("/v1/models/topics/catalog?q=&limit=1&offset=0").json()["entries"]) == 1
    assert server.get("/admin/models/topics/feedback?format=csv&key=a", headers=ADMIN_HEADERS).status_code == 200
    batch = {"documents": [{"text": "flour"}]}
    (result,) = server.post("/annif/v1/projects/topics/suggest-batch?limit=1&threshold=0", json=batch).json()
    assert len(result["results"]) == 1


@pytest.mark.parametrize(("fixture_name", "model"), [("server", "topics"), ("shop", "shop")])
def test_similar_leaves_out_excluded_ids_and_still_fills_top(request, fixture_name, model):
    client = request.getfixturevalue(fixture_name)
    entry_id = client.get(f"/v1/models/{model}/catalog?limit=1").json()["entries"][0]["id"]
    path = f"/v1/models/{model}/similar"
    items = client.get(path, params={"id": entry_id, "top": 3}).json()["items"]
    result = client.get(path, params={"id": entry_id, "top": 2, "exclude": [items[0]["id"], "a,b"]}).json()
    assert result["items"] == items[1:]
    assert len(result["ignored"]) == 1
    assert "'a,b'" in result["ignored"][0]
