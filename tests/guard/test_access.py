import base64
import re
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factorline_service.api.access import get_required_scope
from factorline_service.api.key_cache import extract_token
from support import ADMIN_HEADERS, ADMIN_TOKEN, get_problem_detail

LEARN = "/annif/v1/projects/absent/learn"
FEEDBACK = "/v1/models/absent/feedback"
PROBES = {"predict": "GET /v1/models", "feedback": f"POST {FEEDBACK}", "metrics": "GET /metrics"}
PROBES["admin"] = "GET /admin/keys"


def probe_scopes(client, headers=None):
    """Return the scopes whose routes accept `headers`, and assert that `/v1/access` reports the same."""
    statuses = {name: client.request(*probe.split(), headers=headers).status_code for name, probe in PROBES.items()}
    scopes = {name for name, status in statuses.items() if status not in (401, 403)}
    assert scopes == set(client.get("/v1/access", headers=headers).json()["scopes"])
    return scopes


@pytest.mark.parametrize(
    ("options", "scopes"),
    [({}, set()), ({"public": True}, {"predict"}), ({"host": "127.0.0.1"}, {"predict", "metrics"})],
)
def test_anonymous_scopes_depend_on_the_listen_address(worker, options, scopes):
    client = worker(**options)
    assert probe_scopes(client) == scopes
    assert client.post(LEARN, json=[]).status_code == 401
    assert [client.get(path).status_code for path in ("/", "/docs", "/health/ready")] == [200] * 3


def test_each_scope_opens_its_routes_and_no_others(worker):
    client = worker()
    grants = {"predict": {"predict"}, "feedback": {"predict", "feedback"}, "metrics": {"metrics"}, "admin": {*PROBES}}
    assert {scope: probe_scopes(client, client.issue_api_key(scope)["headers"]) for scope in grants} == grants
    assert "admin scope" in get_problem_detail(
        client.get("/admin/keys", headers=client.issue_api_key()["headers"]), 403
    )


def test_beyond_loopback_every_documented_route_but_the_probes_needs_a_token(worker):
    client = worker()
    open_paths = {
        path
        for path, operations in client.get("/openapi.json").json()["paths"].items()
        for method in operations
        if client.request(method, re.sub(r"{.*?}", "x", path)).status_code != 401
    }
    assert open_paths == {"/health/live", "/health/ready", "/v1/access"}


@pytest.mark.parametrize(
    "route", ["GET /internal", "GET /v1x", "POST /v1/models/m/reset", "DELETE /v1/models/m/feedback", "POST /console/x"]
)
def test_an_unlisted_route_requires_the_admin_scope(worker, route):
    client = worker(host="127.0.0.1")
    (method, path) = route.split()
    assert client.request(method, path).status_code in (404, 405)
    client.app.app.api.add_api_route(path, lambda: "secret", methods=[method])
    assert client.request(method, path).status_code == 401
    assert client.request(method, path, headers=ADMIN_HEADERS).json() == "secret"


@settings(derandomize=True, deadline=None)
@given(st.sampled_from(["GET", "HEAD", "POST", "PUT", "DELETE"]), st.text("/.\n%v1modelshth"))
def test_every_admin_path_requires_the_admin_scope(method, path_suffix):
    assert get_required_scope(method, f"/admin{path_suffix}") == "admin"


@settings(derandomize=True, deadline=None)
@given(st.binary(min_size=1), st.binary().filter(lambda user: b":" not in user))
def test_basic_authentication_applies_only_to_annif_routes(token, user):
    basic = b"Basic " + base64.b64encode(user + b":" + token)
    assert (extract_token(basic, LEARN), extract_token(basic, FEEDBACK)) == (token, b"")
    assert isinstance(extract_token(b"Basic " + token, LEARN), bytes)


def test_annif_takes_the_token_as_user_or_password(worker):
    client = worker()
    assert client.get("/annif/v1/projects").headers["www-authenticate"].startswith("Basic")
    logins = [("any", ADMIN_TOKEN), (ADMIN_TOKEN, ""), ("any", "wrong")]
    assert [client.get("/annif/v1/projects", auth=auth).status_code for auth in logins] == [200, 200, 401]
    assert client.post(LEARN, json=[], auth=("", client.issue_api_key()["token"])).status_code == 403


