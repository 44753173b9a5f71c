"""The application is called directly here, so that a test of a public address opens no port to the network."""

from types import SimpleNamespace

import pytest
from starlette.testclient import TestClient

from factorline_service.api.app import create_app
from factorline_service.api.config import ServerConfig
from support import ADMIN_HEADERS, ADMIN_TOKEN


class WorkerClient(TestClient):
    def issue_api_key(self, scope="predict", **fields):
        """Create a key, and return its fields with the `headers` that use it."""
        response = self.post("/admin/keys", json={"name": "test", "scope": scope, **fields}, headers=ADMIN_HEADERS)
        assert response.status_code == 201, response.text
        return response.json() | {"headers": {"Authorization": f"Bearer {response.json()['token']}"}}

    def connect_from_address(self, address):
        return WorkerClient(self.app, base_url="http://localhost", client=(address, 1))


@pytest.fixture
def worker(tmp_path):
    """A factory of clients of new workers, by default on an empty home and a non-loopback address."""

    def create_client(**options):
        defaults = {"home": tmp_path / "empty", "host": "0.0.0.0", "port": 0, "workers": 1, "public": False}
        defaults |= {"allowed_hosts": (), "max_upload_mb": 1, "access_log": False, "admin_token": ADMIN_TOKEN}
        return WorkerClient(create_app(ServerConfig(**defaults | options)), base_url="http://localhost")

    return create_client


@pytest.fixture
def clock(monkeypatch):
    """The rate limiter's time, as a one-element list that the test can change. It starts 15 seconds into a minute."""
    now = [1_800_000_015.0]
    monkeypatch.setattr("factorline_service.api.rate_limiter.time", SimpleNamespace(time=lambda: now[0]))
    return now
