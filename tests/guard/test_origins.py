"""`--allow-origin` opens the Annif routes to one origin's pages, and nothing else."""

import pytest

from factorline.errors import InputError
from factorline_service.api.config import parse_origin
from support import ADMIN_HEADERS

ORIGIN = "https://catalog.example.org"
ALLOW_ORIGIN = "access-control-allow-origin"
PROJECTS = "/annif/v1/projects"


def send_preflight(client, path, origin):
    headers = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,content-type"}
    return client.options(path, headers=headers | {"Origin": origin})


def test_no_origin_is_allowed_by_default(worker):
    response = worker(public=True).get(PROJECTS, headers={"Origin": ORIGIN})
    assert response.status_code == 403
    assert "--allow-origin" in response.json()["detail"]
    assert ALLOW_ORIGIN not in response.headers


def test_an_allowed_origin_still_needs_a_key(worker):
    client = worker(allowed_origins=(ORIGIN,))
    preflight = send_preflight(client, f"{PROJECTS}/topics/learn", ORIGIN)
    anonymous = client.get(PROJECTS, headers={"Origin": ORIGIN})
    authorised = client.get(PROJECTS, headers=client.issue_api_key()["headers"] | {"Origin": ORIGIN})
    for response, expected_status in ((preflight, 200), (anonymous, 401), (authorised, 200)):
        assert response.status_code == expected_status
        assert response.headers[ALLOW_ORIGIN] == ORIGIN
        assert "access-control-allow-credentials" not in response.headers


@pytest.mark.parametrize(
    ("origin", "path"),
    [
        *((ORIGIN, path) for path in ("/v1/models", "/admin/keys", "/metrics", "/annif/v1x")),
        *((origin, PROJECTS) for origin in ("http://catalog.example.org", f"{ORIGIN}:8443", f"{ORIGIN}.test", "null")),
    ],
)
def test_other_origins_and_routes_are_refused(worker, origin, path):
    client = worker(allowed_origins=(ORIGIN,), public=True)
    response = client.get(path, headers=ADMIN_HEADERS | {"Origin": origin})
    assert response.status_code == 403
    assert ALLOW_ORIGIN not in response.headers
    assert ALLOW_ORIGIN not in send_preflight(client, path, origin).headers


@pytest.mark.parametrize(
    ("url", "expected"),
    [("HTTPS://Catalog.example.org:443/", ORIGIN), ("http://[::1]:3000", "http://[::1]:3000")],
)
def test_origins_are_serialised_as_browsers_send_them(url, expected):
    assert parse_origin(url) == expected


@pytest.mark.parametrize("url", ["*", "null", "", "example.org", "https://*.example.org", f"{ORIGIN}/page"])
def test_invalid_origins_are_refused(url):
    with pytest.raises(InputError, match="--allow-origin takes one origin"):
        parse_origin(url)
