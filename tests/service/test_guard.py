import socket

import pytest

from factorline_service.limits import MAX_BODY_MB, MEGABYTE
from support import ADMIN_HEADERS, ADMIN_TOKEN, get_problem_detail, run_factorline, run_test_server


def send_headers_only(server, path, headers):
    """Announce a body and never send it: an answer proves that the server did not wait to read it."""
    lines = [f"POST {path} HTTP/1.1", "Host: localhost", *(f"{name}: {value}" for name, value in headers.items())]
    with socket.create_connection((server.base_url.host, server.base_url.port), timeout=30) as connection:
        connection.sendall("\r\n".join([*lines, "", ""]).encode())
        return connection.makefile().readline()


@pytest.mark.parametrize(
    "authorization", [b"", b"Bearer", b"Bearer wrong", b"Bearer \xe9", f"Basic {ADMIN_TOKEN}".encode()]
)
def test_admin_routes_need_the_token(server, authorization):
    for method, path in [("POST", "models/topics/retrain"), ("POST", "models/topics/rollback"), ("GET", "jobs/1")]:
        response = server.request(method, f"/admin/{path}", headers={"Authorization": authorization})
        assert "Bearer TOKEN" in get_problem_detail(response, 401)


def test_token_and_size_are_checked_before_the_body_is_read(server):
    retrain = "/admin/models/topics/retrain"
    upload = {"Content-Type": "multipart/form-data; boundary=x", "Content-Length": 2 * MEGABYTE}
    assert "401" in send_headers_only(server, retrain, upload)
    assert "413" in send_headers_only(server, retrain, upload | ADMIN_HEADERS)
    large = {"Content-Length": MAX_BODY_MB * MEGABYTE + 1}
    assert "413" in send_headers_only(server, "/v1/models/topics/label", large)


def test_the_size_limit_applies_to_a_chunked_body(server):
    chunks = (b" " * MEGABYTE for _ in range(MAX_BODY_MB + 1))
    assert f"{MAX_BODY_MB} MB" in get_problem_detail(server.post("/v1/models/topics/label", content=chunks), 413)
    assert server.post("/v1/models/topics/label", content=iter([b'{"documents"', b": []}"])).status_code == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "labels.example"}, 200),
        ({"Origin": "https://labels.example"}, 200),
        ({"Host": "other.example", "Origin": "http://other.example"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Host": "[broken"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-origin"}, 200),
    ],
)
def test_another_sites_page_is_refused(server, headers, status):
    assert server.post("/v1/models/topics/label", json={"documents": []}, headers=headers).status_code == status


def test_a_generated_token_is_private_and_persistent(tmp_path):
    home = tmp_path / "home"
    tokens = set()
    for _ in range(2):
        with run_test_server(home, token="") as server:
            token = (home / "admin-token").read_text().strip()
            tokens.add(token)
            assert server.get("/admin/jobs/1", headers={"Authorization": f"Bearer {token}"}).status_code == 404
            assert server.get("/admin/jobs/1", headers={"Authorization": "Bearer"}).status_code == 401
    assert len(tokens) == 1
    assert (home / "admin-token").stat().st_mode & 0o777 == 0o600
    assert not any(token in log.read_text() for log in tmp_path.glob("*.log"))


def test_a_port_in_use_is_a_plain_error(server, tmp_path):
    assert "--port" in run_factorline(tmp_path, "serve", "--port", server.base_url.port, status=1).stderr
