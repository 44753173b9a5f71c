"""The scenarios of test_full_disk.py, which run in a process that has a small file system to fill."""

import gc
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from starlette.testclient import TestClient

from factorline_service.api.app import create_app
from factorline_service.api.config import ServerConfig
from factorline_service.db.feedback import FeedbackExample
from factorline_service.home import Home
from factorline_service.storage.disk_reserve import RESERVE_BYTES, RESERVE_FILE
from lifecycle.helpers import BILL, add_fixture_version, list_version_numbers
from support import ADMIN_HEADERS, ADMIN_TOKEN, run_factorline


def create_home(directory):
    """Two versions, and more feedback than the reserve could log in one transaction."""
    home = Home(directory)
    add_fixture_version(home)
    add_fixture_version(home, seeds=[1], active=False)
    examples = [FeedbackExample(BILL | {"total": "21", "padding": "x" * 1000}, ())] * 1000
    for _ in range(10):
        home.feedback.add_examples("bills", "predict", examples, None, "")


def fill_disk(disk):
    with suppress(OSError), (disk / "filler").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(65536))
    assert shutil.disk_usage(disk).free == 0


def run_commands(disk, directory):
    fill_disk(disk)
    assert "Removed versions: 2." in run_factorline(directory, "prune", "bills", "--keep", 0).stdout
    fill_disk(disk)
    output = run_factorline(directory, "forget", "bills", "--user", "a/b").stdout
    assert "No retraining was queued. The disk is full." in output
    assert_user_erased(directory)
    fill_disk(disk)
    run_factorline(directory, "delete", "bills", "--yes")


def call_routes(disk, directory):
    options = {"port": 0, "workers": 1, "public": False, "allowed_hosts": (), "max_upload_mb": 1, "access_log": False}
    app = create_app(ServerConfig(home=directory, host="127.0.0.1", admin_token=ADMIN_TOKEN, **options))
    client = TestClient(app, base_url="http://localhost", headers=ADMIN_HEADERS)
    fill_disk(disk)
    client.post("/admin/models/bills/prune", json={"keep": 0}).raise_for_status()
    assert list_version_numbers(Home(directory)) == [1]
    fill_disk(disk)
    assert client.post("/admin/models/bills/forget", json={"users": ["a/b"]}).raise_for_status().json()["rows"]
    assert_user_erased(directory)
    fill_disk(disk)
    client.delete("/admin/models/bills").raise_for_status()


def assert_user_erased(directory):
    (path,) = directory.glob("models/bills/data/*/*")
    assert "a/b" not in path.read_text()


def run_scenario(scenario, disk):
    directory = disk / "home"
    create_home(directory)
    gc.collect()  # Closes the database, which removes its write-ahead log.
    {"commands": run_commands, "routes": call_routes}[scenario](disk, directory)
    assert not (directory / "models/bills").exists()
    assert (directory / RESERVE_FILE).stat().st_size == RESERVE_BYTES
    assert shutil.disk_usage(disk).free > RESERVE_BYTES // 2


if __name__ == "__main__":
    run_scenario(sys.argv[1], Path(sys.argv[2]))
