"""Metrics, logs, the keys command and shutdown, on real servers."""

import json
import logging
import shutil
import socket
from collections import Counter
from contextlib import closing, suppress
from http.client import HTTPConnection
from types import SimpleNamespace

import httpx
import pytest
from prometheus_client import Histogram
from prometheus_client.parser import text_string_to_metric_families

from factorline_service.api.request_metrics import LATENCY_BOUNDS, RequestMetrics
from factorline_service.logs import JsonFormatter
from factorline_service.serving.served_model import ServedModel
from lifecycle.helpers import add_fixture_version
from support import ADMIN_HEADERS, ADMIN_TOKEN, get_problem_detail, run_factorline, run_test_server, wait_until

LABEL = "/v1/models/topics/label"


def sum_metric(client, name, **labels):
    """The sum of the samples that have these labels."""
    families = text_string_to_metric_families(client.get("/metrics").raise_for_status().text)
    samples = [sample for family in families for sample in family.samples if sample.name == f"factorline_{name}"]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


@pytest.fixture(scope="module")
def pair(trained_home, tmp_path_factory):
    """Two clients of one server, each with a connection to another worker."""
    home = shutil.copytree(trained_home, tmp_path_factory.mktemp("pair") / "home")
    with run_test_server(home, "--workers", 2, "--access-log") as server:
        clients = {}

        def connect_to_worker():
            client = httpx.Client(base_url=server.base_url, trust_env=False, limits=httpx.Limits(keepalive_expiry=None))
            client.timeout = 60
            worker = client.get("/health/live").headers["x-request-id"].partition("-")[0]
            if clients.setdefault(worker, client) is not client:
                client.close()
            return len(clients) == 2

        wait_until(connect_to_worker)
        (log,) = home.parent.glob("*.log")
        yield SimpleNamespace(clients=list(clients.values()), home=home, log=log)
        for client in clients.values():
            client.close()


def test_every_worker_reports_the_requests_of_all(pair):
    labels = {"route": "/v1/models/{name}/label", "model": "topics", "status": "200"}
    before = max(sum_metric(client, "requests_total", **labels) for client in pair.clients * 2)
    for client in pair.clients * 3:
        client.post(LABEL, json={"documents": [{"text": "flour qzxqzx"}]}).raise_for_status()
    for client in pair.clients:
        wait_until(lambda: sum_metric(client, "requests_total", **labels) == before + 6)  # noqa: B023
        assert sum_metric(client, "request_seconds_bucket", **labels, le="+Inf") == before + 6
        assert sum_metric(client, "words_total") > sum_metric(client, "unknown_words_total") >= 6
        assert sum_metric(client, "model_version", model="topics") == 2
        assert sum_metric(client, "last_job_outcome") == sum_metric(client, "last_job_outcome", state="succeeded") == 1
        assert sum_metric(client, "version_age_seconds") > 0 < sum_metric(client, "disk_free_bytes")


def test_logs_and_metrics_contain_no_user_data(pair):
    client = pair.clients[0]
    key = pair.clients[0].post("/admin/keys", json={"name": "a"}, headers=ADMIN_HEADERS).json()
    client.post(LABEL, json={"documents": [{"text": "private"}]}, headers={"Authorization": "Bearer private"})
    client.get("/v1/models/private/recommend?user=private")
    client.get("/private")
    assert "private" not in client.get("/health/live", headers={"X-Request-Id": 'private"}'}).headers["x-request-id"]
    headers = {"X-Request-Id": "trace-7", "Authorization": f"Bearer {key['token']}"}
    assert client.get("/v1/models/topics/similar?id=private", headers=headers).headers["x-request-id"] == "trace-7"

    wait_until(lambda: "trace-7" in pair.log.read_text())
    log = pair.log.read_text()
    (line,) = (line for line in map(json.loads, log.splitlines()) if line.get("request_id") == "trace-7")
    expected = {"route": "/v1/models/{name}/similar", "model": "topics", "status": 404, "key": key["id"]}
    assert expected.items() <= line.items()
    assert not any(secret in log + client.get("/metrics").text for secret in ("private", ADMIN_TOKEN, key["token"]))


def test_the_command_issues_rotates_and_revokes_keys_on_every_worker(pair):
    def collect_statuses(token):
        headers = {"Authorization": f"Bearer {token.strip()}"}
        return [client.get("/admin/keys", headers=headers).status_code for client in pair.clients]

    old = run_factorline(pair.home, "keys", "create", "night shift", "--scope", "admin").stdout
    assert collect_statuses(old) == [200, 200]
    (id,) = (row.split()[0] for row in run_factorline(pair.home, "keys", "list").stdout.splitlines() if "night" in row)
    new = run_factorline(pair.home, "keys", "rotate", id).stdout
    assert collect_statuses(old) == collect_statuses(new) == [200, 200]
    run_factorline(pair.home, "keys", "revoke", id)
    wait_until(lambda: collect_statuses(old) == [401, 401])
    assert collect_statuses(new) == [200, 200]


