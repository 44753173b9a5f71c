"""The manifest lists a version's components, and the migration lists those of formats 1 and 2."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import factorline
from factorline.artifacts.directory import VersionDirectory, create_version
from factorline.artifacts.replacement import replace_files
from factorline.encoders import registry
from factorline.encoders.base import Encoder
from factorline.encoders.dense import DenseEncoder
from factorline.encoders.embedding_bag import FeatureBags
from factorline.encoders.registry import load_encoder, register_encoder
from factorline.errors import InputError, VersionError
from formats.tiny_encoder import WORD_CLUSTERS

FORMATS_DIRECTORY = Path(__file__).parent
FORMAT_1_MODELS = FORMATS_DIRECTORY / "2/home/models"
FORMAT_2_MODELS = FORMATS_DIRECTORY / "kinds/8cfab40/home/models"
TEXTS = [f"The {WORD_CLUSTERS[3][0]}", f"a {WORD_CLUSTERS[7][5]} for"]


def get_version_path(model_name):
    models_directory = FORMAT_1_MODELS if (FORMAT_1_MODELS / model_name).is_dir() else FORMAT_2_MODELS
    return models_directory / model_name / "versions/1"


def read_manifest_file(path):
    return json.loads((path / "manifest.json").read_text())


def write_version(path, encoder):
    with create_version(path, {"task": "label"}) as draft:
        encoder.save(draft, "text")
    return path


@dataclass(frozen=True)
class ScalingEncoder(Encoder):
    stored_kind = "scaling"
    input_type = "dense"

    factors: np.ndarray

    def encode(self, vectors):
        return vectors * self.factors


def test_the_manifest_lists_components_from_every_writer(tmp_path):
    with create_version(tmp_path / "version", {"task": "label"}) as draft:
        DenseEncoder(np.zeros(2, dtype=np.float32)).save(draft, "projection")
        VersionDirectory(draft.path).write_json("catalog", [])  # As the fitting process does.
        draft.add_component("unused", "pretrained")
        draft.remove_component("unused")

    manifest = read_manifest_file(tmp_path / "version")
    assert manifest["format"] == 3
    assert manifest["components"] == [{"name": "catalog", "kind": "data"}, {"name": "projection", "kind": "dense"}]
    assert list(manifest["files"]) == ["catalog.json", "projection.json", "projection.safetensors"]


def test_an_unlisted_file_is_not_a_component(tmp_path):
    path = write_version(tmp_path / "version", DenseEncoder(np.zeros(2)))
    (path / "matcher.json").write_text("{}")

    version = VersionDirectory(path)
    assert version.list_components() == ["text"]
    with pytest.raises(VersionError, match="lists no component 'matcher'"):
        version.get_component_kind("matcher")


@pytest.mark.parametrize("components", [None, [{"name": "text"}], [{"name": "../text", "kind": "dense"}]])
def test_a_malformed_component_list_is_damage(components, tmp_path):
    path = write_version(tmp_path / "version", DenseEncoder(np.zeros(2)))
    (path / "manifest.json").write_text(json.dumps(read_manifest_file(path) | {"components": components}))

    with pytest.raises(VersionError, match="missing or unreadable"):
        factorline.load(path)


def test_an_encoder_loads_once_its_kind_is_registered(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_encoder_classes", registry._encoder_classes.copy())
    version = VersionDirectory(write_version(tmp_path / "version", ScalingEncoder(np.array([2.0, 3.0]))))
    with pytest.raises(VersionError, match="kind 'scaling', which is not installed"):
        load_encoder(version, "text")

    register_encoder(ScalingEncoder)

    assert load_encoder(version, "text").encode(np.ones((1, 2))).tolist() == [[2.0, 3.0]]
    with pytest.raises(ValueError, match="already belongs to ScalingEncoder"):
        register_encoder(type("OtherEncoder", (ScalingEncoder,), {}))


@pytest.mark.parametrize(
    ("model_name", "expected_kinds"),
    [
        ("topics", {"text": "embedding_bag", "labels-index": "exact_index", "matcher": None, "encoder": None}),
        ("shop", {"table": "embedding_bag", "links": "data", "users-index": "exact_index", "item-embeddings": None}),
        ("bills", {"quadratic": "data", "network": None}),
        ("label-cnn", {"text": "cnn", "cnn": None}),
        ("label-frozen", {"text-embedding": "text_embedding", "text-embedding-clusters": "cluster_embeddings"}),
        ("label-zero-shot-accurate", {"matcher": "data", "encoder": "pretrained", "text-embedding": None}),
        ("reviews-cnn", {"network": "data", "cnn-0": "cnn", "cnn-1": "cnn"}),
        ("shop-frozen", {"item-embeddings": "data", "text-embedding-projection": "dense", "meaning": None}),
        ("library-user-knn", {"links": None}),
    ],
)
def test_the_migration_lists_the_components_of_older_formats(model_name, expected_kinds):
    version = VersionDirectory(get_version_path(model_name))
    kinds = {name: version.get_component_kind(name) for name in version.list_components()}
    assert {name: kinds.get(name) for name in expected_kinds} == expected_kinds


def test_the_migration_finds_an_approximate_index(tmp_path):
    path = shutil.copytree(get_version_path("shop"), tmp_path / "version")
    shutil.copyfile(path / "items.faiss", path / "items-approximate.faiss")

    version = VersionDirectory(path)
    assert version.list_components("items") == ["items-index"]
    assert version.get_component_kind("items-index") == "approximate_index"


@pytest.mark.parametrize(
    ("model_name", "name", "inputs"),
    [
        ("topics", "text", FeatureBags(np.ones(3, dtype=np.float32), np.array([1, 2, 5]), np.array([0, 2, 3]))),
        ("label-frozen", "text-embedding", TEXTS),
        ("shop-frozen", "text-embedding", TEXTS),
        ("reviews-frozen", "encoder", TEXTS),
    ],
)
def test_a_migrated_encoder_is_the_same_after_saving_in_the_current_format(model_name, name, inputs, tmp_path):
    migrated_encoder = load_encoder(VersionDirectory(get_version_path(model_name)), name)

    saved_encoder = load_encoder(VersionDirectory(write_version(tmp_path / "version", migrated_encoder)), "text")

    assert type(saved_encoder) is type(migrated_encoder)
    np.testing.assert_array_equal(saved_encoder.encode(inputs), migrated_encoder.encode(inputs))


def test_an_encoder_vocabulary_is_unused_in_a_version_that_lacks_the_key():
    path = get_version_path("label-frozen")
    assert "uses_encoder_vocabulary" not in json.loads((path / "meaning.json").read_text())
    assert not load_encoder(VersionDirectory(path), "text-embedding").uses_encoder_vocabulary


@pytest.mark.parametrize("format_version", [1, 3])
def test_replacing_files_keeps_the_format_and_the_components(format_version, tmp_path):
    path = tmp_path / "version"
    if format_version == 1:
        shutil.copytree(get_version_path("topics"), path)
    else:
        with create_version(path, {"task": "label"}) as draft:
            draft.write_json("catalog", ["original"])
    component_names = VersionDirectory(path).list_components()
    manifest = read_manifest_file(path)
    del manifest["files"]["catalog.json"]  # The state after an interrupted replacement.
    (path / "manifest.json").write_text(json.dumps(manifest))
    assert VersionDirectory(path).list_components() == component_names

    assert replace_files(VersionDirectory(path), ["catalog.json"], False, lambda new: new.write_json("catalog", []))

    version = VersionDirectory(path)
    manifest = version.read_manifest()
    assert manifest["format"] == format_version
    assert {file.name for file in path.iterdir()} == {"manifest.json", *manifest["files"]}
    assert version.list_components() == component_names
    assert version.read_json("catalog") == []


def test_load_checks_the_expected_task():
    assert factorline.load(get_version_path("bills"), task="predict").task == "predict"
    with pytest.raises(InputError, match="is for the task 'predict', not 'label'"):
        factorline.load(get_version_path("bills"), task="label")


def test_load_imports_only_the_modules_of_its_task():
    script = f"""
import sys, factorline
assert "numpy" not in sys.modules
factorline.load({str(get_version_path("bills"))!r})
imported = {{"faiss", "onnxruntime", "torch", "factorline.tasks.label.labeller"}} & sys.modules.keys()
assert not imported, imported
"""
    subprocess.run([sys.executable, "-c", script], check=True)
