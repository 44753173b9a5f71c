import json
import random
import string

import pytest

from factorline_service.db.models import add_version
from factorline_service.home import Home
from support import get_problem_detail, run_factorline, run_test_server, wait_until


def truncate_largest_file(directory):
    largest = max(directory.iterdir(), key=lambda file: file.stat().st_size)
    largest.chmod(0o600)
    largest.write_bytes(largest.read_bytes()[:100])


def set_newer_format(directory):
    manifest = directory / "manifest.json"
    manifest.chmod(0o600)
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 999}))


@pytest.mark.parametrize(
    ("damage", "expected_message"), [(truncate_largest_file, "damaged"), (set_newer_format, "newer")]
)
def test_a_version_that_cannot_load_leaves_the_old_one_serving(home, damage, expected_message):
    opened_home = Home(home)
    opened_home.models.activate_version("topics", 1)
    damage(opened_home.storage.get_version_directory("topics", 2))
    with run_test_server(home) as server:
        assert expected_message in get_problem_detail(server.post_rollback(version="2"), 409)
        assert opened_home.models.get_active_number("topics") == 1
        opened_home.models.activate_version("topics", 2)
        assert expected_message in wait_until(lambda: server.get("/v1/models/topics").json()["problem"])
        assert server.get_served_version() == "1"
    with run_test_server(home) as server:
        assert server.get_served_version() == "1"
        server.post_rollback().raise_for_status()
        assert server.get("/v1/models/topics").json()["problem"] is None


def test_a_damaged_model_affects_no_other_and_retraining_repairs_it(home, topics_file):
    for number in (1, 2):
        truncate_largest_file(Home(home).storage.get_version_directory("topics", number))
    with run_test_server(home) as server:
        get_problem_detail(server.get("/health/ready"), 503)
        run_factorline(home, "train", "other", topics_file, "--dimensions", 16)
        assert server.get_served_version("other") == "1"
        assert server.get("/health/ready").status_code == 200
        assert "Retrain" in get_problem_detail(server.post("/v1/models/topics/label", json={"documents": []}), 503)
        assert [model["version"] for model in server.get("/v1/models").json()["models"]] == ["1", None]
        assert server.wait_for_job(server.post_retrain())["state"] == "succeeded"
        assert server.get_served_version() == "3"


def test_memory_is_bounded_over_distinct_texts_and_version_swaps(home):
    generator = random.Random(0)

    def generate_text():
        return " ".join("".join(generator.choices(string.ascii_lowercase, k=9)) for _ in range(20))

    with run_test_server(home) as server:
        sizes = []
        for swap in range(14):
            version = server.post_rollback(version=swap % 2 + 1).json()["version"]
            for _ in range(25):
                assert server.post_label_texts(*(generate_text() for _ in range(20)))["version"] == version
            sizes.append(server.process.memory_info().rss)
        assert sizes[-1] - sizes[3] < 10_000_000
        assert not any("/versions/1/" in memory_map.path for memory_map in server.process.memory_maps())


def test_a_rollback_skips_a_version_that_was_rolled_back_from(home):
    opened_home = Home(home)
    opened_home.models.activate_version("topics", 1)
    with opened_home.database.begin_write() as connection:
        third = add_version(connection, "topics", opened_home.models.get_version("topics", 1).inputs)
    opened_home.models.activate_version("topics", third)
    assert opened_home.models.find_rollback_target("topics", None) == 1
