"""The attributes of stored recommenders, read as feature pipelines."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from factorline.artifacts.directory import VersionDirectory
from factorline.features.pipeline import FeaturePipeline

STORED_FILES = sorted((Path(__file__).parents[1] / "formats").glob("**/*-attributes.json"))


def test_every_stored_feature_keeps_its_index_and_weight():
    assert STORED_FILES
    for path in STORED_FILES:
        features = json.loads(path.read_text())["features"]
        pipeline = FeaturePipeline.load(VersionDirectory(path.parent), path.stem)
        expected_names = [name.replace("\t", ": ") if "\t" in name or " " not in name else "" for name in features]
        assert pipeline.get_feature_names(np.arange(pipeline.size)) == expected_names
        np.testing.assert_array_equal(pipeline.feature_weights, load_file(path.with_suffix(".safetensors"))["weights"])


def test_interleaved_features_of_every_column_type(tmp_path):
    columns = {
        "title": {"kind": "text", "separator": "none", "edges": []},
        "price": {"kind": "number", "separator": ",", "edges": [1.5, 10.0]},
        "size": {"kind": "category", "separator": "none", "edges": []},
        "tags": {"kind": "set", "separator": ";", "edges": []},
        "blurb": {"kind": "text", "separator": "none", "edges": []},
    }
    features = ["egg ", "price\t2", "price\t0", "size\t7.0", "tags\ta", "tags\tb", "ham", "egg ham"]
    weights = np.arange(1, 9, dtype=np.float32)
    (tmp_path / "item-attributes.json").write_text(json.dumps({"columns": columns, "features": features}))
    save_file({"weights": weights}, tmp_path / "item-attributes.safetensors")
    (tmp_path / "manifest.json").write_text(json.dumps({"format": 2, "task": "recommend", "files": {}}))
    pipeline = FeaturePipeline.load(VersionDirectory(tmp_path), "item-attributes")

    for row, expected in [
        ({"blurb": "Eggs ham"}, [0, 6, 7]),
        ({"title": "ham", "price": "1,2"}, [2, 6]),
        ({"price": 5, "size": "7.0"}, [3]),
        ({"price": 12, "tags": "B; c", "size": "large"}, [1, 5]),
    ]:
        indices, values = pipeline.encode_row(row, {})
        assert indices.tolist() == expected
        assert values == pytest.approx(weights[expected] / np.linalg.norm(weights[expected]))
