"""Every kind of model that a release stored must load, give the recorded responses, and retrain.

The tests use only the `factorline` command and HTTP, so `make test-serving` can run them against another installation.
"""

import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from formats.record_kinds import send_request
from support import run_factorline, run_test_server

FORMATS_DIRECTORY = Path(__file__).parent
RELEASE_DIRECTORIES = sorted(path.parent for path in FORMATS_DIRECTORY.glob("kinds/*/home"))
SCORE_TOLERANCE = 1e-3
"""The encoder rounds activations to 8 bits, which amplifies the floating-point differences between processors."""


def parametrize_models(release_directories):
    cases = [
        pytest.param(directory, path.name, id=f"{directory.name}-{path.name}")
        for directory in release_directories
        for path in sorted(directory.glob("home/models/*"))
    ]
    return pytest.mark.parametrize(("release_directory", "model_name"), cases)


def read_cases(release_directory, model_name):
    lines = (release_directory / "responses.jsonl").read_text().splitlines()
    return [case for case in map(json.loads, lines) if case["model"] == model_name]


def assert_contains(actual, expected, path):
    """`actual` may have gained fields."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert name in actual, f"{path}.{name}"
            assert_contains(actual[name], value, f"{path}.{name}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, abs=SCORE_TOLERANCE), path
    else:
        assert actual == expected, path


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """One server for each release's home."""
    with ExitStack() as stack:
        running_servers = {}
        for directory in RELEASE_DIRECTORIES:
            home = shutil.copytree(directory / "home", tmp_path_factory.mktemp("kinds") / "home")
            running_servers[directory] = stack.enter_context(run_test_server(home))
        yield running_servers


@parametrize_models(RELEASE_DIRECTORIES)
def test_stored_model_gives_the_recorded_responses(release_directory, model_name, servers):
    cases = read_cases(release_directory, model_name)
    assert cases
    for case in cases:
        response = send_request(servers[release_directory], model_name, case["route"], case["body"])
        assert_contains(response, case["response"], case["route"])


@pytest.mark.long
@parametrize_models([*sorted(path.parent for path in FORMATS_DIRECTORY.glob("*/home")), *RELEASE_DIRECTORIES])
def test_stored_model_retrains_and_passes_the_gate(release_directory, model_name, tmp_path):
    home = shutil.copytree(release_directory / "home", tmp_path / "home")
    versions_directory = home / "models" / model_name / "versions"
    stored_version = max(int(path.name) for path in versions_directory.iterdir())

    # The stored setting `pretrained` is a path relative to the release's directory.
    run_factorline(home, "train", model_name, cwd=release_directory)

    stored = json.loads((versions_directory / str(stored_version) / "manifest.json").read_text())
    retrained = json.loads((versions_directory / str(stored_version + 1) / "manifest.json").read_text())
    assert_contains(retrained["settings"], stored["settings"], "settings")
    assert ("encoder.onnx" in retrained["files"]) == ("encoder.onnx" in stored["files"])