def test_a_token_is_shown_once_and_stored_nowhere(worker, tmp_path):
    client = worker()
    key = client.issue_api_key(expires_in_days=1)
    (listed,) = client.get("/admin/keys", headers=ADMIN_HEADERS).json()["keys"]
    assert listed == {name: value for name, value in key.items() if name not in ("token", "headers")}
    secret = key["token"][-30:].encode()
    assert not any(secret in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert key["token"] not in get_problem_detail(
        client.delete(f"/admin/keys/{key['token']}", headers=ADMIN_HEADERS), 404
    )


def test_a_key_works_at_once_on_another_worker_and_stops_when_it_expires(worker, monkeypatch):
    key = worker().issue_api_key(expires_in_days=1)
    other = worker()
    now = time.time()
    assert probe_scopes(other, key["headers"]) == {"predict"}
    monkeypatch.setattr(time, "time", lambda: now + 86_401)
    assert probe_scopes(other, key["headers"]) == set()


def test_rotation_leaves_both_keys_working_until_the_old_one_is_revoked(worker):
    client = worker()
    old = client.issue_api_key("feedback", rate_limit=500)
    new = client.post(f"/admin/keys/{old['id']}/rotate", headers=ADMIN_HEADERS).json()
    headers = {"Authorization": f"Bearer {new['token']}"}
    assert (new["scope"], new["rate_limit"], new["expires_at"]) == ("feedback", 500, None)
    assert probe_scopes(client, old["headers"]) == probe_scopes(client, headers) == {"predict", "feedback"}
    assert client.get("/admin/keys", headers=ADMIN_HEADERS).json()["keys"][0]["expires_at"]
    client.delete(f"/admin/keys/{old['id']}", headers=ADMIN_HEADERS).raise_for_status()
    assert (probe_scopes(client, old["headers"]), probe_scopes(client, headers)) == (set(), {"predict", "feedback"})
    client.post(f"/admin/keys/{new['id']}/rotate", json={"grace_hours": 0}, headers=ADMIN_HEADERS).raise_for_status()
    assert probe_scopes(client, headers) == set()


@pytest.mark.parametrize("days", [None, 90])
def test_a_rotation_that_is_sent_again_does_not_shorten_the_successors_life(worker, days):
    keys = worker().app.controls.state.home.keys
    old, _ = keys.create_key("shop", "predict", days)
    for _ in range(2):
        new, _ = keys.rotate_key(old.id)
        assert new.expires_at == (days and new.created_at + days * 86_400)


def test_a_predict_key_sees_no_files_or_paths(worker, home):
    client = worker(home=home)
    key = client.issue_api_key()["headers"]
    assert "topics.csv" in client.get("/v1/models", headers=ADMIN_HEADERS).text
    assert "topics.csv" not in client.get("/v1/models", headers=key).text
    for manifest in home.rglob("manifest.json"):
        manifest.write_text("{")
    client = worker(home=home)
    label = {"url": "/v1/models/topics/label", "json": {"documents": []}}
    assert "cannot be loaded" in get_problem_detail(client.post(**label, headers=ADMIN_HEADERS), 503)
    assert "An admin is told why" in get_problem_detail(client.post(**label, headers=key), 503)
    assert str(home) not in client.get("/v1/models", headers=key).text
    assert 'factorline_model_healthy{model="topics"} 0.0' in client.get("/metrics", headers=ADMIN_HEADERS).text


@pytest.mark.parametrize(
    ("allowed_encoders", "training_settings", "is_accepted"),
    [
        (None, {"pretrained": "sentence-transformers/all-MiniLM-L6-v2"}, True),
        (None, {"preset": "accurate"}, True),
        (None, {"pretrained": "encoders/mine"}, False),
        (("encoders/mine",), {"preset": "accurate", "pretrained": "encoders/mine"}, True),
        (("encoders/mine",), {"preset": "accurate"}, False),
        ((), {"preset": "accurate"}, False),
        ((), {"fine_tune": "true"}, False),
        ((), {"preset": "fast"}, True),
        ((), {"seed": "1"}, True),
    ],
)
def test_only_allowlisted_encoders_are_accepted(worker, allowed_encoders, training_settings, is_accepted):
    """The model does not exist, so an accepted request gets a 404 and starts no training."""
    client = worker(**{} if allowed_encoders is None else {"allowed_pretrained": allowed_encoders})
    for body in (
        {"json": training_settings},
        {"data": training_settings},
        {"files": {key: (None, value) for key, value in training_settings.items()}},
    ):
        response = client.post("/admin/models/absent/retrain", headers=ADMIN_HEADERS, **body)
        assert ("--allow-pretrained" not in get_problem_detail(response, 404 if is_accepted else 422)) == is_accepted


def test_a_zero_shot_training_respects_the_encoder_allowlist(worker):
    labels = {"labels": ("labels.csv", b"id,name\nbaking,Baking\n")}
    response = worker(allowed_pretrained=()).post("/admin/models/new/retrain", headers=ADMIN_HEADERS, files=labels)
    assert "--allow-pretrained" in get_problem_detail(response, 422)


def test_a_preview_needs_no_encoder(worker):
    labels = {"labels": ("labels.csv", b"id,name\nbaking,Baking\n")}
    response = worker(allowed_pretrained=()).post("/admin/inspect", headers=ADMIN_HEADERS, files=labels)
    assert response.json()["files"][0]["rows"] == 1
