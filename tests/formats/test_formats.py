"""Homes and versions that earlier releases wrote must open, and give the recorded responses."""

import json
import shutil
from pathlib import Path

import pytest

import factorline
from factorline_service.home import Home
from factorline_service.storage.inputs import TrainingInputs
from formats.record import send_request
from support import ADMIN_HEADERS, run_test_server

RELEASE_DIRECTORIES = {home.parent.name: home.parent for home in sorted(Path(__file__).parent.glob("*/home"))}
ACTIVE_VERSIONS = {"bills": 1, "shop": 1, "topics": 2}


def read_cases(release, name="answers"):
    return [json.loads(line) for line in (RELEASE_DIRECTORIES[release] / f"{name}.jsonl").read_text().splitlines()]


def assert_contains(actual, expected):
    """`actual` may have gained fields."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert_contains(actual[name], value)
    elif isinstance(expected, list):
        for actual_value, value in zip(actual, expected, strict=True):
            assert_contains(actual_value, value)
    else:
        assert actual == (pytest.approx(expected, abs=1e-4) if isinstance(expected, float) else expected)


@pytest.mark.parametrize("release", RELEASE_DIRECTORIES)
def test_stored_versions_score_the_same(release):
    for case in read_cases(release):
        model = factorline.load(
            RELEASE_DIRECTORIES[release] / "home/models" / case["model"] / "versions" / str(case["version"])
        )
        assert_contains(getattr(model, case["verb"])(**case["arguments"]), case["answer"])


@pytest.mark.parametrize("release", RELEASE_DIRECTORIES)
def test_a_home_opens_and_serves_the_same(release, tmp_path):
    home_directory = shutil.copytree(RELEASE_DIRECTORIES[release] / "home", tmp_path / "home")
    home = Home(home_directory)
    assert home.models.get_active_numbers() == ACTIVE_VERSIONS
    assert [job.state for job in home.jobs.list_jobs()] == ["succeeded"] * 4
    for model, version in ACTIVE_VERSIONS.items():
        files = TrainingInputs.model_validate(home.models.get_version(model, version).inputs).files
        assert {home.storage.get_data_path(model, file).is_file() for file in files} == {True}
    with run_test_server(home_directory) as server:
        (assert_serves_as_trained if release == "1" else assert_serves_recorded_changes)(server, release)
        feedback = {"examples": [{"text": "flour and yeast", "labels": ["baking"]}]}
        server.post("/v1/models/topics/feedback", headers=ADMIN_HEADERS, json=feedback).raise_for_status()


def assert_serves_as_trained(server, release):
    """The first release had no edits, feedback, deletions or keys."""
    for case in read_cases(release):
        if case["verb"] != "similar" and case["version"] == ACTIVE_VERSIONS[case["model"]]:
            assert_contains(server.post_model_request(case["verb"], case["model"], **case["arguments"]), case["answer"])
    assert server.post_rollback().json()["version"] == "1"
    first_case = read_cases(release)[0]
    assert_contains(server.post_model_request("label", "topics", **first_case["arguments"]), first_case["answer"])


def assert_serves_recorded_changes(server, release):
    for case in read_cases(release, "served"):
        if case["request"][1] == "/admin/models/topics/catalog":
            # A renamed label's previous name always matched. The catalogue now lists it, so that it can be removed.
            (renamed_entry,) = (entry for entry in case["answer"][0]["entries"] if entry["id"] == "baking")
            renamed_entry["synonyms"] = ["Topic baking"]
        assert_contains(send_request(server, *case["request"]), case["answer"])
    send_request(
        server, "PUT", "/admin/models/topics/catalog", {"entries": [{"id": "zig", "name": "Ziggurat"}]}, ADMIN_HEADERS
    )
    for version in ("2", "1"):
        response = server.post_label_texts("Ziggurat and Ada", top=20)
        mentioned_names = {label["name"] for label in response["results"][0]["labels"] if label["mentioned"]}
        assert (response["version"], mentioned_names) == (version, {"Ziggurat", "Ada"})
        server.post_rollback()
