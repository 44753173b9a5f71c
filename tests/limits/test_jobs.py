"""The application is called without being started, so that the jobs which it accepts stay queued."""

import pytest
from starlette.testclient import TestClient

from factorline_service.api.app import create_app
from factorline_service.api.config import ServerConfig
from support import ADMIN_HEADERS, ADMIN_TOKEN, get_problem_detail

RETRAIN = "/admin/models/topics/retrain"


@pytest.fixture
def client(small_home):
    options = {"host": "127.0.0.1", "port": 0, "workers": 1, "public": False, "allowed_hosts": (), "access_log": False}
    app = create_app(ServerConfig(home=small_home, max_upload_mb=1, admin_token=ADMIN_TOKEN, **options))
    client = TestClient(app, base_url="http://localhost", headers=ADMIN_HEADERS)
    yield client
    for job in client.get("/admin/jobs", params={"limit": 100}).json()["jobs"]:
        client.post(f"/admin/jobs/{job['job']}/cancel")


@pytest.mark.parametrize(
    ("setting", "maximum"),
    [("dimensions", 1024), ("epochs", 200), ("filters", 4096), ("memory_mb", 65_536), ("max_history", 100_000)],
)
def test_a_setting_has_its_limit(client, setting, maximum):
    assert client.post(RETRAIN, json={setting: maximum}).status_code == 202
    assert str(maximum) in get_problem_detail(client.post(RETRAIN, json={setting: maximum + 1}), 422).replace(",", "")


def test_top_in_a_prediction_job(client):
    def post_prediction(top):
        return client.post("/admin/models/topics/predict", files={"data": b"text\nflour\n"}, data={"top": top})

    assert post_prediction(1000).status_code == 202
    assert "1000" in get_problem_detail(post_prediction(1001), 422).replace(",", "")


def test_the_seventeenth_job_is_rejected_until_one_ends(client):
    jobs = [client.post(RETRAIN).raise_for_status().json()["job"] for _ in range(16)]
    refused = client.post(RETRAIN)
    assert "16 jobs" in get_problem_detail(refused, 429)
    assert refused.headers["retry-after"]
    client.post(f"/admin/jobs/{jobs[0]}/cancel").raise_for_status()
    assert client.post(RETRAIN).status_code == 202