def test_popularity_fallbacks_are_counted(shop):
    before = [sum_metric(shop, "recommendations_total", source=source) for source in ("popular", "personal")]
    for user in ("stranger", "nobody", "u7"):
        shop.post_model_request("recommend", user=user)
    after = [sum_metric(shop, "recommendations_total", source=source) for source in ("popular", "personal")]
    assert after == [before[0] + 2, before[1] + 1]


def test_word_counts_accumulate_across_versions():
    metrics = RequestMetrics()
    first_model = SimpleNamespace(task="label", words=[10, 1])
    second_model = SimpleNamespace(task="label", words=[5, 2])
    metrics.flush_counts({"a": ServedModel("a", "1", first_model)}, Counter())
    first_model.words[0] += 3
    for _ in range(2):
        metrics.flush_counts({"a": ServedModel("a", "2", second_model)}, Counter())
    values = {sample.name: sample.value for family in metrics.collect() for sample in family.samples}
    assert values == {"factorline_words_total": 18, "factorline_unknown_words_total": 3}


def test_the_latency_histogram_equals_that_of_prometheus_client():
    metrics = RequestMetrics()
    labels = {"method": "GET", "route": "/a", "model": "m", "status": "200"}
    reference = Histogram("factorline_request_seconds", "", labels, buckets=LATENCY_BOUNDS, registry=None)
    for latencies in ([0.0001, 0.001, 0.0011], [0.001, 0.3, 45.0]):
        for seconds in latencies:
            metrics.record_request("GET", "/a", "m", 200, seconds)
            reference.labels(**labels).observe(seconds)
        metrics.flush_counts({}, Counter())

    def index_samples(family):
        samples = [sample for sample in family.samples if not sample.name.endswith("_created")]
        return {(sample.name, *sorted(sample.labels.items())): sample.value for sample in samples}

    families = {family.name: family for family in metrics.collect()}
    (reference_family,) = reference.collect()
    assert index_samples(families["factorline_request_seconds"]) == pytest.approx(index_samples(reference_family))
    assert [(sample.labels, sample.value) for sample in families["factorline_requests"].samples] == [(labels, 6)]


def test_an_unexpected_error_is_logged_under_its_request_without_its_message(worker, trained_home, caplog):
    client = worker(home=trained_home, public=True)
    body = {"documents": [{"text": "pri" + "vate"}]}
    client.post(LABEL, json=body).raise_for_status()
    client.app.controls.state.registry.served_models["topics"].model.label = lambda documents, **_: {}[
        documents[0]["text"]
    ]
    caplog.handler.setFormatter(JsonFormatter())
    with caplog.at_level(logging.ERROR):
        response = client.post(LABEL, json=body)
    assert "private" not in get_problem_detail(response, 500) + caplog.text
    line = json.loads(caplog.text)
    assert (line["request_id"], line["exception"].splitlines()[-1]) == (response.headers["x-request-id"], "KeyError")


def test_shutdown_finishes_the_request_in_flight(trained_home):
    body = b'{"documents": [{"text": "flour"}]}'
    with (
        run_test_server(trained_home) as server,
        closing(HTTPConnection(server.base_url.host, server.base_url.port)) as connection,
    ):
        connection.putrequest("POST", LABEL)
        connection.putheader("Content-Length", len(body))
        connection.putheader("Expect", "100-continue")
        connection.endheaders()
        assert connection.sock.recv(100, socket.MSG_PEEK).startswith(b"HTTP/1.1 100")
        server.process.terminate()

        def is_refusing_connections():
            with suppress(httpx.TransportError):
                return not server.get("/health/live")
            return True

        wait_until(is_refusing_connections)
        connection.send(body)
        assert json.load(connection.getresponse())["results"][0]["labels"][0]["id"] == "baking"


def test_the_log_names_a_deleted_model_but_not_an_unknown_one(worker, caplog):
    client = worker()
    add_fixture_version(client.app.controls.state.home)
    with caplog.at_level(logging.INFO, "factorline_service.requests"):
        assert [
            client.delete(f"/admin/models/{name}", headers=ADMIN_HEADERS).status_code for name in ("bills", "x")
        ] == [
            204,
            404,
        ]
    assert [record.fields["model"] for record in caplog.records if record.msg == "request"] == ["bills", None]
