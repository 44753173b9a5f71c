import json

import pytest

from factorline.errors import InputError
from support import ADMIN_HEADERS, get_problem_detail, run_test_server


@pytest.mark.parametrize(("proxy", "client"), [("127.0.0.0/8", "192.0.2.7"), ("192.0.2.1", "127.0.0.1")])
def test_only_a_trusted_proxy_names_the_client_and_its_callers_need_keys(tmp_path, proxy, client):
    forwarded = {"X-Forwarded-For": "198.51.100.1, 192.0.2.7"}  # The caller wrote the first, and the proxy the last.
    with run_test_server(tmp_path / "home", "--trust-proxy", proxy) as server:
        assert server.get("/v1/access").json()["scopes"] == []
        assert [server.get(path, headers=forwarded).status_code for path in ("/v1/models", "/metrics")] == [401, 401]
        server.post("/admin/keys", json={"name": "a"}, headers=ADMIN_HEADERS | forwarded).raise_for_status()
    (log,) = tmp_path.glob("serve-*.log")
    lines = map(json.loads, log.read_text().splitlines())
    assert [line["client"] for line in lines if "client" in line] == [client]


def test_behind_a_proxy_public_opens_predictions_alone_and_the_host_is_still_checked(worker):
    client = worker(host="127.0.0.1", trusted_proxies=("127.0.0.1",), public=True)
    assert client.get("/v1/access").json()["scopes"] == ["predict"]
    assert client.get("/v1/access", headers={"Host": "other.example"}).status_code == 403


@pytest.mark.parametrize("allowed", ["Labels.example", "labels.example:8443", "https://labels.example:8443/"])
def test_an_allowed_host_ignores_case_scheme_and_port(worker, allowed):
    client = worker(host="127.0.0.1", allowed_hosts=(allowed,))
    for headers in ({"Host": "labels.example:8443"}, {"Origin": "https://labels.example:8443"}):
        assert client.get("/v1/models", headers=headers).status_code == 200
    assert "--allow-host" in get_problem_detail(
        client.get("/v1/models", headers={"Origin": "https://other.example"}), 403
    )


@pytest.mark.parametrize("proxy", ["nginx", "*", "", "10.0.0.2/24", "10.0.0.2:80"])
def test_a_proxy_that_is_not_an_address_is_refused(worker, proxy):
    with pytest.raises(InputError, match="--trust-proxy takes"):
        worker(trusted_proxies=(proxy,))


@pytest.mark.parametrize("host", ["", "*", "*.example"])
def test_a_blank_host_or_a_pattern_is_refused(worker, host):
    with pytest.raises(InputError, match="--allow-host takes"):
        worker(allowed_hosts=(host,))


@pytest.mark.parametrize("header", ["X-Forwarded-For", "Forwarded", "X-Real-IP"])
def test_a_forwarded_request_on_loopback_is_not_a_local_one(worker, header):
    def get_scopes(client, headers):
        return client.get("/v1/access", headers=headers).json()["scopes"]

    client = worker(host="127.0.0.1")
    forwarded = {header: "192.0.2.7"}
    assert get_scopes(client, {}) == ["metrics", "predict"]
    assert [client.get(path, headers=forwarded).status_code for path in ("/v1/models", "/metrics")] == [401, 401]
    for scope in ("predict", "metrics"):
        key_headers = client.issue_api_key(scope)["headers"]
        assert get_scopes(client, key_headers | forwarded) == [scope]
        assert get_scopes(client, key_headers) == ["metrics", "predict"]
    assert get_scopes(worker(host="127.0.0.1", public=True), forwarded) == ["predict"]
