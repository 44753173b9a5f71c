"""A new encoder in one file trains, saves, loads and serves in all three tasks."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from factorline.encoders.registry import ENTRY_POINT_GROUP
from support import USERS, list_category_items, run_factorline, run_test_server

GROUP_NAMES = {"label": "text", "recommend": "user", "predict": "customer"}
BILLS = [{"customer": "007", "product": "camping", "guests": 1}, {"customer": "Åsa", "product": "toys", "guests": 4}]
PYTHON_CALLS = {
    "label": "model.label('we need flour and yeast', explain=True)['results'][0]['labels']",
    "recommend": "model.recommend('u8', top=5)['items']",
    "predict": f"model.score({BILLS!r})['scores']",
}


@pytest.fixture(scope="module")
def plugin_variables(tmp_path_factory):
    """The environment variables of a process in which gated_encoder.py is installed, with its entry point."""
    site_directory = tmp_path_factory.mktemp("site")
    shutil.copy(Path(__file__).with_name("gated_encoder.py"), site_directory)
    metadata_directory = site_directory / "gated_encoder-1.0.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Metadata-Version: 2.1\nName: gated-encoder\nVersion: 1.0\n")
    (metadata_directory / "entry_points.txt").write_text(f"[{ENTRY_POINT_GROUP}]\ngated = gated_encoder\n")
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(site_directory), os.environ.get("PYTHONPATH")]))}


@pytest.fixture(scope="module")
def plugin_home(tmp_path_factory, training_arguments, plugin_variables):
    """A home with one model for each task, named after it."""
    home = tmp_path_factory.mktemp("plugin") / "home"
    for task, group_name in GROUP_NAMES.items():
        options = [f"--encoder={group_name}=gated", "--dimensions=16"]
        run_factorline(home, "train", task, *training_arguments[task], *options, variables=plugin_variables)
    return home


@pytest.fixture(scope="module")
def plugin_server(plugin_home, plugin_variables):
    with run_test_server(plugin_home, variables=plugin_variables) as server:
        yield server


def find_version_directory(home, name):
    (manifest_path,) = home.glob(f"models/{name}/**/manifest.json")
    return manifest_path.parent


def call_in_python(home, task, variables):
    """Load the model of `task` in a new process, and print the result of its call. It must not import torch."""
    code = (
        "import json, sys, factorline; model = factorline.load(sys.argv[1]); "
        f"print(json.dumps({PYTHON_CALLS[task]})); assert 'torch' not in sys.modules"
    )
    command = [sys.executable, "-c", code, find_version_directory(home, task)]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def get_python_result(home, task, variables):
    process = call_in_python(home, task, variables)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def assert_same_ranking(actual, expected):
    assert [entry["id"] for entry in actual] == [entry["id"] for entry in expected]
    assert [entry["score"] for entry in actual] == pytest.approx([entry["score"] for entry in expected], abs=1e-4)


@pytest.mark.parametrize("task", GROUP_NAMES)
def test_version_stores_the_trained_parameters(plugin_home, task):
    (path,) = find_version_directory(plugin_home, task).glob("*-layer-*.safetensors")
    parameters = load_file(path)
    assert parameters["rotation"].shape == (16, 16)
    assert np.abs(parameters["gate_weights"]).max() > 1e-3  # They start at 0.


# The rotation is random, so a model that was served without its encoder would fail each of these.
def test_labeller_is_served(plugin_home, plugin_server, plugin_variables):
    response = plugin_server.post_label_texts("we need flour and yeast", model="label", explain=True)
    labels = response["results"][0]["labels"]
    assert labels[0]["id"] == "baking"
    assert labels[0]["evidence"][0]["text"] in ("flour", "yeast")
    assert_same_ranking(labels, get_python_result(plugin_home, "label", plugin_variables))
    unnamed_topics = plugin_server.post_label_texts("dough oven", "keel rudder", "fika midsummer", model="label")
    assert [result["labels"][0]["id"] for result in unnamed_topics["results"]] == ["baking", "sailing", "Åsa"]


def test_recommender_is_served(plugin_home, plugin_server, plugin_variables):
    items = plugin_server.post_model_request("recommend", "recommend", user="u8", top=5)["items"]
    assert {item["id"] for item in items} <= set(list_category_items(USERS["u8"]))
    assert_same_ranking(items, get_python_result(plugin_home, "recommend", plugin_variables))
    # Without a history, only the vectors rank.
    items = plugin_server.post_model_request("recommend", "recommend", attributes={"club": "toys club"}, top=5)["items"]
    assert {item["id"] for item in items} <= set(list_category_items("toys"))
    users = plugin_server.post_model_request("audience", "recommend", item="i8", top=5)["users"]
    assert {USERS[user["id"]] for user in users} == {"camping"}


def test_table_model_is_served(plugin_home, plugin_server, plugin_variables):
    scores = plugin_server.post_model_request("score", "predict", rows=BILLS)["scores"]
    assert scores == pytest.approx([3, 77], abs=2.5)
    assert scores == pytest.approx(get_python_result(plugin_home, "predict", plugin_variables), abs=1e-4)


def test_missing_plugin_is_named(plugin_home, training_arguments, tmp_path):
    assert "encoder of the kind 'gated', which is not installed" in call_in_python(plugin_home, "label", {}).stderr
    process = run_factorline(tmp_path, "train", "m", *training_arguments["label"], "--encoder=text=gated", status=1)
    assert "There is no encoder 'gated'. Choose one of sum, cnn, layer." in process.stderr
